"""Helpers that work on Arrow tables and columns without making a Python object for each row."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

TEXT = pa.large_string()  # ten million transcripts pass the 2 GB that a plain string column holds

Column = Any  # a pyarrow Array or ChunkedArray


def flags(mask: Any) -> np.ndarray:
    """Return an Arrow mask as NumPy booleans; null is false."""
    return np.asarray(pc.fill_null(mask, False), bool)


def equals(column: pa.ChunkedArray, value: Any) -> np.ndarray:
    return flags(pc.equal(column, value))


def among(column: pa.ChunkedArray, values: Any) -> np.ndarray:
    value_set = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(list(values), column.type)
    return flags(pc.is_in(column, value_set=value_set))


def same(left: pa.Table, right: pa.Table, *names: str) -> np.ndarray:
    """Tell, row by row, whether two tables agree in all of the named columns."""
    return np.logical_and.reduce([equals(left[name], right[name]) for name in names])


def blank(schema: pa.Schema, rows: int) -> pa.Table:
    """Make rows of empty text and zeros."""

    def nothing(kind: pa.DataType) -> Any:
        if kind == pa.bool_():
            return False
        return "" if kind == TEXT else bytes(kind.byte_width) if pa.types.is_fixed_size_binary(kind) else 0

    return pa.table([pa.repeat(pa.scalar(nothing(field.type), field.type), rows) for field in schema], schema=schema)


def with_columns(table: pa.Table, columns: pa.Table | None = None, /, **named: Column | str) -> pa.Table:
    """Add or replace the columns of another table, and those given by name. A string stands for every row."""
    merged = dict(zip(table.column_names, table.columns, strict=True))
    if columns is not None:
        merged.update(zip(columns.column_names, columns.columns, strict=True))
    for name, cells in named.items():
        merged[name] = pa.repeat(pa.scalar(cells, TEXT), len(table)) if isinstance(cells, str) else cells
    return pa.table(merged)


def with_rows(table: pa.Table, positions: np.ndarray, values: pa.Table) -> pa.Table:
    """Replace the columns of `values` in the rows at `positions`."""
    if not len(positions):
        return table
    if np.array_equal(positions, picks := np.arange(len(table))):
        return with_columns(table, values)
    picks[positions] = len(table) + np.arange(len(positions))
    return with_columns(table, pa.concat_tables([table.select(values.column_names), values]).take(picks))


def cleared(table: pa.Table, mask: np.ndarray, schema: pa.Schema) -> pa.Table:
    """Blank the columns of `schema` in the masked rows."""
    return with_rows(table, mask.nonzero()[0], blank(schema, int(mask.sum())))


def counts(column: pa.ChunkedArray) -> dict[Any, int]:
    """Return how often each value occurs, in the order of the values."""
    return dict(sorted((entry["values"], entry["counts"]) for entry in pc.value_counts(column).to_pylist()))


def codes(column: pa.ChunkedArray) -> tuple[np.ndarray, list[Any]]:
    """Return each row's position among the column's distinct values, and those values."""
    distinct = pc.unique(column)
    return np.asarray(pc.index_in(column, distinct), np.int64), distinct.to_pylist()


def groups(labels: np.ndarray) -> Iterator[slice]:
    """Return each run of equal labels."""
    edges = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist(), len(labels)]
    return (slice(start, end) for start, end in pairwise(edges) if end > start)


def values_of(column: pa.ChunkedArray) -> Iterator[Any]:
    """Yield a column's values, made a few thousand at a time."""
    for start in range(0, len(column), 4096):
        yield from column.slice(start, 4096).to_pylist()


def texts(values: Iterable[str]) -> pa.Array:
    return pa.array(values, TEXT)


def join(*columns: Column | str) -> Column:
    """Concatenate the cells of each row, as text. A string stands for every row."""
    cells = [pa.scalar(column, TEXT) if isinstance(column, str) else pc.cast(column, TEXT) for column in (*columns, "")]
    return pc.binary_join_element_wise(*cells)


def either(first: Column, second: Column | str) -> Column:
    """Return `first`, with `second` in its empty cells."""
    empty = pc.equal(first, "")
    return pc.if_else(empty, second, first) if pc.any(empty).as_py() else first


def replaced(column: Column, chosen: Column, values: Column) -> Column:
    """Put `values`, in order, in the chosen cells of the column."""
    if len(values) == len(column):
        return values
    return pc.replace_with_mask(*map(as_array, (column, chosen, values)))


def as_array(column: Column) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def map_distinct(column: Column, work: Callable[[str], str]) -> Column:
    """Apply `work` to each cell, at the cost of one call for each distinct value."""
    positions, distinct = codes(column)
    return texts(list(map(work, distinct))).take(positions)


def digest(rows: pa.Table, *context: object) -> str:
    """Return a hash of the rows' values, however they are chunked or sliced, and of the context's text."""
    state = xxhash.xxh3_128(repr((len(rows), context)).encode())
    for column in rows.columns:
        ends = xxhash.xxh3_128()
        for chunk in filter(len, column.chunks):
            if chunk.type == TEXT:
                offsets = np.frombuffer(chunk.buffers()[1], np.int64, len(chunk) + 1, 8 * chunk.offset)
                ends.update(np.diff(offsets).data)
                first, last = int(offsets[0]), int(offsets[-1])
            else:
                first, last = chunk.offset * chunk.type.byte_width, (chunk.offset + len(chunk)) * chunk.type.byte_width
            state.update(memoryview(chunk.buffers()[-1] or b"")[first:last])
        state.update(ends.digest())
    return state.hexdigest()
