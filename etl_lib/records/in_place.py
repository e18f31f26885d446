"""Speech records read from a local file, or from memory, straight into the rows of a batch: the loader's fast path.

An utterance's id and shape fix every byte of its record but the floats, the tokens, the audio and the checksum. So
nothing is parsed: the operating system puts the floats and the audio where they belong, and the bytes around them are
compared with what `speech.encode` writes. Whatever differs is left to the general decoder, which can say what is wrong.
"""

import io
import math
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from google_crc32c import extend

from etl_lib.records import example
from etl_lib.records.framing import FOOTER, HEADER, header, mask
from etl_lib.records.wire import varint

Location = tuple[str | bytes, int, int]  # a file or its content, and a record's offset and length there, with framing

_FRAMING = HEADER.size + FOOTER.size
_NO_AUDIO = np.empty(0, np.uint8)


def read_in_place(
    locations: Sequence[Location | None],
    ids: Sequence[str],
    feats: Sequence[np.ndarray],
    flacs: Sequence[np.ndarray] = (),
) -> list[np.ndarray | None]:
    """Fill each of `feats`, and give its tokens; or None, where the location does not hold that very record, whole.

    For records with audio, `flacs` has an array of bytes for each, of the very size.
    """
    flacs = flacs or [_NO_AUDIO] * len(locations)
    # In three passes, because a pass over the floats pushes the interpreter out of the processor's cache.
    heads = [
        location and _head(feat.shape, location[2], len(flac))
        for location, feat, flac in zip(locations, feats, flacs, strict=True)
    ]
    tails = [
        _read(location, head, feat, flac) if location and head else None
        for location, head, feat, flac in zip(locations, heads, feats, flacs, strict=True)
    ]
    return [
        _tokens(tail, name, feat.shape, len(flac)) if tail else None
        for tail, name, feat, flac in zip(tails, ids, feats, flacs, strict=True)
    ]


def _head(shape: tuple[int, ...], length: int, audio: int) -> bytes:
    """All that comes before the floats; empty if no record of this shape has this length."""
    size, before, floats = length - _FRAMING, _around_feat(shape)[0], 4 * math.prod(shape)
    if size < floats + audio + 2 * len(before):
        return b""
    digits = next(digits for digits in range(1, 10) if size - 1 - digits < 128**digits)  # of the features' length
    return header(size) + varint(example.FEATURES) + varint(size - 1 - digits) + before


def _read(location: Location, head: bytes, feat: np.ndarray, flac: np.ndarray) -> bytes | None:
    """The payload between the floats and the audio, if the record starts with `head` and its checksum is right."""
    source, offset, length = location
    start, footer = bytearray(len(head)), bytearray(FOOTER.size)
    rest = bytearray(length - len(head) - feat.nbytes - len(flac) - FOOTER.size)
    if _scatter(source, offset, (start, feat, rest, flac, footer)) != length or start != head:
        return None
    tail = bytes(rest)
    checksum = extend(extend(extend(0, head[HEADER.size :]), feat), tail)
    return tail if footer == FOOTER.pack(mask(extend(checksum, flac) if len(flac) else checksum)) else None


def _scatter(source: str | bytes, offset: int, buffers: Sequence[Any]) -> int:
    """Fill the buffers one after another. Returns how many bytes there were for them."""
    if isinstance(source, bytes):
        file = io.BytesIO(source)
        file.seek(offset)
        return sum(map(file.readinto, buffers))
    try:
        descriptor = os.open(source, os.O_RDONLY)
        try:
            return os.preadv(descriptor, buffers, offset)
        finally:
            os.close(descriptor)
    except OSError:
        return 0


def _tokens(tail: bytes, name: str, shape: tuple[int, ...], audio: int) -> np.ndarray | None:
    first, last = _around_feat(shape)[1], _id_head(len(encoded := name.encode())) + encoded
    if audio:
        last += example.entry_head("audio", example.BYTES, audio)
    head = _token_head(len(tail) - len(first) - len(last))
    if not (head and tail.startswith(first + head) and tail.endswith(last)):
        return None
    try:
        return example.decode_integers(tail[len(first) + len(head) : -len(last)])
    except (IndexError, ValueError):
        return None


@lru_cache(2**13)
def _around_feat(shape: tuple[int, ...]) -> tuple[bytes, bytes]:
    """The head of the floats' entry, and the whole of the shape's, which follows them."""
    axes = b"".join(map(varint, shape))
    after = example.entry_head("shape", example.INTEGERS, len(axes)) + axes
    return example.entry_head("feat", example.FLOATS, 4 * math.prod(shape)), after


@lru_cache(2**10)
def _id_head(size: int) -> bytes:
    return example.entry_head("id", example.BYTES, size)


@lru_cache(2**12)
def _token_head(entry_size: int) -> bytes:
    """Empty if no run of tokens makes an entry of this size."""
    for size in range(entry_size, -1, -1):
        head = example.entry_head("token", example.INTEGERS, size)
        if len(head) + size <= entry_size:
            return head if len(head) + size == entry_size else b""
    return b""
