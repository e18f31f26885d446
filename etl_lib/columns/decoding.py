"""Running every function of the audio on one decoding of each clip."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from etl_lib.audio.decode import AudioFault, Clip
from etl_lib.audio.framing import long_enough
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.receipts import Finished
from etl_lib.catalog.version import Contents
from etl_lib.columns.function import AudioFunction, Cells
from etl_lib.columns.packs import PACK_BYTES
from etl_lib.columns.recognising import Recogniser
from etl_lib.columns.registry import AUDIO_FUNCTIONS
from etl_lib.storage import Store
from etl_lib.storage.archives import Archives

_OUTPUTS = pa.schema([field for function in AUDIO_FUNCTIONS for field in function.outputs])
_BURST_SAMPLES = 2**18


def decode_rows(
    store: Store, unit: pa.Table, version: Contents, archives: Archives, recogniser: Recogniser
) -> Finished:
    """Return each row's outputs, and the files that the functions wrote."""
    settings, functions = version.settings, [function for function in AUDIO_FUNCTIONS if function.runs_in(version)]
    analysis = settings.features.analysis
    uncomputed = {name: value for function in AUDIO_FUNCTIONS for name, value in _uncomputed(function).items()}
    results: dict[int, Cells] = {}
    files: list[DataFile] = []
    unwritten, unwritten_bytes = defaultdict[AudioFunction, dict[int, Any]](dict), 0

    def write() -> None:
        for function, contents in unwritten.items():
            if contents:
                file, locations = function.write(store, list(contents.values()))
                files.append(file)
                for row, location in zip(contents, locations, strict=True):
                    results[row] |= location
        unwritten.clear()

    for row, clip in _in_bursts(recogniser.read_clips(unit, settings, archives)):
        if isinstance(clip := long_enough(clip, analysis), AudioFault):
            results[row] = uncomputed | {"audio_reason": clip.reason, "audio_detail": clip.detail}
            for contents in unwritten.values():  # a row comes twice if its file turns out to have changed
                contents.pop(row, None)
            continue
        results[row] = dict(uncomputed)
        for function in functions:
            cells = function.compute(clip, settings)
            if "content" in cells:
                unwritten[function][row] = content = cells.pop("content")
                unwritten_bytes += memoryview(content).nbytes
            results[row] |= cells
        if unwritten_bytes >= PACK_BYTES:
            write()
            unwritten_bytes = 0
    write()
    return Finished(files, pa.Table.from_pylist([results[row] for row in range(len(unit))], _OUTPUTS))


def _in_bursts(clips: Iterator[tuple[int, Clip | AudioFault]]) -> Iterator[tuple[int, Clip | AudioFault]]:
    """Decode several short clips at a time. Each kind of work then finds its code in the processor's cache."""
    burst, samples = [], 0
    for row, clip in clips:
        burst.append((row, clip))
        if (samples := samples + (len(clip.samples) if isinstance(clip, Clip) else 0)) >= _BURST_SAMPLES:
            yield from burst
            burst, samples = [], 0
    yield from burst


def _uncomputed(function: AudioFunction) -> Cells:
    return function.uncomputed(1).to_pylist()[0]
