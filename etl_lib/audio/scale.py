"""From a caller's signal to samples on the int16 scale, which is the one that features are computed on."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from etl_lib.errors import DataError, UsageError

_INT16 = 2**15
_HEADROOM = 2  # lossy codecs and resampling take samples past full scale, but not this far
_QUIETEST_PEAK = 16  # on the int16 scale this is 66 dB below full scale, and any speech is louder


def as_samples(signal: ArrayLike, full_scale: float | None = None) -> np.ndarray:
    """Return the signal as float32 or float64 on the int16 scale.

    `full_scale` is the signal's own, or None to go by its values.
    """
    samples = np.asarray(signal)
    if samples.ndim != 1 or not samples.size or samples.dtype.kind not in "iuf":
        raise DataError(
            f"A signal is one channel of at least one number, not {samples.dtype} of shape {samples.shape}."
        )
    if full_scale is None:
        full_scale = _evident_full_scale(samples)
    elif isinstance(full_scale, bool) or not isinstance(full_scale, Real) or not 0 < full_scale < math.inf:
        raise UsageError(f"full_scale is {full_scale!r}. Give 1 for samples from -1 to 1, or 32768 for int16's scale.")
    samples = samples.astype(np.float32 if np.can_cast(samples.dtype, np.float32) else np.float64, copy=False)
    return samples if full_scale == _INT16 else samples * (_INT16 / float(full_scale))


def _evident_full_scale(samples: np.ndarray) -> int:
    """Tell the signal's scale from its values.

    The two usual scales lie 90 dB apart, so a recording fits only one. A signal that fits neither is refused.
    """
    if samples.dtype.kind == "u":
        raise UsageError(
            f"The signal is {samples.dtype}, in which silence is not 0. Read the file as floats or as int16, or "
            "subtract the level of silence and give full_scale."
        )
    if samples.dtype == np.int16:
        return _INT16
    peak = max(float(samples.max()), -float(samples.min()))
    if samples.dtype.kind == "i" and peak >= _HEADROOM * _INT16:
        raise UsageError(
            f"The signal is {samples.dtype} and reaches {peak:,.0f}, far past the int16 scale. Say what its scale is: "
            "full_scale=2**31 for a file that was read as int32."
        )
    if not peak < _QUIETEST_PEAK or np.array_equal(samples, np.rint(samples)):  # a NaN is refused later
        return _INT16
    if peak <= _HEADROOM:
        return 1
    raise UsageError(
        f"The signal reaches {peak:.3g}, which is too loud for samples from -1 to 1 and too quiet for the int16 scale. "
        "Say which it is, with full_scale=1 or full_scale=32768."
    )
