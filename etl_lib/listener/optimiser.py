"""The steps by which the listener learns.

They are Muon's: momentum, with its singular values evened out. With Adam, CTC stays several times as long at the stage
where it says only blanks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from etl_lib.listener import ctc, layers
from etl_lib.threads import map_ahead, usable_cores

_DECAY, _MOMENTUM = 0.1, 0.9
_LAST_LAYER_RATE = 2  # times that of the others
_ITERATIONS = 3
_MOST_THREADS = 2  # more would only wait for the backward pass


class Batch(NamedTuple):
    inputs: np.ndarray  # utterances end to end, with gaps that no layer reaches across, so that none needs padding
    real: np.ndarray  # a column of ones, with zeros in those gaps
    spans: Sequence[tuple[slice, np.ndarray]]  # where each utterance lies, and its tokens


class Optimiser:
    def __init__(self, weights: tuple[np.ndarray, ...]) -> None:
        self.weights = weights
        self._momenta = [np.zeros_like(matrix) for matrix in weights]
        self._threads = min(usable_cores() - 1, _MOST_THREADS)

    def step(self, batch: Batch, rate: float) -> None:
        """Learn from the batch. Any spare cores update each layer while the backward pass goes on to the next."""
        kept = list[layers.Activations]()
        found = layers.logits(self.weights, batch.inputs, batch.real, kept.append)

        def updated(reached: tuple[int, np.ndarray]) -> np.ndarray:
            layer, by_found = reached
            return self._updated(layer, layers.gradient(kept[layer], by_found), rate)

        backward = layers.backward(self.weights, kept, _loss_gradient(found, batch))
        if self._threads:
            last_first = map_ahead(updated, backward, self._threads, ahead=len(kept), wait=True)
            self.weights = tuple(last_first)[::-1]
        else:
            self.weights = tuple(map(updated, backward))[::-1]

    def _updated(self, layer: int, gradient: np.ndarray, rate: float) -> np.ndarray:
        gradient /= max(np.linalg.norm(gradient), 1)
        momentum = self._momenta[layer] = _MOMENTUM * self._momenta[layer] + gradient
        pace = rate * (_LAST_LAYER_RATE if layer == len(self.weights) - 1 else 1)
        return self.weights[layer] * (1 - rate * _DECAY) - pace * _evened(_MOMENTUM * momentum + gradient)


def _loss_gradient(logits: np.ndarray, batch: Batch) -> np.ndarray:
    costs, result = logits.max(axis=1, keepdims=True) - logits, np.zeros_like(logits)
    costs += np.log(np.exp(-costs).sum(axis=1, keepdims=True))
    for span, tokens in batch.spans:
        result[span] = ctc.gradient(costs[span], tokens)
    return result


def _evened(matrix: np.ndarray) -> np.ndarray:
    """Bring the matrix's singular values near to one size, by Newton-Schulz iterations."""
    if matrix.shape[0] < matrix.shape[1]:
        return _evened(matrix.T).T
    matrix = matrix / (np.linalg.norm(matrix) + 1e-9)
    for _ in range(_ITERATIONS):
        square = matrix.T @ matrix
        polynomial = 2.0315 * (square.T @ square) - 4.775 * square
        polynomial.flat[:: len(square) + 1] += 3.4445
        matrix = matrix @ polynomial
    return matrix * (0.2 * len(matrix) ** 0.5)
