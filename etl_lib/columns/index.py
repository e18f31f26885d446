"""The index: a row for each listed utterance of a version, accepted or not, stored as one Parquet file a part.

A part has the columns of INDEX, and each kept column that has a value there, under its `stored_name`.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, among, blank, with_columns
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.history import reading
from etl_lib.catalog.parquet import read_table
from etl_lib.catalog.version import Part, Partition, Version
from etl_lib.schema.kept import KEPT, stored_name
from etl_lib.schema.rows import ARRIVAL, LOCATION, PUBLIC_COLUMNS, ROWS, VERDICT
from etl_lib.storage import Store
from etl_lib.threads import ordered_map

# What decoding found.
AUDIO = pa.schema(
    [
        ("audio_reason", TEXT),  # why it is rejected, if the audio is at fault
        ("audio_detail", TEXT),
        ("samples_hash", pa.binary(16)),
        ("seconds", pa.float64()),
        ("frames", pa.int32()),  # 0 until decoded
        ("source_rate", pa.int32()),
        ("clipped", pa.float32()),  # the share of samples at full scale
        ("bandwidth", pa.float32()),  # in Hz: up to where the audio holds energy
        ("level", pa.float32()),  # the mean of the first static coefficient, or of all filters
        ("tilt", pa.float32()),  # the mean of the second coefficient, or of the low filters less the high
        ("apart", pa.float32()),  # how unlike the channels are that were mixed; 0 if none were
        ("swing", pa.float32()),  # how far the level moves between syllables; 0 if unknown
        ("pack", TEXT),
        ("pack_offset", pa.int64()),  # in bytes
        ("pack_crc32c", pa.uint32()),  # of this utterance's bytes alone
    ]
)
# With shards.audio: the samples at the dataset's rate, as 16-bit FLAC.
FLAC = pa.schema(
    [
        ("flac_file", TEXT),  # the block of its record or, for a reject, a file that its part holds
        ("flac_offset", pa.int64()),
        ("flac_length", pa.int64()),
        ("flac_crc32c", pa.uint32()),
        ("flac_samples", pa.int32()),
    ]
)
# What the transcript became.
WORDS = pa.schema(
    [
        ("text", TEXT),  # normalised
        ("tokens", pa.int32()),  # how many; 0 until tokenised
        ("repeats", pa.int32()),  # tokens equal to the one before, between which CTC needs a blank
    ]
)
# What the listener made of the two together.
HEARING = pa.schema(
    [
        ("mismatch", pa.float32()),  # about 0 if the transcript fits the audio, and about 1 if it is another's
        ("looks_cut", pa.int8()),  # 1 if the audio ends in speech, with text left over
        ("shift", pa.int8()),  # if a nearby row's transcript fits instead, how many rows below it stands
        ("heard", TEXT),  # empty if the transcript fits
        ("fit", TEXT),  # one of listener/verdicts.py; empty until it has been listened to
    ]
)
_DERIVED = (*AUDIO, *FLAC, *WORDS, *HEARING)
INDEX = pa.schema(
    [("partition", TEXT), *ROWS, ("id_hash", pa.uint64()), *_DERIVED, ("split", TEXT), *VERDICT, *LOCATION]
).append(ARRIVAL)
NOT_IN_FORMAT_1 = pa.schema([*FLAC, *HEARING, AUDIO.field("apart"), AUDIO.field("swing"), ARRIVAL])  # blank there
# What format 1 called the columns that have another name now.
FORMAT_1_NAMES = {"audio_reason": "fault", "audio_detail": "fault_detail", "block": "shard"}
REJECTS = ("id", "audio", "reason", "detail", "partition")  # what a list of them shows

_PARTS_AT_ONCE = 8


def table_schema(kept: Sequence[str]) -> pa.Schema:
    """Of the table that users see: the product's own columns, and then those kept from the sources."""
    own = (INDEX.field(name) if name in INDEX.names else (name, TEXT) for name in PUBLIC_COLUMNS)
    return pa.schema([*own, *((name, TEXT) for name in kept)])


def read_part(store: Store, part: Part, columns: Sequence[str] | None = None) -> pa.Table:
    """The rows of a part of format 2, sorted by id."""
    return read_table(store, part.index, columns)


def read_partitions(
    store: Store, version: Version, parts: Iterable[tuple[str, Part]], columns: Sequence[str]
) -> Iterator[pa.Table]:
    """The rows of parts of either format, each given with the name of its partition."""

    def read(pair: tuple[str, Part]) -> pa.Table:
        return _completed(read_part(store, pair[1], columns), columns, version.partitions[pair[0]], pair[1])

    if version.format > 1:
        threads = min(store.parallel_requests, _PARTS_AT_ONCE)
        yield from ordered_map(read, parts, threads)
        return
    present = [name for name in dict.fromkeys((*columns, "partition")) if name not in NOT_IN_FORMAT_1.names]
    stored = [FORMAT_1_NAMES.get(name, name) for name in present]
    file: DataFile
    for file, pairs in groupby(parts, lambda pair: pair[1].index):
        rows = read_table(store, file, stored)
        rows = rows.filter(among(rows["partition"], [name for name, _ in pairs]))
        yield with_columns(rows.rename_columns(present), blank(NOT_IN_FORMAT_1, len(rows))).select(columns)


def _completed(rows: pa.Table, columns: Sequence[str], partition: Partition, part: Part) -> pa.Table:
    """A kept column that the part does not store is empty if its partition has that column, and else null."""
    present = set(rows.column_names)
    if not (absent := [name for name in columns if name.startswith(KEPT) and name not in present]):
        return rows
    has = set(map(stored_name, partition.columns))
    fillers = {name: pa.repeat(pa.scalar("" if name in has else None, TEXT), part.listed) for name in absent}
    return with_columns(rows, pa.table(fillers)).select(columns)


def scan_index(
    store: Store,
    version: Version,
    columns: Sequence[str] | None = None,
    *,
    partitions: Collection[str] | None = None,
    split: str | None = None,
) -> Iterator[pa.Table]:
    """The version's rows, sorted by partition and id, a part at a time. Parts with no row of the selection are unread.

    Beside the stored columns there is `shard`, the file that holds the record. `offset` counts from its start.
    """
    wanted = list(columns or (*INDEX.names, "shard"))
    located = not {"shard", "offset"}.isdisjoint(wanted)
    needed = [*wanted, *(("block", "offset") if located else ()), *(("split",) if split else ())]
    parts = [
        (name, part)
        for name, partition in version.partitions.items()
        if partitions is None or name in partitions
        for part in partition.parts
        if split is None or version.format == 1 or split in part.splits
    ]
    blocks = _blocks(version) if located else None
    with reading(store, version):
        for rows in read_partitions(store, version, parts, [name for name in dict.fromkeys(needed) if name != "shard"]):
            if split:
                rows = rows.filter(pc.equal(rows["split"], split))
            yield (_in_shards(rows, blocks) if blocks is not None else rows).select(wanted)


def read_index(
    store: Store,
    version: Version,
    columns: Sequence[str] | None = None,
    *,
    partitions: Collection[str] | None = None,
    split: str | None = None,
) -> pa.Table:
    """All that `scan_index` gives, as one table."""
    if tables := list(scan_index(store, version, columns, partitions=partitions, split=split)):
        return pa.concat_tables(tables)
    names = columns or (*INDEX.names, "shard")
    return pa.schema([INDEX.field(name) if name in INDEX.names else (name, TEXT) for name in names]).empty_table()


def _blocks(version: Version) -> pa.Table:
    rows = [(block.name, shard.path, start) for shard in version.shards for block, start in shard.starts()]
    schema = pa.schema([("block", TEXT), ("shard", TEXT), ("start", pa.int64())])
    return pa.table(list(zip(("", "", 0), *rows, strict=True)), schema=schema)


def _in_shards(rows: pa.Table, blocks: pa.Table) -> pa.Table:
    return with_columns(rows, pa.table(_look_up(blocks, rows["block"], rows["offset"]), ["shard", "offset"]))


def in_files(version: Version, names: pa.ChunkedArray, offsets: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """Locations in the version's blocks, as a path and an offset in its shards. Any other name is a path already."""
    return _look_up(_blocks(version), names, offsets)


def _look_up(blocks: pa.Table, names: pa.ChunkedArray, offsets: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    found = blocks.take(pc.index_in(names, blocks["block"]))
    return [pc.coalesce(found["shard"], names), pc.add(offsets, pc.fill_null(found["start"], 0))]


def accepted(index: pa.Table) -> pa.Table:
    return index.filter(pc.equal(index["reason"], ""))


def rejected(index: pa.Table) -> pa.Table:
    return index.filter(pc.not_equal(index["reason"], ""))
