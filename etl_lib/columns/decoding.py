"""Decoding: from an utterance's audio to its static coefficients and what the checks need to know of it."""

from typing import Any

import numpy as np
import pyarrow as pa

from etl_lib.arrow import blank
from etl_lib.audio import flac
from etl_lib.audio.decode import AudioFault, Clip
from etl_lib.audio.features import static_features
from etl_lib.audio.framing import long_enough
from etl_lib.audio.speech import swing
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.receipts import Finished
from etl_lib.columns.flac import stage
from etl_lib.columns.index import AUDIO, FLAC
from etl_lib.columns.packs import PACK_BYTES, write_pack
from etl_lib.columns.recognising import Recogniser
from etl_lib.settings import Analysis, DatasetSettings
from etl_lib.storage import Store
from etl_lib.storage.archives import Archives

_RESULTS = pa.schema([*AUDIO, *FLAC])


def decode_rows(
    store: Store, unit: pa.Table, settings: DatasetSettings, archives: Archives, recogniser: Recogniser
) -> Finished:
    """The rows' AUDIO and FLAC columns, and the files that hold their features and samples."""
    analysis, nothing = settings.features.analysis, blank(_RESULTS, 1).to_pylist()[0]
    results: dict[int, dict[str, Any]] = {}
    files: list[DataFile] = []
    waiting: dict[int, tuple[np.ndarray, bytes]] = {}
    held = 0

    def flush() -> None:
        statics, flacs = map(list, zip(*waiting.values(), strict=True))
        for file, locations in (write_pack(store, statics), *([stage(store, flacs)] if any(flacs) else [])):
            files.append(file)
            for row, location in zip(waiting, locations, strict=True):
                results[row] |= location
        waiting.clear()

    for row, clip in recogniser.read_clips(unit, settings, archives):
        if isinstance(clip := long_enough(clip, analysis), AudioFault):
            results[row] = nothing | {"audio_reason": clip.reason, "audio_detail": clip.detail}
            waiting.pop(row, None)  # features of a file that then turned out to have changed
            continue
        static, content = static_features(clip.samples, analysis), b""
        results[row] = nothing | _describe(clip, static, analysis)
        if settings.shards.audio:
            content = flac.without_tags(clip.flac) if clip.flac else flac.encode(clip.samples, analysis.sample_rate)
            results[row]["flac_samples"] = len(clip.samples)
        waiting[row] = static, content
        if (held := held + static.nbytes + len(content)) >= PACK_BYTES:
            flush()
            held = 0
    if waiting:
        flush()
    return Finished(files, pa.Table.from_pylist([results[row] for row in range(len(unit))], _RESULTS))


def _describe(clip: Clip, static: np.ndarray, analysis: Analysis) -> dict[str, Any]:
    means = np.einsum("td->d", static) / len(static)
    if analysis.kind == "mfcc":
        level, tilt = means[0], means[1:2].sum()
    else:
        level, tilt = means.mean(), means[: len(means) // 2 + 1].mean() - means[len(means) // 2 :].mean()
    return {
        "samples_hash": clip.samples_hash,
        "seconds": clip.seconds,
        "frames": len(static),
        "source_rate": clip.source_rate,
        "clipped": clip.clipped,
        "bandwidth": clip.bandwidth,
        "level": float(level),
        "tilt": float(tilt),
        "apart": clip.apart,
        "swing": swing(static, analysis),
    }
