"""What the pages of an Ogg Opus file show: whether packets are missing, and whether a decoder may jump in it."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from etl_lib.audio.ffmpeg import LATE

Read = Callable[[int, int], bytes]

# In real speech, silence and noise, in each of Opus's three modes, the last sample to differ lay 3.7 s after a jump.
RUN_UP_SECONDS = 30

_HEADER = struct.Struct("<4sxBq4xI4xB")  # the magic, flags, samples up to its end, its number, its segments
_BLOCK = 2**20
LONGEST_PAGE = _HEADER.size + 255 + 255 * 255
_CONTINUES, _IS_LAST = 1, 4  # a page's flags
_NOT_SENT = re.compile(rb"(?<!\xff)[\0-\2]")  # among a page's segment lengths: a packet of at most two bytes
# A frame's samples, which Opus always counts at 48 kHz, by the top five bits of a packet (RFC 6716, section 3.1).
_FRAME_SAMPLES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4
_MOST_LAG = round(LATE * 48_000)


class _Page(NamedTuple):
    flags: int
    samples: int  # up to its end. Not above 0 in the first pages, which hold tags, and where no packet ends
    number: int
    segments: bytes  # their lengths. One under 255 ends a packet
    body: memoryview
    end: int  # its place in the file


def _pages(read: Read, place: int, size: int) -> Iterator[_Page]:
    """Yield the pages, up to the first that is damaged or cut short."""
    block, start = b"", place
    while place < size:
        if place + LONGEST_PAGE > start + len(block) < size:
            block, start = read(place, _BLOCK), place
        if len(block) < (at := place - start + _HEADER.size):
            return
        magic, flags, samples, number, count = _HEADER.unpack_from(block, place - start)
        if magic != b"OggS":
            return
        length = sum(segments := block[at : at + count])
        place += _HEADER.size + count + length
        if place > size:
            return
        yield _Page(flags, samples, number, segments, memoryview(block)[at + count : at + count + length], place)


def has_gaps(read: Read, place: int, size: int) -> bool:
    """Tell whether the pages' times run ahead of their packets, as when a call's recorder got none for a while."""
    played, first, pending = 0, None, 0  # `pending` is the length of a packet that a later page will end
    for page in _pages(read, place, size):
        at, is_start = 0, not page.flags & _CONTINUES
        for length in page.segments:
            if is_start:
                pending = _packet_samples(page.body[at : at + min(length, 2)])
            if is_start := length < 255:
                played += pending
            at += length
        if page.samples > 0:
            # A stream that was joined late starts at any time.
            first = page.samples - played if first is None else first
            if page.samples - played - first > _MOST_LAG:
                return True
    return False


def _packet_samples(start: memoryview) -> int:
    if not start:
        return 0
    code = start[0] & 3
    return _FRAME_SAMPLES[start[0] >> 3] * (start[-1] & 63 if code == 3 else 2 if code else 1)


def jumps_exactly(read: Read, place: int, size: int) -> bool:
    """Tell whether a jump gives the very samples that decoding from the start would.

    A decoder's state follows from its last few seconds of packets. The exception is the noise that it makes up for
    packets that were not sent (DTX, as in calls): that comes from a generator that has run since the start. So every
    packet must have been sent, and must last equally long, so that the pages' times count the samples too.
    """
    before, lengths = 0, set[float]()
    for expected, page in enumerate(_pages(read, place, size)):
        if page.number != expected:
            return False
        if page.samples > 0:
            packets = len(page.segments) - page.segments.count(255)
            if not packets or _NOT_SENT.search(page.segments, page.flags & _CONTINUES):
                return False
            if not page.flags & _IS_LAST:  # the last page leaves out its padding
                lengths.add((page.samples - before) / packets)
            before = page.samples
        place = page.end
    return place >= size and len(lengths) == 1
