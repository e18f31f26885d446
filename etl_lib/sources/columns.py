"""Shorthand for column work on text."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib import spill
from etl_lib.arrow import TEXT
from etl_lib.unicode_forms import SHORT_TEXT, with_sorted_marks

Column = Any  # a pyarrow Array or ChunkedArray
_NUMBER = r"^[+-]?(\d{1,15}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2})?$"
_CLOCK = r"^(?:0 days )?(?:(?P<h>\d{1,3}):)?(?P<m>\d{1,4}):(?P<s>[0-5]?\d(?:\.\d{0,30})?)$"


def texts(values: Iterable[str]) -> pa.Array:
    return pa.array(values, TEXT)


def join(*parts: Column | str) -> Column:
    """The parts of each row, one after the other."""
    cells = [pa.scalar(part, TEXT) if isinstance(part, str) else pc.cast(part, TEXT) for part in (*parts, "")]
    return pc.binary_join_element_wise(*cells)


def first_word(lines: Column) -> tuple[Column, Column]:
    """The first word of each trimmed line, and the rest."""
    pairs = pc.utf8_split_whitespace(join(lines, " "), max_splits=1)
    return pc.list_element(pairs, 0), pc.utf8_rtrim(pc.list_element(pairs, 1), " ")


def pieces_of(rows: Any) -> Iterator[Any]:
    """A table, a column or a NumPy array, a bounded number of rows at a time."""
    return (rows[start : start + spill.PIECE_ROWS] for start in range(0, len(rows), spill.PIECE_ROWS))


def replaced(column: Column, chosen: Column, values: Column) -> Column:
    """The column with `values`, in order, in its chosen cells."""
    if len(values) == len(column):
        return values
    return pc.replace_with_mask(*(_whole(each) for each in (column, chosen, values)))


def _whole(column: Column) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def either(first: Column, second: Column | str) -> Column:
    """`first`, or `second` where that is empty."""
    empty = pc.equal(first, "")
    return pc.if_else(empty, second, first) if pc.any(empty).as_py() else first


def without_extension(paths: Column) -> Column:
    return pc.replace_substring_regex(paths, r"\.[A-Za-z][A-Za-z0-9]{1,4}$", "", max_replacements=1)


def folders_of(paths: Column) -> Column:
    """Each path up to and including its last slash."""
    return pc.replace_substring_regex(paths, r"[^/]+$", "", max_replacements=1)


def numbers(cells: Column, blank: float) -> np.ndarray:
    """Each cell's number, or NaN where it is not one."""
    if not pc.any(stated := pc.not_equal(cells, "")).as_py():
        return np.full(len(cells), float(blank))
    cells = pc.if_else(stated, pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, "nan"), str(blank))
    return np.array(pc.cast(cells, pa.float64()))


def seconds(cells: Column, blank: float) -> np.ndarray:
    """As `numbers`, but a cell may also be a clock time, such as 01:02:03.5, 02:03.5 or a subtitle's 00:00:01,900.

    pandas writes "0 days" before one.
    """
    values = numbers(cells, blank)
    if len(others := np.flatnonzero(np.isnan(values))) and pc.any(pc.match_substring(cells, ":")).as_py():
        parts = pc.extract_regex(pc.replace_substring(cells.take(others), ",", "."), _CLOCK)
        hours, minutes, rest = (pc.fill_null(pc.struct_field(parts, name), "") for name in "hms")
        values = values.copy()
        values[others] = np.round(3600 * numbers(hours, 0) + 60 * numbers(minutes, 0) + numbers(rest, np.nan), 9)
    return values


def decomposed(paths: Column) -> Column:
    if is_ascii(paths):
        return paths
    if pc.max(pc.utf8_length(paths)).as_py() > SHORT_TEXT:
        paths = pa.array((path and with_sorted_marks("NFD", path) for path in paths.to_pylist()), paths.type)
    return pc.utf8_normalize(paths, "NFD")


def is_ascii(paths: Column) -> bool:
    return pc.all(pc.string_is_ascii(paths)).as_py() is not False


def map_distinct(column: Column, work: Callable[[str], str]) -> Column:
    """`work` applied to each cell, at the cost of one call for each distinct value."""
    distinct = pc.unique(column)
    return texts([work(value) for value in distinct.to_pylist()]).take(pc.index_in(column, distinct))


def put(table: pa.Table, **columns: Column | str) -> pa.Table:
    """The table with these columns added or replaced. A string stands for every row."""
    cells = {
        name: pa.repeat(pa.scalar(value, TEXT), len(table)) if isinstance(value, str) else value
        for name, value in columns.items()
    }
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | cells)
