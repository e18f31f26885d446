"""The values of a filter as SQL, and how text is read where it meets a number, a time or a truth."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

# The kinds of value, each by its SQL type.
TEXT, NUMBER, TRUTH, TIME, OTHER = "VARCHAR", "DOUBLE", "BOOLEAN", "TIMESTAMP", ""

_LONG_INTEGER = re.compile(r"-?\d{16,38}")  # a DOUBLE cannot tell it from its neighbours
_MOMENT = re.compile(r"'\d{4}-\d\d-\d\d([T ]\d\d:[^']*)?'")
_SORTS_AS_DATE = r"'^\d{4}(-\d\d(-\d\d.*)?)?$'"
# Each version of DuckDB refuses some usual spellings of an offset: after the minutes, or after a space.
_SECONDS_ADDED = r"regexp_replace({}, '^(\S+[T ]\d\d:\d\d) ?([Z+-])', '\1:00\2')"
_OFFSET_JOINED = r"regexp_replace({}, '(:[\d.]+) ([+-])', '\1\2')"


class Value(NamedTuple):
    sql: str
    kind: str
    constant: bool = False
    column: str | None = None  # the column of text that it is, or that it is made of
    integer: str | None = None  # SQL for the number that it is, if it is made of text and should keep all its digits


def cast(kind: str, sql: str, lenient: bool) -> str:
    """Cast text to another kind. A time is in UTC, once its offset has been applied."""
    function = "TRY_CAST" if lenient else "CAST"
    if kind == TIME:
        return f"CAST({function}({_OFFSET_JOINED.format(_SECONDS_ADDED.format(sql))} AS TIMESTAMPTZ) AS {TIME})"
    return f"{function}({sql} AS {kind})"


def read_as(kind: str, value: Value) -> Value:
    """Read a value as that kind.

    Text in the data that is not of that kind is null. A constant is left for DuckDB to convert or refuse.
    """
    if value.kind != TEXT or kind in (TEXT, OTHER):
        return value
    sql = cast(kind, value.sql, lenient=not value.constant)
    if kind == NUMBER and not value.constant:
        # To DuckDB, NaN is the greatest of numbers. In a table it means that there is none.
        return Value(f"(CASE WHEN NOT isnan({sql}) THEN {sql} END)", kind, integer=as_integer(value))
    return Value(sql, kind)


def as_integer(value: Value) -> str:
    """Return SQL for all the digits of a whole number. It is null for any other value."""
    digits = rf"regexp_extract(CAST({value.sql} AS VARCHAR), '^\s*([+-]?\d+)(\.0*)?\s*$', 1)"
    return value.integer or f"TRY_CAST({digits} AS HUGEINT)"


def common_kind(values: Sequence[Value]) -> str:
    kinds = [value.kind for value in values]
    return next((kind for kind in (NUMBER, TIME, TRUTH, TEXT) if kind in kinds), OTHER)


def compared(values: Sequence[Value], test: Callable[..., str], is_ordering: bool, knows_null: bool = False) -> str:
    """Return the SQL of a `test` of values that are of one kind. The first is compared with the others.

    Long integers are compared by all their digits, and text that is ordered against a date, as a time. Text that
    cannot be read so is null, unless it sorts as a date does, like 2026-03, or is a partition's name.
    """
    constants, usual = [value.sql for value in values if value.constant], test(*(value.sql for value in values))
    moments = [_MOMENT.fullmatch(sql) for sql in constants if common_kind(values) == TEXT]
    if any(map(_LONG_INTEGER.fullmatch, constants)):
        precise = [value.sql if value.constant else as_integer(value) for value in values]
    elif moments and all(moment and (is_ordering or moment[1]) for moment in moments):
        precise = [cast(TIME, value.sql, lenient=True) for value in values]
        if is_ordering and (cells := [value for value in values if value.column not in (None, "partition")]):
            usual = f"CASE WHEN regexp_matches({cells[0].sql}, {_SORTS_AS_DATE}) THEN {usual} END"
    else:
        return usual
    if knows_null:  # IS DISTINCT FROM has an answer for null too
        return f"CASE WHEN {' = '.join(precise)} IS NULL THEN {usual} ELSE {test(*precise)} END"
    return f"coalesce({test(*precise)}, {usual})"
