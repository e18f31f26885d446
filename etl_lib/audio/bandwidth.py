"""The highest frequency at which a clip holds energy."""

import numpy as np

from etl_lib.audio.machine_code import MachineCode
from etl_lib.audio.tables import MOST_LANES, fft_tables

_FRAME = 256
_FRAMES = 16
_BANDS = 32
# Its side lobes lie over 90 dB down, so that loud low frequencies do not leak into an empty band.
_WINDOW = np.kaiser(_FRAME, 12.5).astype(np.float32)
# The power in a band of rounding to 16 bits with triangular dither, and 6 dB more.
_FLOOR = 4 * 0.25 * float(np.square(_WINDOW).sum()) * (_FRAME // 2 // _BANDS)
_BELOW_STRONGEST = 1e-6  # 60 dB: the images that a modest resampler leaves are weaker
_TABLES = fft_tables(_FRAME)

_add_band_powers = MachineCode("etl_lib.audio.bandwidth_kernel", "add_band_powers")


def bandwidth(samples: np.ndarray, rate: int) -> float:
    """Return the top of the highest of 32 bands that stands above the noise of rounding, in Hz, from 16 frames."""
    whole = len(samples) // _FRAME
    if not whole:
        return rate / 2
    step, room, powers = -(-whole // _FRAMES) * _FRAME, np.empty(2 * _FRAME * MOST_LANES, np.float32), np.zeros(_BANDS)
    frames = _add_band_powers(np.ascontiguousarray(samples, np.float32), step, _WINDOW, *_TABLES, room, powers)
    power = powers.tolist()
    threshold = max(_FLOOR * frames, max(power) * _BELOW_STRONGEST)
    top = next((band for band in range(_BANDS, 0, -1) if power[band - 1] > threshold), _BANDS)
    return rate / 2 * top / _BANDS
