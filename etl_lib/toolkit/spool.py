"""Columns decoded once and kept in temporary files, so that any rows can be had in any order, in little memory."""

import tempfile
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from etl_lib.errors import StorageError, UsageError
from etl_lib.records.columns import BadRow, Values
from etl_lib.records.wire_arrays import BINARY, buffers_of, offsets_of, strings
from etl_lib.toolkit.schema import Column


class Spool:
    """This holds one column while it is being read."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (`finish` closes it)
        self._type, self._steps = pa.null(), set[int | None]()
        self._counts: list[tuple[int, np.ndarray]] = []
        self._string_sizes = [np.empty(0, np.int64)]

    def add(self, first_row: int, values: Values) -> None:
        if not len(values.flat) and (self._type != pa.null() or values.flat.type == pa.null()):
            return
        if self._type not in (pa.null(), values.flat.type) and self._counts:
            raise BadRow(
                int(np.argmax(values.counts > 0)), f"{self._name!r} holds another kind of value than it did before"
            )
        self._type = values.flat.type
        self._steps.add(values.step)
        self._counts.append((first_row, values.counts))
        if self._type == BINARY:
            content, offsets = buffers_of(values.flat)
            self._string_sizes.append(np.diff(offsets))
        else:
            content = values.flat.to_numpy()
        try:
            self._file.write(content.data)
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"Could not write to {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with room."
            ) from None

    def finish(self, rows: int) -> Values:
        with self._file as file:  # the mapping outlives it
            content = np.memmap(file, np.uint8, "r") if file.tell() else np.empty(0, np.uint8)
        counts = np.zeros(rows, np.int64)
        for first, batch_counts in self._counts:
            counts[first : first + len(batch_counts)] = batch_counts
        if self._type == pa.null():
            flat = pa.nulls(0)
        elif self._type == BINARY:
            flat = strings(content, offsets_of(np.concatenate(self._string_sizes)))
        else:
            flat = pa.Array.from_buffers(self._type, int(counts.sum()), [None, pa.py_buffer(content)])
        return Values(flat, counts, next(iter(self._steps), None) if len(self._steps) <= 1 else 1)


def infer(values: Values) -> Column:
    """Return the plainest column that fits."""
    dtype = {pa.float32(): "float32", BINARY: "bytes"}.get(values.flat.type, "int64")
    size = int(values.counts.max(initial=0))
    if values.step or not size or (values.counts != size).any():
        return Column(dtype, (None, values.step) if (values.step or 1) > 1 else (None,))
    return Column(dtype, (size,) if size > 1 else ())


@dataclass(frozen=True)
class StoredColumn:
    column: Column
    flat: np.ndarray | pa.Array
    offsets: np.ndarray
    blank: np.ndarray  # what a row holds where it has no value

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        return ((self.offsets[rows + 1] - self.offsets[rows]) // self.column._size).astype(np.int32)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows' values, padded to the longest and to at least one step."""
        starts, size = self.offsets[rows, None], self.column._size
        counts = self.offsets[rows + 1, None] - starts
        places = np.arange(counts.max(initial=size))
        present = places < counts
        wanted = (starts + places)[present]
        batch = np.full(present.shape, self.blank, self.blank.dtype)
        if isinstance(self.flat, np.ndarray):
            batch[present] = self.flat[wanted]
        else:
            batch[present] = self.flat.take(wanted).to_numpy(zero_copy_only=False)
        return batch.reshape(len(rows), *(length or len(places) // size for length in self.column.shape))


def conform(name: str, column: Column, values: Values) -> StoredColumn:
    """Fit the values to `column`. Raises BadRow, with a row among all, if they are not what it says."""
    flat, offsets = values.flat if len(values.flat) else pa.array([], column._stored_as), offsets_of(values.counts)

    def refuse(place: int, problem: str) -> BadRow:
        return BadRow(int(np.searchsorted(offsets, place, "right")) - 1, f"{name!r} holds {problem}")

    if flat.type != column._stored_as:
        raise refuse(0, f"{infer(values).dtype}, but the schema says {column.dtype}")
    _check_counts(name, column, values.counts)
    if column.dtype == "str":
        try:
            flat = flat.cast(pa.large_string())
        except pa.ArrowInvalid:
            texts = (value.as_py() for value in flat)
            place = next(place for place, text in enumerate(texts) if text.decode(errors="ignore").encode() != text)
            raise refuse(place, "bytes that are not UTF-8, but the schema says str") from None
    elif column.dtype != "bytes":
        flat = flat.to_numpy()
        if column.dtype != "float32" and len(flat):
            for place in (flat.argmin(), flat.argmax()):
                if int(flat[place].astype(column.dtype)) != int(flat[place]):
                    raise refuse(place, f"{flat[place]}, which does not fit the schema's {column.dtype}")
    return StoredColumn(column, flat, offsets, _blank(name, column))


def _check_counts(name: str, column: Column, counts: np.ndarray) -> None:
    wrong = counts % column._size != 0 if column._ragged else counts != column._size
    if column.default is not None:
        wrong &= counts > 0
    if wrong.any():
        count = counts[row := int(wrong.argmax())]
        remedy = "Give it a shape that starts with None" if count else "Give it a default, or correct its name"
        raise BadRow(row, f"{name!r} has {count} values, but its shape in the schema is {column.shape}. {remedy}")


def _blank(name: str, column: Column) -> np.ndarray:
    dtype = object if column.dtype in ("str", "bytes") else column.dtype
    if column.default is None or column._ragged:
        return np.array({"str": "", "bytes": b""}.get(column.dtype, 0), dtype)
    try:
        blank = np.broadcast_to(np.array(column.default, dtype).reshape(-1), column._size)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"The default of {name!r}, {column.default!r}, does not fit its dtype and shape.") from None
    if column.dtype == "bytes":  # TensorFlow's specs give such defaults as text
        return np.array([cell.encode() if isinstance(cell, str) else cell for cell in blank], object)
    return blank
