"""An export's audio: its headers, and copies of what a dataset with `shards.audio` holds or an archive hides."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import texts, with_columns
from etl_lib.audio.faults import AudioFault
from etl_lib.audio.streams import open_stream
from etl_lib.columns import flac_files
from etl_lib.columns.clips import open_audio
from etl_lib.errors import DataError
from etl_lib.export.split import SplitExport
from etl_lib.loader.table import Rows
from etl_lib.storage import locate
from etl_lib.storage.archives import ARCHIVE_EXTENSION, IN_A_TABLE
from etl_lib.storage.memory import IN_MEMORY
from etl_lib.threads import ordered_map

FOLDER = "audio"
FILES = rf"{FOLDER}/SPLIT_\d+\.\w+"

_WHOLE_FILE = {"start": 0, "end": -1, "channel": -1}
_HEADERS_AT_ONCE = 16


class Header(NamedTuple):
    rate: int
    channels: int
    seconds: float | None


def read_headers(uris: Collection[str]) -> dict[str, Header]:
    """Return what each file says of itself, which a dataset does not keep."""

    def read(uri: str) -> Header:
        store, name = locate(uri)
        try:
            with store.open(name) as file, store.faults("read", name, AudioFault), open_stream(file, True) as stream:
                return Header(stream.rate, stream.channels, stream.seconds)
        except (FileNotFoundError, AudioFault) as problem:
            cause = problem.detail if isinstance(problem, AudioFault) else "The file is gone."
            raise DataError(f"{uri}: {cause} The export needs its header. Restore it, or build again.") from None

    threads = _HEADERS_AT_ONCE if any("://" in uri for uri in uris) else 1
    return dict(zip(uris, ordered_map(read, uris, threads), strict=True))


def public_table(rows: Rows) -> pa.Table:
    """Return the table that users see.

    If the dataset holds the audio, `audio` says where it lies there, for `stored_audio`.
    """
    if not rows.version.settings.shards.has_audio:
        return rows.table()
    locations = flac_files.located(rows.read(flac_files.COLUMNS), rows.version)
    return with_columns(rows.table(), audio=locations.to_struct_array())


def stored_audio(split: SplitExport) -> Iterator[tuple[pa.Table, list[memoryview]]]:
    """Yield some rows at a time, and their FLACs.

    Each row is now the whole of a mono file, whose name `audio` gives.
    """
    rate, done = split.version.settings.features.sample_rate, 0
    for locations in flac_files.portions(pa.Table.from_struct_array(split.rows["audio"])):
        rows, count = split.rows.slice(done, len(locations)), len(locations)
        cells = {name: pa.repeat(pa.scalar(value, rows[name].type), count) for name, value in _WHOLE_FILE.items()}
        cells["audio"] = pa.array([f"{split.name}_{done + number + 1}.flac" for number in range(count)])
        cells["seconds"] = np.asarray(locations["flac_samples"]) / rate
        yield with_columns(rows, **cells), flac_files.read_flacs(split.source, locations)
        done += count
        split.advance(count)


def with_audio_files(split: SplitExport) -> SplitExport:
    """Write a file for each utterance, if the dataset holds the audio, and point the rows to those."""
    if not split.version.settings.shards.has_audio:
        return with_unpacked_audio(split)
    target, pointed = split.target, []
    for rows, flacs in stored_audio(split):
        paths = [f"{FOLDER}/{name}" for name in rows["audio"].to_pylist()]
        list(ordered_map(lambda file: target.write(*file), zip(paths, flacs, strict=True), target.parallel_requests))
        pointed.append(with_columns(rows, audio=texts(map(target.uri, paths))))
    return replace(split, rows=pa.concat_tables(pointed), advance=lambda _: None)  # they have been counted


def with_unpacked_audio(split: SplitExport) -> SplitExport:
    """Copy each file that lies in an archive, where no other tool would find it, and point its rows to the copy."""
    if pc.any(pc.starts_with(split.rows["audio"], IN_MEMORY)).as_py():
        raise DataError(
            f"Audio of {split.name} was in a table in memory, so the export has no file to point to. Build from that "
            "table again with shards.audio=true."
        )
    if not any(partition.archives for partition in split.version.partitions.values()):
        return split
    uris, copies = split.rows["audio"].to_pylist(), dict[str, str]()
    for uri in dict.fromkeys(uris):
        if re.search(f"{ARCHIVE_EXTENSION}/|{IN_A_TABLE}", uri):
            extension = re.search(r"\.\w+$", uri)
            copies[uri] = f"{FOLDER}/{split.name}_{len(copies) + 1}{extension[0] if extension else '.bin'}"

    def copy(uri: str) -> None:
        try:
            with open_audio(uri, split.archives) as file:
                split.target.write_stream(copies[uri], iter(partial(file.read, 2**20), b""))
        except FileNotFoundError:
            raise DataError(
                f"{uri} is gone, and the export needs a copy. Restore its archive, or build again."
            ) from None

    split.archives.unpack(copies)
    list(ordered_map(copy, copies, split.target.parallel_requests))
    pointed = texts(split.target.uri(copies[uri]) if uri in copies else uri for uri in uris)
    return replace(split, rows=with_columns(split.rows, audio=pointed))
