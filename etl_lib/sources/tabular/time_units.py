"""A table's times in seconds. Other tools count samples or milliseconds, under the same column names."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, Column, with_columns
from etl_lib.errors import DataError
from etl_lib.sources.cells import numbers
from etl_lib.sources.listed import completed
from etl_lib.sources.tree import Tree

_TIMES = ("start", "end", "duration")
_SUSPECT_LENGTH = 300  # few utterances last this many seconds, and few are shorter than this many milliseconds


def in_seconds(tree: Tree, pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    rate = tree.settings.times_per_second
    return _unless_other_units(tree, pieces) if rate is None else (_scaled(piece, rate) for piece in pieces)


def _scaled(piece: pa.Table, rate: float) -> pa.Table:
    cells = {name: pc.fill_null(piece[name], "") for name in _TIMES if name in piece.column_names}
    times = {name: numbers(column, np.nan) for name, column in cells.items()}
    # A cell that is no time, or the -1 that means the file's end, stays as typed.
    scaled = {name: pc.if_else(time > 0, pa.array(time / rate).cast(TEXT), cells[name]) for name, time in times.items()}
    return with_columns(piece, **scaled)


def _unless_other_units(tree: Tree, pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the pieces as they are, and then raise DataError if the whole table's times do not look like seconds."""
    by_end, by_duration, has_end = _Segments(), _Segments(), False
    for piece in pieces:
        has_end |= "end" in piece.column_names
        if "start" in piece.column_names:
            start, end, duration = (numbers(column, np.nan) for column in completed(piece, _TIMES).columns)
            by_end.add(start, end - start, piece["origin"])
            by_duration.add(start, duration, piece["origin"])
        yield piece
    if (segments := by_end if has_end else by_duration).are_suspect():
        length, first, origin = segments.longest
        raise DataError(
            f"{tree.prefix}{origin}: a segment starts at {first:.0f} and lasts {length:.0f}, "
            "and the table's times may be samples, milliseconds or seconds. Set source.times_per_second to the "
            "files' sample rate (as for SpeechBrain), to 1000, or to 1."
        )


class _Segments:
    """This gathers what a table's segments show of their unit. One time with a fraction settles that it is seconds."""

    def __init__(self) -> None:
        self.longest = (0.0, 0.0, "")  # length, start and origin
        self._lengths: list[np.ndarray] = []
        self._are_whole = True

    def add(self, start: np.ndarray, length: np.ndarray, origins: Column) -> None:
        rows = np.flatnonzero((length > 0) & (start >= 0))
        self._are_whole &= not (start[rows] % 1 + length[rows] % 1).any()
        if self._are_whole and len(rows):
            self._lengths.append(length[rows])
            if length[row := rows[length[rows].argmax()]] > self.longest[0]:
                self.longest = (length[row], start[row], origins[row].as_py())

    def are_suspect(self) -> bool:
        return bool(self._are_whole and self._lengths and np.median(np.concatenate(self._lengths)) > _SUSPECT_LENGTH)
