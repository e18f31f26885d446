"""Reading a user's Parquet file in bounded memory.

A file stores a repeated cell once, and a run of equal rows as a count, so a few kilobytes can stand for gigabytes.
Arrow decodes all the rows that it is asked for, so we ask for few where cells may be long, and count what comes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl_lib.errors import DataError
from etl_lib.storage.packed import MAX_EXPANSION

TABLE_BYTES = 64 * 2**20  # about the most that is decoded at once; so much may come of any file
_ROW_BYTES = 64  # what a row counts for besides its cells, since even an empty one is work
_FEW_ROWS, _MANY_ROWS = 32, 1024
_LONGEST_FIXED = 1024  # bytes of a cell of fixed length, such as a decimal or a UUID
_BUFFER_BYTES = 2**22


@contextmanager
def parsing(uri: str) -> Iterator[None]:
    """Turn Arrow's errors into one that names the file. A lack of memory or a fault of storage is not the file's."""
    try:
        yield
    except MemoryError:
        raise DataError(f"{uri}: the memory ran out while reading it. Write it with smaller pages.") from None
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
            raise
        cause = " ".join(str(error).split())[:200]
        raise DataError(f"{uri}: not a whole Parquet file ({cause}). Download or write it again.") from None


def read_tables(file: Any, uri: str, columns: Sequence[str], rows: int) -> Iterator[pa.Table]:
    """Read these columns, about `rows` rows at a time, or fewer if they are large.

    A struct's field is `struct.field`.
    """
    with parsing(uri):
        reader = _open(file)
        groups = _chunks(reader, uri, columns)
        chunks = [chunk for group in groups for chunk in group]
        allowed = _limit(chunks) - _ROW_BYTES * reader.metadata.num_rows
        if sum(chunk.total_uncompressed_size for chunk in chunks) > allowed:
            raise _too_far(uri)
        # A caller that wants few rows may want no more, so it is spared a look at every row group.
        step = 1 if rows <= _FEW_ROWS else _rows_at_once(file, reader.metadata, groups, rows)
        held, held_rows, held_bytes = [], 0, 0
        for batch in reader.iter_batches(step, columns=columns, use_threads=False):
            batch.validate(full=True)
            held.append(table := _decoded(pa.table(batch).flatten()))
            size = table.nbytes
            if (allowed := allowed - size) < 0:
                raise _too_far(uri)
            held_rows, held_bytes = held_rows + len(batch), held_bytes + size
            if held_rows >= rows or held_bytes >= TABLE_BYTES:
                yield pa.concat_tables(held)
                held, held_rows, held_bytes = [], 0, 0
        if held:
            yield pa.concat_tables(held)


def _limit(chunks: list[pq.ColumnChunkMetaData]) -> int:
    return TABLE_BYTES + MAX_EXPANSION * sum(chunk.total_compressed_size for chunk in chunks)


def _open(file: Any, **options: Any) -> pq.ParquetFile:
    # Pages are read as they are needed. With pre_buffer, Arrow holds a whole row group: 92 MB against 4, in a trial.
    return pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False, **options)


def _chunks(reader: pq.ParquetFile, uri: str, columns: Sequence[str]) -> list[list[pq.ColumnChunkMetaData]]:
    """Return, for each row group, what the footer says of the columns."""
    places = []
    for place, leaf in enumerate(map(reader.schema.column, range(reader.metadata.num_columns))):
        if name := next((name for name in columns if f"{leaf.path}.".startswith(f"{name}.")), None):
            if leaf.max_repetition_level:  # one row of it could be of any size
                raise DataError(
                    f"{uri}: the column {name} holds lists, not text or numbers. Convert it, or choose another."
                )
            if leaf.physical_type == "FIXED_LEN_BYTE_ARRAY" and leaf.length > _LONGEST_FIXED:
                raise DataError(f"{uri}: the column {name} holds bytes, not text or numbers. Choose another.")
            places.append(place)
    groups = map(reader.metadata.row_group, range(reader.num_row_groups))
    return [list(map(group.column, places)) for group in groups]


def _rows_at_once(file: Any, footer: pq.FileMetaData, groups: list[list[pq.ColumnChunkMetaData]], rows: int) -> int:
    """Return how many rows, up to `rows`, can be decoded within TABLE_BYTES."""
    for number, chunks in enumerate(groups):
        count = footer.row_group(number).num_rows
        row_bytes = sum(chunk.total_uncompressed_size for chunk in chunks)  # no row is longer than its whole group
        if min(count, _MANY_ROWS) * row_bytes > TABLE_BYTES:  # that bound would make reading slow, so look closer
            # With this encoding a cell may repeat the one before it, and nothing tells how long that is.
            if any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in chunks):
                rows = min(rows, _FEW_ROWS, _limit(chunks) // row_bytes)
            row_bytes = row_bytes // count + _dictionary_row_bytes(file, footer, number, chunks)
        rows = min(rows, TABLE_BYTES // max(row_bytes, 1))
    return max(rows, 1)


def _dictionary_row_bytes(file: Any, footer: pq.FileMetaData, group: int, chunks: list[pq.ColumnChunkMetaData]) -> int:
    """Return the most that one row can take from its group's dictionaries.

    The first row comes with the whole of each.
    """
    names = [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.physical_type == "BYTE_ARRAY"
        and "DELTA_BYTE_ARRAY" not in chunk.encodings
        and any(encoding.endswith("DICTIONARY") for encoding in chunk.encodings)
    ]
    batches = _open(file, metadata=footer, read_dictionary=names).iter_batches(1, [group], names, use_threads=False)
    columns = (column for batch in islice(batches, 1) for column in pa.table(batch).flatten().columns)
    entries = (column.chunk(0).dictionary for column in columns if pa.types.is_dictionary(column.type))
    return sum(pc.max(pc.binary_length(cells)).as_py() or 0 for cells in entries)


def _decoded(table: pa.Table) -> pa.Table:
    """Expand dictionary columns, so that each cell's size counts."""
    for place, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            table = table.set_column(place, field.name, table[place].cast(field.type.value_type))
    return table


def _too_far(uri: str) -> DataError:
    return DataError(
        f"{uri}: it expands more than {MAX_EXPANSION} times, which is the limit for a Parquet file. Look for a long "
        "cell that many rows share. If it is as you meant it, write it with no dictionary and no compression."
    )
