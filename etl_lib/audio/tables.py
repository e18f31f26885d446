"""The constants of an analysis, worked out once."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from etl_lib.audio.cepstrum import cepstrum
from etl_lib.audio.framing import WINDOWS, frame_geometry
from etl_lib.settings import Analysis

PREEMPHASIS = 0.97
EPS = float(np.finfo(float).eps)  # what python_speech_features puts in place of an exact zero
KALDI_FLOOR = math.log(np.finfo(np.float32).eps)
MOST_LANES = 16  # frames that the kernel takes at a time, on any processor

_SMALLEST_FFT = 8
_KALDI_LOWEST_HZ = 20


class Tables(NamedTuple):
    """These are all that the kernel looks up."""

    window: int  # samples in a frame
    step: int
    size: int  # of the FFT
    dim: int
    kaldi: bool  # each frame loses its mean, and the logarithm has a floor; the taper must start at 0
    taper: np.ndarray  # the window function; empty for a rectangular one
    circle: np.ndarray  # the cosine and the sine of each 2 pi k / size
    group_rows: np.ndarray  # where the FFT's first passes leave each group of four points
    filter_ends: np.ndarray  # the bin after each filter's last
    filter_weights: np.ndarray  # two for each bin: in the first filter that has not ended, and in the next
    filter_has_bins: np.ndarray
    cepstrum: np.ndarray  # [coefficients, filters], flat: the DCT and the lifter in one; empty for filter banks

    def lengths(self, frames: int) -> tuple[int, int, int]:
        """Return how many floats the kernel needs for its features, its margins and its room to work in.

        It writes whole blocks of frames, and whole squares of their features.
        """
        rows = 2 * self.size + self.step + len(self.filter_ends) + self.dim + 4 * MOST_LANES
        return (frames + MOST_LANES) * self.dim + MOST_LANES, frames + MOST_LANES, rows * MOST_LANES


@lru_cache(maxsize=64)
def mel_filters(analysis: Analysis) -> np.ndarray:
    """Return `[filters, bins]` triangles whose corners are evenly spaced in mels and then rounded down to a bin."""
    size = frame_geometry(analysis)[2]
    if analysis.kind == "kaldi_fbank":
        return _kaldi_filters(analysis.filters, analysis.sample_rate, size)
    mels = np.linspace(0, 2595 * np.log10(1 + analysis.sample_rate / 2 / 700.0), analysis.filters + 2)
    corners = np.floor((size + 1) * (700 * (10 ** (mels / 2595.0) - 1)) / analysis.sample_rate)[:, None]
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(size // 2 + 1)
    rising, falling = (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    return np.where((left <= bins) & (bins < right), np.where(bins < peak, rising, falling), 0)


def _kaldi_filters(count: int, rate: int, size: int) -> np.ndarray:
    """Return triangles on the mel scale itself, with corners that are not rounded. The top bin belongs to none.

    In float32, as Kaldi has them: a narrow filter may hold one bin near its corner, whose weight is mostly rounding.
    """

    def mel(hertz: np.ndarray) -> np.ndarray:
        # NumPy's float32 logarithm differs between CPUs, so the float64 one is rounded.
        return 1127 * np.log(1 + hertz.astype(np.float32) / 700, dtype=np.float64).astype(np.float32)

    low, high = mel(np.array([_KALDI_LOWEST_HZ, rate / 2]))
    corners = (low + np.arange(count + 2, dtype=np.float32) * ((high - low) / (count + 1)))[:, None]
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], mel(np.arange(size // 2) * rate / size)
    weights = np.minimum((bins - left) / (peak - left), (right - bins) / (right - peak)).clip(min=0)
    return np.pad(weights.astype(np.float64), [(0, 0), (0, 1)])


@lru_cache(maxsize=64)
def kernel_tables(analysis: Analysis) -> Tables:
    window, step, size = frame_geometry(analysis)
    filters = mel_filters(analysis)
    if size < _SMALLEST_FFT:  # an FFT of twice the size has the same bins, with others between them
        size, filters = 2 * size, np.kron(filters, [1, 0])[:, :-1]
    circle, group_rows = fft_tables(size)
    ends, weights = _by_bin(filters)
    kaldi = analysis.kind == "kaldi_fbank"
    scale = 4 if kaldi else 4 * size  # the kernel's powers are 4 times Kaldi's, which are not divided by the size
    return Tables(
        window=window,
        step=step,
        size=size,
        dim=analysis.dim,
        kaldi=kaldi,
        taper=_flat([] if analysis.window == "rectangular" else WINDOWS[analysis.window](window)),
        circle=circle,
        group_rows=group_rows,
        filter_ends=ends,
        filter_weights=_flat(weights / scale),
        filter_has_bins=np.count_nonzero(filters, axis=1) > 0,
        cepstrum=_flat(cepstrum(analysis.dim + 3, analysis.filters) if analysis.kind == "mfcc" else []),
    )


def fft_tables(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `circle` and the `group_rows` of Tables."""
    angles, bits = 2 * np.pi * np.arange(size) / size, (size // 8 - 1).bit_length()
    group_rows = [8 * int(f"{group:0{bits}b}"[::-1], 2) for group in range(size // 8)]  # bit-reversed
    return _flat(np.column_stack([np.cos(angles), np.sin(angles)])), np.array(group_rows)


def _by_bin(filters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each filter ends, and each bin's weights in the first filter that has not ended and in the next.

    A filter with no bins ends with the one before it.
    """
    ends = np.maximum.accumulate(np.where(filters, np.arange(filters.shape[1]) + 1, 0).max(axis=1))
    bins = np.arange(ends[-1])[:, None]
    first = np.searchsorted(ends, bins, side="right")
    return ends, np.pad(filters, [(0, 1), (0, 0)])[first + np.arange(2), bins]


def _flat(values: ArrayLike) -> np.ndarray:
    return np.asarray(values, np.float32).ravel()
