"""The page's pictures: the bars of a histogram, and features as a small PNG."""

import base64
import struct
import zlib
from dataclasses import dataclass

import numpy as np

BINS = 40
MAX_WIDTH, MAX_HEIGHT = 360, 80

_LEVELS = 32
# Dark blue through green to yellow: it rises in brightness, so it reads on both themes and without colour vision.
_COLOURS = np.array([(24, 20, 62), (46, 72, 140), (36, 140, 146), (120, 200, 104), (250, 236, 110)])


@dataclass(frozen=True)
class Histogram:
    """Each series is scaled to its own peak, so that a small delivery shows beside a large corpus."""

    ticks: list[str]  # evenly spaced, from the left edge to the right
    bars: list[tuple[float, str]]  # the height, from 0 to 100, and what the bar counts
    new: list[float]  # the same heights, for this run's utterances; empty if they are none or all
    lowest: float
    median: float
    highest: float


def histogram(values: np.ndarray, times: np.ndarray, new_times: np.ndarray) -> Histogram | None:
    """Make the bars. `times` is how many utterances have each value, and `new_times` how many are this run's."""
    if not len(values):
        return None
    series = [times, new_times] if 0 < new_times.sum() < times.sum() else [times]
    # One outlier must not squeeze the rest into a bar, so the last bar takes what lies beyond.
    reach = max(np.quantile(values, 0.995, method="inverted_cdf", weights=weights) for weights in series)
    step = _round_step(max(reach, 1e-3) * 1.02 / 5)
    edges = np.linspace(0, 5 * step, BINS + 1)
    counts, *new = (np.histogram(np.minimum(values, edges[-1]), edges, weights=weights)[0] for weights in series)
    spans = [f"{edges[at]:g} to {edges[at + 1]:g}" for at in range(BINS - 1)] + [f"{edges[-2]:g} or more"]
    return Histogram(
        ticks=[f"{tick * step:g}" for tick in range(5)] + [f"{5 * step:g}{'+' if values.max() > edges[-1] else ''}"],
        bars=list(zip(_heights(counts), map("{}: {:,}".format, spans, counts), strict=True)),
        new=_heights(new[0]) if new else [],
        lowest=values.min(),
        median=float(np.quantile(values, 0.5, method="inverted_cdf", weights=times)),
        highest=values.max(),
    )


def _round_step(least: float) -> float:
    power = 10.0 ** np.floor(np.log10(least))
    return next(factor * power for factor in (1, 2, 3, 4, 5, 6, 8, 10) if factor * power >= least)


def _heights(counts: np.ndarray) -> list[float]:
    """Scale the bars so that one utterance in a million still shows."""
    return np.where(counts, np.maximum(100 * counts / counts.max(), 1.5), 0).round(1).tolist()


def feature_picture(static: np.ndarray) -> str:
    """Draw `[frames, dim]` features as a `data:` URI: time to the right, the first coefficient at the bottom."""
    scores = (static - static.mean(axis=0)) / np.maximum(static.std(axis=0), 1e-3)
    scores = _shrunk(_shrunk(scores, MAX_WIDTH).T, MAX_HEIGHT)[::-1]
    pixels = np.clip((scores + 2.5) / 5 * _LEVELS, 0, _LEVELS - 1).astype(np.uint8)
    return f"data:image/png;base64,{base64.b64encode(_png(pixels)).decode()}"


def _shrunk(rows: np.ndarray, limit: int) -> np.ndarray:
    """Return at most `limit` rows, each the mean of those that it stands for."""
    edges = np.linspace(0, len(rows), min(len(rows), limit) + 1).astype(int)
    return np.add.reduceat(rows, edges[:-1]) / np.diff(edges)[:, None]


def _png(pixels: np.ndarray) -> bytes:
    stops = np.linspace(0, _LEVELS - 1, len(_COLOURS))
    palette = np.column_stack([np.interp(range(_LEVELS), stops, channel) for channel in _COLOURS.T])
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 3, 0, 0, 0),  # 8 bits, with a palette
        b"PLTE": palette.astype(np.uint8).tobytes(),
        b"IDAT": zlib.compress(np.pad(pixels, ((0, 0), (1, 0))).tobytes()),  # a row starts with its filter: none
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )
