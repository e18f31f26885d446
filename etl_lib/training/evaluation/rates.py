"""Counts error rates, and tells how sure the difference between two rates is."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import Literal

import numpy as np
import regex
from rapidfuzz.distance import Levenshtein
from scipy.special import ndtri, stdtrit

from etl_lib.text.languages import UNSPACED

Rate = Literal["wer", "cer"]
RATES: tuple[Rate, ...] = ("wer", "cer")

NULL = "(null)"  # names the group of the rows that have no value

_MOST_NUMBERS, _RANGES = 10, 5
_WITHOUT_SPACES = regex.compile(rf"{UNSPACED}|\p{{Tibetan}}")
_FEWEST_SPEAKERS, _RESAMPLES, _TAILS = 8, 4000, (0.025, 0.975)


@dataclass(frozen=True)
class Errors:
    """Holds for each rate, each utterance's edits and the length of its reference: in words, or in characters.

    Spaces count as characters, unless the reference has a script that is written without them.
    """

    edits: dict[Rate, np.ndarray]
    lengths: dict[Rate, np.ndarray]

    def rate(self, rate: Rate, rows: np.ndarray | slice = slice(None)) -> float:
        """Return all the edits over all the words or characters, not a mean of utterances."""
        return float(self.edits[rate][rows].sum() / max(self.lengths[rate][rows].sum(), 1))

    def rates(self, rows: np.ndarray | slice = slice(None)) -> dict[str, float]:
        return {rate: self.rate(rate, rows) for rate in RATES}


def count_errors(references: Sequence[str], hypotheses: Sequence[str]) -> Errors:
    counts = []
    for said, heard in _words(references, hypotheses):
        space = "" if _WITHOUT_SPACES.search("".join(said)) else " "
        written = space.join(said)
        edits = Levenshtein.distance(*_numbered(said, heard)), Levenshtein.distance(written, space.join(heard))
        counts.append((*edits, len(said), len(written)))
    word_edits, character_edits, words, characters = np.array(counts, np.int64).reshape(-1, 4).T
    return Errors({"wer": word_edits, "cer": character_edits}, {"wer": words, "cer": characters})


def _words(references: Sequence[str], hypotheses: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
    return zip(map(str.split, references), map(str.split, hypotheses), strict=True)


def _numbered(said: Sequence[str], heard: Sequence[str]) -> tuple[list[int], list[int]]:
    """Number the words: RapidFuzz compares words by their hashes, and numbers exactly."""
    numbers = defaultdict[str, int](count().__next__)
    return [numbers[word] for word in said], [numbers[word] for word in heard]


def confusions(references: Sequence[str], hypotheses: Sequence[str], rate: Rate) -> Counter[tuple[str, str]]:
    """Count how often each word, or each character, was heard as each other. An empty side was left out, or added."""
    found = Counter[tuple[str, str]]()
    for words in _words(references, hypotheses):
        said, heard = words if rate == "wer" else map(list, map("".join, words))
        for edit in Levenshtein.opcodes(*_numbered(said, heard)):
            if edit.tag != "equal":
                sides = said[edit.src_start : edit.src_end], heard[edit.dest_start : edit.dest_end]
                found.update(zip_longest(*sides, fillvalue=""))
    return found


def rows_by_value(values: Sequence[object]) -> dict[str, np.ndarray]:
    rows = defaultdict(list)
    for row, value in enumerate(values):
        rows[NULL if value is None else str(value)].append(row)
    return {value: np.array(rows[value]) for value in sorted(rows)}


def rows_by_range(numbers: np.ndarray) -> dict[str, np.ndarray] | None:
    """Divide the rows into rising ranges of about equal size, and then those of NaN. Return None for few values."""
    known = numbers[~np.isnan(numbers)]
    if len(np.unique(known)) <= _MOST_NUMBERS:
        return None
    tops = np.unique(np.quantile(known, np.arange(1, _RANGES + 1) / _RANGES, method="lower"))
    places = np.searchsorted(tops, numbers)  # NaN comes after the last
    groups = [np.flatnonzero(places == place) for place in range(len(tops))]
    edges = sorted({float(edge) for rows in groups for edge in (numbers[rows].min(), numbers[rows].max())})
    whole_digits = max(len(f"{abs(edge):.0f}") for edge in edges)
    for digits in count(3):  # the fewest that tell the edges apart
        shown = {edge: np.format_float_positional(edge, digits, fractional=False, trim="-") for edge in edges}
        if len(set(shown.values())) == len(edges) and digits >= whole_digits:
            break
    ranges = {f"{shown[float(numbers[rows].min())]} to {shown[float(numbers[rows].max())]}": rows for rows in groups}
    return ranges | ({NULL: np.flatnonzero(np.isnan(numbers))} if len(known) < len(numbers) else {})


def resampled_groups(speakers: Sequence[str]) -> tuple[str, np.ndarray]:
    """Return what the bootstrap draws, and each utterance's group.

    One speaker's errors go together, so it draws speakers if there are enough. An utterance with no speaker is a group
    by itself.
    """
    if len(set(speakers) - {""}) < _FEWEST_SPEAKERS:
        return "utterances", np.arange(len(speakers))
    numbers = defaultdict[str | int, int](count().__next__)
    return "speakers", np.array([numbers[speaker or row] for row, speaker in enumerate(speakers)])


def difference(first: Errors, other: Errors, rate: Rate, groups: np.ndarray) -> tuple[float, tuple[float, float]]:
    """Return the other's rate less the first's, and its 95% interval by a paired bootstrap. The seed is fixed."""
    changes = np.bincount(groups, other.edits[rate] - first.edits[rate])
    lengths, size = np.bincount(groups, first.lengths[rate]), len(changes)
    value, random = float(changes.sum() / max(lengths.sum(), 1)), np.random.default_rng(0)
    if size < 2:  # one utterance says nothing of the next
        return value, (min(value, -1.0), max(value, 1.0))
    draws = (random.integers(size, size=size) for _ in range(_RESAMPLES))
    ends = np.quantile([changes[rows].sum() / max(lengths[rows].sum(), 1) for rows in draws], _TAILS)
    # Resampling few groups gives too narrow an interval. Widen it as Student's t widens the normal one.
    low, high = value + (ends - value) * stdtrit(size - 1, _TAILS[1]) / ndtri(_TAILS[1]) * np.sqrt(size / (size - 1))
    return value, (float(low), float(high))


def verdict(interval: tuple[float, float]) -> str:
    return "better" if interval[1] < 0 else "worse" if interval[0] > 0 else "no clear change"
