"""Makes up other speakers, channels and paces from features. It uses NumPy, so that they depend on the seed alone."""

import numpy as np

from etl_lib.loader.batch import Batch
from etl_lib.training.model.presets import Augmentation


def augment(
    batch: Batch, how: Augmentation, stride: int, mean: np.ndarray, scale: np.ndarray, random: np.random.Generator
) -> Batch:
    """Return a batch of the same shape, in which no row is too short for its tokens. Masked values become `mean`.

    `scale` is one over each input's standard deviation.
    """
    feat, frames = _stretch(batch, how.stretch, stride, random)
    rows, width, dim, _ = feat.shape
    # Centred, in units of each coefficient's spread, and with the coefficients last.
    values = ((feat - mean) * scale[:, :1]).swapaxes(2, 3) * (np.arange(width) < frames[:, None])[:, :, None, None]
    values = (values.reshape(rows, -1, dim) @ _leaks(rows, dim, how.leak, random)).reshape(values.shape)
    values += (
        how.babble * random.random((rows, 1, 1, 1), np.float32) * np.roll(values, (1, random.integers(width)), (0, 1))
    )
    gain, offset = how.jitter * random.standard_normal((2, rows, 1, dim), np.float32)
    values *= np.exp(gain)[:, :, None]
    # Add the offset only to the static features: a constant changes no delta.
    values[:, :, 0] += offset + how.jitter * random.standard_normal((rows, width, dim), np.float32)
    feat = np.ascontiguousarray(values.swapaxes(2, 3) / scale[:, :1] + mean)
    time_masks = np.floor(frames * how.time_masks / 100 + random.random(rows))
    in_time = _spans(time_masks, np.minimum(how.time_mask_frames, frames // 5), frames, width, random)
    bands = np.full(rows, how.band_masks), np.full(rows, round(how.band_mask_share * dim)), np.full(rows, dim)
    in_band = _spans(*bands, dim, random)
    np.copyto(feat, mean, where=(in_time[:, :, None] | in_band[:, None, :])[..., None])
    return batch._replace(feat=feat, feat_len=frames)


def _leaks(rows: int, dim: int, spread: float, random: np.random.Generator) -> np.ndarray:
    """Make a matrix for each row that leaks each coefficient into its neighbours, as another vocal tract would."""
    apart = abs(np.arange(dim)[:, None] - np.arange(dim))
    near = spread * np.exp(-apart / 3) * (apart > 0)
    return (np.eye(dim) + near * random.standard_normal((rows, dim, dim))).astype(np.float32)


def _stretch(batch: Batch, most: float, stride: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    rows, width = batch.feat.shape[:2]
    repeats = ((batch.token[:, 1:] == batch.token[:, :-1]) & (batch.token[:, 1:] > 0)).sum(axis=1)
    fewest = np.minimum((batch.token_len + repeats) * stride, batch.feat_len)
    frames = np.rint(batch.feat_len * random.uniform(1 - most, 1 + most, rows)).clip(fewest, width).astype(np.int32)
    source = (np.arange(width) + 0.5) * (batch.feat_len / np.maximum(frames, 1))[:, None]
    return batch.feat[np.arange(rows)[:, None], np.minimum(source.astype(np.intp), width - 1)], frames


def _spans(
    counts: np.ndarray, longest: np.ndarray, lengths: np.ndarray, width: int, random: np.random.Generator
) -> np.ndarray:
    """Return a mask `[rows, width]` that is true within each row's `counts` spans, of up to `longest`, that lie within
    its length.
    """
    shape = (len(counts), int(counts.max()))
    sizes = random.integers(longest[:, None] + 1, size=shape) * (np.arange(shape[1]) < counts[:, None])
    starts = random.integers(lengths[:, None] - sizes + 1)
    place = np.arange(width)
    return ((starts[..., None] <= place) & (place < (starts + sizes)[..., None])).any(axis=1)
