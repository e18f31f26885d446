"""`tf.train.Example` and `SequenceExample`, one record at a time.

Floats go in and come out as the array's own bytes, never as Python numbers. This suits large records; `columns` does
the same for many small ones at once.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from etl_lib.records.framing import DamagedRecord
from etl_lib.records.wire import FIXED32, VARINT, field, fields, read_varints, tag, varint
from etl_lib.storage import Bytes

# A feature is a list of byte strings, an array of float32 or an array of int64.
Feature = list[bytes] | np.ndarray

FEATURES, FEATURE_LISTS = tag(1), tag(2)  # of a record. A SequenceExample's context lies where Example's features do
ITEM = tag(1)  # of a map's entries, a feature list's steps, and a list's values or packed runs of them
KEY, VALUE = tag(1), tag(2)  # of a map's entry
BYTES, FLOATS, INTEGERS = tag(1), tag(2), tag(3)  # of a feature
UNPACKED = {BYTES: ITEM, FLOATS: tag(1, FIXED32), INTEGERS: tag(1, VARINT)}  # a number may have a field to itself
NOT_AN_EXAMPLE = "the record is neither a tf.train.Example nor a SequenceExample"


def encode(features: Mapping[str, Feature], lists: Mapping[str, Sequence[Feature]] | None = None) -> list[Bytes]:
    """Return the chunks of one Example or, with `lists`, SequenceExample. Float arrays are viewed, not copied."""
    chunks = field(FEATURES, _encode_map({name: _encode_feature(values) for name, values in features.items()}))
    if lists is not None:
        steps = {
            name: [chunk for values in feature_list for chunk in field(ITEM, _encode_feature(values))]
            for name, feature_list in lists.items()
        }
        chunks += field(FEATURE_LISTS, _encode_map(steps))
    return chunks


def decode(payload: Bytes) -> dict[str, Feature]:
    """Return an Example's features, or a SequenceExample's context.

    Floats are views of `payload`. Raises DamagedRecord.
    """
    try:
        return {name: _decode_feature(tagged) for name, tagged in _decode_map(payload, FEATURES)}
    except (IndexError, ValueError):
        raise DamagedRecord(NOT_AN_EXAMPLE) from None


def decode_lists(payload: Bytes) -> dict[str, list[Feature]]:
    """Return a SequenceExample's feature lists; an Example has none. Raises DamagedRecord."""
    try:
        return {
            name: [_decode_feature(fields(step)) for field_tag, step in tagged if field_tag == ITEM]
            for name, tagged in _decode_map(payload, FEATURE_LISTS)
        }
    except (IndexError, ValueError):
        raise DamagedRecord(NOT_AN_EXAMPLE) from None


@lru_cache(2**12)
def entry_head(name: str, kind: int, size: int) -> bytes:
    """Return what `encode` puts before a feature's values, where those are one run or one string of `size` bytes."""
    head = b""
    for outer in (ITEM, kind, VALUE):
        head = varint(outer) + varint(len(head) + size) + head
    head = b"".join(field(KEY, [name.encode()])) + head
    return varint(ITEM) + varint(len(head) + size) + head


def _encode_map(values: Mapping[str, list[Bytes]]) -> list[Bytes]:
    entries: list[Bytes] = []
    for name, value in values.items():
        entries += field(ITEM, [*field(KEY, [name.encode()]), *field(VALUE, value)])
    return entries


def _encode_feature(values: Feature) -> list[Bytes]:
    if isinstance(values, list):
        return field(BYTES, [chunk for value in values for chunk in field(ITEM, [value])])
    kind, run = pack(values)
    return field(kind, field(ITEM, [run]))


def pack(values: np.ndarray) -> tuple[int, Bytes]:
    """Return an array's kind of feature, and its values as one packed run."""
    if values.dtype.kind == "f":
        return FLOATS, np.ascontiguousarray(values, "<f4").reshape(-1).view(np.uint8).data
    unsigned = values.astype(np.int64, copy=False).reshape(-1).view(np.uint64)
    one_byte_each = not np.count_nonzero(unsigned > 127)  # `max` takes three times as long on a few values
    return INTEGERS, unsigned.astype(np.uint8).tobytes() if one_byte_each else b"".join(map(varint, unsigned.tolist()))


def _decode_map(payload: Bytes, wanted: int) -> list[tuple[str, list[tuple[int, memoryview]]]]:
    """Return each entry's key, and the fields of its value.

    As protobuf does, this merges a message that comes twice.
    """
    entries = []
    for field_tag, message in fields(memoryview(payload)):
        for item, entry in fields(message) if field_tag == wanted else ():
            if item == ITEM:
                key, value = "", []
                for role, content in fields(entry):
                    if role == KEY:
                        key = str(content, "utf-8")
                    elif role == VALUE:
                        value += fields(content)
                entries.append((key, value))
    return entries


def _decode_feature(tagged: list[tuple[int, memoryview]]) -> Feature:
    kind: int | None = None
    runs: list[Bytes] = []
    for field_tag, body in tagged:
        if field_tag in UNPACKED:
            if field_tag != kind:  # a feature has one kind, and the last counts
                kind, runs = field_tag, []
            runs += [run for role, run in fields(body) if role == ITEM or role == UNPACKED[field_tag]]
    if kind == FLOATS:
        arrays = [np.frombuffer(run, "<f4") for run in runs or [b""]]
    elif kind == INTEGERS:
        arrays = [decode_integers(bytes(run)) for run in runs or [b""]]
    else:
        return [bytes(run) for run in runs]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def decode_integers(packed: bytes) -> np.ndarray:
    if packed.isascii():
        return np.frombuffer(packed, np.uint8).astype(np.int64)
    return np.array(read_varints(packed), np.uint64).view(np.int64)
