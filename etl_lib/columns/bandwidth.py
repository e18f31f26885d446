"""Up to which frequency a clip really holds energy: audio that was upsampled stops short of half its rate."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from etl_lib.columns.function import AudioFunction, Cells
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.settings import DatasetSettings

if TYPE_CHECKING:
    from etl_lib.audio.decode import Clip

_FRAME = 256
_FRAMES = 16
_BANDS = 32
# Its side lobes lie over 90 dB down, so that loud low frequencies do not leak into an empty band.
_WINDOW = np.kaiser(_FRAME, 12.5).astype(np.float32)
# The power in a band of rounding to 16 bits with triangular dither, and 6 dB more.
_FLOOR = 4 * 0.25 * float(np.square(_WINDOW).sum()) * (_FRAME // 2 // _BANDS)
_BELOW_STRONGEST = 1e-6  # 60 dB: the images that a modest resampler leaves are weaker


class Bandwidth(AudioFunction):
    name = "bandwidth"
    inputs = FINGERPRINT
    outputs = pa.schema([("bandwidth", pa.float32())])  # in Hz
    public = ("bandwidth",)
    marker = "bandwidth"
    keys = pa.schema([("reach", pa.float32())])  # the same, to a whole number

    def compute(self, clip: "Clip", settings: DatasetSettings) -> Cells:
        return {"bandwidth": bandwidth(clip.source_samples, clip.source_rate)}

    def make_keys(self, rows: pa.Table) -> Mapping[str, Any]:
        return {"reach": np.minimum(np.asarray(rows["bandwidth"]), np.asarray(rows["source_rate"]) / 2).round()}


BANDWIDTH = Bandwidth()


def bandwidth(samples: np.ndarray, rate: int) -> float:
    """Return the top of the highest of 32 bands that stands above the noise of rounding, in Hz, from 16 frames."""
    whole = len(samples) // _FRAME
    if not whole:
        return rate / 2
    frames = samples[: whole * _FRAME].reshape(whole, _FRAME)[:: -(-whole // _FRAMES)]
    spectra = np.fft.rfft(frames * _WINDOW)[:, 1:].view(np.float32).reshape(len(frames), _BANDS, -1)
    power = np.einsum("fbp,fbp->b", spectra, spectra).tolist()
    threshold = max(_FLOOR * len(frames), max(power) * _BELOW_STRONGEST)
    top = next((band for band in range(_BANDS, 0, -1) if power[band - 1] > threshold), _BANDS)
    return rate / 2 * top / _BANDS
