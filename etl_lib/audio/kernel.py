"""The compiled feature kernel.

It takes LANES frames at a time, one in each lane, so that every stage is plain arithmetic on whole rows and nothing is
shuffled between the first stage and the last. At the usual FFT size a block is 32 KB, and stays in the L1 cache.

The stages are pre-emphasis, a half-size complex FFT, the sparse mel filters, the logarithm and the DCT. The last two
are here, and not left to NumPy, because BLAS's threads would fight the workers for the cores.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from etl_lib.audio.lanes import (
    LANES,
    compiled,
    every,
    exponent,
    get,
    inlined,
    least,
    mantissa,
    put,
    transpose,
    unless_zero,
)

PREEMPHASIS = 0.97
EPS = float(np.finfo(float).eps)  # what python_speech_features puts in place of an exact zero


class Tables(NamedTuple):
    """All that the kernel looks up. `tables.py` makes it."""

    window: int  # samples in a frame
    step: int
    size: int  # of the FFT
    dim: int
    centred: bool  # whether each frame loses its mean, as in Kaldi; the taper must then start at 0
    taper: np.ndarray  # the window function; empty for a rectangular one
    cosines: np.ndarray  # of 2 pi k / size
    sines: np.ndarray
    bin_rows: np.ndarray  # the row in which the FFT leaves each bin
    filter_ends: np.ndarray  # where each filter ends in the next two
    filter_rows: np.ndarray
    filter_weights: np.ndarray
    cepstrum: np.ndarray  # [dim, filters]: the DCT and the lifter in one; empty for filter banks


@compiled
def analyse(signal: np.ndarray, tables: Tables, out: np.ndarray) -> None:
    """Fill `out`, whose sides are multiples of LANES, with a row for each frame.

    A row holds `tables.dim` values, then the log of the frame's energy and the log of its weakest filter's. The energy
    includes that of a mean that was taken off.
    """
    width, filters = out.shape[1], len(tables.filter_ends)
    flat = out.reshape(-1)
    block, bands, result = _rows(max(tables.size, LANES)), _rows(filters), _rows(width)
    span = np.empty((LANES - 1) * tables.step + tables.window + LANES, np.float32)
    for first in range(0, len(out), LANES):
        _emphasise(signal, first * tables.step, span)
        _cut_frames(span, tables, block)
        removed = _centre(signal, first, tables, block) if tables.centred else every(0)
        _taper(block, tables)
        _fft(block, tables)
        energy = _log(_power_spectrum(block, tables) + removed)
        weakest = _log(_filter(block, tables, bands if len(tables.cepstrum) else result))
        if len(tables.cepstrum):
            _cepstrum(bands, tables.cepstrum, result)
            put(result, 0, energy)
        put(result, tables.dim, energy)
        put(result, tables.dim + 1, weakest)
        for column in range(0, width, LANES):
            transpose(result, column * LANES, LANES, flat, first * width + column, width)


@compiled
def _rows(count: int) -> np.ndarray:
    """Zeroed rows that start on a cache line, so that no row straddles two."""
    memory = np.zeros((count + 1) * LANES, np.float32)
    skip = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[skip : skip + count * LANES]


@compiled
def _emphasise(signal: np.ndarray, start: int, span: np.ndarray) -> None:
    """Pre-emphasis, zero past the signal's end. In float64: the difference of two loud samples would cancel."""
    now = signal[start + 1 : start + len(span)]
    before = signal[start : start + len(now)]
    rest = span[1:]
    for at in range(len(now)):
        rest[at] = np.float64(now[at]) - PREEMPHASIS * np.float64(before[at])
    rest[len(now) :] = 0
    if start >= len(signal):
        span[0] = 0
    else:
        span[0] = np.float64(signal[start]) - (PREEMPHASIS * np.float64(signal[start - 1]) if start else 0.0)


@compiled
def _cut_frames(span: np.ndarray, tables: Tables, block: np.ndarray) -> None:
    """Row n gets sample n of each frame. Read in pairs, the rows are a complex signal of half the length."""
    for sample in range(0, tables.window, LANES):
        transpose(span, sample, tables.step, block, sample * LANES, LANES)


@compiled
def _centre(signal: np.ndarray, first: int, tables: Tables, block: np.ndarray) -> Any:
    """Take each frame's mean off, as if before the pre-emphasis. Returns the energy that this removes.

    If a frame's first sample is emphasised against its last, as in a ring, then emphasising and taking off the mean
    give the same in either order. The first sample itself does not matter, since the taper makes it 0.
    """
    for lane in range(LANES):
        start = (first + lane) * tables.step
        if start + tables.window <= len(signal):
            block[lane] = np.float64(signal[start]) - PREEMPHASIS * np.float64(signal[start + tables.window - 1])
    mean, share = every(0), every(1 / tables.window)
    for _ in range(2):  # the second pass adds what rounding lost in the first
        rest = every(0)
        for sample in range(tables.window):
            rest = rest + (get(block, sample) - mean)
        mean = mean + rest * share
    for sample in range(tables.window):
        put(block, sample, get(block, sample) - mean)
    return mean * mean * every(tables.window)


@compiled
def _taper(block: np.ndarray, tables: Tables) -> None:
    """Apply the window function, and pad with zeros to the size of the FFT."""
    for sample in range(len(tables.taper)):
        put(block, sample, get(block, sample) * every(tables.taper[sample]))
    for sample in range(tables.window, tables.size):
        put(block, sample, every(0))


@compiled
def _fft(block: np.ndarray, tables: Tables) -> None:
    """The half-size complex FFT, in place. Radix 4 halves the passes over the block; bins end up bit-reversed."""
    group = tables.size  # rows in each sub-transform
    while group > 8:
        quarter, turn = group // 4, tables.size // group
        for first in range(0, quarter, 2):
            angle = first * turn
            cos1, sin1 = every(tables.cosines[angle]), every(tables.sines[angle])
            cos2, sin2 = every(tables.cosines[2 * angle]), every(tables.sines[2 * angle])
            cos3, sin3 = every(tables.cosines[3 * angle]), every(tables.sines[3 * angle])
            for row in range(first, tables.size, group):
                re0, im0, re1, im1, re2, im2, re3, im3 = _butterfly(block, row, quarter)
                _put_pair(block, row, re0, im0)
                _put_pair(block, row + quarter, re2 * cos2 + im2 * sin2, im2 * cos2 - re2 * sin2)
                _put_pair(block, row + 2 * quarter, re1 * cos1 + im1 * sin1, im1 * cos1 - re1 * sin1)
                _put_pair(block, row + 3 * quarter, re3 * cos3 + im3 * sin3, im3 * cos3 - re3 * sin3)
        group = quarter
    # The last pass turns by no angle. It is radix 2 where the size is not a power of 4.
    for row in range(0, tables.size, group):
        if group == 8:
            re0, im0, re1, im1, re2, im2, re3, im3 = _butterfly(block, row, 2)
            _put_pair(block, row, re0, im0)
            _put_pair(block, row + 2, re2, im2)
            _put_pair(block, row + 4, re1, im1)
            _put_pair(block, row + 6, re3, im3)
        else:
            re0, im0, re1, im1 = get(block, row), get(block, row + 1), get(block, row + 2), get(block, row + 3)
            _put_pair(block, row, re0 + re1, im0 + im1)
            _put_pair(block, row + 2, re0 - re1, im0 - im1)


@inlined
def _butterfly(block: np.ndarray, row: int, stride: int) -> tuple[Any, ...]:
    """The four-point DFT of the complex values that lie `stride` rows apart."""
    a_re, a_im = get(block, row), get(block, row + 1)
    b_re, b_im = get(block, row + stride), get(block, row + stride + 1)
    c_re, c_im = get(block, row + 2 * stride), get(block, row + 2 * stride + 1)
    d_re, d_im = get(block, row + 3 * stride), get(block, row + 3 * stride + 1)
    even_re, even_im, odd_re, odd_im = a_re + c_re, a_im + c_im, b_re + d_re, b_im + d_im
    near_re, near_im, far_re, far_im = a_re - c_re, a_im - c_im, b_re - d_re, b_im - d_im
    return (
        even_re + odd_re, even_im + odd_im,
        near_re + far_im, near_im - far_re,
        even_re - odd_re, even_im - odd_im,
        near_re - far_im, near_im + far_re,
    )  # fmt: skip


@inlined
def _put_pair(block: np.ndarray, row: int, real: Any, imaginary: Any) -> None:
    put(block, row, real)
    put(block, row + 1, imaginary)


@compiled
def _power_spectrum(block: np.ndarray, tables: Tables) -> Any:
    """Unfold the real signal's bins, two at a time, and leave the power of each in its own row. Returns their sum."""
    half, scale = tables.size // 2, every(0.25 / tables.size)
    total = every(0)
    for low in range(half // 2 + 1):
        row, mirror = tables.bin_rows[low], tables.bin_rows[half - low]
        a_re, a_im = get(block, row), get(block, row + 1)
        b_re, b_im = get(block, mirror & ~1), get(block, mirror | 1)  # the top bin shares the rows of bin 0
        even_re, even_im, odd_re, odd_im = a_re + b_re, a_im - b_im, a_im + b_im, b_re - a_re
        cos, sin = every(tables.cosines[low]), every(tables.sines[low])
        turned_re, turned_im = odd_re * cos + odd_im * sin, odd_im * cos - odd_re * sin
        low_re, low_im, high_re, high_im = (
            even_re + turned_re,
            even_im + turned_im,
            even_re - turned_re,
            even_im - turned_im,
        )
        low_power, high_power = low_re * low_re + low_im * low_im, high_re * high_re + high_im * high_im
        put(block, row, low_power)
        put(block, mirror, high_power)
        total = total + (low_power if row == mirror else low_power + high_power)
    return total * scale


@compiled
def _filter(block: np.ndarray, tables: Tables, bands: np.ndarray) -> Any:
    """The log energy of each mel filter, from its few bins alone. Returns the weakest energy of a filter with bins."""
    weakest, start = every(math.inf), 0
    for band, end in enumerate(tables.filter_ends):
        energy = every(0)
        for at in range(np.uint64(start), np.uint64(end)):  # unsigned, so that no index is tested for a minus sign
            energy = energy + get(block, tables.filter_rows[at]) * every(tables.filter_weights[at])
        if end > start:
            weakest = least(weakest, energy)
        put(bands, band, energy)
        start = end
    for band in range(len(tables.filter_ends)):
        put(bands, band, _log(get(bands, band)))
    return weakest


@inlined
def _log(energy: Any) -> Any:
    """log(m * 2**e) = e log 2 + 2 atanh((m - 1) / (m + 1)), whose series meets float32's precision in four terms."""
    energy = unless_zero(energy, every(EPS))
    ratio = (mantissa(energy) - every(1)) / (mantissa(energy) + every(1))
    square = ratio * ratio
    series = every(2) + square * (every(2 / 3) + square * (every(2 / 5) + square * every(2 / 7)))
    return exponent(energy) * every(math.log(2)) + ratio * series


@compiled
def _cepstrum(bands: np.ndarray, matrix: np.ndarray, result: np.ndarray) -> None:
    """Every coefficient but the first. They don't depend on a common level, so it is taken off to save precision."""
    level = get(bands, matrix.shape[1] // 2)
    for coefficient in range(1, len(matrix)):
        total = every(0)
        for band in range(matrix.shape[1]):
            total = total + (get(bands, band) - level) * every(matrix[coefficient, band])
        put(result, coefficient, total)
