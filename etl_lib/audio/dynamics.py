"""From static coefficients to a record's features: normalisation and deltas."""

import numpy as np

from etl_lib.audio.machine_code import MachineCode
from etl_lib.settings import FeatureSettings

_finish = MachineCode("etl_lib.audio.dynamics_kernel", "finish")


def finish(static: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    """Return float32 `[frames, dim, 3]`: static, delta and delta-delta. Without deltas the last axis is 1."""
    frames, (dim, orders) = len(static), settings.frame_shape
    out = np.empty((frames, dim, orders), np.float32)
    if static.shape != (frames, dim):  # the compiled code checks no bounds
        raise ValueError(f"The static features have the shape {static.shape}, and not {(frames, dim)}.")
    if frames:
        moments, room = np.zeros((2, dim)), np.empty((orders, (frames + 4) * dim), np.float32)
        normalize = settings.normalize == "utterance"
        _finish(np.ascontiguousarray(static, np.float32), normalize, out.reshape(-1), moments, room)
    return out
