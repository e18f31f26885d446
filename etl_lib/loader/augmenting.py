"""Changes utterances' samples as they are read: their speed, and then whatever the user's function does.

Each time that an utterance comes, it has a *draw*: a 64-bit number that follows from the seed, the epoch and the
utterance alone. That fixes its speed, so every rank knows its length before any audio is read. It also seeds the random
numbers that the user's function gets.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from etl_lib.audio.framing import frames_in
from etl_lib.audio.speed import STEPS, at_speed
from etl_lib.errors import UsageError
from etl_lib.settings import Analysis

Augment = Callable[[np.ndarray, np.random.Generator], ArrayLike]
Speeds = Sequence[float] | float

SLOWEST, FASTEST = 0.5, 2
# By Hoeffding's inequality, n independent yes-or-no outcomes pass their mean by sqrt(20 n) with a chance of e^-40.
_MARGIN = 20


class Augmentation(NamedTuple):
    speeds: tuple[float, ...]  # the slowest first
    augment: Augment | None
    seed: int

    @classmethod
    def checked(cls, speeds: Speeds | None, augment: Augment | None, seed: int) -> "Augmentation":
        if augment is not None and not callable(augment):
            raise UsageError(f"augment is {augment!r:.200}. Give one function, called as augment(samples, rng).")
        return cls(_checked_speeds(speeds), augment, int(seed))

    @property
    def identity(self) -> bytes:
        """Return what a saved state must agree with. A function cannot be compared with an earlier process's."""
        return repr((self.speeds, self.augment is not None, self.seed)).encode()


def _checked_speeds(speeds: Speeds | None) -> tuple[float, ...]:
    given: Any = 1 if speeds is None else speeds
    values = list(given) if isinstance(given, Collection) and getattr(given, "ndim", 1) != 0 else [given]
    if not values or not all(
        isinstance(speed, Real) and not isinstance(speed, bool) and SLOWEST <= float(speed) <= FASTEST
        for speed in values
    ):
        raise UsageError(f"speeds is {speeds!r}. Give numbers from {SLOWEST} to {FASTEST}, such as (0.9, 1.0, 1.1).")
    return tuple(sorted(round(float(speed) * STEPS) / STEPS for speed in values))


@dataclass(frozen=True)
class Augmenter:
    """Changes some utterances, which it knows by their places in these arrays."""

    speeds: tuple[float, ...]
    augment: Augment | None
    seed: int
    analysis: Analysis
    hashes: np.ndarray  # of each one's partition and id
    samples: np.ndarray  # how many each has, as it is stored
    least_frames: np.ndarray  # that CTC needs for each one's transcript

    def draws(self, items: np.ndarray, epoch: int) -> np.ndarray:
        """Return a draw for each of an epoch's items. One that weights repeat gets another each time."""
        order = np.argsort(items, kind="stable")
        repeat = np.empty(len(items), np.uint64)
        repeat[order] = np.arange(len(items)) - np.searchsorted(items[order], items[order])
        of_epoch = np.uint64(np.random.PCG64((self.seed, epoch, 1)).random_raw())
        return _scrambled(_scrambled(self.hashes[items] ^ of_epoch) + repeat)

    def lengths(self, items: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the items' samples and frames, once they are changed."""
        return self._at(items, np.array(self.speeds)[draws % np.uint64(len(self.speeds))])

    def possible(self, items: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the items' samples and frames at each speed."""
        return (self._at(items, speed) for speed in self.speeds)

    def _at(self, items: np.ndarray, speed: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """An utterance that would become too short for its transcript keeps its own speed."""
        own = self.samples[items].astype(np.int64)
        samples = _count_at(own, speed)
        samples = np.where(
            (samples < own) & (frames_in(samples, self.analysis) < self.least_frames[items]), own, samples
        )
        return samples, frames_in(samples, self.analysis)

    def room(self, always: np.ndarray, in_turns: np.ndarray) -> np.ndarray:
        """Return lengths in frames for which to choose buckets, so that every epoch has the same steps and shapes.

        No epoch has more items above any width than these lengths have. For the items that `always` come, that is the
        mean over the speeds and a margin. Those that come `in_turns` stand for others too, so they count at their
        longest.
        """
        longest = frames_in(_count_at(self.samples[in_turns], min(self.speeds[0], 1)), self.analysis)
        at_speeds = np.array([frames for _, frames in self.possible(always)], np.int32)
        widest = int(max(at_speeds.max(initial=0), longest.max(initial=0)))

        def above(frames: np.ndarray) -> np.ndarray:
            return frames.size - np.bincount(frames.ravel(), minlength=widest + 1).cumsum()

        most, least = above(at_speeds.max(axis=0)), above(at_speeds.min(axis=0))
        likely = np.ceil(above(at_speeds) / len(self.speeds) + np.sqrt(_MARGIN * (most - least))).astype(np.int64)
        counts = np.maximum.accumulate((np.minimum(most, likely) + above(longest))[::-1])[::-1]
        return np.repeat(np.arange(1, widest + 1), -np.diff(counts))

    def changed(self, samples: np.ndarray, count: int, draw: int, name: str) -> np.ndarray:
        """Return `count` samples, made from an utterance's own, which are from -1 to 1."""
        if count != len(samples):
            samples = at_speed(samples, self.speeds[draw % len(self.speeds)], count)
        if self.augment is None:
            return samples
        try:
            result = np.asarray(self.augment(samples, np.random.default_rng(draw)))
        except Exception as error:
            error.add_note(f"The function given as augment raised this on {name}.")
            raise
        if result.shape != (count,) or result.dtype.kind != "f":
            raise UsageError(
                f"augment was given {count:,} samples of {name}, and returned {result.dtype} of shape {result.shape}. "
                "Return as many samples, as floats from -1 to 1. To change an utterance's length, use speeds."
            )
        if not np.isfinite(result).all():
            raise UsageError(f"augment returned a NaN or an infinity for {name}. Return floats from -1 to 1.")
        return result.astype(np.float32, copy=False)


def _count_at(samples: np.ndarray, speed: np.ndarray | float) -> np.ndarray:
    return np.maximum(np.rint(samples / speed), 1).astype(np.int64)


def _scrambled(values: np.ndarray) -> np.ndarray:
    """Hash 64-bit numbers, with the last step of SplitMix64."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
