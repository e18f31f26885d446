"""The record of one utterance: `token` and `id`; and `feat` with its `shape`, or `audio`, or both."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from etl_lib.records import example
from etl_lib.records.framing import DamagedRecord, frame
from etl_lib.records.wire import field, varint
from etl_lib.storage import Bytes

NO_FEATURES: np.ndarray = np.empty((0, 0, 0), np.float32)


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
