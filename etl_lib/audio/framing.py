"""How an analysis cuts a signal into frames."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from etl_lib.audio.decode import AudioFault, Clip
from etl_lib.schema.rejects import Reason
from etl_lib.settings import Analysis

Count = TypeVar("Count", int, np.ndarray)

WINDOWS: dict[str, Callable[[int], np.ndarray]] = {
    "rectangular": np.ones,
    "hamming": np.hamming,
    "hann": np.hanning,
    "povey": lambda length: np.hanning(length) ** 0.85,
}


def frame_geometry(analysis: Analysis) -> tuple[int, int, int]:
    """Return the window, the step and the FFT size, in samples.

    Halves round up, as in python_speech_features. Its FFT size is 512, which would cut a longer frame short, so ours
    grows to hold the frame. Kaldi rounds down, in float32, and takes the smallest FFT that holds the frame.
    """
    if analysis.kind == "kaldi_fbank":
        per_ms = np.float32(analysis.sample_rate) * np.float32(0.001)
        window, step = (int(per_ms * np.float32(ms)) for ms in (analysis.window_ms, analysis.step_ms))
        return window, step, 1 << (window - 1).bit_length()
    window, step = (math.floor(ms / 1000 * analysis.sample_rate + 0.5) for ms in (analysis.window_ms, analysis.step_ms))
    return window, step, max(512, 1 << (window - 1).bit_length())


def count_frames(samples: Count, window: int, step: int, snip_edges: bool = False) -> Count:
    """Count the frames of one signal, or of many.

    The last frame is padded with zeros, so even one sample makes a frame. `snip_edges` counts whole ones only.
    """
    if snip_edges:
        return (1 + (samples - window) // step) * (samples >= window)
    return 1 - (window - samples) // step * (samples > window)


def frames_in(samples: Count, analysis: Analysis) -> Count:
    window, step, _ = frame_geometry(analysis)
    return count_frames(samples, window, step, snip_edges=analysis.kind == "kaldi_fbank")


def long_enough(clip: Clip | AudioFault, analysis: Analysis) -> Clip | AudioFault:
    """Return the clip, or a fault if the analysis would give it no frame."""
    if isinstance(clip, Clip) and analysis.kind == "kaldi_fbank" and len(clip.samples) < frame_geometry(analysis)[0]:
        return AudioFault(
            Reason.TOO_SHORT,
            f"It lasts {1000 * clip.seconds:g} ms, and kaldi_fbank needs a whole window of {analysis.window_ms:g} ms. "
            "Give a longer clip, or remove it.",
        )
    return clip
