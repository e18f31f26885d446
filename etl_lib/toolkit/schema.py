"""What a file's columns are, and the small JSON file beside it that says so."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ValidationError

from etl_lib.errors import DataError, UsageError
from etl_lib.loader.arguments import check_whole
from etl_lib.storage import locate

SUFFIX = ".schema.json"
FORMAT = 1

INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_DTYPES = (*INTEGERS, "bool", "float32", "str", "bytes")
_ALIASES = {"int": "int64", "float": "float32", "string": "bytes"}  # Python's names and TensorFlow's


@dataclass(frozen=True)
class Column:
    """A column describes one record's value: `shape` is () for a scalar and starts with None if it is ragged.

    `default` stands in where a record lacks a value that is not ragged.
    """

    dtype: str
    shape: tuple[int | None, ...] = ()
    default: Any = None

    def __post_init__(self) -> None:
        name = getattr(self.dtype, "__name__", None) or getattr(self.dtype, "name", self.dtype)
        if (name := _ALIASES.get(name, name)) not in _DTYPES:
            raise UsageError(f"A column's dtype is {name!r}. Give one of {', '.join(_DTYPES)}.")
        shape = tuple(self.shape) if np.iterable(self.shape) else (self.shape,)
        object.__setattr__(self, "dtype", name)
        object.__setattr__(self, "shape", shape)
        check_whole(1, **{f"shape[{axis}]": size for axis, size in enumerate(shape) if axis or size is not None})

    @property
    def _ragged(self) -> bool:
        return self.shape[:1] == (None,)

    @property
    def _size(self) -> int:
        """Return how many values a record has or, if it is ragged, each step of it."""
        return math.prod(size for size in self.shape if size)

    @property
    def _stored_as(self) -> pa.DataType:
        return {"float32": pa.float32(), "str": pa.large_binary(), "bytes": pa.large_binary()}.get(
            self.dtype, pa.int64()
        )


Schema = dict[str, Column]


def as_schema(specs: Mapping[str, Any]) -> Schema:
    """Make a schema from Columns, or from the `tf.io` feature specs that a script already has."""
    if not isinstance(specs, Mapping) or not specs:
        raise UsageError("schema must map at least one name to a Column or a tf.io feature.")
    return {name: _as_column(name, spec) for name, spec in specs.items()}


def _as_column(name: str, spec: Any) -> Column:
    match type(spec).__name__:
        case "Column":
            return spec
        case "FixedLenFeature":
            return Column(spec.dtype, spec.shape, spec.default_value)
        case "FixedLenSequenceFeature":
            return Column(spec.dtype, (None, *spec.shape))
        case "VarLenFeature":
            return Column(spec.dtype, (None,))
    raise UsageError(
        f"The schema gives {spec!r} for {name!r}. Give a Column, or tf.io's FixedLenFeature, "
        "FixedLenSequenceFeature or VarLenFeature."
    )


class StoredSchema(BaseModel, frozen=True):
    format: int = FORMAT
    records: int
    size: int  # in bytes, uncompressed
    columns: Schema


def read_schema(uri: str) -> StoredSchema | None:
    """Return the schema beside the record file at `uri`, if it has one."""
    store, name = locate(uri + SUFFIX)
    try:
        stored = StoredSchema.model_validate_json(store.read(name))
    except FileNotFoundError:
        return None
    except (ValidationError, UsageError):
        raise DataError(
            f"{uri}{SUFFIX} is damaged or from a newer release. Write the records again, or upgrade."
        ) from None
    if stored.format > FORMAT:
        raise UsageError(f"{uri}{SUFFIX} has format {stored.format}, but this release reads {FORMAT}. Upgrade.")
    return stored
