"""The step from log filter energies to MFCCs."""

import numpy as np

_LIFTER = 22


def cepstrum(dim: int, filters: int) -> np.ndarray:
    """Return the rows of the orthonormal DCT-II, times the lifter.

    The first is never used: the log energy takes its place.
    """
    order, band = np.arange(dim)[:, None], np.arange(filters)
    lifter = 1 + _LIFTER / 2 * np.sin(np.pi * order / _LIFTER)
    return lifter * np.sqrt(2 / filters) * np.cos(np.pi * order * (band + 0.5) / filters)
