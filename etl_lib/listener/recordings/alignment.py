"""Where the words of a text are spoken in a recording, as far as that is beyond doubt.

The search finds runs of words. They are then judged a phrase at a time, where a phrase lies between two clear pauses.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from etl_lib.listener.ctc import NEVER, prefix_losses
from etl_lib.listener.network import Network, best_tokens
from etl_lib.listener.recordings.cutting import Piece, Run, Word, cut_run
from etl_lib.listener.recordings.search import Found, cost_of_a_wrong_token, find_words
from etl_lib.listener.recordings.sound import Sound, covered

# In seconds.
_CLEAR_PAUSE = 0.1
_BETWEEN_WORDS = 0.25  # a pause this long is not inside a word
_SLACK = 0.04  # how far into a pause the listener may put a letter
_LEAD, _TAIL = 0.08, 0.2  # how long a word may sound before its first letter, and after its last
_UNEXPLAINED = 0.7  # this much sound between two words is speech that the text lacks

# A phrase's loss is set against a limit that lies this far from the usual score towards 1, and no higher than that.
_DOUBT, _WORST_FIT = 0.4, 0.65
# In wrong tokens.
_BAD = 8  # a phrase that is this far over the limit is left out
_GOOD = 2  # one beside a gap must be this far under it
_SURE = 0.5  # and must fit this much better than with other words at that end
_LEAST_RUN = 15  # and all phrases between two gaps this far
_IN_A_PAUSE = 4  # what a letter costs there

_SHIFT = 2  # words, by which a phrase's ends are tried earlier and later
_SAMPLED_WORDS = 2000
_UNKNOWN_LETTERS = 12  # of words that the listener cannot spell, such as numbers, between two that it has found
_LONGEST_PHRASE = 4000  # outputs. The time that judging one takes grows with the square of its length


class Fit(NamedTuple):
    """This tells how a phrase fits its sound. Losses count in wrong tokens."""

    loss: float
    size: int  # the tokens that are written, or those heard if they are more
    starts: np.ndarray  # by how much the loss grows if it starts a word or two earlier or later
    ends: np.ndarray


class Alignment:
    def __init__(self, network: Network, sound: Sound, words: Sequence[Word]) -> None:
        self._sound, self._words, spoken = sound, words, [word.spoken for word in words]
        self._network = network = network.narrowed_to(" ".join(spoken))
        self._tokens = cache(lambda word: network.tokens(word).tolist())
        self._costs = sound.costs(network)
        self._unit = cost_of_a_wrong_token(self._costs, network.tokens(" ".join(spoken[:_SAMPLED_WORDS])))
        runs = [
            run for found in find_words(network, self._with_pauses(), spoken, self._unit) for run in self._runs(found)
        ]
        phrases = ([run.between(*ends) for ends in pairwise(self._clear(run))] for run in runs)
        fits = [[self._fit(phrase.as_piece(sound)) for phrase in own] for own in phrases]
        # The score that is usual here: about 0 if the listener hears this speech well, and 1 if any text fits as well.
        self.level = float(np.median([fit.loss / fit.size for own in fits for fit in own] or [1]))
        self._limit = min(self.level + _DOUBT * (1 - self.level), _WORST_FIT)
        self._sure = [sure for run, own in zip(runs, fits, strict=True) for sure in self._trimmed(run, own)]

    def pieces(self, most_seconds: float, first: int = 0, last: int | None = None) -> list[Piece]:
        """Cut what was found of these words, or of all."""
        runs = self._within(first, len(self._words) if last is None else last)
        return [piece for run in runs for piece in cut_run(self._sound, run, self._words, most_seconds)]

    def moved(self, cues: Sequence[Piece]) -> list[Piece | None]:
        """Return where each cue is spoken, or None if it is not.

        One that was not found whole is tried as far from its stated time as its neighbours are from theirs.
        """
        found, delays = [self._whole(cue) for cue in cues], dict[int, int]()
        for at, (cue, piece) in enumerate(zip(cues, found, strict=True)):
            if piece:
                delays[at] = (cue.start + cue.end - piece.start - piece.end) // 2
        known = list(delays)
        for at, cue in enumerate(cues):
            if at not in delays:
                place = bisect_left(known, at)
                sides = filter(None, (known[max(place - 3, 0) : place], known[place : place + 3]))
                usual = (int(np.median([delays[near] for near in side])) for side in sides)
                tries = (
                    cue._replace(start=max(cue.start - by, 0), end=min(cue.end - by, len(self._sound))) for by in usual
                )
                margins = [(self._margin(self._fit(tried)), tried) for tried in tries if tried.start < tried.end]
                found[at] = max(margins)[1] if margins and max(margins)[0] > 0 else None
        return found

    def _whole(self, cue: Piece) -> Piece | None:
        pieces = (run.as_piece(self._sound) for run in self._within(cue.first, cue.last))
        return next((piece for piece in pieces if piece[2:] == cue[2:] and piece.start < piece.end), None)

    def _within(self, first: int, last: int) -> Iterator[Run]:
        for at in range(bisect_left(self._sure, first, key=lambda run: run.words[-1]), len(self._sure)):
            if (run := self._sure[at]).words[0] >= last:
                return
            if (own := run.between(bisect_left(run.words, first), bisect_left(run.words, last))).words:
                yield own

    def _with_pauses(self) -> np.ndarray:
        """Return costs by which no word goes on through a pause. The listener alone would let a short one cross it."""
        costs, sound, stride = self._costs.copy(), self._sound, self._network.stride
        pauses = sound.pauses[np.diff(sound.pauses)[:, 0] >= sound.frames(_BETWEEN_WORDS)]
        inner = covered((pauses + np.array([2 * stride, -2 * stride])) // stride, len(costs))
        costs[inner, 1:] += _IN_A_PAUSE * self._unit
        for space in self._network.space:
            costs[middles := pauses.sum(axis=1) // (2 * stride), 0] += _IN_A_PAUSE * self._unit
            costs[inner, space] = costs[middles, space] = 0
        return costs

    def _runs(self, found: Sequence[Found]) -> Iterator[Run]:
        """Find the pauses around the words. A run ends at sound that they do not explain, and at clear pauses."""
        sound, (slack, lead, tail) = self._sound, map(self._sound.frames, (_SLACK, _LEAD, _TAIL))
        gaps = [at for at in range(1, len(found)) if self._is_gap(found[at - 1], found[at])]
        for words in (found[first:last] for first, last in pairwise([0, *gaps, len(found)])):
            stretches = (
                (words[0].start - lead, words[0].start + slack),
                *((before.end - slack, word.start + slack) for before, word in pairwise(words)),
                (words[-1].end - slack, words[-1].end + tail),
            )
            pauses = [sound.pause_within(*stretch) for stretch in stretches]
            run = Run([word.word for word in words], pauses, np.ones(len(pauses)))
            if len(clear := self._clear(run)) > 1:
                yield run.between(clear[0], clear[-1])

    def _is_gap(self, before: Found, after: Found) -> bool:
        unknown = sum(len(word.spoken) for word in self._words[before.word + 1 : after.word])
        return unknown > _UNKNOWN_LETTERS or self._sound.loud_seconds(before.end, after.start) > _UNEXPLAINED

    def _clear(self, run: Run) -> list[int]:
        """Return the positions of the run's clear pauses. The recording's own ends count as such."""
        least, first, last = self._sound.frames(_CLEAR_PAUSE), self._sound.frames(_TAIL), len(self._sound)
        return [
            at for at, (start, end) in enumerate(run.pauses) if end - start >= least or not first < start < last - first
        ]

    def _trimmed(self, run: Run, fits: Sequence[Fit]) -> Iterator[Run]:
        """Leave out the phrases that fit badly, and those beside a gap that do not fit well.

        Beside a gap it costs the search nothing to match a few more words with whatever is spoken there.
        """
        clear, margins = self._clear(run), list(map(self._margin, fits))
        run.doubts[clear[1:-1]] = [np.exp(-max((one.ends + other.starts).min(), 0)) for one, other in pairwise(fits)]
        for before, after in pairwise([-1, *(at for at, margin in enumerate(margins) if margin < -_BAD), len(fits)]):
            good = [at for at in range(before + 1, after) if margins[at] >= _GOOD]
            first = next((at for at in good if fits[at].starts.min() > _SURE), after)
            last = next((at for at in reversed(good) if fits[at].ends.min() > _SURE), before)
            if first <= last and (sum(margins[first : last + 1]) >= _LEAST_RUN or len(run.words) == len(self._words)):
                yield run.between(clear[first], clear[last + 1])

    def _margin(self, fit: Fit) -> float:
        return self._limit * fit.size - fit.loss

    def _fit(self, piece: Piece) -> Fit:
        stride, count = self._network.stride, piece.last - piece.first
        costs = self._costs[piece.start // stride : piece.end // stride + 1][:_LONGEST_PHRASE].astype(np.float32)
        onwards = [self._tokens(word.spoken) for word in self._words[piece.first : piece.last + _SHIFT]]
        backwards = [self._tokens(word.spoken)[::-1] for word in self._words[max(piece.first - _SHIFT, 0) : piece.last]]
        ends, starts = self._losses(costs, onwards, count), self._losses(costs[::-1], backwards[::-1], count)[::-1]
        size = max(sum(len(tokens) + 1 for tokens in onwards[:count]) - 1, len(best_tokens(costs)[0]), 1)
        return Fit(min(ends[_SHIFT], 2 * size), size, *(np.delete(own - own[_SHIFT], _SHIFT) for own in (starts, ends)))

    def _losses(self, costs: np.ndarray, words: list[list[int]], count: int) -> np.ndarray:
        """Return the loss of the first `count` words, between those of up to _SHIFT fewer and more."""
        space = self._network.space
        tokens = np.array([token for word in words for token in (*word, *space)], np.uint32)
        ends = np.cumsum([0, *(len(word) + len(space) for word in words)])
        losses = prefix_losses(np.ascontiguousarray(costs), tokens) / self._unit
        losses = np.minimum(losses[ends], losses[np.maximum(ends - len(space), 0)])  # with the last space or without
        return np.pad(losses, _SHIFT, constant_values=NEVER)[count : count + 2 * _SHIFT + 1]
