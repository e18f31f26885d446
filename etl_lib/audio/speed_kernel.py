"""The compiled part of `speed.py`."""

import numpy as np

from etl_lib.audio.lanes import LANES, every, get, least, look_up, most, put, stage
from etl_lib.audio.tables import MOST_LANES

_VECTORS = MOST_LANES // LANES  # in a block


@stage
def resample(samples: np.ndarray, taps: np.ndarray, starts: np.ndarray, advance: int, result: np.ndarray) -> int:
    """Fill the result a block at a time. There are four sums, so that no addition waits for the one before."""
    phase = passed = 0
    for block in range(len(result) // MOST_LANES):
        weights, start = taps[phase], passed + starts[phase]
        for vector in range(_VECTORS):
            first = second = third = fourth = every(0)
            for at in range(0, len(weights) // MOST_LANES, 4):
                row = at * _VECTORS + vector
                first = first + look_up(samples, start + at) * get(weights, row)
                second = second + look_up(samples, start + at + 1) * get(weights, row + _VECTORS)
                third = third + look_up(samples, start + at + 2) * get(weights, row + 2 * _VECTORS)
                fourth = fourth + look_up(samples, start + at + 3) * get(weights, row + 3 * _VECTORS)
            put(result, block * _VECTORS + vector, least(most(first + second + (third + fourth), every(-1)), every(1)))
        phase += 1
        if phase == len(taps):
            phase, passed = 0, passed + advance
    return 0
