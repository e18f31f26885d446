"""From static coefficients to a record's features: normalisation and deltas."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from etl_lib.audio.machine_code import MachineCode
from etl_lib.settings import FeatureSettings

_FRAMES_AT_ONCE = 2**10  # a call costs more than a short clip's arithmetic, and this many stay in the processor's cache

_finish_each = MachineCode("etl_lib.audio.dynamics_kernel", "finish_each")


def finish(static: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    """Return float32 `[frames, dim, 3]`: static, delta and delta-delta. Without deltas the last axis is 1."""
    return _finished(static, [0, len(static)], settings)


def finish_each(statics: Sequence[np.ndarray], settings: FeatureSettings) -> Iterator[np.ndarray]:
    """Yield what `finish` gives for each. Short ones share their memory with their neighbours."""
    edges, first = [0], 0
    for last, static in enumerate(statics, 1):
        edges.append(edges[-1] + len(static))
        if edges[-1] >= _FRAMES_AT_ONCE or last == len(statics):
            out = _finished(np.concatenate(statics[first:last]) if last > first + 1 else static, edges, settings)
            yield from (out[start:end] for start, end in pairwise(edges))
            edges, first = [0], last


def _finished(statics: np.ndarray, edges: list[int], settings: FeatureSettings) -> np.ndarray:
    frames, (dim, orders) = edges[-1], settings.frame_shape
    if statics.shape != (frames, dim):  # the compiled code checks no bounds
        raise ValueError(f"The static features have the shape {statics.shape}, and not {(frames, dim)}.")
    out, room = np.empty((frames, dim, orders), np.float32), np.empty((orders, (frames + 4) * dim), np.float32)
    statics, normalize = np.ascontiguousarray(statics, np.float32), settings.normalize == "utterance"
    _finish_each(statics, np.array(edges, np.int64), normalize, out.reshape(-1), np.empty((2, dim)), room)
    return out
