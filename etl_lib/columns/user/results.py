"""What a user's function may return, and the columns that this becomes."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from etl_lib.catalog.version import Contents
from etl_lib.columns.table import PublicColumns
from etl_lib.errors import DataError, UsageError
from etl_lib.schema.added import TRANSCRIPT, TYPES, result_column
from etl_lib.settings.functions import SIGNALS
from etl_lib.wording import plural, shorten

MAX_COLUMNS, MAX_NAME, MAX_TEXT = 100, 200, 100_000
OUTPUT = "output:"  # starts the name of a column among a unit's results, which keeps its spelling

_KINDS = {bool: "boolean", int: "integer", float: "number", str: "text", type(None): "null"}


def as_columns(result: Any, count: int, redact: Callable[[str], str]) -> pa.Table:
    """Turn a function's result for `count` rows into a table. Raises ValueError, which says what is wrong with it."""
    if not isinstance(result, Mapping) or not 0 < len(result) <= MAX_COLUMNS:
        raise ValueError(f"it returned {shorten(repr(result), 80)}, and not a dictionary of 1 to {MAX_COLUMNS} lists")
    columns = {}
    for name, values in result.items():
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
            raise ValueError(f"{shorten(repr(name), 80)} cannot name a column. Use text of up to {MAX_NAME} characters")
        values = values.tolist() if hasattr(values, "tolist") else values  # as from NumPy, PyTorch or pandas
        if not isinstance(values, list | tuple):
            raise ValueError(f"its {name} is a {type(values).__name__}, and not a list")
        if len(values) != count:
            raise ValueError(f"its {name} has {plural(len(values), 'value')} for {plural(count, 'row')}")
        cells = [_cell(name, value, redact) for value in values]
        kind = _common_kind(name, (_kind(cell) for cell in cells))
        if name == TRANSCRIPT and kind not in ("text", "null"):
            raise ValueError(f"its {TRANSCRIPT} holds a {kind}, and not text")
        cells = [cell if cell is None else float(cell) for cell in cells] if kind == "number" else cells
        columns[OUTPUT + name] = pa.array(cells, pa.null() if kind == "null" else TYPES[kind])
    return pa.table(columns)


def _cell(name: str, value: Any, redact: Callable[[str], str]) -> Any:
    value = value.item() if getattr(value, "ndim", None) == 0 or isinstance(value, np.generic) else value
    if not isinstance(value, tuple(_KINDS)):
        raise ValueError(f"its {name} holds a {type(value).__name__}. A value is a number, text, a boolean or None")
    if isinstance(value, str):
        if len(value) > MAX_TEXT:
            raise ValueError(f"its {name} holds a text of over {MAX_TEXT:,} characters")
        return redact(value.encode(errors="replace").decode())
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(f"its {name} holds a whole number of over 64 bits. Return it as text")
    return None if isinstance(value, float) and math.isnan(value) else value


def _kind(cell: Any) -> str:
    return next(kind for python_type, kind in _KINDS.items() if isinstance(cell, python_type))


def _common_kind(name: str, kinds: Iterable[str]) -> str:
    found = set(kinds) - {"null"}
    if len(found := found - {"integer"} if "number" in found else found) > 1:
        raise ValueError(f"its {name} holds values of several kinds: {' and '.join(sorted(found))}")
    return found.pop() if found else "null"


def kinds_of(schema: pa.Schema) -> dict[str, str]:
    """Return the kind of each of a unit's results, by the name that the function gave it."""
    kinds = {kind: name for name, kind in TYPES.items()} | {pa.null(): "null"}
    return {field.name.removeprefix(OUTPUT): kinds[field.type] for field in schema if field.name.startswith(OUTPUT)}


def common_outputs(function: str, found: Iterable[Mapping[str, str]]) -> dict[str, str] | None:
    """Return the columns of all the batches' results. A whole number beside a fraction is a number too."""
    if not (batches := list(found)):
        return None
    first = batches[0]
    try:
        if differing := next((other for other in batches if other.keys() != first.keys()), None):
            raise ValueError(f"it returned {', '.join(first)} for some rows, and {', '.join(differing)} for others")
        return {name: _common_kind(name, (kinds[name] for kinds in batches)) for name in first}
    except ValueError as problem:
        raise DataError(
            f"The function {function} failed: {problem}. Correct it, and raise its revision if that is set. "
            "Nothing was published.",
            summary=f"The results of the function {function} do not agree with each other.",
        ) from None


def as_stored(results: pa.Table) -> pa.Table:
    names = {name: result_column(name.removeprefix(OUTPUT)) for name in results.column_names if name.startswith(OUTPUT)}
    return results.rename_columns(names)


def check_names(function: str, columns: Iterable[str], version: Contents, public: PublicColumns) -> None:
    """Raise UsageError if one of a function's columns has a name that is taken."""
    own = {name.casefold() for name in version.functions[function].outputs or ()}
    taken = {*SIGNALS, "sample_rate", *({name.casefold() for name in public.schema.names} - own)}
    for name in (column.removeprefix(OUTPUT) for column in columns):
        if name.casefold() in taken:
            hint = f" A row's text is the output `{TRANSCRIPT}`." if name in ("text", "raw_text") else ""
            raise UsageError(
                f"The function {function} returns the column {name}, but the dataset has one of that name already. "
                f"Rename it.{hint} Nothing was published."
            )
        taken.add(name.casefold())
