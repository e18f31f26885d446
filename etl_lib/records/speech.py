"""The record of one utterance: `token` and `id`; and `feat` with its `shape`, or `audio`, or both."""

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
    # The same bytes as `example.encode` gives, in a third of the chunks: each costs more than a short clip's values.
    runs = {}
    if record.feat.size or not record.audio:
        runs["feat"] = example.pack(record.feat)
        runs["shape"] = example.INTEGERS, b"".join(map(varint, record.feat.shape))
    runs |= {"token": example.pack(record.token), "id": (example.BYTES, record.id.encode())}
    if record.audio:
        runs["audio"] = example.BYTES, bytes(record.audio)
    entries = [chunk for name, (kind, run) in runs.items() for chunk in (example.entry_head(name, kind, len(run)), run)]
    return frame(field(example.FEATURES, entries))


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
