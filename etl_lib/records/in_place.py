"""Speech records read from a local file, or from memory, straight into the rows of a batch: the loader's fast path.

An utterance's id and shape fix every byte of its record but the floats, the tokens, the audio and the checksum. So
nothing is parsed: the operating system puts the floats and the audio where they belong, and the bytes around them are
compared with what `speech.encode` writes. Whatever differs is left to the general decoder, which can say what is wrong.

    | head | floats, if any | tail: the shape, the tokens and the id | audio, if any | footer: the checksum |

A short clip's bytes are copied in about the time of twenty lines of Python, so little is done for each record.
"""

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import extend

from etl_lib.records import example
from etl_lib.records.framing import FOOTER, HEADER, header, mask
from etl_lib.records.speech import around_feat
from etl_lib.records.wire import varint
from etl_lib.records.wire_arrays import read_varints

Source = str | bytes  # the file that a record lies in, or the record itself. Empty for one that is not to be read

_BYTE = np.dtype(np.uint8)
_FRAMING = HEADER.size + FOOTER.size
_NO_AUDIO = np.empty(0, np.uint8)
_CONTINUING = bytes(range(128, 256))  # every byte of a varint but its last is one of these
_BROKEN_VARINT = re.compile(rb"[\x80-\xff](?:[\x80-\xff]{9}|\Z)")  # of more than ten bytes, or without an end


class Listed(NamedTuple):
    """This holds what the index says of some records, column by column."""

    ids: Sequence[bytes]
    frames: Sequence[int]
    token_counts: Sequence[int]
    offsets: Sequence[int]  # in their files
    lengths: Sequence[int]  # with framing


@dataclass(slots=True)
class _Layout:
    """This holds what all records of the same sizes have in common."""

    length: int
    head: bytes
    head_checksum: int  # of the part that belongs to the payload
    floats: slice  # of the record
    floats_size: int
    tail: slice
    tail_size: int
    before_tokens: bytes
    before_id: bytes
    after_id: bytes


def read_in_place(
    sources: Sequence[Source], listed: Listed, feat: np.ndarray, flacs: Sequence[np.ndarray] = ()
) -> list[bytes | None]:
    """Put each record's floats at the start of its row of `feat`, a contiguous array, and give its packed tokens.

    Gives None where the source does not hold that very record, whole. For records with audio, `flacs` has an array of
    bytes for each, of the very size. For records without features, the frames of `feat` have no values.
    """
    # In three passes, because a pass over the floats pushes the interpreter out of the processor's cache.
    flacs = flacs or [_NO_AUDIO] * len(sources)
    sizes = listed.frames, listed.lengths, map(len, listed.ids), map(len, flacs)
    layouts = list(map(_layout, repeat(feat.shape[2:]), *sizes))
    tails = _read(sources, listed.offsets, layouts, feat, flacs)
    return list(map(_tokens, tails, layouts, listed.ids, listed.token_counts))


def unpack_tokens(packed: bytes) -> np.ndarray:
    """Return the tokens of any number of records, from what `read_in_place` gave for them, joined."""
    data = np.frombuffer(packed, np.uint8)
    if packed.isascii():
        return data
    ends = np.flatnonzero(data < 128) + 1
    return read_varints(data, np.append(0, ends[:-1]))[0].view(np.int64)


def _read(
    sources: Sequence[Source],
    offsets: Sequence[int],
    layouts: Sequence[_Layout | None],
    feat: np.ndarray,
    flacs: Sequence[np.ndarray],
) -> list[bytes | None]:
    """Return the tail of each record whose head and checksum are right."""
    room = feat.reshape(-1).view(_BYTE)
    view, row_size = room.data, len(room) // len(feat)
    tails: list[bytes | None] = [None] * len(sources)
    in_files = defaultdict(list)
    for row, (source, layout) in enumerate(zip(sources, layouts, strict=True)):
        if not (source and layout):
            continue
        if isinstance(source, bytes):
            tails[row] = _from_memory(source, layout, view, row * row_size, flacs[row])
        else:
            in_files[source].append((row, layout))
    # To open a file costs as much as to read a short record, so each is opened once. But one at a time: a batch may
    # draw on more shards than a process may have open.
    for path, records in in_files.items():
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                for row, layout in records:
                    tails[row] = _from_file(descriptor, offsets[row], layout, room, row * row_size, flacs[row])
            finally:
                os.close(descriptor)
    return tails


def _from_file(file: int, offset: int, layout: _Layout, room: np.ndarray, at: int, flac: np.ndarray) -> bytes | None:
    floats = room[at : at + layout.floats_size]
    head, rest, footer = bytearray(len(layout.head)), bytearray(layout.tail_size), bytearray(FOOTER.size)
    buffers: Any = head, floats, rest, flac, footer  # NumPy's stubs make arrays buffers only from Python 3.12 on
    if os.preadv(file, buffers, offset) != layout.length or head != layout.head:
        return None
    tail = bytes(rest)
    checksum = extend(extend(layout.head_checksum, floats), tail)
    return tail if footer == FOOTER.pack(mask(extend(checksum, flac) if len(flac) else checksum)) else None


def _from_memory(record: bytes, layout: _Layout, room: memoryview, at: int, flac: np.ndarray) -> bytes | None:
    if len(record) != layout.length or not record.startswith(layout.head):
        return None
    room[at : at + layout.floats_size] = memoryview(record)[layout.floats]
    payload = np.frombuffer(record, _BYTE, layout.length - _FRAMING, HEADER.size)  # a slice of bytes would be a copy
    if len(flac):
        flac[:] = payload[-len(flac) :]
    return record[layout.tail] if record.endswith(FOOTER.pack(mask(extend(0, payload)))) else None


def _tokens(tail: bytes | None, layout: _Layout | None, name: bytes, count: int) -> bytes | None:
    """Return the packed tokens, if there are `count` of them and all else in the tail is as it should be."""
    if not (tail and layout):
        return None
    first, last = layout.before_tokens, layout.before_id + name + layout.after_id
    if not (tail.startswith(first) and tail.endswith(last)):
        return None
    packed = tail[len(first) : -len(last)]
    if packed.isascii():  # a byte for each token
        return packed if len(packed) == count else None
    return packed if len(packed.translate(None, _CONTINUING)) == count and not _BROKEN_VARINT.search(packed) else None


@lru_cache(2**11)  # short clips have few sizes. Long ones have too many to keep, but their bytes cost far more
def _layout(frame_shape: tuple[int, ...], frames: int, length: int, id_size: int, audio: int) -> _Layout | None:
    """Work out the layout of such a record, or return None if no record with such contents has this length."""
    size, floats = length - _FRAMING, 4 * frames * math.prod(frame_shape)
    before_floats, shape_entry = around_feat((frames, *frame_shape)) if all(frame_shape) else (b"", b"")
    if size < floats + audio + len(before_floats):
        return None
    digits = next(digits for digits in range(1, 10) if size - 1 - digits < 128**digits)  # of the features' length
    head = header(size) + varint(example.FEATURES) + varint(size - 1 - digits) + before_floats
    before_id = example.entry_head("id", example.BYTES, id_size)
    after_id = example.entry_head("audio", example.BYTES, audio) if audio else b""
    start, end = len(head) + floats, length - FOOTER.size - audio  # of the tail
    if not (token_head := _token_head(end - start - len(shape_entry) - len(before_id) - id_size - len(after_id))):
        return None
    return _Layout(
        length=length,
        head=head,
        head_checksum=extend(0, head[HEADER.size :]),
        floats=slice(len(head), start),
        floats_size=floats,
        tail=slice(start, end),
        tail_size=end - start,
        before_tokens=shape_entry + token_head,
        before_id=before_id,
        after_id=after_id,
    )


@lru_cache(2**12)
def _token_head(entry_size: int) -> bytes:
    """Return the bytes before the tokens, or none if no run of tokens makes an entry of this size."""
    for size in range(entry_size, -1, -1):
        head = example.entry_head("token", example.INTEGERS, size)
        if len(head) + size <= entry_size:
            return head if len(head) + size == entry_size else b""
    return b""
