"""Static features: python_speech_features' MFCC and filter banks, and Kaldi's filter banks, from the kernel."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from etl_lib.audio.cepstrum import cepstrum
from etl_lib.audio.framing import WINDOWS, count_frames, frame_geometry
from etl_lib.audio.machine_code import MachineCode
from etl_lib.audio.scale import as_samples
from etl_lib.audio.tables import EPS, KALDI_FLOOR, PREEMPHASIS, kernel_tables, mel_filters
from etl_lib.errors import DataError
from etl_lib.settings import Analysis, from_mapping, resolve
from etl_lib.settings.features import Window

_analyse = MachineCode("etl_lib.audio.kernel", "analyse")


def mfcc(
    signal: ArrayLike,
    sample_rate: int = 16000,
    *,
    dim: int = 13,
    filters: int | None = None,
    window: Window = "rectangular",
    window_ms: float = 25,
    step_ms: float = 10,
    full_scale: float | None = None,
) -> np.ndarray:
    """Return float32 `[frames, dim]`, as a dataset has them: `python_speech_features.mfcc` of samples on the int16
    scale.

    The signal may be on that scale or from -1 to 1. `full_scale`, 32768 or 1, says which where its values do not.
    """
    shape = {"dim": dim, "filters": filters, "window": window, "window_ms": window_ms, "step_ms": step_ms}
    return static_features(as_samples(signal, full_scale), _analysis(kind="mfcc", sample_rate=sample_rate, **shape))


def logfbank(
    signal: ArrayLike,
    sample_rate: int = 16000,
    *,
    filters: int = 26,
    window: Window = "rectangular",
    window_ms: float = 25,
    step_ms: float = 10,
    full_scale: float | None = None,
) -> np.ndarray:
    """Return float32 `[frames, filters]`, as `python_speech_features.logfbank` does.

    It takes a signal as `mfcc` does.
    """
    shape = {"filters": filters, "window": window, "window_ms": window_ms, "step_ms": step_ms}
    return static_features(as_samples(signal, full_scale), _analysis(kind="fbank", sample_rate=sample_rate, **shape))


@lru_cache(maxsize=64)
def _analysis(**values: Any) -> Analysis:
    return resolve(from_mapping({"features": values}, f"etl_lib.{values['kind']}")).features.analysis


def static_features(samples: np.ndarray, analysis: Analysis) -> np.ndarray:
    """Return float32 `[frames, dim]` for float32 or float64 samples that are at the analysis's rate.

    Kaldi's filter banks have no frame for less than a window. `framing.long_enough` tells that beforehand.
    """
    tables = kernel_tables(analysis)
    frames = count_frames(len(samples), tables.window, tables.step, snip_edges=tables.kaldi)
    out, margins, room = [np.empty(length, np.float32) for length in tables.lengths(frames)]
    features = out[: frames * tables.dim].reshape(frames, tables.dim)
    if not _analyse(np.ascontiguousarray(samples), tables, out, margins, room):
        return features
    doubtful = np.flatnonzero(margins[:frames] < 0)
    for first in range(0, len(doubtful), 256):  # a few at a time, to bound the memory
        features[doubtful[first : first + 256]] = _in_double_precision(samples, doubtful[first : first + 256], analysis)
    return features


def _in_double_precision(samples: np.ndarray, frames: np.ndarray, analysis: Analysis) -> np.ndarray:
    window, step, size = frame_geometry(analysis)
    places = frames[:, None] * step + np.arange(-1, window)
    cut = np.where(places >= 0, samples.take(places, mode="clip"), 0).astype(np.float64)
    if not np.isfinite(cut).all():
        raise DataError("The signal holds a NaN or an infinity.")
    if analysis.kind == "kaldi_fbank":
        cut -= cut[:, 1:].mean(axis=1, keepdims=True)
    cut = np.where(places[:, 1:] < len(samples), cut[:, 1:] - PREEMPHASIS * cut[:, :-1], 0)
    power = np.abs(np.fft.rfft(cut * WINDOWS[analysis.window](window), size)) ** 2 / size
    # einsum, not BLAS, whose own threads would fight the workers for the cores
    energies = np.column_stack([power.sum(axis=1), np.einsum("tk,fk->tf", power, mel_filters(analysis))])
    logs = np.log(np.where(energies == 0, EPS, energies))
    if analysis.kind == "kaldi_fbank":
        return np.maximum(logs[:, 1:] + np.log(size), KALDI_FLOOR)
    if analysis.kind == "fbank":
        return logs[:, 1:]
    return np.column_stack(
        [logs[:, 0], np.einsum("tf,df->td", logs[:, 1:], cepstrum(analysis.dim, analysis.filters)[1:])]
    )
