"""The compiled part of `dynamics.py`. Its loops are flat where they can be, so that they vectorise.

An unsigned index spares the test for a negative one.
"""

import numpy as np

from etl_lib.audio.lanes import stage


@stage
def finish_each(
    statics: np.ndarray, edges: np.ndarray, normalize: bool, out: np.ndarray, moments: np.ndarray, room: np.ndarray
) -> int:
    """Fill the flat `out` for each utterance, whose frames lie between one edge and the next."""
    width = statics.shape[1] * len(room)
    for number in range(len(edges) - 1):
        start, end = edges[number], edges[number + 1]
        if start < end:
            _finish(statics[start:end], normalize, out[start * width : end * width], moments, room)
    return 0


@stage
def _finish(static: np.ndarray, normalize: bool, out: np.ndarray, moments: np.ndarray, room: np.ndarray) -> None:
    """`room` has a row for each order, with two spare frames at each end."""
    frames, dim = static.shape
    size, plain = frames * dim, out if len(room) == 1 else room[0][2 * dim :]
    if normalize:
        _normalize(static, moments[0], moments[1], plain)
    else:
        for frame in range(frames):
            for column in range(dim):
                plain[np.uint64(frame * dim + column)] = static[frame, column]
    if len(room) > 1:
        first, second = room[1][2 * dim :], room[2]
        _delta(room[0], size, dim, first)
        _delta(room[1], size, dim, second)
        for at in range(size):
            out[3 * at], out[3 * at + 1], out[3 * at + 2] = plain[at], first[at], second[at]


@stage
def _normalize(static: np.ndarray, mean: np.ndarray, scale: np.ndarray, result: np.ndarray) -> None:
    """Give each column mean 0 and variance 1. Sums are taken around the first frame, so a constant column gives 0."""
    frames, dim = static.shape
    for column in range(dim):
        mean[column] = scale[column] = 0
    for frame in range(frames):
        for column in range(dim):
            offset = np.float64(static[frame, column]) - static[0, column]
            mean[column] += offset
            scale[column] += offset * offset
    for column in range(dim):
        variance = scale[column] / frames - (mean[column] / frames) ** 2
        scale[column] = 1 / np.sqrt(variance) if variance > 0 else 0
        mean[column] = mean[column] / frames + static[0, column]
    for frame in range(frames):
        for column in range(dim):
            result[np.uint64(frame * dim + column)] = (static[frame, column] - mean[column]) * scale[column]


@stage
def _delta(padded: np.ndarray, size: int, dim: int, slope: np.ndarray) -> None:
    """Compute the slope over two frames on each side. The spare frames of `padded` get copies of the end frames."""
    before, middle, after, far_after = padded[dim:], padded[2 * dim :], padded[3 * dim :], padded[4 * dim :]
    for at in range(2 * dim):
        padded[at], middle[size + at] = middle[at % dim], middle[size - dim + at % dim]
    for at in range(size):
        slope[at] = (after[at] - before[at] + np.float32(2) * (far_after[at] - padded[at])) * np.float32(0.1)
