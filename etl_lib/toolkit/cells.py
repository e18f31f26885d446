"""A user's column, in whatever form, as the flat values that records hold.

An array or tensor has a fixed shape, and a list of lists or of arrays is ragged, whatever its lengths happen to be:
so the same code gives every set the same schema.
"""

from collections.abc import Mapping, Set
from itertools import chain
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from etl_lib.errors import DataError
from etl_lib.records.columns import Values
from etl_lib.toolkit.schema import Column

_KINDS: dict[str, Any] = {
    "bool": (bool, np.bool_),
    "int64": Integral,
    "float32": Real,
    "str": str,
    "bytes": (bytes, bytearray),
}
_NESTED = (list, tuple, range, np.ndarray)


class _Unfit(Exception):
    """This says why a column cannot be stored and, where one value is at fault, its place among all the values."""

    def __init__(self, why: str, place: int | None = None) -> None:
        self.why, self.place = why, place


def convert(name: str, data: Any) -> tuple[Column, Values]:
    """Convert a column for storing. Raises DataError, which names the column."""
    counts = np.empty(0, np.int64)
    try:
        leaves, shape, counts = _flatten(data)
        dtype, flat = _from_array(leaves) if isinstance(leaves, np.ndarray) else _from_list(leaves)
        if 0 in shape:
            raise _Unfit(f"its values have the shape {shape}, which holds nothing. Leave the column out")
    except _Unfit as unfit:
        row = "" if unfit.place is None else f", row {np.searchsorted(np.cumsum(counts), unfit.place, 'right')}"
        raise DataError(f"Column {name!r}{row}: {unfit.why}.") from None
    return Column(dtype, shape), Values(flat, counts)


def _plain(value: Any) -> Any:
    """Return a tensor of any framework as NumPy has it."""
    if np.ma.is_masked(value):
        raise _Unfit("it has masked values, and records have no such thing. Fill them")
    if hasattr(value, "to_pylist"):
        return value.to_pylist()
    if hasattr(value, "ragged_rank"):
        return np.split(_plain(value.values), value.row_splits[1:])[:-1] if value.ragged_rank == 1 else value.to_list()
    try:
        return np.asarray(value)[()] if hasattr(value, "__array__") else value
    except (RuntimeError, TypeError, NotImplementedError) as error:
        raise _Unfit(f"NumPy cannot take it ({str(error).rstrip('.')})") from None


def _flatten(data: Any) -> tuple[np.ndarray | list, tuple[int | None, ...], np.ndarray]:
    """Return all the values in order, the shape of a row, and how many values each row has."""
    data = _plain(data)
    if isinstance(data, str | bytes | Mapping | Set) or not np.iterable(data):
        raise _Unfit(f"it is a {type(data).__name__}. Give an array or a list, with one value for each row")
    items = data if isinstance(data, np.ndarray) else list(data)
    shape: list[int | None] = []
    counts = np.ones(len(items), np.int64)
    while True:
        if isinstance(items, np.ndarray):
            shape, counts = [*shape, *items.shape[1:]], counts * int(np.prod(items.shape[1:]))
            if items.dtype.kind not in "OSUT" or not items.size:
                return items.reshape(-1), tuple(shape), counts
            items = items.reshape(-1).tolist()
        types = set(map(type, items))
        if any(
            hasattr(kind, "__array__") and not issubclass(kind, np.generic) and kind is not np.ndarray for kind in types
        ):
            items = list(map(_plain, items))
            types = set(map(type, items))
        if not types or not all(issubclass(kind, _NESTED) for kind in types):
            return items, tuple(shape), counts
        if types == {np.ndarray} and not any(item.ndim for item in items):
            items = [item[()] for item in items]
            continue
        sizes = np.fromiter(map(len, items), np.int64, len(items))
        if shape and sizes.min() != sizes.max():
            raise _Unfit("it is ragged on more than its first axis. Pad the others, or flatten them")
        counts = counts * sizes[0] if shape else sizes
        shape.append(int(sizes[0]) if shape else None)
        alike = types == {np.ndarray} and len({(item.dtype, item.shape[1:]) for item in items}) == 1
        items = np.concatenate(items) if alike else list(chain.from_iterable(items))


def _from_list(values: list) -> tuple[str, pa.Array]:
    types = set(map(type, values))
    if not types:
        raise _Unfit("it has no values to tell its type by. Give NumPy arrays, which have a dtype even when empty")
    dtype = next(
        (name for name, kind in _KINDS.items() if all(issubclass(cell_type, kind) for cell_type in types)), None
    )
    if dtype is None:
        raise _misfit(values)
    if dtype in ("str", "bytes"):
        try:
            return dtype, pa.array(values, pa.large_binary())
        except UnicodeEncodeError as error:
            raise _Unfit("the text has a lone surrogate, which UTF-8 cannot hold", values.index(error.object)) from None
    try:
        return _from_array(np.array(values, np.float64 if dtype == "float32" else dtype))
    except OverflowError:
        place = next(place for place, value in enumerate(values) if not -(2**63) <= value < 2**63)
        raise _Unfit("the number does not fit in 64 signed bits. Store the column as text", place) from None


def _misfit(values: list) -> _Unfit:
    def family(value: Any) -> Any:
        return next((kind for kind in (Real, *_KINDS.values()) if isinstance(value, kind)), None)

    first = family(values[0])
    place = next(place for place, value in enumerate(values) if first is None or family(value) != first)
    return _Unfit(
        f"records cannot hold {values[place]!r:.60}{f' beside {values[0]!r:.60}' if place else ''}. "
        "A column has numbers, booleans, text or bytes, of one kind and depth, with none missing",
        place,
    )


def _from_array(values: np.ndarray) -> tuple[str, pa.Array]:
    if values.dtype.kind in "OSUT":  # only when empty
        return "bytes" if values.dtype.kind == "S" else "str", pa.array([], pa.large_binary())
    if values.dtype.kind in "biu":
        stored, dtype = values.astype(np.int64), values.dtype.name
        lost, why = (
            (stored < 0) & (values.dtype.kind == "u"),
            "does not fit in 64 signed bits. Store the column as text",
        )
    elif values.dtype.kind == "f" or values.dtype.name == "bfloat16":
        with np.errstate(over="ignore", under="ignore"):
            stored, dtype = values.astype(np.float32), "float32"
        lost = (np.isinf(stored) & np.isfinite(values)) | ((stored == 0) & (values != 0))
        why = (
            "is outside the range of float32, the only floats that records have. Scale the column, or cast it yourself"
        )
    else:
        raise _Unfit(f"records cannot hold {values.dtype}. Turn it into integers, floats, booleans, text or bytes")
    if lost.any():
        raise _Unfit(f"{values[lost.argmax()]} {why}", int(lost.argmax()))
    return dtype, pa.array(stored)
