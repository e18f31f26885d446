"""Plans an epoch in which each rank reads long runs of neighbouring records, and mixes a window of them at a time.

The buckets are those of any other order, so the steps, shapes and padding are too. Only who goes where differs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from etl_lib.loader.buckets import Bucket
from etl_lib.loader.plan import EpochPlan, narrowest_bucket, steps_in_order

RUN_BYTES = 2**22  # long enough that a request costs little beside its bytes
WINDOW_BYTES = 2**28  # of one rank. A batch draws on up to 64 runs


@dataclass(frozen=True)
class WindowPlan(EpochPlan):
    run: np.ndarray  # of each of `items`. The records of a run lie together in one file


def plan_windows(
    lengths: np.ndarray,
    places: tuple[np.ndarray, np.ndarray, np.ndarray],
    buckets: Sequence[Bucket],
    world_size: int,
    shuffle: tuple[int, int],
) -> WindowPlan:
    """Plan a windowed epoch.

    `places` has each item's file, offset and size in bytes. A record that an epoch repeats is several items.
    """
    random = np.random.PCG64(shuffle).random_raw  # as in `plan_epoch`, only raw numbers and stable sorts are used
    file, offset, size = places
    run = _runs(file, offset)

    # Lay the runs end to end in a random order, and give each rank an equal stretch of that line to read.
    line = np.lexsort((offset, run, random(run.max(initial=0) + 1)[run]))
    position = np.empty(len(line), np.int64)
    position[line] = np.cumsum(size[line], dtype=np.int64) - size[line]
    stretch = int(size.sum()) // world_size + 1
    reader, time = np.divmod(position, stretch)
    windows = -(-stretch // WINDOW_BYTES)
    window = time // -(-stretch // windows)  # they are of equal sizes, so that the last is not too small to mix

    # Fill each bucket's steps in the order that records arrive. A step belongs to the window that completes it.
    bucket, start, end = steps_in_order(buckets, world_size)
    step = np.repeat(np.arange(len(bucket)), end - start)[: len(line)]  # of each row
    items = np.lexsort((time, narrowest_bucket(lengths, buckets)))
    items = items[np.lexsort((time[items], bucket[step]))]  # again: spare rows were filled from narrower buckets
    due = np.zeros(len(bucket), np.int64)
    np.maximum.at(due, step, window[items])

    group = np.cumsum(_changes(bucket, due))[step]  # rows of one shape and window may trade their items
    items = items[_deal(group, reader[items], world_size, random(len(items)))]
    order = np.arange(len(bucket))
    full = np.count_nonzero(end <= len(items))  # a step that is not full stays the last
    order[:full] = np.lexsort((random(full), due[:full]))
    return WindowPlan(world_size, items, bucket[order], start[order], end[order], run[items])


def _runs(file: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Number the runs. Each repeat of a record goes into another run, so that repeats are spread over the epoch."""
    stored = np.lexsort((offset, file))
    repeat = np.empty(len(stored), np.int64)
    repeat[stored] = _count_within(_changes(file[stored], offset[stored]))
    stored = stored[np.argsort(repeat[stored], kind="stable")]
    run = np.empty(len(stored), np.int64)
    run[stored] = np.cumsum(_changes(repeat[stored], file[stored], offset[stored] // RUN_BYTES))
    return run


def _deal(group: np.ndarray, reader: np.ndarray, world_size: int, random: np.ndarray) -> np.ndarray:
    """Return, for each row, the row whose item it takes.

    Row `i` is of rank `i % world_size`, and items stay in their group.

    An item goes to a random row of the rank that reads its run. Where that rank has too few rows, its last items go to
    the ranks that have rows left, which must fetch them apart.
    """
    has, wants = group * world_size + np.arange(len(group)) % world_size, group * world_size + reader
    rows, items = np.lexsort((random, has)), np.argsort(wants, kind="stable")
    has, wants = has[rows], wants[items]
    bins = int(max(has.max(initial=0), wants.max(initial=0))) + 1
    own_row = _count_within(_changes(has)) < np.bincount(wants, minlength=bins)[has]
    own_item = _count_within(_changes(wants)) < np.bincount(has, minlength=bins)[wants]
    dealt = np.empty_like(rows)
    dealt[rows[own_row]], dealt[rows[~own_row]] = items[own_item], items[~own_item]
    return dealt


def _changes(*columns: np.ndarray) -> np.ndarray:
    """Mark the first row, and each that differs from the row before."""
    changed = np.ones(len(columns[0]), bool)
    changed[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return changed


def _count_within(changes: np.ndarray) -> np.ndarray:
    """Count 0, 1, 2 and so on, starting again at each change."""
    places = np.arange(len(changes))
    return places - np.maximum.accumulate(places * changes)
