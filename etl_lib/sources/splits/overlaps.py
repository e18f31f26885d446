"""Lists of splits that name the same rows. Recipes keep `train` whole beside the subsets that they have cut it into."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from etl_lib.sources.splits.split_names import is_a_remainder, may_be_common_voice, split_name, starts_with_train


class SplitList(NamedTuple):
    """This is one list that is named for a split."""

    name: str  # of its file or folder
    subset: str  # what that name says, taken alone
    rows: np.ndarray  # a number for each row, sorted and distinct; equal rows of other lists have the same


def settle(lists: Sequence[SplitList]) -> list[tuple[int, str]]:
    """Return each list's place and its subset, in order of precedence.

    A row that several of them name belongs to the first.

    Held-out lists come first. Those that only join others, as a train_val may, come last.
    """
    subsets = [named.subset for named in lists]
    training = [named for named in lists if split_name(named.subset) == "train"]
    remainder = max((named for named in training if is_a_remainder(named.name)), key=_size, default=None)
    ranks = [int(split_name(subset) == "train") for subset in subsets]
    for place, own in enumerate(lists):
        if not own.subset:  # a name such as traindev
            is_cut_out = any(_size(own) < _size(other) and _is_within(own, other) for other in training)
            ranks[place], subsets[place] = (0, "dev") if is_cut_out else (2, "")
        elif ranks[place] and remainder and any(_is_the_rest(own, remainder, whole) for whole in training):
            ranks[place], subsets[place] = 0, "dev"
        elif not ranks[place] and starts_with_train(own.name):
            if any(_size(other) < _size(own) and _is_within(other, own) for other in training):
                ranks[place] = 2
            elif may_be_common_voice(own.subset) and not _was_cut_out(own, training):
                ranks[place], subsets[place] = 1, "train"
    return [(place, subsets[place]) for place in np.argsort(ranks, kind="stable").tolist()]


def overlap(one: SplitList, other: SplitList) -> bool:
    return bool(np.isin(one.rows, other.rows, assume_unique=True).any())


def is_of_a_recipe(own: SplitList, other: SplitList) -> bool:
    """Tell whether `own` repeats rows of `other` by design: both are cut from one `train`, or it holds `other`."""
    holds_other = 1 < _size(other) < _size(own) and _is_within(other, own)
    return starts_with_train(own.name) and (starts_with_train(other.name) or holds_other)


def _is_within(inner: SplitList, whole: SplitList) -> bool:
    return 0 < _size(inner) <= _size(whole) and bool(np.isin(inner.rows, whole.rows, assume_unique=True).all())


def _size(named: SplitList) -> int:
    return len(named.rows)


def _is_the_rest(own: SplitList, remainder: SplitList, whole: SplitList) -> bool:
    """Tell whether `own` is exactly what was taken out of `whole` to leave the `remainder`."""
    sizes_fit = _size(own) + _size(remainder) == _size(whole) and _size(own)
    return bool(sizes_fit) and np.array_equal(np.union1d(own.rows, remainder.rows), whole.rows)


def _was_cut_out(own: SplitList, training: Sequence[SplitList]) -> bool:
    """Tell whether `own` is small beside the training data, or is the only piece of that which has a list."""
    if any(is_a_remainder(other.name) or 4 * _size(own) <= _size(other) for other in training):
        return True
    return len(training) == 1 and 2 * _size(own) <= _size(training[0]) and _is_within(own, training[0])
