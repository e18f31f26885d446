"""The compiled feature kernel.

It takes LANES frames at a time, one in each lane, so that every stage is plain arithmetic on whole rows and nothing is
shuffled between the first stage and the last. At the usual FFT size a block of frames fits the L1 cache.

The stages are pre-emphasis, the FFT, the mel filters, the logarithm, the DCT, and a check of each frame's precision.
None is left to NumPy: its passes over the result would cost as much as the FFT, and BLAS's threads would fight the
workers for the cores.
"""

import math

import numpy as np

from etl_lib.audio import fft
from etl_lib.audio.lanes import (
    CACHE_LINE,
    LANES,
    Lanes,
    every,
    exponent,
    get,
    inlined,
    least,
    look_up,
    mantissa,
    most,
    put,
    stage,
    transpose,
    unless_zero,
)
from etl_lib.audio.tables import EPS, KALDI_FLOOR, MOST_LANES, PREEMPHASIS, Tables

# float32 rounds a frame's spectrum at about 140 dB below its energy. Every filter enters each cepstral coefficient, so
# a frame whose weakest filter comes near that floor is in doubt. So is one near the ends of float32.
_DEEPEST_FILTER = math.log(1e-8)
_SAFE_LOG_ENERGY = (-30.0, 70.0)  # an energy that underflows to zero shows as log(eps), which is -36
# Kaldi's filters may all miss most of a frame's energy, such as a large mean, and then hold little but its rounding.
_DEEPEST_STRONGEST = math.log(1e-3)


@stage
def analyse(signal: np.ndarray, tables: Tables, out: np.ndarray, margins: np.ndarray, room: np.ndarray) -> int:
    """Fill `out` with the features of the signal's frames, and `margins` with a number for each frame, which is
    negative if float32 may not have been enough for it. Return how many are.

    The three arrays are flat, and `Tables.lengths` gives their lengths.
    """
    frames = len(margins) - MOST_LANES
    blocks, dim, size, mfcc = -(-frames // LANES), tables.dim, tables.size, len(tables.cepstrum) > 0
    room = room[-np.int64(room.ctypes.data) % CACHE_LINE // 4 :]  # so that no row straddles two cache lines
    block, room = _rows(room, max(size, LANES))
    bands, room = _rows(room, len(tables.filter_ends) + LANES)
    cepstra, room = _rows(room, dim + LANES)
    result = cepstra if mfcc else bands
    # The span is used up before the powers are made, so they share their room in the cache.
    power, _ = _rows(room, max(size // 2 + 1, tables.step + tables.window // LANES + 2))
    span = power[: (LANES - 1) * tables.step + tables.window + LANES]

    for number in range(blocks):
        start = number * LANES * tables.step
        _emphasise(signal, start, span)
        removed = _cut_frames(signal, start, span, tables, block)
        fft.first_passes(block, size, tables.circle, signal.ctypes.data + (start + len(span)) * signal.itemsize)
        fft.last_pass(block, size, tables.circle, tables.group_rows, power)
        energy = _log(_sum(power, size // 2 + 1, every(0)) * every(0.25 / size) + removed)
        weakest, strongest = _filter(power, tables, bands)
        if mfcc:
            _cepstrum(bands, tables, result)
            put(result, 0, energy)
        put(margins, number, _margin(energy, weakest, strongest, tables))
        # The last square runs over each frame's end into the next frame's start, so it is written first.
        for column in range((dim - 1) // LANES * LANES, -1, -LANES):
            transpose(result, column * LANES, LANES, out, number * LANES * dim + column, dim)

    doubtful = 0
    for frame in range(frames):
        doubtful += margins[frame] < 0
    return doubtful


@inlined
def _rows(room: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first rows, and the rest."""
    return room[: count * LANES], room[count * LANES :]


@stage
def _emphasise(signal: np.ndarray, start: int, span: np.ndarray) -> None:
    """Fill `span` with the signal from `start` on, after pre-emphasis, and with zeros past the signal's end."""
    if start == 0 and len(signal):  # the first sample has none before it, and stays as it is
        span[0] = signal[0]
        start, span = 1, span[1:]
    now, before = signal[start : start + len(span)], signal[start - 1 :]
    for at in range(len(now)):
        span[at] = _emphasised(now[at], before[at])
    span[len(now) :] = 0


@inlined
def _emphasised(now: np.floating, before: np.floating) -> np.floating:
    """Pre-emphasise a sample in float64: the two terms can cancel, and float32 would then leave mostly the product's
    rounding.
    """
    return np.float64(now) - PREEMPHASIS * np.float64(before)


@stage
def _cut_frames(signal: np.ndarray, start: int, span: np.ndarray, tables: Tables, block: np.ndarray) -> Lanes:
    """Put sample n of each frame in row n, centred, tapered and padded. Return the energy that centring took off."""
    for sample in range(0, tables.window, LANES):
        transpose(span, sample, tables.step, block, sample * LANES, LANES)
    mean = _mean(signal, start, tables, block) if tables.kaldi else every(0)
    for sample in range(len(tables.taper)):
        put(block, sample, (get(block, sample) - mean) * look_up(tables.taper, sample))
    for sample in range(tables.window, tables.size):
        put(block, sample, every(0))
    return mean * mean * every(tables.window)


@inlined
def _mean(signal: np.ndarray, start: int, tables: Tables, block: np.ndarray) -> Lanes:
    """Return what to take off each frame, so that it is as if it had lost its mean before the pre-emphasis.

    If a frame's first sample is emphasised against its last, as in a ring, then emphasising and taking off the mean
    give the same in either order. The first sample itself does not matter, since the taper makes it 0.
    """
    for lane in range(LANES):
        first = start + lane * tables.step
        if first + tables.window <= len(signal):
            block[lane] = _emphasised(signal[first], signal[first + tables.window - 1])
    share = every(1 / tables.window)
    rough = _sum(block, tables.window, every(0)) * share
    return rough + _sum(block, tables.window, rough) * share  # adds what rounding lost in the first sum


@inlined
def _sum(rows: np.ndarray, count: int, level: Lanes) -> Lanes:
    """Sum how far the first rows lie above a level.

    Four are taken at a time, or each addition would wait for the last.
    """
    total = every(0)
    for four in range(count // 4):
        a, b, c, d = get(rows, 4 * four), get(rows, 4 * four + 1), get(rows, 4 * four + 2), get(rows, 4 * four + 3)
        total = total + (((a - level) + (b - level)) + ((c - level) + (d - level)))
    for row in range(count // 4 * 4, count):
        total = total + (get(rows, row) - level)
    return total


@stage
def _filter(power: np.ndarray, tables: Tables, bands: np.ndarray) -> tuple[Lanes, Lanes]:
    """Compute the log energy of each mel filter. Return the weakest of those that have bins, and the strongest.

    A bin lies in at most two filters, so one walk over the bins ends each filter while it begins the next.
    """
    floor = every(KALDI_FLOOR if tables.kaldi else -math.inf)
    weakest, strongest, following, at = every(math.inf), every(-math.inf), every(0), 0
    for band in range(len(tables.filter_ends)):
        energy, following = following, every(0)
        end = tables.filter_ends[band]
        while at < end:
            energy = energy + get(power, at) * look_up(tables.filter_weights, 2 * at)
            following = following + get(power, at) * look_up(tables.filter_weights, 2 * at + 1)
            at += 1
        level = _log(energy)
        put(bands, band, most(level, floor))
        if tables.filter_has_bins[band]:
            weakest = least(weakest, level)
        strongest = most(strongest, level)
    return weakest, strongest


@inlined
def _log(energy: Lanes) -> Lanes:
    """Use log(m * 2**e) = e log 2 + 2 atanh((m - 1) / (m + 1)), whose series has float32's precision in four terms."""
    energy = unless_zero(energy, every(EPS))
    ratio = (mantissa(energy) - every(1)) / (mantissa(energy) + every(1))
    square = ratio * ratio
    series = every(2) + square * (every(2 / 3) + square * (every(2 / 5) + square * every(2 / 7)))
    return exponent(energy) * every(math.log(2)) + ratio * series


@stage
def _cepstrum(bands: np.ndarray, tables: Tables, result: np.ndarray) -> None:
    """Compute every coefficient but the first.

    They don't depend on a common level, so it is taken off to save precision.

    Four at a time, or each addition would wait for the last. The matrix has three spare rows for that.
    """
    filters, matrix = len(tables.filter_ends), tables.cepstrum
    level = get(bands, filters // 2)
    for first in range(1, tables.dim, 4):
        a = b = c = d = every(0)
        for band in range(filters):
            value, at = get(bands, band) - level, first * filters + band
            a, b = a + value * look_up(matrix, at), b + value * look_up(matrix, at + filters)
            c, d = c + value * look_up(matrix, at + 2 * filters), d + value * look_up(matrix, at + 3 * filters)
        put(result, first, a)
        put(result, first + 1, b)
        put(result, first + 2, c)
        put(result, first + 3, d)


@inlined
def _margin(energy: Lanes, weakest: Lanes, strongest: Lanes, tables: Tables) -> Lanes:
    """Return how far each frame keeps from the nearest limit of float32; negative if it is past one.

    All are logarithms.
    """
    margin = least(energy - every(_SAFE_LOG_ENERGY[0]), every(_SAFE_LOG_ENERGY[1]) - energy)
    if len(tables.cepstrum):
        return least(margin, weakest - energy - every(_DEEPEST_FILTER))
    if tables.kaldi:  # whose powers are not divided by the size, as the energy is
        return least(margin, strongest - _log(every(tables.size)) - energy - every(_DEEPEST_STRONGEST))
    return margin
