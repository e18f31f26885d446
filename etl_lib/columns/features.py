"""The static coefficients of an utterance's audio, with what else decoding shows of it."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from etl_lib.arrow import TEXT, among, equals
from etl_lib.catalog.files import DataFile
from etl_lib.columns.function import AudioFunction, Cells
from etl_lib.columns.packs import IN_PACK, write_pack
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store

if TYPE_CHECKING:
    from etl_lib.audio.decode import Clip


class Features(AudioFunction):
    name = "decoding"
    inputs = FINGERPRINT
    outputs = pa.schema(
        [
            ("audio_reason", TEXT),  # why it is rejected, if the audio is at fault
            ("audio_detail", TEXT),
            ("samples_hash", pa.binary(16)),
            ("seconds", pa.float64()),
            ("frames", pa.int32()),  # 0 until decoded
            ("source_rate", pa.int32()),
            ("clipped", pa.float32()),  # the share of samples at full scale
            ("level", pa.float32()),  # the mean of the first static coefficient, or of all filters
            ("tilt", pa.float32()),  # the mean of the second coefficient, or of the low filters less the high
            ("apart", pa.float32()),  # how unlike the channels are that were mixed; 0 if none were
            ("swing", pa.float32()),  # how far the sound moves between syllables; 0 if unknown
            *IN_PACK,
        ]
    )
    public = ("seconds", "frames", "source_rate", "clipped")
    marker = "frames"
    file_column = "pack"

    def depends_on(self, settings: DatasetSettings) -> object:
        return settings.features.analysis

    def is_outdated(self, rows: pa.Table, before: DatasetSettings, now: DatasetSettings) -> np.ndarray:
        """Retry files that vanished between listing and decoding, and long ones if the limit has moved.

        Rows without a pack are decoded again as soon as features are to be stored.
        """
        retried = [Reason.MISSING_AUDIO, *[Reason.TOO_LONG] * (now.checks.max_seconds != before.checks.max_seconds)]
        lacks_pack = now.shards.features & equals(rows["pack"], "") & ~self.is_missing(rows)
        return among(rows["audio_reason"], retried) | lacks_pack

    def compute(self, clip: "Clip", settings: DatasetSettings) -> Cells:
        from etl_lib.audio.features import static_features
        from etl_lib.audio.speech import swing

        analysis = settings.features.analysis
        static = static_features(clip.samples, analysis)
        means = np.einsum("td->d", static) / len(static)
        if analysis.kind == "mfcc":
            level, tilt = means[0], means[1:2].sum()
        else:
            level, tilt = means.mean(), means[: len(means) // 2 + 1].mean() - means[len(means) // 2 :].mean()
        return ({"content": static} if settings.shards.features else {}) | {
            "samples_hash": clip.samples_hash,
            "seconds": clip.seconds,
            "frames": len(static),
            "source_rate": clip.source_rate,
            "clipped": clip.clipped,
            "level": float(level),
            "tilt": float(tilt),
            "apart": clip.apart,
            "swing": swing(static, analysis),
        }

    def write(self, store: Store, contents: list[np.ndarray]) -> tuple[DataFile, list[Cells]]:
        return write_pack(store, contents)


FEATURES = Features()
