"""Which small files to join. Only those of like size are, so a byte is copied a few times, not every day."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from etl_lib.building.planning.placement import fill

FAN_IN = 4  # this many files of one tier become one of the next, whose files are this many times as large


def choose_merges(sizes: Sequence[int], arrivals: Iterable[int], capacity: float, tiny: int) -> list[list[int]]:
    """Return groups of positions in `sizes`, each to become one file.

    A merge starts only in a tier that one of the `arrivals` would join, so that its cost follows theirs. A file of half
    the capacity is final. Two files under `tiny` bytes are always worth joining.
    """
    # Tiny files grow by small steps, and would all stop just past half of a tiny capacity.
    final = min(max(capacity / 2, tiny), 2 * capacity / 3)

    def tier(size: int) -> int:
        return 0 if size < tiny else 1 + int(math.log(size / tiny, FAN_IN))

    tiers: dict[int, list[list[int]]] = defaultdict(list)
    for position, size in enumerate(sizes):
        if size < final:
            tiers[tier(size)].append([position])
    due, done = {tier(size) for size in arrivals if size < final}, []
    while due:
        due.remove(level := min(due))
        if len(tiers[level]) >= (FAN_IN if level else 2):
            members = sorted(position for group in tiers.pop(level) for position in group)
            for group in (members[cut] for cut in fill(np.array([sizes[at] for at in members]), capacity)):
                size = sum(sizes[at] for at in group)
                if size >= final or tier(size) <= level:
                    done.append(group)
                else:  # it may complete the next tier, and is then copied once for both
                    tiers[tier(size)].append(group)
                    due.add(tier(size))
    return [group for group in (*done, *(group for groups in tiers.values() for group in groups)) if len(group) > 1]
