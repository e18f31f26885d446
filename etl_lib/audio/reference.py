"""The same features from python_speech_features or by Kaldi's recipe, and how far ours may lie from them."""

import math

import numpy as np

from etl_lib.audio import psf
from etl_lib.audio.framing import WINDOWS, frame_geometry
from etl_lib.settings import Analysis, FeatureSettings

TOLERANCE = 0.002
_DEPTH = np.log(1e6)  # 60 dB. A filter further below its frame's strongest may cancel in float32.


def static_error(ours: np.ndarray, samples: np.ndarray, analysis: Analysis) -> float:
    """Return the largest difference between our static features and the reference's; infinite if they cannot be
    compared.
    """
    if analysis.kind == "kaldi_fbank":
        return filter_bank_error(ours, kaldi_fbank(samples, analysis))
    options = {
        "samplerate": analysis.sample_rate,
        "winlen": analysis.window_ms / 1000,
        "winstep": analysis.step_ms / 1000,
        "nfilt": analysis.filters,
        "nfft": frame_geometry(analysis)[2],
        "winfunc": WINDOWS[analysis.window],
    }
    signal = samples.astype(np.float64)
    if analysis.kind == "mfcc":
        return _largest_difference(ours, psf.mfcc(signal, numcep=analysis.dim, **options))
    return filter_bank_error(ours, np.log(psf.fbank(signal, **options)[0]))


def filter_bank_error(ours: np.ndarray, theirs: np.ndarray) -> float:
    return _largest_difference(ours, theirs, theirs >= theirs.max(axis=1, keepdims=True) - _DEPTH)


def kaldi_fbank(samples: np.ndarray, analysis: Analysis) -> np.ndarray:
    """Follow Kaldi's steps in Kaldi's order, a frame at a time. Only the frames' sizes are shared with the kernel."""
    window, step, size = frame_geometry(analysis)
    povey = (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window) / (window - 1))) ** 0.85

    def mel(hertz: float) -> np.float32:  # Kaldi places its filters in float32
        return 1127 * np.float32(math.log(1 + np.float32(hertz) / 700))

    spacing = (mel(analysis.sample_rate / 2) - mel(20)) / (analysis.filters + 1)
    corners = [mel(20) + number * spacing for number in range(analysis.filters + 2)]
    bins = [mel(number * analysis.sample_rate / size) for number in range(size // 2)]
    filters = np.array([np.interp(bins, corners[first : first + 3], [0, 1, 0]) for first in range(analysis.filters)])
    energies = []
    for start in range(0, len(samples) - window + 1, step):
        frame = samples[start : start + window].astype(np.float64)
        frame -= frame.mean()
        frame -= 0.97 * np.concatenate([frame[:1], frame[:-1]])
        energies.append(np.einsum("fk,k->f", filters, np.abs(np.fft.rfft(frame * povey, size)[:-1]) ** 2))
    return np.log(np.maximum(np.reshape(energies, (-1, analysis.filters)), np.finfo(np.float32).eps))


def dynamics_error(ours: np.ndarray, static: np.ndarray, settings: FeatureSettings) -> float:
    """Return the largest difference from the reference in a record's features, given the static ones that it was made
    from.
    """
    orders = [static.astype(np.float64)]
    if settings.normalize == "utterance":
        varies = static.min(axis=0) < static.max(axis=0)
        orders[0] = np.where(
            varies, (orders[0] - orders[0].mean(axis=0)) / np.where(varies, orders[0].std(axis=0), 1), 0
        )
    if settings.deltas:
        orders.append(delta(orders[0]))
        orders.append(delta(orders[1]))
    return _largest_difference(ours, np.stack(orders, axis=-1))


def delta(values: np.ndarray) -> np.ndarray:
    """Compute `psf.delta(values, 2)`.

    That loops over rows, so each frame's five neighbours are given to it as one column.
    """
    around = (np.arange(len(values)) + np.arange(-2, 3)[:, None]).clip(0, len(values) - 1)
    return psf.delta(values[around].reshape(5, -1), 2)[2].reshape(values.shape)


def _largest_difference(ours: np.ndarray, theirs: np.ndarray, compared: np.ndarray | bool = True) -> float:
    if ours.shape != theirs.shape or not np.isfinite(ours).all():
        return np.inf
    return float(np.abs(ours - theirs).max(where=compared, initial=0))
