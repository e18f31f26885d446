"""Decides which items each rank takes at each step of an epoch.

Every rank works out the same plan, from lengths alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from etl_lib.loader.buckets import Bucket

_RANDOM_BITS = np.uint64(44)  # of a sort key; the bits above them hold the bucket


class Step(NamedTuple):
    bucket: int
    items: np.ndarray  # places in the lengths; fewer than the bucket's rows where the rest is filler


@dataclass(frozen=True)
class EpochPlan:
    world_size: int
    items: np.ndarray  # each item once, bucket after bucket
    bucket: np.ndarray  # of each step
    start: np.ndarray  # of each step's items, for all ranks together
    end: np.ndarray
    draws: np.ndarray | None = field(default=None, kw_only=True)  # of each of `items`, if they are augmented

    def __len__(self) -> int:
        return len(self.bucket)

    def step(self, number: int, rank: int = 0) -> Step:
        return Step(int(self.bucket[number]), self.items[self.slots(number, rank)])

    def slots(self, number: int, rank: int) -> slice:
        """Give the ranks the step's items in turn, so that they share any filler evenly."""
        return slice(self.start[number] + rank, self.end[number], self.world_size)


def plan_epoch(
    lengths: np.ndarray, buckets: Sequence[Bucket], world_size: int = 1, shuffle: tuple[int, int] | None = None
) -> EpochPlan:
    """Plan an epoch.

    `shuffle` is a seed and an epoch's number. Without it, buckets come widest first and items in their order.
    """
    narrowest = narrowest_bucket(lengths, buckets).astype(np.uint64)
    bucket, start, end = steps_in_order(buckets, world_size)
    if shuffle is None:
        keys, order = narrowest, np.arange(len(bucket))
    else:
        # NumPy keeps the raw stream the same in every release, which it does not promise of `permutation`.
        random = np.random.PCG64(shuffle).random_raw
        keys = narrowest << _RANDOM_BITS | random(len(lengths)) >> (np.uint64(64) - _RANDOM_BITS)
        order = np.arange(len(bucket))
        full = np.count_nonzero(end <= len(lengths))  # a step that is not full stays the last
        order[:full] = np.argsort(random(full), kind="stable")
    # Stable, because other sorts break ties differently on different CPUs, and ranks must agree.
    return EpochPlan(world_size, np.argsort(keys, kind="stable"), bucket[order], start[order], end[order])


def narrowest_bucket(lengths: np.ndarray, buckets: Sequence[Bucket]) -> np.ndarray:
    return len(buckets) - 1 - np.searchsorted([bucket.width for bucket in reversed(buckets)], lengths)


def steps_in_order(buckets: Sequence[Bucket], world_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each step's bucket, widest first, and where its rows start and end among those of all ranks."""
    rows, _, steps = np.array(buckets, np.int64).reshape(-1, 3).T
    bucket = np.repeat(np.arange(len(buckets)), steps)
    size = rows[bucket] * world_size
    end = np.cumsum(size)
    return bucket, end - size, end
