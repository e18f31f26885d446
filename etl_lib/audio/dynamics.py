"""From static coefficients to a record's features: normalisation and deltas."""

import numpy as np

from etl_lib.audio.lanes import compiled
from etl_lib.settings import FeatureSettings


def finish(static: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    """Return float32 `[frames, dim, 3]`: static, delta and delta-delta. Without deltas the last axis is 1."""
    view = np.ascontiguousarray(static, np.float32).view()
    view.flags.writeable = False  # so that one compiled version serves every array
    out = np.empty((len(view), *settings.frame_shape), np.float32)
    _finish(view, settings.normalize == "utterance", out)
    return out


@compiled
def _finish(static: np.ndarray, normalize: bool, out: np.ndarray) -> None:
    dim = static.shape[1]
    plain = (_normalized(static) if normalize else static.copy()).reshape(-1)
    flat = out.reshape(-1)
    if out.shape[2] == 1:
        for at in range(len(plain)):
            flat[at] = plain[at]
        return
    first = _delta(plain, dim)
    second = _delta(first, dim)
    for at in range(len(plain)):
        flat[3 * at], flat[3 * at + 1], flat[3 * at + 2] = plain[at], first[at], second[at]


@compiled
def _normalized(static: np.ndarray) -> np.ndarray:
    """Give each column mean 0 and variance 1. Sums are taken around the first frame, so a constant column gives 0."""
    frames, dim = static.shape
    mean, scale = np.zeros(dim), np.zeros(dim)
    for frame in range(frames):
        for column in range(dim):
            offset = np.float64(static[frame, column]) - static[0, column]
            mean[column] += offset
            scale[column] += offset * offset
    for column in range(dim):
        variance = scale[column] / frames - (mean[column] / frames) ** 2
        scale[column] = 1 / np.sqrt(variance) if variance > 0 else 0
        mean[column] = mean[column] / frames + static[0, column]
    result = np.empty((frames, dim), np.float32)
    for frame in range(frames):
        for column in range(dim):
            result[frame, column] = (static[frame, column] - mean[column]) * scale[column]
    return result


@compiled
def _delta(values: np.ndarray, dim: int) -> np.ndarray:
    """Return the slope over two frames on each side, with the end frames repeated.

    The loop is flat, so that it vectorises.
    """
    size = len(values)
    padded = np.empty(size + 4 * dim, np.float32)
    middle = padded[2 * dim :]
    for at in range(size):
        middle[at] = values[at]
    for at in range(2 * dim):
        padded[at], middle[size + at] = values[at % dim], values[size - dim + at % dim]
    before, after, far_after = padded[dim:], padded[3 * dim :], padded[4 * dim :]
    slope = np.empty(size, np.float32)
    for at in range(size):
        slope[at] = (after[at] - before[at] + np.float32(2) * (far_after[at] - padded[at])) * np.float32(0.1)
    return slope
