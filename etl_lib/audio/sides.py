"""Whether two channels hold different sound, as the two sides of a call do."""

import numpy as np

_FRAME_SECONDS = 0.05
_FEWEST_FRAMES = 8
_FAINT = 0.05  # 26 dB: a channel that is this much weaker adds nothing to the mix


def apartness(left: np.ndarray, right: np.ndarray, rate: int) -> float:
    """Return one less the correlation of the channels' loudness over time: near 0 for one sound in both, and near 1 for
    two.

    The samples themselves would not tell, since two microphones in one room hear a voice with different delays.
    """
    size = round(_FRAME_SECONDS * rate)
    if (count := len(left) // size) < _FEWEST_FRAMES:
        return 0
    loudness = np.array([side[: count * size].reshape(count, size).std(axis=1) for side in (left, right)], np.float64)
    swings = loudness.std(axis=1)
    if not swings.min() > _FAINT * max(swings.max(), loudness.mean()):  # one is silent, steady or not a number
        return 0
    return 1 - float(np.asarray(np.corrcoef(loudness))[0, 1])
