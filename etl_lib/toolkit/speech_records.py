"""TFRecord files of `feat`, `shape` and `token` that have no index: one pass over them makes one."""

import math
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from etl_lib.errors import DataError
from etl_lib.loader.batches import Labels, Utterances
from etl_lib.loader.reader import RecordReader
from etl_lib.progress import track
from etl_lib.records import example
from etl_lib.records.framing import HEADER, DamagedRecord, damage_at, frame, framed_size, is_gzip, read_records
from etl_lib.storage import locate
from etl_lib.threads import ordered_map
from etl_lib.toolkit.files import Patterns, find_records
from etl_lib.toolkit.speech_files import LARGEST_TOKEN, SpeechFiles

_FILES_AT_ONCE = 4
_ROW = np.dtype([(name, np.int64) for name in ("offset", "length", "frames", "tokens", "least_token")])


def open_speech_records(pattern: Patterns) -> SpeechFiles:
    """Check and index the files that match `pattern`. GZIP has no random access, so is unpacked to TMPDIR."""
    files = _Files(find_records(pattern))
    rows, reader = files.rows, files.reader
    utterances = Utterances(rows["frames"], rows["tokens"], files.frame_shape, files.read, reader.threads)
    return SpeechFiles(utterances, files.origin, rows["least_token"])


class _Files:
    def __init__(self, uris: Sequence[str]) -> None:
        self._uris = uris
        self._unpacked: dict[str, str] = {}
        weakref.finalize(self, _remove, self._unpacked, os.getpid())
        self.frame_shape = _first_frame_shape(uris)
        indexes = []
        with track("Indexing", len(uris), "files") as advance:
            for index in ordered_map(self._index, uris, _FILES_AT_ONCE):
                indexes.append(index)
                advance(1)
        self.rows = np.concatenate(indexes)
        self._file = np.repeat(np.arange(len(uris)), list(map(len, indexes)))
        self._firsts = np.cumsum([0, *map(len, indexes)])
        locations = [locate(self._unpacked.get(uri, uri)) for uri in uris]
        remedy = "The file has changed since it was opened."
        self.reader = RecordReader(locations, self._file, self.rows["offset"], self.rows["length"], remedy)

    def origin(self, item: int) -> str:
        return f"{self._uris[self._file[item]]}, record {item - self._firsts[self._file[item]] + 1}"

    def read(self, items: np.ndarray, batch: np.ndarray) -> Labels:
        def decode(row: int, payload: memoryview) -> tuple[str, np.ndarray]:
            name, feat, token = _decode(payload)
            indexed = self.rows[items[row]]
            if feat.shape != (indexed["frames"], *self.frame_shape) or len(token) != indexed["tokens"]:
                raise DamagedRecord("its sizes are not those that it had")
            batch[row, : len(feat)] = feat
            return name or self.origin(items[row]), token

        ids, tokens = zip(*self.reader.read(items, decode), strict=True)
        return list(ids), list(tokens)

    def _index(self, uri: str) -> np.ndarray:
        rows: list[tuple[int, ...]] = []
        offset = 0
        try:
            for payload in self._payloads(uri):
                _, feat, token = _decode(payload)
                if feat.shape[1:] != self.frame_shape:
                    raise DamagedRecord(f"its frames have the shape {feat.shape[1:]}, not {self.frame_shape} as before")
                rows.append((offset, framed_size(payload), len(feat), len(token), token.min(initial=1)))
                offset += framed_size(payload)
        except DamagedRecord as problem:
            raise damage_at(uri, len(rows) + 1, offset, problem) from None
        return np.array(rows, _ROW)

    def _payloads(self, uri: str) -> Iterator[memoryview]:
        store, name = locate(uri)
        if store.packed_size(name) is None and not is_gzip(store.read(name, 0, HEADER.size)):
            yield from read_records(uri)
            return
        descriptor, self._unpacked[uri] = tempfile.mkstemp(".tfrecord", "speech-etl-")
        with store.faults("unpack", name), open(descriptor, "wb") as file:
            for payload in read_records(uri):
                file.writelines(frame([payload]))
                yield payload


def _remove(unpacked: dict[str, str], process: int) -> None:
    if process == os.getpid():  # a forked worker does not own them
        for path in unpacked.values():
            store, name = locate(path)
            store.delete(name)


def _first_frame_shape(uris: Sequence[str]) -> tuple[int, ...]:
    for uri in uris:
        for payload in read_records(uri):
            try:
                return _decode(payload)[1].shape[1:]
            except DamagedRecord as problem:
                raise damage_at(uri, 1, 0, problem) from None
    raise DataError(f"There are no records in {uris[0]}{' or the other files' * (len(uris) > 1)}.")


def _decode(payload: memoryview) -> tuple[str, np.ndarray, np.ndarray]:
    """Return the id, if there is one; the features; and the tokens."""
    features = example.decode(payload)
    feat, shape, token = (_numbers(features, *wanted) for wanted in (("feat", "f"), ("shape", "i"), ("token", "i")))
    if len(shape) < 2 or shape[0] < 0 or shape[1:].min() < 1 or math.prod(shape.tolist()) != len(feat):
        raise DamagedRecord(f"its shape is {shape.tolist()[:8]}, but should be [frames, ...] for {len(feat):,} floats")
    if token.min(initial=0) < -LARGEST_TOKEN or token.max(initial=0) > LARGEST_TOKEN:
        raise DamagedRecord("it has a token that does not fit in 32 bits")
    names = features.get("id")
    return names[0].decode(errors="replace") if isinstance(names, list) and names else "", feat.reshape(shape), token


def _numbers(features: dict[str, example.Feature], name: str, kind: str) -> np.ndarray:
    if not isinstance(values := features.get(name), np.ndarray) or values.dtype.kind != kind:
        raise DamagedRecord(
            f"it has no {'float' if kind == 'f' else 'int64'} list {name!r}; its features are "
            f"{', '.join(sorted(features)) or 'none'}. `open_records` reads records of any features"
        )
    return values
