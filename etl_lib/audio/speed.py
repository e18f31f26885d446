"""Plays samples faster or slower, which moves their pitch too, as Kaldi's speed perturbation does.

It is a windowed-sinc resampler. The loader runs it on most utterances of every epoch, and soxr, which builds use, would
take twice the time of the features.
"""

import math
from functools import lru_cache

import numpy as np

from etl_lib.audio.machine_code import MachineCode
from etl_lib.audio.tables import MOST_LANES

STEPS = 1000  # a speed is a whole number of thousandths
# With these the lower 85% of the band is flat, and what would fold back into it is 70 dB down.
_REACH, _BETA, _CUT_OFF = 24, 7, 0.95

_resample = MachineCode("etl_lib.audio.speed_kernel", "resample")


def at_speed(samples: np.ndarray, speed: float, count: int) -> np.ndarray:
    """Return `count` float32 samples from -1 to 1, of which the nth is the signal at the time n * speed."""
    taps, starts, advance, reach = _filters(round(speed * STEPS))
    blocks = -(-count // MOST_LANES)
    padded = np.zeros(max(len(samples), math.ceil(blocks * MOST_LANES * speed)) + reach + taps.shape[1], np.float32)
    padded[reach : reach + len(samples)] = samples
    _resample(padded, taps.reshape(len(taps), -1), starts, advance, result := np.empty(blocks * MOST_LANES, np.float32))
    return result[:count]


@lru_cache(maxsize=64)
def _filters(thousandths: int) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Return the weights `[block, input, output]` of blocks of MOST_LANES outputs, up to where they repeat.

    After those come each block's first input, the inputs that a whole round passes, and how far a filter reaches.
    """
    speed, blocks = thousandths / STEPS, STEPS // math.gcd(STEPS, thousandths * MOST_LANES)
    times = np.arange(blocks * MOST_LANES).reshape(blocks, 1, MOST_LANES) * speed
    reach, band = math.ceil(_REACH * max(speed, 1)), _CUT_OFF / max(speed, 1)
    starts = np.arange(blocks) * MOST_LANES * thousandths // STEPS
    inputs = -(-(2 * reach + math.ceil(MOST_LANES * speed) + 1) // 4) * 4  # the kernel takes four at a time
    apart = starts[:, None, None] + np.arange(inputs)[:, None] - reach - times
    window = np.i0(_BETA * np.sqrt(np.maximum(1 - (apart / reach) ** 2, 0))) / np.i0(_BETA) * (abs(apart) < reach)
    taps = (band * np.sinc(band * apart) * window).astype(np.float32)
    return taps, starts, blocks * MOST_LANES * thousandths // STEPS, reach
