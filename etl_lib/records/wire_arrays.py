"""Protobuf's wire format for many messages at once: each function is array work over all of them.

The protobuf package, which parses one message at a time, takes 5 times as long on small records.
"""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.records.wire import DELIMITED, FIXED32, FIXED64, LONGEST_VARINT, VARINT, varint

BINARY = pa.large_binary()
SLACK = bytes(2 * LONGEST_VARINT)  # after the data, so that reading a tag and a length never leaves the array


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def strings(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """Return the bytes between each offset and the next, without a copy."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(BINARY, len(offsets) - 1, buffers)


def buffers_of(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes and offsets that `strings` would take. The offsets start at 0."""
    if not len(array):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    offsets = np.frombuffer(array.buffers()[1], np.int64)[array.offset : array.offset + len(array) + 1]
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def grouped(array: pa.Array, offsets: np.ndarray) -> pa.Array:
    """Return the strings between each offset and the next, joined."""
    data, starts = buffers_of(array)
    return strings(data, starts[offsets])


def joined(*pieces: pa.Array | bytes) -> pa.Array:
    scalars = (pa.scalar(piece, BINARY) if isinstance(piece, bytes) else piece for piece in (*pieces, b""))
    return pc.binary_join_element_wise(*scalars)


def varints(values: np.ndarray) -> pa.Array:
    unsigned = values.astype(np.int64, copy=False).view(np.uint64)
    width = len(varint(int(unsigned.max(initial=0))))
    digits, sizes = np.empty((len(values), width), np.uint8), np.ones(len(values), np.uint8)
    for place in range(width):
        more = (unsigned > 127).view(np.uint8)
        digits[:, place] = unsigned.astype(np.uint8) & 127 | more << 7
        unsigned, sizes = unsigned >> np.uint64(7), sizes + more
    return strings(digits[np.arange(width) < sizes[:, None]], offsets_of(sizes))


def field(field_tag: int, contents: pa.Array) -> pa.Array:
    return joined(varint(field_tag), varints(np.diff(buffers_of(contents)[1])), contents)


class Spans(NamedTuple):
    """Spans are stretches of the data, in order and apart."""

    owner: np.ndarray  # the place of each one's message, among the spans that `fields` was given
    tag: np.ndarray
    start: np.ndarray
    end: np.ndarray

    def where(self, chosen: np.ndarray) -> Self:
        return type(self)(*(column[chosen] for column in self))

    def read(self, data: np.ndarray) -> pa.Array:
        edges = np.append(np.column_stack([self.start, self.end]), len(data))
        return strings(data, edges).take(np.arange(0, 2 * len(self.start), 2))


class Malformed(ValueError):
    def __init__(self, at: int) -> None:
        self.at = at  # the first byte of the field at fault


def fields(data: np.ndarray, messages: Spans) -> Spans:
    """Read the fields of all the messages side by side: first each one's first, and so on. Raises Malformed."""
    owner = np.flatnonzero(messages.start < messages.end)
    at, limit = messages.start[owner], messages.end[owner]
    rounds = [(owner[:0],) * 4]
    while len(at):
        tag, start, tag_sound = read_varints(data, at)
        value, after, value_sound = read_varints(data, start)
        wire_type = tag & 7
        delimited, number = wire_type == DELIMITED, wire_type == VARINT
        fixed = (wire_type == FIXED32) * 4 + (wire_type == FIXED64) * 8
        length = np.where(delimited, np.minimum(value, len(data)).astype(np.int64), fixed)
        start, end = np.where(delimited, after, start), np.where(delimited | number, after, start) + length
        sound = tag_sound & (tag >= 8) & (tag < 2**32) & ((delimited | number) & value_sound | (fixed > 0))
        if not (sound := sound & (end <= limit)).all():
            raise Malformed(int(at[~sound][0]))
        rounds.append((owner, tag.astype(np.int64), start, end))
        more = end < limit
        owner, at, limit = owner[more], end[more], limit[more]
    found = Spans(*map(np.concatenate, zip(*rounds, strict=True)))
    return found.where(np.argsort(found.owner, kind="stable")) if len(rounds) > 2 else found


def read_varints(data: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the varint at each place: its unsigned value, the place after it, and whether it ends within ten bytes."""
    first = data[at]
    values, after, going = (first & 127).astype(np.uint64), at + 1, np.flatnonzero(first > 127)
    for place in range(1, LONGEST_VARINT):
        if not len(going):
            break
        byte = data[after[going]]
        values[going] |= (byte & 127).astype(np.uint64) << np.uint64(7 * place)
        after[going] += 1
        going = going[byte > 127]
    sound = np.ones(len(at), bool)
    sound[going] = False
    return values, after, sound
