"""From index rows to decoded clips: fetching the audio, and telling a fault of storage from a fault of the file."""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache, partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from etl_lib.audio import flac
from etl_lib.audio.decode import AudioFault, Clip, Segment, decode
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store, open_store
from etl_lib.storage.archives import Archives, ArchiveStore
from etl_lib.threads import ordered_map

_WHOLE_FILE_BYTES = 16 * 2**20  # a larger file is streamed

_folder = lru_cache(maxsize=4096)(open_store)


def _locate(uri: str, archives: Archives) -> tuple[Store, str]:
    folder, _, name = uri.rpartition("/")
    store = _folder(f"{folder}/")
    return ArchiveStore(store, archives) if archives.find(folder) else store, name


@contextmanager
def open_audio(uri: str, archives: Archives) -> Iterator[BinaryIO]:
    store, name = _locate(uri, archives)
    with store.open(name) as file, store.faults("read", name):
        yield file


def read_clips(
    rows: pa.Table, settings: DatasetSettings, archives: Archives
) -> Iterator[tuple[int, Clip | AudioFault]]:
    """Yield each row's position and its clip, in any order. A file is read once, however many rows it serves.

    A file that changed while it was streamed shows that only at its end. Its rows then come again, with a fault.
    """
    files: dict[tuple[str, int, int], dict[int, Segment]] = defaultdict(dict)
    columns = (rows[name].to_pylist() for name in ("audio", "size", "stamp", "start", "end", "channel"))
    for position, (uri, size, stamp, *segment) in enumerate(zip(*columns, strict=True)):
        files[uri, size, stamp][position] = Segment(*segment)

    threads = max((_locate(uri, archives)[0].parallel_requests for uri, *_ in files), default=1)
    limits = settings.features.sample_rate, settings.checks.max_seconds
    fetched = ordered_map(partial(_fetch, archives), files, threads)
    for (listed, segments), content in zip(files.items(), fetched, strict=True):
        positions = list(segments)
        try:
            with io.BytesIO(content) if content is not None else open_listed(archives, *listed) as file:
                for number, clip in decode(file, list(segments.values()), *limits):
                    yield positions[number], clip
        except FileNotFoundError:
            yield from ((position, vanished()) for position in positions)


def vanished() -> AudioFault:
    detail = "the file was listed, but has since been changed or removed. Build again, or remove the row."
    return AudioFault(Reason.MISSING_AUDIO, detail)


def read_samples(rows: pa.Table, settings: DatasetSettings, archives: Archives) -> list[np.ndarray | AudioFault]:
    """Return the samples of rows that a build has accepted, from -1 to 1. The rows need their `source_rate` too."""
    rate, found = settings.features.sample_rate, dict[int, np.ndarray | AudioFault]()
    # Such a file needs no cutting, mixing, resampling or checking, which take as long as decoding it does.
    plain = {
        position: (row["audio"], row["size"], row["stamp"])
        for position, row in enumerate(rows.select([*FINGERPRINT, "source_rate"]).to_pylist())
        if row["audio"].endswith(".flac") and (row["start"], row["end"], row["source_rate"]) == (0, -1, rate)
    }
    threads = max((_locate(uri, archives)[0].parallel_requests for uri, *_ in plain.values()), default=1)
    for position, content in zip(plain, ordered_map(partial(_fetch, archives), plain.values(), threads), strict=True):
        count = stated[1] if content and (stated := flac.describe(content)) else 0
        if content and count and flac.decode_into(content, samples := np.empty(count, np.float32)):
            found[position] = samples
    others = np.array([position for position in range(len(rows)) if position not in found], int)
    for number, clip in read_clips(rows.take(others), settings, archives):
        found[others[number]] = clip if isinstance(clip, AudioFault) else (clip.samples / 2**15).clip(-1, 1)
    return [found[position] for position in range(len(rows))]


def open_listed(archives: Archives, uri: str, size: int, stamp: int) -> AbstractContextManager[BinaryIO]:
    store, name = _locate(uri, archives)
    return store.open_listed(name, size, stamp, whole=size <= _WHOLE_FILE_BYTES)


def _fetch(archives: Archives, listed: tuple[str, int, int]) -> bytes | None:
    if listed[1] <= _WHOLE_FILE_BYTES:
        with suppress(FileNotFoundError), open_listed(archives, *listed) as file:  # read_clips reports a missing file
            return file.read()
    return None
