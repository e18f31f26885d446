"""A long recording as the listener takes it: its cepstra, and its pauses."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from etl_lib.listener.network import LOUDNESS_RANGE, Network, centred

_FLOOR_SECONDS = 10  # the noise is measured anew this often
_QUIET = 0.33  # of the way from the noise to the loudest speech
_LEAST_RANGE = 3  # in nats: a steady sound that is this near the loudest is no pause
_NOTHING = -10  # a level that only digital silence is under
_CLICK_SECONDS = 0.05  # a sound this short does not end a pause
_HEARD_SECONDS, _AROUND_SECONDS = 15, 1  # the listener has learnt from clips of about that length, less their means

Pause = tuple[int, int]  # its start and its end. Where there is none, the quietest frame stands for one


@dataclass(frozen=True)
class Sound:
    """Every time here is a number of frames."""

    cepstra: np.ndarray  # `plain_cepstra`, as float16: 9 MB an hour
    rate: float  # frames a second

    def __len__(self) -> int:
        return len(self.cepstra)

    def frames(self, seconds: float) -> int:
        return max(1, round(seconds * self.rate))

    def between(self, start: int, end: int) -> Self:
        return type(self)(self.cepstra[start:end], self.rate)

    @cached_property
    def level(self) -> np.ndarray:
        return uniform_filter1d(self.cepstra[:, 0].astype(np.float32), self.frames(0.03))

    @cached_property
    def pauses(self) -> np.ndarray:
        """Return the start and the end of each quiet stretch, however short."""
        loudest, step = np.quantile(self.level, 0.995), self.frames(_FLOOR_SECONDS)
        quiet = np.zeros(len(self), bool)
        for start in range(0, len(self), step):
            around = self.level[max(start - step // 2, 0) : start + step + step // 2]
            audible = around[around > loudest - 2 * LOUDNESS_RANGE]  # digital silence says nothing of the noise
            noise = max(np.quantile(audible, 0.03) if len(audible) else -np.inf, loudest - LOUDNESS_RANGE)
            limit = min(noise + _QUIET * (loudest - noise), loudest - _LEAST_RANGE)
            quiet[start : start + step] = self.level[start : start + step] < max(limit, _NOTHING)
        edges = np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2)
        is_click = edges[1:, 0] - edges[:-1, 1] < self.frames(_CLICK_SECONDS)
        return np.delete(edges.ravel(), np.flatnonzero(np.repeat(is_click, 2)) + 1).reshape(-1, 2)

    @cached_property
    def is_quiet(self) -> np.ndarray:
        return covered(self.pauses, len(self))

    @cached_property
    def _pause_edges(self) -> np.ndarray:
        return self.pauses.ravel()

    def pause_within(self, start: int, end: int) -> Pause:
        """Return all of the longest pause that reaches into these frames. Failing that, their quietest as one."""
        start = min(max(start, 0), len(self) - 1)
        first, last = self._pause_edges.searchsorted([start + 1, end])
        if found := self.pauses[first // 2 : (last + 1) // 2].tolist():
            return tuple(max(found, key=lambda pause: min(pause[1], end) - max(pause[0], start)))
        quietest = start + int(self.level[start : max(end, start + 1)].argmin())
        return quietest, quietest

    def loud_seconds(self, start: int, end: int) -> float:
        return np.count_nonzero(~self.is_quiet[start:end]) / self.rate

    def costs(self, network: Network) -> np.ndarray:
        """Return what `Network.costs` does, as float16."""
        stride = network.stride
        step, around = (-(-self.frames(seconds) // stride) for seconds in (_HEARD_SECONDS, _AROUND_SECONDS))
        costs = np.empty((-(-len(self) // stride), 1 + len(network.alphabet)), np.float16)
        for start in range(0, len(costs), step):
            first = max(min(start, len(costs) - step) - around, 0)
            heard = network.costs(centred(self.cepstra[first * stride : (start + step + around) * stride]))
            costs[start : start + step] = heard[start - first :][:step]
        return costs


def covered(stretches: np.ndarray, length: int) -> np.ndarray:
    """Tell, for each frame, whether it lies between the start and the end of some stretch."""
    mask = np.zeros(length, bool)
    for start, end in stretches.tolist():
        mask[start:end] = True
    return mask
