"""What a file's own structure says about its length. libsndfile reads a cut file without complaint."""

import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from etl_lib.audio import ffmpeg, mpeg, opus
from etl_lib.audio.faults import unreadable

Read = Callable[[int, int], bytes]  # so many bytes at an offset; fewer at the file's end

_MAX_CHUNKS = 1000
_STRAY_BYTES = 256  # more than this after a WAV's data, and outside any chunk, is audio that the header leaves out
_MAX_BOXES = 10**6
_CONVERT = "Convert it to FLAC or WAV, for example with ffmpeg"
_STAND_INS = (
    (rb"version https://git-lfs", "a Git LFS pointer", "Run git lfs pull"),
    (rb"\s*<(?i:!doctype|html|\?xml)", "a web page", "Download it again"),
)


class Container(NamedTuple):
    """The decoder is given `header`, and then the file's bytes from `start` to `end`."""

    start: int
    end: int
    header: bytes = b""
    cut: str | None = None  # the sign that the file is cut short, if there is one
    pcm: tuple[int, int, int] | None = None  # offset, frames and rate of plain 16-bit mono samples


def examine(read: Read, size: int) -> Container:
    """Find the audio in the file.

    Raises AudioFault for a file of which libsndfile would read nothing, or silently only a part.
    """
    if not size:
        raise unreadable("The file is empty")
    start, first = 0, read(0, 12)
    for _ in range(_MAX_CHUNKS):
        if not (tag := mpeg.tag_length(first)):
            break
        start += tag
        first = read(start, 12)
    if start >= size:
        return Container(0, size, cut="it ends inside its ID3 tag")
    if first[:4] in (b"RIFF", b"RIFX", b"RF64") and first[8:] == b"WAVE":
        return _wave(read, start, size, first[:4])
    if first[:4] != b"fLaC" and ffmpeg.is_video(read(start, 1024)):
        stated = start + 8 + int.from_bytes(first[4:8], "little") if first[:4] == b"RIFF" else 0
        return Container(start, size, cut=_cut_short(0 if _is_placeholder(stated - 8) else stated, size))
    if first[:4] == b"OggS":
        return Container(start, size, cut=_ogg_cut(read, start, size))
    if first[:7] == b"NIST_1A":
        return Container(start, size, cut=_sphere_cut(read(start, 4096), size - start))
    if not start and first[0] in (0, 0xFF) and mpeg.is_chance(read):
        raise name_the_cause(b"", "")
    if (start or first[0] in (0, 0xFF)) and first[:4] != b"fLaC" and (stream := mpeg.survey(read, start, size)):
        return Container(*stream)
    return Container(start, size, cut=_cut_short(_stated_size(read, start, size), size))


def _cut_short(stated: int, size: int) -> str | None:
    return f"it states {stated:,} bytes, and holds {size:,}" if stated > size else None


def name_the_cause(first: bytes, complaint: str) -> Exception:
    """Return the fault of a file that starts with these bytes, and that no decoder would open."""
    for pattern, name, remedy in _STAND_INS:
        if re.match(pattern, first):
            return unreadable(f"It is {name}, not audio", remedy)
    if re.match(rb"NIST_1A.*law,embedded-shorten", first, re.DOTALL):
        return unreadable("It is SPHERE with mu-law samples in Shorten, which only sph2pipe decodes", "Convert it")
    found = ffmpeg.format_of(first) if first[:1] != b"\xff" else None  # raw samples may start as AAC does
    if found or re.match(rb"RIF[FX]|RF64|fLaC|OggS|FORM|NIST_1A|riff|ID3", first):
        kind = f"{found[1]} that is " if found else ""
        return unreadable(f"It is {kind}damaged or cut short, or in an unknown encoding ({complaint})", _CONVERT)
    return unreadable(
        "It has no header of a known format: it is not audio, or it is raw samples such as .pcm, .ulaw or .gsm",
        "Give raw samples a header with their rate and encoding, for example with sox or ffmpeg",
    )


def _stated_size(read: Read, start: int, size: int) -> int:
    """Return how far an MP4, Matroska, WMA or WavPack file says that it goes, or 0. FFmpeg reads a cut one in part."""
    first = read(start, 256)
    if first[4:8] in (b"ftyp", b"moov"):
        for _ in range(_MAX_BOXES):
            box = read(start, 16)
            length = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
            if length < 8 or not _is_chunk_name(box[4:8]) or (start := start + length) >= size:
                break
        return start
    if segment := re.match(rb"\x1a\x45\xdf\xa3.*?\x18\x53\x80\x67(?=[^\0])", first, re.DOTALL):
        width = 9 - first[segment.end()].bit_length()
        unknown = 2 ** (7 * width) - 1  # as a browser's recorder leaves it
        length = int.from_bytes(first[segment.end() : segment.end() + width]) & unknown
        return 0 if length == unknown else start + segment.end() + width + length
    if first.startswith(b"\x30\x26\xb2\x75"):
        properties = read(start, 2**16).partition(b"\xa1\xdc\xab\x8c\x47\xa9\xcf\x11")[2]
        return start + int.from_bytes(properties[32:40], "little")
    return start + 8 + int.from_bytes(first[4:8], "little") if first.startswith(b"wvpk") else 0


def _wave(read: Read, start: int, size: int, kind: bytes) -> Container:
    order = ">" if kind == b"RIFX" else "<"
    place, form, long_size = start + 12, b"", None
    for _ in range(_MAX_CHUNKS):
        if len(chunk := read(place, 32)) < 8:
            return Container(start, size, cut="it ends before its samples begin")
        name, stated = struct.unpack_from(f"{order}4sI", chunk)
        place += 8
        if name == b"data":
            break
        if name == b"fmt ":
            form = chunk[8:24]
        elif name == b"ds64" and kind == b"RF64":
            long_size = int.from_bytes(chunk[16:24], "little")
        elif not _is_chunk_name(name):
            return Container(start, size)  # libsndfile has ways to find its footing again
        place += stated + stated % 2
    else:
        return Container(start, size)

    held = size - place
    stated = stated if long_size is None else long_size
    container = Container(start, size)
    if stated > held and _is_placeholder(stated):
        stated = held
    elif stated > held:
        return container._replace(cut=f"its header states {stated:,} bytes of samples, and it holds {held:,}")
    elif held - stated > (_STRAY_BYTES if stated else 0) and not _is_trailer(read, place + stated, size):
        if stated or long_size is not None or place > 2**20:
            raise unreadable(
                f"Its header states {stated:,} bytes of samples, but {held:,} follow, as when a recorder was stopped",
                "Write it again with a true header, for example with sox --ignore-length",
            )
        stated = held  # a streaming encoder's zero, which libsndfile takes at its word
        container = Container(place, size, read(start, place - start - 4) + b"\xff" * 4)
    if form[:2] == b"\x55\0" and (stream := mpeg.survey(read, place, place + stated)):
        return Container(*stream)  # libsndfile would only guess its length
    if order == "<" and len(form) == 16:
        coding, channels, rate, _, frame_bytes, bits = struct.unpack("<HHIIHH", form)
        if (coding, channels, frame_bytes, bits) == (1, 1, 2, 16):
            return container._replace(pcm=(place, stated // 2, rate))
    return container


def _is_placeholder(stated: int) -> bool:
    """Tell whether a length is what encoders write when they cannot go back to the header: about 2 or 4 GB."""
    return 0x7FFE0000 <= stated <= 0x80001000 or 0xFFFE0000 <= stated <= 0xFFFFFFFF or stated >= 2**62


def _is_chunk_name(name: bytes) -> bool:
    return re.fullmatch(rb"[\w ]{4}", name) is not None


def _is_trailer(read: Read, place: int, size: int) -> bool:
    """Tell whether what lies from here on is a chunk, a tag or padding, and so not audio."""
    first = read(place, 9)
    for chunk in (first[:8], first[1:]):  # an odd size may or may not be padded
        if chunk.startswith((b"ID3", b"TAG", b"APETAGEX", b"LIST")):
            return True
        length = min(int.from_bytes(chunk[4:], "little"), int.from_bytes(chunk[4:], "big"))
        if _is_chunk_name(chunk[:4]) and length < size - place:
            return True
    return size - place <= 2**16 and not read(place, size - place).strip(b"\0")


def _ogg_cut(read: Read, start: int, size: int) -> str | None:
    tail = read(max(start, size - 2 * opus.LONGEST_PAGE), 2 * opus.LONGEST_PAGE)
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    if len(page) < 27 or not page.startswith(b"OggS") or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        return "it ends inside an Ogg page"
    if page[14:18] != read(start + 14, 4):
        raise unreadable("It holds several Ogg streams, of which libsndfile reads only the first", _CONVERT)
    return None if page[5] & 4 else "its last Ogg page does not end the stream"


def _sphere_cut(header: bytes, size: int) -> str | None:
    fields = dict(re.findall(rb"\n(\w+) -\w+ (\d{1,15})\b", header.partition(b"end_head")[0]))
    length = re.match(rb"NIST_1A\s+(\d{1,9})", header)
    if b"embedded-" in header or not length:
        return None  # compressed, and refused for that
    stated = int(fields.get(b"sample_count", 0)) * int(fields.get(b"sample_n_bytes", 1))
    held = size - int(length[1])
    # Some writers count the samples of all channels together, and others those of one.
    if held == stated or held >= (stated := stated * int(fields.get(b"channel_count", 1))):
        return None
    return f"its header states {stated:,} bytes of samples, and it holds {max(held, 0):,}"
