"""Parsing whole columns of typed cells as words, numbers or times."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import Column, join

_NUMBER = r"^[+-]?(\d{1,15}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2})?$"
_CLOCK = r"^(?:0 days )?(?:(?P<h>\d{1,3}):)?(?P<m>\d{1,4}):(?P<s>[0-5]?\d(?:\.\d{0,30})?)$"


def first_word(lines: Column) -> tuple[Column, Column]:
    """Split each trimmed line into its first word and the rest."""
    pairs = pc.utf8_split_whitespace(join(lines, " "), max_splits=1)
    return pc.list_element(pairs, 0), pc.utf8_rtrim(pc.list_element(pairs, 1), " ")


def numbers(cells: Column, blank: float) -> np.ndarray:
    """Return each cell's number, or NaN where it is not one."""
    if not pc.any(stated := pc.not_equal(cells, "")).as_py():
        return np.full(len(cells), float(blank))
    cells = pc.if_else(stated, pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, "nan"), str(blank))
    return np.array(pc.cast(cells, pa.float64()))


def seconds(cells: Column, blank: float) -> np.ndarray:
    """Parse cells as `numbers` does, and also clock times such as 01:02:03.5, 02:03.5 or a subtitle's 00:00:01,900.

    pandas writes "0 days" before one.
    """
    values = numbers(cells, blank)
    if len(others := np.flatnonzero(np.isnan(values))) and pc.any(pc.match_substring(cells, ":")).as_py():
        clock = pc.extract_regex(pc.replace_substring(cells.take(others), ",", "."), _CLOCK)
        hours, minutes, rest = (pc.fill_null(pc.struct_field(clock, name), "") for name in "hms")
        values = values.copy()
        values[others] = np.round(3600 * numbers(hours, 0) + 60 * numbers(minutes, 0) + numbers(rest, np.nan), 9)
    return values
