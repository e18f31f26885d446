"""With `shards.audio`, an utterance's samples at the dataset's rate, as FLAC. flac_files.py says where it lies."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from etl_lib.arrow import TEXT
from etl_lib.catalog.files import DataFile, write_file
from etl_lib.catalog.version import Contents
from etl_lib.columns.function import AudioFunction, Cells
from etl_lib.records.framing import crc32c
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store

if TYPE_CHECKING:
    from etl_lib.audio.decode import Clip


class Flac(AudioFunction):
    name = "encoding"
    inputs = ("samples_hash",)
    outputs = pa.schema(
        [
            ("flac_file", TEXT),  # the block of its record or, for a reject, a file that its part holds
            ("flac_offset", pa.int64()),
            ("flac_length", pa.int64()),
            ("flac_crc32c", pa.uint32()),
            ("flac_samples", pa.int32()),
        ]
    )
    marker = file_column = "flac_file"

    def depends_on(self, settings: DatasetSettings) -> object:
        return settings.shards.has_audio and settings.features.sample_rate

    def is_enabled(self, settings: DatasetSettings) -> bool:
        return settings.shards.has_audio

    def compute(self, clip: "Clip", settings: DatasetSettings) -> Cells:
        from etl_lib.audio import flac

        content = (
            flac.without_tags(clip.flac) if clip.flac else flac.encode(clip.samples, settings.features.sample_rate)
        )
        return {"content": content, "flac_samples": len(clip.samples)}

    def write(self, store: Store, contents: list[bytes]) -> tuple[DataFile, list[Cells]]:
        file, offsets = write_file(store, "audio", ".bin", *contents), np.cumsum([0, *map(len, contents[:-1])]).tolist()
        return file, [
            {"flac_file": file.path, "flac_offset": offset, "flac_length": len(content), "flac_crc32c": crc32c(content)}
            for offset, content in zip(offsets, contents, strict=True)
        ]

    def merge(self, rows: pa.Table, results: pa.Table, version: Contents) -> pa.Table:
        """Fill only the rows that lack a FLAC. A touched or moved file is decoded again, but its record has one."""
        return super().merge(rows, results.filter(self.is_missing(rows)[np.asarray(results["row"])]), version)


FLAC = Flac()
