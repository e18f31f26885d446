"""The layouts that hold features and tokens: TFRecord shards, and a CSV with one .npy an utterance."""

import io
from collections.abc import Iterator

import numpy as np

from etl_lib.arrow import equals
from etl_lib.audio import flac
from etl_lib.catalog.files import REPAIR, read_file
from etl_lib.catalog.version import Shard
from etl_lib.errors import DataError
from etl_lib.export.split import Layout, SplitExport
from etl_lib.records import speech
from etl_lib.records.framing import DamagedRecord, unframe
from etl_lib.settings import FeatureSettings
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


def _with_features(split: SplitExport, shard: Shard) -> Iterator[tuple[int, speech.SpeechRecord]]:
    """Yield each chosen record after its row. One that holds no features is given those of its samples."""
    settings = split.version.settings
    for offset, row, framed in _framed_records(split, shard):
        try:
            record = speech.decode(unframe(framed))
            if not settings.shards.features:
                record = record._replace(feat=_computed(bytes(record.audio), settings.features))
        except DamagedRecord as problem:
            raise DataError(f"{split.source.uri(shard.path)} at byte {offset}: {problem}. {REPAIR}") from None
        yield row, record


def _computed(audio: bytes, settings: FeatureSettings) -> np.ndarray:
    from etl_lib.audio.samples import record_features  # other exports need no kernel

    stated = flac.describe(audio)
    if not stated or not flac.decode_into(audio, samples := np.empty(stated[1], np.int16)):
        raise DamagedRecord("its audio cannot be decoded")
    return record_features(samples.astype(np.float32), settings)


def _write_tfrecord(split: SplitExport) -> list[str]:
    shards = _shards(split)

    def copy(number: int) -> None:
        path, shard = f"{split.name}-{number:05d}-of-{len(shards):05d}.tfrecord", shards[number]
        if split.version.settings.shards.features:
            split.target.write(path, *(record for _, _, record in _framed_records(split, shard)))
        else:
            records = (b"".join(speech.encode(record)) for _, record in _with_features(split, shard))
            split.target.write_stream(path, records)
        split.advance(int(equals(split.rows["shard"], shard.path).sum()))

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

    records = ((row + 1, record) for shard in _shards(split) for row, record in _with_features(split, shard))
    lines = sorted(ordered_map(write, records, _ARRAYS_AT_ONCE))
    split.target.write(f"{split.name}.csv", "".join(line for _, line in lines).encode())
    deltas = split.version.settings.features.deltas
    return ["The arrays hold the static coefficients, without the dataset's deltas."] if deltas else []


TFRECORD = Layout(r"SPLIT-\d+-of-\d+\.tfrecord", _write_tfrecord, _LOCATION)
CSV_NPY = Layout(rf"SPLIT\.csv|{FEATURES_FOLDER}/SPLIT_\d+\.npy", _write_csv_npy, _LOCATION, ("", FEATURES_FOLDER))
