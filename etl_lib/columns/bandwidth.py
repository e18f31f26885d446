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


class Bandwidth(AudioFunction):
    name = "bandwidth"
    inputs = FINGERPRINT
    outputs = pa.schema([("bandwidth", pa.float32())])  # in Hz
    public = ("bandwidth",)
    marker = "bandwidth"
    keys = pa.schema([("reach", pa.float32())])  # the same, to a whole number

    def compute(self, clip: "Clip", settings: DatasetSettings) -> Cells:
        from etl_lib.audio.bandwidth import bandwidth

        return {"bandwidth": bandwidth(clip.source_samples, clip.source_rate)}

    def make_keys(self, rows: pa.Table) -> Mapping[str, Any]:
        return {"reach": np.minimum(np.asarray(rows["bandwidth"]), np.asarray(rows["source_rate"]) / 2).round()}


BANDWIDTH = Bandwidth()
