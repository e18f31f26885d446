"""The index: a row for each listed utterance of a version, accepted or not, stored as one Parquet file a part.

A part has the columns of INDEX, and each kept column that has a value there, under its `stored_name`. It
may have those of schema/added.py too.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, blank, with_columns
from etl_lib.catalog.blocks import Blocks
from etl_lib.catalog.history import reading
from etl_lib.catalog.migrate.index import needs_converting, read_unconverted
from etl_lib.catalog.parquet import read_table
from etl_lib.catalog.version import Contents, Part, Snapshot
from etl_lib.columns.registry import FUNCTIONS, MAKERS
from etl_lib.schema.added import SHOWN, as_shown
from etl_lib.schema.kept import stored_name
from etl_lib.schema.rows import ARRIVAL, CUT, GIVEN, LOCATION, ROWS, VERDICT
from etl_lib.storage import Store
from etl_lib.threads import ordered_map

INDEX = pa.schema(
    [
        ("partition", TEXT),
        *ROWS,
        ("id_hash", pa.uint64()),
        *(field for function in FUNCTIONS for field in function.outputs),
        *GIVEN,
        ("split", TEXT),
        *VERDICT,
        *LOCATION,
        ARRIVAL,
        *CUT,
    ]
)
REJECTS = ("id", "audio", "reason", "detail", "partition")  # what a list of them shows

_PARTS_AT_ONCE = 8


def completed(rows: pa.Table, columns: Sequence[str] = INDEX.names) -> pa.Table:
    """Add those of the index's columns that the rows lack, as they are before anything is computed."""
    for name in set(columns).intersection(INDEX.names).difference(rows.column_names):
        absent = (
            MAKERS[name].uncomputed(len(rows)) if name in MAKERS else blank(pa.schema([INDEX.field(name)]), len(rows))
        )
        rows = rows.append_column(name, absent[name])
    return rows


def read_part(store: Store, part: Part, columns: Sequence[str] | None = None) -> pa.Table:
    """Read a part's rows, which are sorted by id. A kept column that it does not store is left out."""
    rows = completed(read_table(store, part.index, columns), INDEX.names if columns is None else columns)
    return rows if columns is None else rows.select([name for name in columns if name in rows.column_names])


def read_partitions(
    store: Store, version: Snapshot, parts: Iterable[tuple[str, Part]], columns: Sequence[str]
) -> Iterator[pa.Table]:
    """Read the rows of a version's parts, each of which is given with the name of its partition."""

    def read(pair: tuple[str, Part]) -> pa.Table:
        name, part = pair
        rows = with_added(read_part(store, part, columns), version, columns, part.listed)
        return _with_kept(rows, columns, version.partitions[name].columns, part.listed)

    if needs_converting(version):
        tables = read_unconverted(store, parts, columns)
        return (_with_kept(completed(rows, columns), columns, (), len(rows)) for rows in tables)
    return ordered_map(read, parts, min(store.parallel_requests, _PARTS_AT_ONCE))


def with_added(rows: pa.Table, version: Contents, columns: Collection[str], count: int) -> pa.Table:
    """Give the rows those of the version's added columns that are asked for, with its types. An absent one is null."""
    cells = {}
    for field in version.added_schema if version.functions or version.annotations else ():
        if field.name in columns:
            is_stored = field.name in rows.column_names and rows[field.name].null_count < count
            cells[field.name] = (
                rows[field.name].cast(field.type, safe=False) if is_stored else pa.nulls(count, field.type)
            )
    return with_columns(rows, **cells) if cells else rows


def _with_kept(rows: pa.Table, columns: Sequence[str], kept: Sequence[str], count: int) -> pa.Table:
    """Fill in the kept columns that a part does not store: empty if its partition has the column, else null."""
    has, absent = set(map(stored_name, kept)), set(columns).difference(rows.column_names)
    fillers = {name: pa.repeat(pa.scalar("" if name in has else None, TEXT), count) for name in absent}
    return (with_columns(rows, pa.table(fillers)) if fillers else rows).select(columns)


def addressed(rows: pa.Table, part: Part) -> pa.Table:
    """Give all of a part's rows the columns `part` and `row`, by which results find their way back to them."""
    return with_columns(rows, pa.table({"part": np.full(len(rows), part.id), "row": np.arange(len(rows))}))


def scan_index(
    store: Store,
    version: Snapshot,
    columns: Sequence[str] | None = None,
    *,
    partitions: Collection[str] | None = None,
    split: str | None = None,
) -> Iterator[pa.Table]:
    """Yield the version's rows, sorted by partition and id, a part at a time. Skip parts with no selected row.

    Beside the stored columns there is `shard`, the file that holds the record. `offset` counts from its start.
    `raw_text` is the transcript that counts, and `text_from` says where that came from.
    """
    wanted = list(columns or (*INDEX.names, "shard"))
    located = not {"shard", "offset"}.isdisjoint(wanted)
    makings = (making for name in wanted for making in SHOWN.get(name, [name]))
    needed = [*makings, *(("block", "offset") if located else ()), *(("split",) if split else ())]
    parts = [
        (name, part)
        for name, partition in version.partitions.items()
        if partitions is None or name in partitions
        for part in partition.parts
        if split is None or not part.splits or split in part.splits
    ]
    blocks = Blocks(version) if located else None
    with reading(store, version):
        for rows in read_partitions(store, version, parts, [name for name in dict.fromkeys(needed) if name != "shard"]):
            if split:
                rows = rows.filter(pc.equal(rows["split"], split))
            yield as_shown(_in_shards(rows, blocks) if blocks is not None else rows).select(wanted)


def read_index(
    store: Store,
    version: Snapshot,
    columns: Sequence[str] | None = None,
    *,
    partitions: Collection[str] | None = None,
    split: str | None = None,
) -> pa.Table:
    """Return all that `scan_index` gives, as one table."""
    if tables := list(scan_index(store, version, columns, partitions=partitions, split=split)):
        return pa.concat_tables(tables)
    names = columns or (*INDEX.names, "shard")
    types = {field.name: field.type for field in (*INDEX, *version.added_schema)}
    return pa.schema([(name, types.get(name, TEXT)) for name in names]).empty_table()


def _in_shards(rows: pa.Table, blocks: Blocks) -> pa.Table:
    return with_columns(rows, pa.table(blocks.in_files(rows["block"], rows["offset"]), ["shard", "offset"]))


def accepted(index: pa.Table) -> pa.Table:
    return index.filter(pc.equal(index["reason"], ""))


def rejected(index: pa.Table) -> pa.Table:
    return index.filter(pc.not_equal(index["reason"], ""))
