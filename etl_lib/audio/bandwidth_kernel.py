"""The compiled part of `bandwidth.py`. In NumPy it would cost a short clip more than its features do."""

import numpy as np

from etl_lib.audio import fft
from etl_lib.audio.lanes import LANES, every, get, put, stage


@stage
def add_band_powers(
    samples: np.ndarray,
    step: int,
    taper: np.ndarray,
    circle: np.ndarray,
    group_rows: np.ndarray,
    room: np.ndarray,
    powers: np.ndarray,
) -> int:
    """Add the power of a frame at every `step` to bands of equal width, which leave out DC. Return how many frames.

    `room` has two rows of MOST_LANES for each sample of a frame.
    """
    size = len(taper)
    frames, width = (len(samples) - size) // step + 1, size // 2 // len(powers)
    block, power = room[: size * LANES], room[size * LANES :]
    for first in range(0, frames, LANES):
        lanes = min(LANES, frames - first)
        for at in range(size):
            put(block, at, every(0))
        for lane in range(lanes):
            frame, target = samples[(first + lane) * step :], block[lane:]
            for at in range(size):
                target[at * LANES] = frame[at] * taper[at]
        fft.first_passes(block, size, circle, samples.ctypes.data)
        fft.last_pass(block, size, circle, group_rows, power)
        for band in range(len(powers)):
            total = every(0)
            for at in range(width):
                total = total + get(power, 1 + band * width + at)
            put(block, 0, total)
            for lane in range(lanes):
                powers[band] += block[lane] / 4
    return frames
