"""From samples to the features that a record has, or would have: for the loader, for exports and for serving."""

import numpy as np
import soxr
from numpy.typing import ArrayLike

from etl_lib.audio.dynamics import finish
from etl_lib.audio.features import static_features
from etl_lib.audio.framing import frames_in
from etl_lib.audio.scale import as_samples
from etl_lib.errors import DataError
from etl_lib.settings import FeatureSettings

_MOST_CHANNELS = 8


def record_features(samples: np.ndarray, settings: FeatureSettings) -> np.ndarray:
    """Return float32 `[frames, D, C]` for samples that are on the int16 scale and at the settings' rate."""
    return finish(static_features(samples, settings.analysis), settings)


def as_stored(samples: np.ndarray) -> np.ndarray:
    """Round samples as a record's FLAC does. That lifts a band which resampling left empty to the noise of 16 bits."""
    rounded = np.rint(samples, dtype=np.float32)
    return rounded.clip(-(2**15), 2**15 - 1, out=rounded)


def featurize(
    signal: ArrayLike, rate: int, full_scale: float | None, settings: FeatureSettings, rounded: bool
) -> np.ndarray:
    """Mix a caller's signal down and resample it as a build would, and return its features."""
    given = np.asarray(signal)
    if given.ndim == 2 and min(given.shape) <= _MOST_CHANNELS:  # libraries differ in which axis holds the channels
        samples = as_samples(given.ravel(), full_scale).reshape(given.shape).mean(axis=int(np.argmin(given.shape)))
    else:
        samples = as_samples(given, full_scale)
    samples, seconds = samples.astype(np.float32, copy=False), len(samples) / rate
    if not np.isfinite(samples).all():
        raise DataError("The signal holds a NaN or an infinity.")
    if rate != settings.sample_rate:
        samples = soxr.resample(samples, rate, settings.sample_rate)
    if not (len(samples) and frames_in(len(samples), settings.analysis)):
        raise DataError(f"The signal lasts {1000 * seconds:g} ms, which is too short for one frame. Give a longer one.")
    return record_features(as_stored(samples) if rounded else samples, settings)
