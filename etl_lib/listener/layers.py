"""The listener's layers, forwards and backwards. Each layer's weights are a matrix whose last row is its bias."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

CHANNELS = 128
DILATIONS = (1, 2, 1, 2, 1)  # one for each block. An output hears about half a second

_REACHES = (0, *DILATIONS, 0)  # how many rows before and after its own each layer takes


class Activations(NamedTuple):
    """What one layer took and gave."""

    taps: np.ndarray  # its input, as `_taps` gives it
    factors: np.ndarray  # a column, by which that input was normalised
    found: np.ndarray


def logits(
    weights: Sequence[np.ndarray],
    inputs: np.ndarray,
    real: np.ndarray,
    keep: Callable[[Activations], None] = lambda _: None,
) -> np.ndarray:
    """Run the network, and give `keep` each layer's activations.

    `real` is a column of ones, with zeros in any gaps between utterances.
    """
    hidden = inputs
    for layer, (matrix, reach) in enumerate(zip(weights, _REACHES, strict=True)):
        factors = real / np.sqrt(_mean_product(hidden, hidden) + 1e-5) if layer else real
        taps = _taps(hidden, factors, reach)
        found = _convolved(taps, matrix[:-1].reshape(len(taps), hidden.shape[1], -1))
        found += matrix[-1]
        if layer < len(weights) - 1:
            np.maximum(found, 0, out=found)
            hidden = hidden + found if layer else found
        keep(Activations(taps, factors, found))
    return found


def backward(
    weights: Sequence[np.ndarray], kept: Sequence[Activations], by_logits: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each layer's number and the loss's gradient by what it found, from the last layer to the first.

    `by_logits` must be zero in the gaps between utterances.
    """
    by_hidden, by_found = np.zeros_like(kept[0].found), by_logits
    for layer in range(len(weights) - 1, 0, -1):
        yield layer, by_found
        taps, factors, _ = kept[layer]
        mirrored = weights[layer][:-1].reshape(len(taps), CHANNELS, -1)[::-1].mT
        by_input = _convolved(_taps(by_found, 1, _REACHES[layer]), mirrored)
        normalised = taps[len(taps) // 2]
        by_input -= normalised * _mean_product(by_input, normalised)
        by_input *= factors
        by_hidden += by_input
        by_found = by_hidden * (kept[layer - 1].found > 0)
    yield 0, by_found


def gradient(activations: Activations, by_found: np.ndarray) -> np.ndarray:
    """Return the loss's gradient by one layer's weights."""
    return np.vstack([*(activations.taps.mT @ by_found), by_found.sum(axis=0)])


def _taps(values: np.ndarray, factors: np.ndarray | int, reach: int) -> np.ndarray:
    """Return three views of the scaled values: `reach` rows earlier, in place and as many later. No reach gives one."""
    padded = np.empty((len(values) + 2 * reach, values.shape[1]), values.dtype)
    padded[:reach] = padded[reach + len(values) :] = 0
    np.multiply(values, factors, out=padded[reach : reach + len(values)])
    return as_strided(padded, (3 if reach else 1, *values.shape), (reach * padded.strides[0], *padded.strides))


def _convolved(taps: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    total = taps[0] @ matrices[0]
    for tap, matrix in zip(taps[1:], matrices[1:], strict=True):
        total += tap @ matrix
    return total


def _mean_product(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.vecdot(one, other)[:, None] / one.shape[1]
