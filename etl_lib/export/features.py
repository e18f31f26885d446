"""The layouts that hold features and tokens: TFRecord shards, and a CSV with one .npy an utterance."""

import io
from collections.abc import Iterator

import numpy as np

from etl_lib.arrow import equals
from etl_lib.catalog.files import REPAIR, read_file
from etl_lib.catalog.version import Shard
from etl_lib.errors import DataError
from etl_lib.export.split import Layout, SplitExport
from etl_lib.records import speech
from etl_lib.records.framing import DamagedRecord, unframe
from etl_lib.threads import ordered_map
from etl_lib.toolkit.csv_npy import FEATURES_FOLDER

_SHARDS_AT_ONCE, _ARRAYS_AT_ONCE = 2, 16
_LOCATION = ("shard", "offset", "length")


def _shards(split: SplitExport) -> list[Shard]:
    used = set(split.rows["shard"].unique().to_pylist())
    return [shard for shard in split.version.splits[split.name].shards if shard.path in used]


def _framed_records(split: SplitExport, shard: Shard) -> list[tuple[int, int, memoryview]]:
    """Return the offset, row and bytes of each chosen record, in the shard's order."""
    content, rows = memoryview(read_file(split.source, shard)), np.flatnonzero(equals(split.rows["shard"], shard.path))
    offsets, lengths = (split.rows[name].take(rows).to_pylist() for name in ("offset", "length"))
    locations = sorted(zip(offsets, rows.tolist(), lengths, strict=True))
    return [(offset, row, content[offset : offset + length]) for offset, row, length in locations]


def _write_tfrecord(split: SplitExport) -> list[str]:
    shards = _shards(split)

    def copy(number: int) -> None:
        records = [record for _, _, record in _framed_records(split, shards[number])]
        split.target.write(f"{split.name}-{number:05d}-of-{len(shards):05d}.tfrecord", *records)
        split.advance(len(records))

    list(ordered_map(copy, range(len(shards)), _SHARDS_AT_ONCE))
    return []


def _write_csv_npy(split: SplitExport) -> list[str]:
    def write(numbered: tuple[int, speech.SpeechRecord]) -> tuple[int, str]:
        number, record = numbered
        array = io.BytesIO()
        np.save(array, record.feat[:, :, 0])
        split.target.write(f"{FEATURES_FOLDER}/{split.name}_{number}.npy", array.getvalue())
        split.advance(1)
        return number, ",".join([f"{split.name}_{number}", *map(str, record.token.tolist())]) + "\n"

    lines = sorted(ordered_map(write, _numbered_records(split), _ARRAYS_AT_ONCE))
    split.target.write(f"{split.name}.csv", "".join(line for _, line in lines).encode())
    deltas = split.version.settings.features.deltas
    return ["The arrays hold the static coefficients, without the dataset's deltas."] if deltas else []


def _numbered_records(split: SplitExport) -> Iterator[tuple[int, speech.SpeechRecord]]:
    for shard in _shards(split):
        for offset, row, record in _framed_records(split, shard):
            try:
                yield row + 1, speech.decode(unframe(record))
            except DamagedRecord as problem:
                raise DataError(f"{split.source.uri(shard.path)} at byte {offset}: {problem}. {REPAIR}") from None


TFRECORD = Layout(r"SPLIT-\d+-of-\d+\.tfrecord", _write_tfrecord, _LOCATION)
CSV_NPY = Layout(rf"SPLIT\.csv|{FEATURES_FOLDER}/SPLIT_\d+\.npy", _write_csv_npy, _LOCATION, ("", FEATURES_FOLDER))
