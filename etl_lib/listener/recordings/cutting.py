"""Where to cut a recording: in its pauses, and at the ends of sentences if it has a text."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex

from etl_lib.listener.recordings.sound import Pause, Sound, covered

# In seconds.
_MARGIN = 0.3  # of silence that a piece keeps at each end
_LONG_PAUSE = 2  # no piece holds one
_LEAST_SOUND = 0.15  # less is a click
_SHORT_PIECE = 2

# What a cut costs, where one in a long pause at a sentence's end costs 1.
_IN_A_SENTENCE, _IN_DOUBT, _IN_NO_PAUSE = 6, 15, 20
_CLOSERS = r"[\p{Pe}\p{Pf}\p{Pi}\"'\s]*$"
_SENTENCE_END, _CLAUSE_END = (regex.compile(marks + _CLOSERS) for marks in (r"[\p{STerm}…]", r"[\p{Term}\p{Pd}]"))


class Word(NamedTuple):
    typed: str
    spoken: str  # normalised


class Piece(NamedTuple):
    start: int  # in frames
    end: int
    first: int = 0  # the position of its first word
    last: int = 0  # and of the one after its last


class Run(NamedTuple):
    """These words are spoken with no gap between them."""

    words: list[int]  # their positions in the text
    pauses: list[Pause]  # before each, and after the last
    doubts: np.ndarray  # for each pause, up to 1 if a word may as well belong on its other side

    def between(self, first: int, last: int) -> "Run":
        """Return what lies between the pauses at these positions."""
        return Run(self.words[first:last], self.pauses[first : last + 1], self.doubts[first : last + 1])

    def as_piece(self, sound: Sound) -> Piece:
        return Piece(*_edges(sound, self.pauses[0], self.pauses[-1]), self.words[0], self.words[-1] + 1)


def cut_at_pauses(sound: Sound, most_seconds: float) -> list[Piece]:
    """Cut a recording that has no text. Where there is no pause for long, its quietest frames stand for some."""
    pauses, step = list[Pause](), sound.frames(min(most_seconds / 8, 1))
    edges = [(0, 0), *map(tuple, sound.pauses.tolist()), (len(sound), len(sound))]
    for before, after in pairwise(edges):
        if after[0] > before[1]:
            quietest = (
                sound.pause_within(at, at + step) for at in range(before[1] + step, after[0] - 2 * step, 2 * step)
            )
            pauses += [*([] if pauses else [before]), *quietest, after]
    pieces = (Piece(*piece[:2]) for piece in _cut(sound, pauses, np.zeros(len(pauses)), most_seconds))
    return [piece for piece in pieces if sound.loud_seconds(piece.start, piece.end) >= _LEAST_SOUND]


def cut_run(sound: Sound, run: Run, words: Sequence[Word], most_seconds: float) -> Iterator[Piece]:
    typed = (words[at].typed for at in run.words)
    marks = np.array(
        [0, *(1 if _SENTENCE_END.search(word) else 0.5 * bool(_CLAUSE_END.search(word)) for word in typed)]
    )
    penalties = _IN_A_SENTENCE * (marks.max() - marks) + _IN_DOUBT * run.doubts * (1 - marks / 2)
    return (run.between(*piece[2:]).as_piece(sound) for piece in _cut(sound, run.pauses, penalties, most_seconds))


def silent_seconds(sound: Sound, pieces: np.ndarray, left_out: np.ndarray) -> float:
    """Add up the pauses that are in no piece. Short ones in what is left out belong to that."""
    long_pauses = sound.pauses[np.diff(sound.pauses)[:, 0] >= sound.frames(_LONG_PAUSE)]
    is_silent = (sound.is_quiet & ~covered(left_out, len(sound))) | covered(long_pauses, len(sound))
    return np.count_nonzero(is_silent & ~covered(pieces, len(sound))) / sound.rate


def _edges(sound: Sound, before: Pause, after: Pause) -> tuple[int, int]:
    """Return the start and the end of what lies between two pauses. It shares each with its neighbour."""
    margin = sound.frames(_MARGIN)
    earliest = sum(before) // 2 if before[0] else 0
    latest = sum(after) // 2 if after[1] < len(sound) else len(sound)
    return max(before[1] - margin, earliest), min(after[0] + margin, latest)


def _cut(sound: Sound, pauses: Sequence[Pause], penalties: np.ndarray, most_seconds: float) -> Iterator[Piece]:
    """Choose the cheapest pauses to cut at. Every cut costs something, so pieces are long.

    Each piece's `first` and `last` are the positions of its pauses. What cannot be made short enough is left out.
    """
    starts, ends = np.array([_edges(sound, pause, pause) for pause in pauses], int).reshape(-1, 2).T
    seconds, most = np.diff(np.reshape(pauses, (-1, 2)))[:, 0] / sound.rate, (most_seconds - 0.002) * sound.rate
    tolls = 1 + _IN_NO_PAUSE * np.exp(-seconds / 0.12) + 2 * np.exp(-seconds / 0.5) + penalties
    best, previous, earliest = np.zeros(len(pauses)), np.arange(len(pauses)) - 1, 0
    for at in range(1, len(pauses)):
        while earliest < at - 1 and ends[at] - starts[earliest] > most:
            earliest += 1
        totals = best[earliest:at] + 2 * np.maximum(_SHORT_PIECE - (ends[at] - starts[earliest:at]) / sound.rate, 0)
        previous[at], best[at] = earliest + totals.argmin(), totals.min() + tolls[at]
        earliest = at if seconds[at] >= _LONG_PAUSE else earliest
    cuts = [len(pauses) - 1]
    while cuts[-1] > 0:
        cuts.append(int(previous[cuts[-1]]))
    for first, last in pairwise(cuts[::-1]):
        if 0 < ends[last] - starts[first] <= most:
            yield Piece(int(starts[first]), int(ends[last]), first, last)
