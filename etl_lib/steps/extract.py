"""The extract step: decode the utterances that have no features yet, and pack their static coefficients."""

from typing import Any

import numpy as np
import pyarrow as pa

from etl_lib.audio.decode import AudioFault, Clip
from etl_lib.audio.features import static_features
from etl_lib.audio.framing import long_enough
from etl_lib.catalog.columns import blank, equals, with_columns
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.index import AUDIO
from etl_lib.progress import Advance, track
from etl_lib.settings import Analysis, DatasetSettings
from etl_lib.steps.clips import read_clips
from etl_lib.steps.packs import write_pack
from etl_lib.steps.receipts import digest, once
from etl_lib.steps.refresh import FINGERPRINT
from etl_lib.steps.run import Finished, Run, working
from etl_lib.storage import Store
from etl_lib.threads import ordered_map

PACK_BYTES = 64 * 2**20  # the most that a worker holds before it writes


def extract(run: Run, task: int, workers: int) -> None:
    with working(run) as workspace, track("Extracting", run.tasks[task], "utterances") as advance:
        settings = workspace.read_plan("listed").draft.settings
        units = workspace.read_units("extract", task)
        # A unit starts and ends by waiting for remote storage. One thread more keeps the cores busy meanwhile.
        threads = workers + (workspace.store.parallel_requests > 1)
        results = ordered_map(lambda unit: _extract_once(workspace.store, unit, settings, advance), units, threads)
        workspace.write_result("extract", task, Finished.join(list(results)))


def _extract_once(store: Store, unit: pa.Table, settings: DatasetSettings, advance: Advance) -> Finished:
    finished = once(
        store,
        digest(unit.select(FINGERPRINT), settings.features.analysis, settings.checks.max_seconds),
        lambda: _extract_unit(store, unit, settings),
        lasts=lambda result: not equals(result.rows["fault"], "missing_audio").any(),
    )
    advance(len(unit))
    return Finished(finished.files, with_columns(finished.rows, unit.select(["row"])))


def _extract_unit(store: Store, unit: pa.Table, settings: DatasetSettings) -> Finished:
    analysis, nothing = settings.features.analysis, blank(AUDIO, 1).to_pylist()[0]
    results: dict[int, dict[str, Any]] = {}
    packs: list[DataFile] = []
    waiting: dict[int, np.ndarray] = {}
    held = 0

    def flush() -> None:
        pack, places = write_pack(store, list(waiting.values()))
        packs.append(pack)
        for row, place in zip(waiting, places, strict=True):
            results[row] |= place
        waiting.clear()

    for row, clip in read_clips(unit, settings):
        if isinstance(clip := long_enough(clip, analysis), AudioFault):
            results[row] = nothing | {"fault": clip.reason, "fault_detail": clip.detail}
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
