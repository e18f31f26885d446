"""Chooses from lengths the few shapes that batches take, and the steps of each. Every epoch has the same buckets."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from etl_lib.errors import UsageError
from etl_lib.loader.arguments import check_whole

Count = TypeVar("Count", int, np.ndarray)

_LISTS = ("boundaries", "batch_sizes")
_CANDIDATES = 256  # of each of two kinds; the search takes their square
# A bucket of one batch costs a compilation and holds the same utterances in every epoch, so little data gets fewer
# shapes. A handful is always worth having.
_BATCHES_A_SHAPE, _HANDFUL = 4, 8


class Bucket(NamedTuple):
    rows: int  # of one rank's batch
    width: int
    steps: int


@dataclass(frozen=True)
class Bucketing:
    """Says how batches are to be shaped. docs/reference/loader.md describes each field."""

    batch_frames: int = 20000
    max_shapes: int = 32
    boundaries: Sequence[int] | None = None
    batch_sizes: Sequence[int] | int | None = None
    row_multiple: int = 1
    frame_multiple: int = 1
    world_size: int = 1

    def __post_init__(self) -> None:
        check_whole(1, **{name: value for name, value in vars(self).items() if name not in _LISTS})
        boundaries = [] if self.boundaries is None else np.ravel(self.boundaries).tolist()
        check_whole(1, **{f"boundaries[{place}]": value for place, value in enumerate(boundaries)})
        if any(low >= high for low, high in pairwise(boundaries)):
            raise UsageError(f"boundaries is {boundaries}. Give them in rising order, each once.")
        if self.batch_sizes is not None:
            sizes = np.ravel(self.batch_sizes).tolist()
            check_whole(1, **{f"batch_sizes[{place}]": value for place, value in enumerate(sizes)})
            if not sizes or len(sizes) not in (1, len(boundaries), len(boundaries) + 1):
                raise UsageError(
                    f"There are {len(sizes)} batch_sizes for {len(boundaries)} boundaries. Give one size for all, "
                    "or one for each boundary and, if you wish, one more for what is longer."
                )

    def rows(self, width: int) -> int:
        """Return the batch size at a width: never 0, so that nothing is too long."""
        if self.batch_sizes is None:
            rows = self.batch_frames // width
        else:
            sizes = np.ravel(self.batch_sizes)
            limits = round_up(np.ravel(() if self.boundaries is None else self.boundaries), self.frame_multiple)
            place = 0 if len(sizes) == 1 else np.searchsorted(limits, width)
            # Past the last boundary, with no size of its own, a batch keeps to the frames of the last one.
            rows = sizes[place] if place < len(sizes) else sizes[-1] * limits[-1] // width
        return max(int(rows) // self.row_multiple, 1) * self.row_multiple


def round_up(value: Count, multiple: int) -> Count:
    return -(-value // multiple) * multiple


def choose_buckets(lengths: np.ndarray, bucketing: Bucketing) -> tuple[Bucket, ...]:
    """Choose the buckets, widest first.

    Each fills its last step from narrower ones, so only the last has filler rows.
    """
    if not len(lengths):
        return ()
    needs = np.sort(round_up(np.maximum(lengths, 1).astype(np.int64), bucketing.frame_multiple))
    given = bucketing.boundaries is not None
    widths = _given_widths(needs, bucketing) if given else _best_widths(needs, _shape_count(needs, bucketing))
    buckets, left = [], len(needs)  # needs[:left] have no bucket yet
    while left:
        place = np.searchsorted(widths, needs[left - 1])
        width = int(widths[place] if given else needs[left - 1])
        narrower = int(np.searchsorted(needs, widths[place - 1], "right")) if place else 0
        rows = bucketing.rows(width)
        steps = -((narrower - left) // (rows * bucketing.world_size))
        if steps * rows * bucketing.world_size > left and bucketing.batch_sizes is None:
            rows = round_up(-(-left // (steps * bucketing.world_size)), bucketing.row_multiple)  # less filler
        buckets.append(Bucket(rows, width, steps))
        left = max(left - steps * rows * bucketing.world_size, 0)
    return tuple(buckets)


def _given_widths(needs: np.ndarray, bucketing: Bucketing) -> np.ndarray:
    widths = round_up(np.array(bucketing.boundaries, np.int64).ravel(), bucketing.frame_multiple)
    return np.append(widths, needs[-1]) if needs[-1] > widths.max(initial=0) else widths


def _shape_count(needs: np.ndarray, bucketing: Bucketing) -> int:
    batches = len(needs) // bucketing.rows(int(needs.mean()))
    return min(bucketing.max_shapes, max(batches // _BATCHES_A_SHAPE, _HANDFUL))


def _best_widths(needs: np.ndarray, count: int) -> np.ndarray:
    """Choose by dynamic programming at most `count` widths that pad the sorted `needs` least."""
    by_share = np.linspace(0, len(needs) - 1, _CANDIDATES).round().astype(np.int64)
    by_ratio = np.searchsorted(needs, np.geomspace(needs[0], needs[-1], _CANDIDATES)[:-1])  # reaches thin tails
    widths = np.unique(needs[np.append(by_share, by_ratio).clip(max=len(needs) - 1)])
    within = np.searchsorted(needs, widths, "right").astype(np.float64)
    # bucket[j, i]: the padded frames of all that is wider than widths[i], up to widths[j].
    bucket = np.where(widths[:, None] > widths, (within[:, None] - within) * widths[:, None], np.inf)
    least, choices = within * widths, []
    for _ in range(min(count, len(widths)) - 1):
        totals = bucket + least
        choices.append(totals.argmin(axis=1))
        least = totals.min(axis=1)
    chosen = [len(widths) - 1]
    for choice in reversed(choices):
        chosen.append(choice[chosen[-1]])
    return widths[chosen[::-1]]
