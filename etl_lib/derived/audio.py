"""Decoding: from an utterance's audio to its static coefficients and what the checks need to know of it."""

from typing import Any

import numpy as np
import pyarrow as pa

from etl_lib.audio.decode import AudioFault, Clip
from etl_lib.audio.features import static_features
from etl_lib.audio.framing import long_enough
from etl_lib.catalog.columns import blank
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.index import AUDIO
from etl_lib.derived.clips import read_clips
from etl_lib.derived.packs import write_pack
from etl_lib.runtime.receipts import Finished
from etl_lib.settings import Analysis, DatasetSettings
from etl_lib.storage import Store

PACK_BYTES = 64 * 2**20  # the most that a worker holds before it writes


def decode_rows(store: Store, unit: pa.Table, settings: DatasetSettings) -> Finished:
    """The rows' AUDIO columns, and the packs that hold their features."""
    analysis, nothing = settings.features.analysis, blank(AUDIO, 1).to_pylist()[0]
    results: dict[int, dict[str, Any]] = {}
    packs: list[DataFile] = []
    waiting: dict[int, np.ndarray] = {}
    held = 0

    def flush() -> None:
        pack, locations = write_pack(store, list(waiting.values()))
        packs.append(pack)
        for row, location in zip(waiting, locations, strict=True):
            results[row] |= location
        waiting.clear()

    for row, clip in read_clips(unit, settings):
        if isinstance(clip := long_enough(clip, analysis), AudioFault):
            results[row] = nothing | {"audio_reason": clip.reason, "audio_detail": clip.detail}
            waiting.pop(row, None)  # features of a file that then turned out to have changed
            continue
        waiting[row] = static = static_features(clip.samples, analysis)
        results[row] = nothing | _describe(clip, static, analysis)
        if (held := held + static.nbytes) >= PACK_BYTES:
            flush()
            held = 0
    if waiting:
        flush()
    return Finished(packs, pa.Table.from_pylist([results[row] for row in range(len(unit))], AUDIO))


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
    }
