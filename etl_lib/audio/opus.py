"""Whether a jump in an Ogg Opus file gives the very samples that decoding from its start would.

A decoder's state follows from its last few seconds of packets. The exception is the noise that it makes up for packets
that were not sent (DTX, as in calls): that comes from a generator that has run since the start.
"""

import re
import struct
from collections.abc import Callable

# In real speech, silence and noise, in each of Opus's three modes, the last sample to differ lay 3.7 s after a jump.
RUN_UP_SECONDS = 30

_PAGE = struct.Struct("<4sxBq4xI4xB")  # the magic, flags, samples up to its end, its number, its segments
_BLOCK = 2**20
_LONGEST_HEADER = _PAGE.size + 255
_NOT_SENT = re.compile(rb"(?<!\xff)[\0-\2]")  # among a page's segment lengths: a packet of at most two bytes


def jumps_exactly(read: Callable[[int, int], bytes], place: int, size: int) -> bool:
    """Tell whether every packet was sent and lasts equally long, so that the pages' times count the samples too."""
    block, start, expected, before, lengths = b"", place, 0, 0, set[float]()
    while place < size:
        if place + _LONGEST_HEADER > start + len(block) < size:
            block, start = read(place, _BLOCK), place
        if len(header := block[place - start : place - start + _LONGEST_HEADER]) < _PAGE.size:
            return False
        magic, flags, samples, number, count = _PAGE.unpack_from(header)
        segments = header[_PAGE.size : _PAGE.size + count]
        if (magic, number) != (b"OggS", expected):
            return False
        if samples > 0:  # the first pages hold tags, and on some pages no packet ends
            packets = len(segments) - segments.count(255)
            if not packets or _NOT_SENT.search(segments, flags & 1):
                return False
            if not flags & 4:  # the last page leaves out its padding
                lengths.add((samples - before) / packets)
            before = samples
        place, expected = place + _PAGE.size + count + sum(segments), expected + 1
    return len(lengths) == 1
