"""What libsndfile lacks, through PyAV.

FFmpeg follows playlists and opens URLs if a file's content tells it to. So it is given only a file object, and never
guesses the format: that is named here, from the file's first bytes.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from etl_lib.audio.faults import unreadable

# How a file starts, FFmpeg's name for its format, and ours.
_VIDEO_FORMATS = (
    (rb"RIFF....AVI ", "avi", "AVI"),
    (rb"FLV\x01", "flv", "Flash video"),
    (rb"(G.{187}){3}G|(....G.{187}){3}", "mpegts", "an MPEG transport stream"),
    (rb"\0\0\x01\xba", "mpeg", "MPEG video"),
    (rb"OggS.{24}(\x80theora|fishead|OVP80)", "ogg", "Ogg video"),
    (rb"\x06\x0e\x2b\x34\x02\x05", "mxf", "MXF"),
)
_FORMATS = (
    (rb"....(ftyp|moov|mdat|wide|free|skip)", "mov", "MP4 or M4A"),
    (rb"\x1a\x45\xdf\xa3", "matroska", "WebM or Matroska"),
    (rb"\x30\x26\xb2\x75", "asf", "WMA"),
    (rb"#!AMR", "amr", "AMR"),
    (rb"\xff[\xf0\xf1\xf8\xf9]", "aac", "AAC"),
    (rb"wvpk", "wv", "WavPack"),
    (rb"OggS.{24}(OpusHead|Speex|\x7fFLAC)", "ogg", "Ogg"),
    (rb"ajkg", "shn", "Shorten"),
    (rb"NIST_1A.*pcm,embedded-shorten", "nistsphere", "SPHERE with Shorten"),
    (rb"(RIFF|RF64)....WAVE", "wav", "WAV"),
    (rb"caff", "caf", "CAF"),
    (rb"\.snd", "au", "AU"),
    *_VIDEO_FORMATS,
)
_EXACT_LENGTH = ("wv", "nistsphere")  # their headers count the samples, and nothing else shows a cut
_TO_16_BITS = {"u1": 2.0**8, "i2": 1.0, "i4": 2.0**-16, "i8": 2.0**-48, "f4": 2.0**15, "f8": 2.0**15}
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
# A frame may be so many seconds late or early by its timestamp, since recorders round and jitter those.
LATE, _EARLY = 0.03, 0.05
_RESTART = 1  # a frame that is more seconds early starts another recording, which was joined on
MAX_SILENCE = 6 * 3600  # seconds that one file's timestamps may leave empty
_AMR_RATES, _AMR_SILENCE_BYTES = {"amrnb": 8000, "amrwb": 16000}, 7


def format_of(first: bytes) -> tuple[str, str] | None:
    return next(((name, label) for start, name, label in _FORMATS if re.match(start, first, re.DOTALL)), None)


def is_video(first: bytes) -> bool:
    """Tell whether the file is of a format that only FFmpeg should look into."""
    return any(re.match(start, first, re.DOTALL) for start, _, _ in _VIDEO_FORMATS)


class Failure(Exception):
    """FFmpeg gave up, for the reason given."""

    def __init__(self, cause: str, at_end: bool = False) -> None:
        super().__init__(cause)
        self.at_end = at_end  # in the file's last packet, as when that is cut


class _Frame(NamedTuple):
    samples: np.ndarray
    rate: int
    time: float | None


class Track:
    """This is a file's one audio track, on the clock that a player shows: from the start of its picture or sound."""

    def __init__(self, container: Any, name: str) -> None:
        tracks = [track for track in container.streams.audio if track.codec_context] or container.streams.audio
        if len(tracks) != 1:
            raise unreadable(
                f"It holds {len(tracks) or 'no'} audio tracks",
                "Save the one that you mean as a file of its own" if tracks else "Replace the file",
            )
        self._container, self._name, self._track = container, name, tracks[0]
        if self._track.codec_context is None:
            raise Failure("there is no decoder for its encoding")
        self._track.codec_context.thread_count = 1
        self._track.codec_context.options = {"err_detect": "crccheck+explode"}
        self._picture_starts = [
            float(video.start_time * video.time_base)
            for video in container.streams.video
            if video.start_time is not None and not video.disposition & video.disposition.attached_pic
        ]
        stated = self._track.duration
        self._length = float(stated * self._track.time_base) if stated else (container.duration or 0) / 1e6
        self._lead = 0.0  # the seconds of picture before the sound
        if stated and self._picture_starts and self._track.start_time is not None:
            self._lead = max(0, float(self._track.start_time * self._track.time_base) - min(self._picture_starts))
        self.seconds = self._lead + self._length or None

    def blocks(self) -> Iterator[tuple[np.ndarray, int]]:
        """Yield blocks of float32 `[frames, channels]` on the int16 scale, and their rate."""
        held, rate, given = None, 0, 0
        for block, block_rate in self._on_the_clock():
            if held is not None:
                if (block_rate, block.shape[1]) != (rate, held.shape[1]):
                    raise Failure("its sample rate or channels change")
                yield held, rate
                given += len(held)
            held, rate = block, block_rate
        if held is not None:
            left = round((self._length + self._lead * (self._lead > LATE)) * rate) - given
            # An encoder fills its last frame with silence, and MP4 says where that begins.
            yield held[:left] if self._name == "mov" and left > 0 else held, rate
            if self._name in _EXACT_LENGTH and left > len(held):
                raise Failure("it holds fewer samples than it states", at_end=True)

    def _on_the_clock(self) -> Iterator[tuple[np.ndarray, int]]:
        """Yield each frame at its time: with silence where packets are missing, and less what overlaps the last."""
        due, silence = None, 0.0  # the time of the next sample, and the seconds that were filled in
        for samples, rate, time in self._frames():
            if time is not None:
                due = min([time, *self._picture_starts]) if due is None else due
                if time - due > LATE:
                    if (silence := silence + time - due) > MAX_SILENCE:
                        raise Failure(f"its timestamps leave over {MAX_SILENCE // 3600} hours without sound")
                    for left in range(round((time - due) * rate), 0, -rate):
                        yield np.zeros((min(left, rate), samples.shape[1]), np.float32), rate
                    due = time
                elif due - time > _RESTART:
                    due = time
                elif due - time > _EARLY:
                    samples = samples[round((due - time) * rate) :]
            if due is not None:
                due += len(samples) / rate
            yield samples, rate

    def _frames(self) -> Iterator[_Frame]:
        import av

        packets, amr_rate = self._container.demux(self._track), _AMR_RATES.get(self._track.codec_context.name)
        try:
            for packet in packets:
                if amr_rate and 0 < packet.size <= _AMR_SILENCE_BYTES:  # FFmpeg's decoder refuses such a frame
                    yield _Frame(np.zeros((amr_rate // 50, 1), np.float32), amr_rate, None)
                    continue
                for frame in packet.decode():
                    if frame.samples:
                        yield _Frame(_samples(frame), frame.rate, frame.time)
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
