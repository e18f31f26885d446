"""Roughly where in a text each stretch of a recording is, by the letters that the listener hears there."""

from bisect import bisect_left

import numpy as np

_GRAM = 4  # tokens in a row that have to be heard right, to count as a vote
_BLOCK, _DRIFT = 160, 16  # tokens that vote together, and how far their votes may differ
_MOST_VOTES = 20_000  # of a block. Its rarest runs vote, so a long text takes no longer for each block
_LEAST_VOTES, _NEAR_BEST, _MOST_PLACES = 5, 0.75, 200


def find_anchors(heard: np.ndarray, text: np.ndarray) -> np.ndarray:
    """Return pairs of a position among the tokens heard and one among the text's. Both rise."""
    grams = _grams(text)
    order = np.argsort(grams, kind="stable")
    grams, said, candidates = grams[order], _grams(heard), list[tuple[int, int]]()
    for start in range(0, len(said), _BLOCK):
        block = said[start : start + _BLOCK]
        first, last = grams.searchsorted(block), grams.searchsorted(block, "right")
        rarest = np.argsort(last - first)
        voters = rarest[np.cumsum((last - first)[rarest]) <= _MOST_VOTES]
        middle = len(block) // 2
        votes = np.concat([order[:0], *(order[first[at] : last[at]] + middle - at for at in voters)])
        candidates += [(start + middle, place) for place in _most_voted(np.sort(votes))]
    return np.array(_longest_rise(candidates), np.int64).reshape(-1, 2).clip(0, [len(heard), len(text)])


def _grams(tokens: np.ndarray) -> np.ndarray:
    grams = np.zeros(max(len(tokens) - _GRAM + 1, 0), np.uint64)
    for at in range(_GRAM):
        grams = grams << 16 | tokens[at : at + len(grams)].astype(np.uint64)
    return grams


def _most_voted(votes: np.ndarray) -> list[int]:
    """Return the best places, the last first. A text that repeats itself has several."""
    counts = votes.searchsorted(votes + 2 * _DRIFT) - np.arange(len(votes))
    places = votes[counts >= max(_LEAST_VOTES, _NEAR_BEST * counts.max(initial=0))] + _DRIFT
    return places[np.diff(places, prepend=-(2**40)) > _BLOCK][:_MOST_PLACES][::-1].tolist()


def _longest_rise(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return as many of the pairs, in their order, as can have rising second members."""
    lowest, ends, before = list[int](), list[int | None]([None]), list[int | None]()
    for number, (_, place) in enumerate(pairs):
        length = bisect_left(lowest, place)
        lowest[length : length + 1], ends[length + 1 : length + 2] = [place], [number]
        before.append(ends[length])
    chain, last = [], ends[-1]
    while last is not None:
        chain.append(pairs[last])
        last = before[last]
    return chain[::-1]
