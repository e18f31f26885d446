"""The record of one utterance: `token` and `id`; and `feat` with its `shape`, or `audio`, or both."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from etl_lib.records import columns, example
from etl_lib.records.framing import DamagedRecord, frame
from etl_lib.records.wire import field, varint
from etl_lib.records.wire_arrays import BINARY, offsets_of
from etl_lib.storage import Bytes

NO_FEATURES: np.ndarray = np.empty((0, 0, 0), np.float32)

_MANY = 128  # parsing records side by side costs as much at the outset as parsing this many one by one
_WITHOUT_AUDIO = {"feat": pa.float32(), "shape": pa.int64(), "token": pa.int64(), "id": BINARY}


class SpeechRecord(NamedTuple):
    id: str
    feat: np.ndarray  # float32 [T, D, 3], or [T, D, 1] without deltas. With shards.features=false it is empty
    token: np.ndarray  # int64 [L]
    audio: Bytes = b""  # a 16-bit mono FLAC file, if the record has one


def encode(record: SpeechRecord) -> list[Bytes]:
    """Return the chunks of the record, framed for a TFRecord file.

    The audio ends the payload: the index counts on that.
    """
    # The same bytes as `example.encode` gives, in as few chunks as can be: each costs more than a short clip's values.
    entries: list[Bytes] = []
    tokens, name, after = example.pack(record.token)[1], record.id.encode(), b""
    if record.feat.size or not record.audio:
        before, after = around_feat(record.feat.shape)
        entries += before, example.pack(record.feat)[1]
    tail = [after, example.entry_head("token", example.INTEGERS, len(tokens)), tokens]
    tail += example.entry_head("id", example.BYTES, len(name)), name
    entries.append(b"".join(tail))
    if record.audio:
        entries += example.entry_head("audio", example.BYTES, len(record.audio)), bytes(record.audio)
    return frame(field(example.FEATURES, entries))


@lru_cache(2**13)
def around_feat(shape: tuple[int, ...]) -> tuple[bytes, bytes]:
    """Return the head of the floats' entry, and the whole of the shape's, which follows them."""
    axes = b"".join(map(varint, shape))
    after = example.entry_head("shape", example.INTEGERS, len(axes)) + axes
    return example.entry_head("feat", example.FLOATS, 4 * math.prod(shape)), after


def decode(payload: Bytes) -> SpeechRecord:
    """Return the record in a checked payload; `feat` is a view of it. Raises DamagedRecord."""
    features = example.decode(payload)
    try:
        feat, audio = NO_FEATURES, found[0] if isinstance(found := features.get("audio"), list) and found else b""
        if "feat" in features or not audio:
            feat = np.asarray(features["feat"], np.float32).reshape(np.asarray(features["shape"]))
        return SpeechRecord(features["id"][0].decode(), feat, np.asarray(features["token"], np.int64), audio)
    except (KeyError, IndexError, AttributeError, TypeError, ValueError):
        raise DamagedRecord("the record lacks feat, shape, token or id, or its feat does not fit its shape") from None


def decode_all(payloads: Sequence[Bytes]) -> Iterator[SpeechRecord]:
    """Yield what `decode` gives for each. Many short records are parsed side by side, in a fifth of the time."""
    if len(payloads) >= _MANY:
        with suppress(ValueError):  # `decode` then says which record is at fault
            first = decode(payloads[0])  # a shard's records are of one kind, so no other kind is parsed twice
            found = columns.decode(payloads) if len(first.token) and not first.audio else {}
            if {name: values.flat.type for name, values in found.items() if not values.step} == _WITHOUT_AUDIO:
                return iter(_records_of(found))
    return map(decode, payloads)


def _records_of(found: Mapping[str, columns.Values]) -> list[SpeechRecord]:
    ids, feats, shapes, tokens = (found[name] for name in ("id", "feat", "shape", "token"))
    if (ids.counts != 1).any() or (shapes.counts != 3).any() or not (feats.counts.all() and tokens.counts.all()):
        raise ValueError("a record may lack something")
    axes = shapes.flat.to_numpy().reshape(-1, 3).tolist()
    cells = zip(ids.flat.to_pylist(), _slices(feats), axes, _slices(tokens), strict=True)
    return [SpeechRecord(name.decode(), feat.reshape(shape), token) for name, feat, shape, token in cells]


def _slices(values: columns.Values) -> list[np.ndarray]:
    flat = values.flat.to_numpy()
    return [flat[start:end] for start, end in pairwise(offsets_of(values.counts).tolist())]
