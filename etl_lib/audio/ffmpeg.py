"""What libsndfile lacks, through PyAV.

FFmpeg follows playlists and opens URLs if a file's content tells it to. So it is given only a file object, and never
guesses the format: that is named here, from the file's first bytes.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from etl_lib.audio.faults import unreadable

# How a file starts, FFmpeg's name for its format, and ours.
_FORMATS = (
    (rb"....(ftyp|moov)", "mov", "MP4 or M4A"),
    (rb"\x1a\x45\xdf\xa3", "matroska", "WebM or Matroska"),
    (rb"\x30\x26\xb2\x75", "asf", "WMA"),
    (rb"#!AMR", "amr", "AMR"),
    (rb"\xff[\xf0\xf1\xf8\xf9]", "aac", "AAC"),
    (rb"wvpk", "wv", "WavPack"),
    (rb"OggS.{24}(Speex|\x7fFLAC)", "ogg", "Ogg"),
    (rb"ajkg", "shn", "Shorten"),
    (rb"NIST_1A.*pcm,embedded-shorten", "nistsphere", "SPHERE with Shorten"),
    (rb"(RIFF|RF64)....WAVE", "wav", "WAV"),
    (rb"caff", "caf", "CAF"),
    (rb"\.snd", "au", "AU"),
)
_EXACT_LENGTH = ("wv", "nistsphere")  # their headers count the samples, and nothing else shows a cut
_TO_16_BITS = {"u1": 2.0**8, "i2": 1.0, "i4": 2.0**-16, "i8": 2.0**-48, "f4": 2.0**15, "f8": 2.0**15}
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_MAX_GAP = 0.25  # seconds between one frame's end and the next one's time


def format_of(first: bytes) -> tuple[str, str] | None:
    return next(((name, label) for start, name, label in _FORMATS if re.match(start, first, re.DOTALL)), None)


class Failure(Exception):
    """FFmpeg gave up, for the reason given."""

    def __init__(self, cause: str, at_end: bool = False) -> None:
        super().__init__(cause)
        self.at_end = at_end  # in the file's last packet, as when that is cut


class Track:
    """This is a file's one audio track."""

    def __init__(self, container: Any, name: str) -> None:
        if len(tracks := container.streams.audio) != 1:
            raise unreadable(
                f"It holds {len(tracks) or 'no'} audio tracks",
                "Save the one that you mean as a file of its own" if tracks else "Replace the file",
            )
        self._container, self._name, self._track = container, name, tracks[0]
        if self._track.codec_context is None:
            raise Failure("there is no decoder for its encoding")
        self._track.codec_context.thread_count = 1
        self._track.codec_context.options = {"err_detect": "crccheck+explode"}
        stated = self._track.duration
        self.seconds = float(stated * self._track.time_base) if stated else (container.duration or 0) / 1e6 or None

    def blocks(self) -> Iterator[tuple[np.ndarray, int]]:
        """Yield blocks of float32 `[frames, channels]` on the int16 scale, and their rate."""
        held, rate, given, due = None, 0, 0, None
        for frame in self._frames():
            block = _samples(frame)
            if held is not None:
                if (frame.rate, block.shape[1]) != (rate, held.shape[1]):
                    raise Failure("its sample rate or channels change")
                yield held, rate
                given += len(held)
            if due is not None and frame.time is not None and frame.time - due > _MAX_GAP:
                raise Failure(f"{frame.time - due:,.1f} s are missing there")
            held, rate = block, frame.rate
            due = None if frame.time is None else frame.time + len(block) / rate
        if held is not None:
            left = round((self.seconds or 0) * rate) - given
            # An encoder fills its last frame with silence, and MP4 says where that begins.
            yield held[:left] if self._name == "mov" and left > 0 else held, rate
            if self._name in _EXACT_LENGTH and left > len(held):
                raise Failure("it holds fewer samples than it states", at_end=True)

    def _frames(self) -> Iterator[Any]:
        import av

        packets = self._container.demux(self._track)
        try:
            for packet in packets:
                for frame in packet.decode():
                    if frame.samples:
                        yield frame
        except av.FFmpegError as error:
            try:
                at_end = not any(packet.size for packet in packets)
            except av.FFmpegError:
                at_end = False
            raise Failure(error.strerror or "", at_end) from None


@contextmanager
def open_track(file: Any, name: str) -> Iterator[Track]:
    import av  # it takes a tenth of a second, and most corpora never need it

    options = {"format_whitelist": name, "protocol_whitelist": "none"}
    try:
        container = av.open(file, "r", format=name, container_options=options, metadata_errors="ignore")
    except av.FFmpegError as error:
        raise Failure(error.strerror or "") from None
    with container:
        yield Track(container, name)


def _samples(frame: Any) -> np.ndarray:
    kind, planes = _SAMPLE_TYPES[frame.format.name.removesuffix("p")], frame.planes
    channels_in_plane = frame.layout.nb_channels // len(planes)
    columns = [
        np.frombuffer(plane, kind, frame.samples * channels_in_plane).reshape(-1, channels_in_plane) for plane in planes
    ]
    with np.errstate(over="ignore", invalid="ignore"):
        block = np.concatenate(columns, axis=1, dtype=np.float32, casting="unsafe")
        block *= _TO_16_BITS[kind]
    return block - 32768 if kind == "u1" else block
