"""Works out from weights how often each utterance comes in each epoch."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from numbers import Real

import numpy as np
import pyarrow as pa

from etl_lib.catalog.version import Version
from etl_lib.errors import UsageError
from etl_lib.loader.table import matching_partitions

MOST_WEIGHT = 1000
_FINEST = 10**6  # weights are exact fractions, so that 0.1 is once in ten epochs for ever


def row_weights(
    version: Version,
    weights: Mapping[str, float],
    partitions: pa.DictionaryArray,
    passing: Callable[[str], np.ndarray],
) -> tuple[np.ndarray, list[Fraction]]:
    """Return each row's group, and each group's weight: its partition's, times those of the filters that it passes.

    Of several patterns for a partition, the one that spells most of the name counts.
    """
    if not isinstance(weights, Mapping) or not all(isinstance(key, str) for key in weights):
        raise UsageError(f"weights is {weights!r}. Give a number for each partition pattern, as in {{'app-*': 3}}.")
    filters = sorted(key for key in weights if " " in key)  # no partition's name has a space
    found: dict[str, Fraction] = {}
    for pattern in sorted(weights.keys() - filters, key=_vagueness):
        weight = _fraction(pattern, weights[pattern])
        found = dict.fromkeys(matching_partitions(version, pattern), weight) | found
    group = partitions.indices.to_numpy()
    of_group = [found.get(name, Fraction(1)) for name in partitions.dictionary.to_pylist()]
    for where in filters:
        weight = _fraction(where, weights[where])
        pairs, group = np.unique(2 * group + passing(where), return_inverse=True)
        products = (of_group[pair // 2] * (weight if pair % 2 else 1) for pair in pairs)
        of_group = [_fraction(where, float(product)) for product in products]
    return group, of_group


def _fraction(key: str, weight: float) -> Fraction:
    if isinstance(weight, bool) or not isinstance(weight, Real) or not 0 <= weight <= MOST_WEIGHT:
        raise UsageError(f"The weight of {key!r} is {weight!r}. Give a number from 0 to {MOST_WEIGHT}.")
    return Fraction(float(weight)).limit_denominator(_FINEST)


def _vagueness(pattern: str) -> tuple[int, int, str]:
    """Return a pattern's sort key.

    It ends with the pattern itself, so that ranks whose dictionaries are in different orders still agree.
    """
    plain, wildcards = re.subn(r"[*?]|\[.+?\]", "", pattern)
    return -len(plain), wildcards, pattern


class Mix:
    """Item `i` has the weight `weights[group[i]]`: it comes that many whole times in each epoch, and takes turns with
    the others of its weight for the fraction.

    Turns go round in order of length, so every epoch has nearly the same lengths, and one set of buckets serves all.
    """

    def __init__(self, lengths: np.ndarray, group: np.ndarray, weights: list[Fraction]) -> None:
        self.always = np.repeat(np.arange(len(lengths)), np.array([int(weight) for weight in weights], np.int64)[group])
        self._turns: list[tuple[np.ndarray, Fraction]] = []  # items, longest first, and the share that an epoch takes
        for share in sorted({weight % 1 for weight in weights if weight % 1}):
            items = np.flatnonzero(np.array([weight % 1 == share for weight in weights])[group])
            self._turns.append((items[np.argsort(-lengths[items], kind="stable")], share))

    def items(self, epoch: int, seed: int | None) -> np.ndarray:
        turn = int(epoch) + (0 if seed is None else int(np.random.PCG64(seed).random_raw()))
        chosen = [self.always]
        for items, share in self._turns:
            takes, every = share.as_integer_ratio()
            # Take `takes` of every `every` items, evenly spaced, and shift by one for each turn. At turn 0 the nth item
            # taken is number n / share, rounded down. No turn takes an earlier one, which `fullest` relies on.
            chosen.append(items[((np.arange(len(items)) + turn % every + 1) * takes - 1) % every < takes])
        return np.concatenate(chosen)

    def fullest(self) -> np.ndarray:
        """Return the items of the epoch that starts each round at its longest.

        No epoch has more, and none has an nth longest item that is longer than this one's.
        """
        return self.items(0, None)
