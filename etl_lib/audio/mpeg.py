"""The true length of an MP3.

libsndfile stops at the length that a file's Xing frame states or, without one, at a guess from the first frame's bit
rate. Either can fall far short. So the frames are counted, and the decoder is given a Xing frame with the true count.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from etl_lib.audio.faults import unreadable

_BLOCK = 2**18
_LONGEST_FRAME = 1441
_DECODER_DELAY = 529  # samples
_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}  # by the version's bits
_KILOBITS_1 = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_KILOBITS_2 = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_KILOBITS = {  # by whether the version is 1, and the layer's bits
    (True, 1): _KILOBITS_1,
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): tuple(range(32, 449, 32)),
    (False, 1): _KILOBITS_2,
    (False, 2): _KILOBITS_2,
    (False, 3): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
}
_ANY_LAYER = re.compile(rb"(?=\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff])")
_SURE_FRAMES = 5
_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")


class _Frame(NamedTuple):
    length: int
    form: tuple[int, bool]  # the rate, and whether it is mono
    tag_place: int  # of the word Xing, in a frame that has it


def tag_length(first: bytes) -> int:
    """Return the bytes of the ID3v2 tag that starts here, or 0."""
    if len(first) < 10 or not first.startswith(b"ID3") or max(first[6:10]) > 127:
        return 0
    return (first[6] << 21 | first[7] << 14 | first[8] << 7 | first[9]) + (20 if first[5] & 0x10 else 10)


def is_chance(read: Callable[[int, int], bytes]) -> bool:
    """Tell whether a file starts as MPEG audio does, but has no run of frames. Raw samples often start with -1, and
    libsndfile would make noise of them.
    """
    if not _ANY_LAYER.match(block := read(0, 2**15).lstrip(b"\0")):
        return False
    if _SYNC.match(block) and block[2:3] < b"\x10" and block.count(block[:3]) >= _SURE_FRAMES:
        return False  # a free bit rate, whose frames do not state their length
    for found in _ANY_LAYER.finditer(block):
        place, count = found.start(), 0
        while count < _SURE_FRAMES and block[place : place + 2] == block[found.start() : found.start() + 2]:
            if not (length := _length(block[place : place + 4])):
                break
            place, count = place + length, count + 1
        if count == _SURE_FRAMES or (not found.start() and count and place + 128 >= len(block)):
            return False
    return True


def _length(header: bytes) -> int:
    """Return the length of a frame of any layer, or 0."""
    if len(header) < 4 or header[2] >> 4 in (0, 15) or header[2] >> 2 & 3 == 3:
        return 0
    version, layer, padding = header[1] >> 3 & 3, header[1] >> 1 & 3, header[2] >> 1 & 1
    bits, rate = 1000 * _KILOBITS[version == 3, layer][(header[2] >> 4) - 1], _RATES[version][header[2] >> 2 & 3]
    if layer == 3:
        return 4 * (12 * bits // rate + padding)
    return (72 if layer == 1 and version != 3 else 144) * bits // rate + padding


def survey(read: Callable[[int, int], bytes], start: int, size: int) -> tuple[int, int, bytes, str | None] | None:
    """Return the start, end, header and cut of a Container; None if no Layer III frames start here."""
    lead = read(start, 4096)
    start += len(lead) - len(lead.lstrip(b"\0"))
    first = read(start, _LONGEST_FRAME)
    if not (frame := _frame(first[:4])):
        return None
    stated, stated_bytes = _xing(first, frame)
    if stated and stated_bytes == size - start:
        return start, size, b"", ""
    audio_start = start if stated is None else start + frame.length
    count, end = _count(read, audio_start, size, frame)
    if stated and count < stated:
        return start, size, b"", f"its header states {stated:,} frames, and it holds {count:,}"
    if count == stated:
        return start, min(end, size), b"", ""
    cut = "it ends inside a frame" if end > size else None
    return audio_start, min(end, size), _preamble(first[:4], count), cut


@lru_cache(maxsize=1024)
def _frame(header: bytes) -> _Frame | None:
    if not _SYNC.match(header) or not (length := _length(header)):
        return None
    version, mono = header[1] >> 3 & 3, header[3] >> 6 == 3
    side = (17 if mono else 32) if version == 3 else (9 if mono else 17)
    return _Frame(length, (_RATES[version][header[2] >> 2 & 3], mono), 4 + side)


def _xing(first: bytes, frame: _Frame) -> tuple[int | None, int]:
    """Return the frames and bytes that a Xing frame states, 0 for each that it does not; None frames if it is audio."""
    tag = first[frame.tag_place :]
    if len(tag) < 16 or tag[:4] not in (b"Xing", b"Info"):
        return None, 0
    frames = int.from_bytes(tag[8:12], "big") if tag[7] & 1 else 0
    return frames, int.from_bytes(tag[12:16], "big") if tag[7] & 2 else 0


def _preamble(like: bytes, count: int) -> bytes:
    """Return a Xing frame that states the count, and a silent frame.

    A decoder that sees a Xing frame drops its own delay from the start. The silent frame is there to be dropped
    instead, so that the samples are those that it gives for the bare file.
    """
    header = bytes((0xFF, like[1] | 1, 0x90 | like[2] & 0x0C, like[3]))  # no checksum, a roomy bit rate, no padding
    frame = _frame(header)
    assert frame
    delay = (1152 if frame.form[0] >= 32000 else 576) - _DECODER_DELAY
    tag = (
        b"Xing\0\0\0\1"
        + (count + 1).to_bytes(4, "big")
        + b"LAME3.100".ljust(21, b"\0")
        + (delay << 12).to_bytes(3, "big")
    )
    return (header.ljust(frame.tag_place, b"\0") + tag).ljust(frame.length, b"\0") + header.ljust(frame.length, b"\0")


def _count(read: Callable[[int, int], bytes], place: int, size: int, first: _Frame) -> tuple[int, int]:
    """Return how many whole frames there are, and where the last frame ends: past `size` if it is not whole."""
    count, end = 0, place
    while place < size:
        block, at = read(place, _BLOCK + 2 * _LONGEST_FRAME), 0
        while at < min(len(block), _BLOCK):
            frame = _frame(block[at : at + 4])
            # After a tag or junk, two bytes may look like a header by chance: another frame must follow.
            if frame and (place + at == end or _is_followed(block, at, frame)):
                if frame.form != first.form:
                    raise unreadable("Its sample rate or channels change midway", "Split it, or encode it again")
                at += frame.length
                end = place + at
                count += end <= size
            elif tag := tag_length(block[at : at + 10]):
                at += tag
            else:
                at = found.start() if (found := _SYNC.search(block, at + 1)) else len(block)
        place += at or size
    return count, end


def _is_followed(block: bytes, at: int, frame: _Frame) -> bool:
    following = _frame(block[at + frame.length : at + frame.length + 4])
    return following is not None and following.form == frame.form
