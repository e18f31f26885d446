"""Defines a batch: a named tuple of five arrays, and after them the audio and the columns, if those were asked for.

All of it is in the tuple's fields, because PyTorch, JAX and `copy` each build a named tuple anew from those alone.
"""

from collections import namedtuple
from typing import Any, NamedTuple

import numpy as np


class Batch(NamedTuple):
    """The arrays are padded with zeros. A filler row has `feat_len` 0, `token_len` 0 and an empty `id`.

    In the subclasses, fields take the place of the properties.
    """

    feat: np.ndarray  # float32 [rows, frames, D, C]
    feat_len: np.ndarray  # int32 [rows]
    token: np.ndarray  # int32 [rows, tokens]
    token_len: np.ndarray  # int32 [rows]
    id: np.ndarray  # str objects [rows]

    @property
    def audio(self) -> np.ndarray | None:
        """With `audio=True`, this is float32 `[rows, samples]`, from -1 to 1."""
        return None

    @property
    def audio_len(self) -> np.ndarray | None:
        """With `audio=True`, this is int32 `[rows]`."""
        return None

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """This holds each column that was asked for, as `[rows]`. A filler row has "" or 0."""
        return {}


def _with_fields(name: str, *fields: str) -> Any:
    bases = namedtuple(name, (*Batch._fields, *fields)), Batch
    return type(name, bases, {"__slots__": (), "__module__": __name__})


AudioBatch = _with_fields("AudioBatch", "audio", "audio_len")
ColumnsBatch = _with_fields("ColumnsBatch", "columns")
AudioColumnsBatch = _with_fields("AudioColumnsBatch", "audio", "audio_len", "columns")


class Array(np.ndarray):
    """PyTorch's DataLoader does not turn this array into a tensor, since it converts only NumPy's own types.

    Audio goes on to feature extractors that take NumPy, and `audio_len > 0` selects from arrays of text. As a tensor,
    such a mask of one row would be read as an index, and would select the wrong thing.
    """

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from it is a plain array or number."""
        return array[()] if return_scalar else array


def extended(batch: Batch, audio: tuple[np.ndarray, ...], columns: dict[str, np.ndarray] | None) -> Batch:
    """Return the batch with more fields. `audio` is the samples and their lengths, or is empty."""
    fields = [*batch, *(array.view(Array) for array in audio)]
    if columns is None:
        return AudioBatch(*fields) if audio else batch
    cells = {name: array.view(Array) for name, array in columns.items()}
    return (AudioColumnsBatch if audio else ColumnsBatch)(*fields, cells)
