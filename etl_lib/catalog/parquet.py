"""Tables as Parquet files, read whole or by the column."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etl_lib.catalog.files import DataFile, read_file
from etl_lib.storage import Bytes, Store
from etl_lib.storage.ranges import Range, read_ranges

_WHOLE_FILE_BYTES = 2**18  # up to this size, one request for everything is cheaper than several for some columns
_FOOTER_BYTES = 2**16
_MAX_GAP = 2**14


def to_parquet(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table, sink, compression="zstd", row_group_size=2**17, write_statistics=False, write_page_checksum=True
    )
    return memoryview(sink.getvalue()).cast("B")


def open_parquet(content: Bytes) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)


def from_parquet(content: Bytes, columns: Sequence[str] | None = None) -> pa.Table:
    return open_parquet(content).read(columns)


def read_table(store: Store, file: DataFile, columns: Sequence[str] | None = None) -> pa.Table:
    """Read a table.

    Raises DataError if the file is missing, or is damaged in what is read. A column that it lacks is left out.
    """
    if columns is not None and file.size > _WHOLE_FILE_BYTES:
        # Each page has a checksum. Whatever goes wrong, reading the whole file says what it is.
        with suppress(OSError, ValueError, pa.ArrowException):
            return from_parquet(_only(store, file, columns), columns)
    return from_parquet(read_file(store, file), columns)


def _only(store: Store, file: DataFile, columns: Sequence[str]) -> memoryview:
    """Return the file with zeros in the place of the other columns. Zeros that are never touched take no memory."""
    # ParquetFile(pre_buffer=True) asks for one range after another: 149 ms against 49, for 6 columns at 20 ms each.
    content = np.zeros(file.size, np.uint8).data
    content[-_FOOTER_BYTES:] = store.read(file.path, file.size - _FOOTER_BYTES, file.size)
    footer, ranges = open_parquet(content).metadata, []
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema in columns:
                start = chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset
                ranges.append(Range(file.path, start, start + chunk.total_compressed_size))
    for wanted, data in zip(ranges, read_ranges(store, ranges, _MAX_GAP), strict=True):
        content[wanted.start : wanted.end] = data
    return content
