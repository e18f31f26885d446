"""From a file's bytes to checked mono samples at the dataset's rate."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

import numpy as np
import soxr
import xxhash

from etl_lib.audio.faults import AudioFault, truncated, unreadable
from etl_lib.audio.sides import apartness
from etl_lib.audio.streams import Stream, open_stream
from etl_lib.schema.rejects import Reason

__all__ = ["AudioFault", "Clip", "Segment", "decode", "measure_seconds", "outside", "probe_seconds", "stream_mono"]

OVERSHOOT_SECONDS = 0.1  # a segment that ends at most this far past its audio is clamped
MAX_HOURS = 24  # of a recording that is cut
_BLOCK_SAMPLES = 2**20  # of all channels together
_MAX_SAMPLE = 2.0**31  # 65,536 times full scale; much more would overflow a float32 power spectrum


class Segment(NamedTuple):
    start: float = 0  # in seconds
    end: float = -1  # -1 is the file's end
    channel: int = -1  # -1 mixes all channels down


@dataclass(frozen=True)
class Clip:
    samples: np.ndarray  # float32 on the int16 scale, at the rate asked for
    samples_hash: bytes  # of the mono samples before resampling, and their rate
    seconds: float
    source_rate: int
    clipped: float  # the share of samples at full scale
    source_samples: np.ndarray  # mono and on the same scale, before resampling
    flac: bytes = b""  # the source file, if it is a 16-bit mono FLAC of exactly `samples`
    apart: float = 0  # of the first two channels, if they were mixed; see sides.py


def decode(
    file: BinaryIO, segments: Sequence[Segment], sample_rate: int, max_seconds: float
) -> Iterator[tuple[int, Clip | AudioFault]]:
    """Yield each segment's position and result, in order of their starts. The file is decoded once.

    What reading `file` raises passes through: it is the storage's fault, not the audio's.
    """
    with ExitStack() as stack:
        try:
            stream = stack.enter_context(open_stream(file))
        except AudioFault as fault:
            yield from ((place, fault.with_traceback(None)) for place in range(len(segments)))
            return
        channels = {segment.channel for segment in segments if segment.channel < stream.channels}
        is_mixed = -1 in channels and stream.channels > 1
        window = _Window(stream, channels | {0, 1} if is_mixed else channels)
        for place in sorted(range(len(segments)), key=segments.__getitem__):
            result: Clip | AudioFault
            try:
                result = _clip(samples := _samples(window, segments[place], max_seconds), stream, sample_rate)
                if is_mixed and segments[place].channel < 0:
                    result = replace(result, apart=apartness(*window.sides(len(samples)), rate=stream.rate))
            except AudioFault as fault:
                result = fault.with_traceback(None)
            yield place, result


def probe_seconds(file: BinaryIO) -> float | None:
    """Return the length that the file states, without decoding it. Return None if it states none, or is not audio."""
    try:
        with open_stream(file, header_only=True) as stream:
            return stream.seconds
    except AudioFault:
        return None


def measure_seconds(file: BinaryIO, enough: float) -> float:
    """Return the length that the file states. If it states none, decode it until it has lasted over `enough`.

    Return 0 if it is not audio.
    """
    try:
        with open_stream(file, header_only=True) as stream:
            if stream.seconds is not None:
                return stream.seconds
            frames = 0
            while frames <= enough * stream.rate and len(block := stream.read(stream.rate)):
                frames += len(block)
            return frames / stream.rate
    except AudioFault:
        return 0


def stream_mono(file: BinaryIO, channel: int, sample_rate: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield all of a file's samples, a block at a time: as they are, and at `sample_rate`. Raises AudioFault."""
    with open_stream(file) as stream:
        _check_channel(stream, channel)
        resampler, size = soxr.ResampleStream(stream.rate, sample_rate, 1), _BLOCK_SAMPLES // stream.channels
        reached, is_last = 0, False
        while not is_last:
            if (seconds := max(stream.seconds or 0, reached / stream.rate)) > MAX_HOURS * 3600:
                detail = f"It lasts {seconds / 3600:,.1f} hours or more, and at most {MAX_HOURS} can be cut. Divide it."
                raise AudioFault(Reason.TOO_LONG, detail)
            mono = _mono(stream.read(size), channel)
            reached, is_last = reached + len(mono), len(mono) < size
            _check_range(mono.min(initial=0), mono.max(initial=0))
            yield mono, mono if stream.rate == sample_rate else resampler.resample_chunk(mono, is_last)
        if stream.frames is None or reached < stream.frames:
            _check_whole(stream, reached)
        _check_inside(stream, Segment(), reached)


class _Window:
    """A window holds the mono samples of a stream from the latest segment's start on.

    Segments must come in order of their starts.
    """

    def __init__(self, stream: Stream, channels: set[int]) -> None:
        self.stream = stream
        self.reached = 0  # the frame that the stream gives next
        self._ended = False
        self._block = max(1, _BLOCK_SAMPLES // stream.channels)
        self._kept: dict[int, list[np.ndarray]] = {channel: [] for channel in channels}
        self._first = 0  # the frame at which the kept samples start

    def take(self, first: int, last: int, channel: int) -> np.ndarray:
        """Return the samples from `first` up to `last`, or to the stream's end."""
        self._drop_before(first)
        while self.reached < last and not self._ended:
            frames = self._read(last - self.reached)
            for kept_channel, pieces in self._kept.items():
                pieces.append(_mono(frames, kept_channel))
        pieces = self._kept[channel]
        if len(pieces) != 1:
            pieces[:] = [np.concatenate(pieces) if pieces else np.empty(0, np.float32)]
        return pieces[0][: last - first]

    def sides(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the first two channels of the `count` samples that were last taken."""
        return self.take(self._first, self._first + count, 0), self.take(self._first, self._first + count, 1)

    def _drop_before(self, first: int) -> None:
        if first == self._first:
            return
        for pieces in self._kept.values():
            whole = np.concatenate(pieces) if len(pieces) > 1 else next(iter(pieces), None)
            pieces[:] = [] if whole is None or first >= self.reached else [whole[first - self._first :]]
        self._first = first
        if first - self.reached > self.stream.rate and not self._ended:
            self.reached = self.stream.skip(self.reached, first)
        while self.reached < first and not self._ended:
            self._read(first - self.reached)

    def _read(self, wanted: int) -> np.ndarray:
        wanted = min(wanted, self._block)
        frames = self.stream.read(wanted)
        self.reached += len(frames)
        self._ended = len(frames) < wanted
        return frames


def _mono(frames: np.ndarray, channel: int) -> np.ndarray:
    if channel >= 0 or frames.shape[1] == 1:
        mono = np.ascontiguousarray(frames[:, max(channel, 0)], np.float32)
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            mono = sum(frames.T[1:], frames[:, 0]) / np.float32(frames.shape[1])
    if frames.dtype == np.float32:
        with np.errstate(invalid="ignore"):
            mono += 0  # a negative zero would hash unlike the same audio in integers
    return mono


def _samples(window: _Window, segment: Segment, max_seconds: float) -> np.ndarray:
    stream = window.stream
    _check_channel(stream, segment.channel)
    first, last = (round(min(seconds, 1e12) * stream.rate) for seconds in segment[:2])
    to_end, most = segment.end < 0, int(max_seconds * stream.rate)
    if stream.frames is not None:
        _check_inside(stream, segment, stream.frames)
        last = stream.frames if to_end else min(last, stream.frames)
    elif to_end:
        last = first + most + 1  # one more shows that it is too long
    if last - first > most and (stream.frames is not None or not to_end):
        raise _too_long(f"{(last - first) / stream.rate:,.1f} s", max_seconds)
    samples = window.take(first, max(first, last), segment.channel)
    if len(samples) > most:
        raise _too_long("more", max_seconds)
    if first + len(samples) < last:
        _check_whole(stream, window.reached)
        _check_inside(stream, segment, window.reached)
    return samples


def _check_channel(stream: Stream, channel: int) -> None:
    if channel >= stream.channels:
        raise AudioFault(
            Reason.BAD_SEGMENT,
            f"Channel {channel} is asked for, but the file has {stream.channels}, counted from 0. "
            "Correct the channel, or source.channel.",
        )


def _check_whole(stream: Stream, reached: int) -> None:
    """Raise the fault of a stream that has ended sooner than was asked of it, if it has one."""
    if stream.damage:
        raise unreadable(f"It is damaged after {reached / stream.rate:,.1f} s ({stream.damage})")
    if stream.frames is not None:
        raise truncated(stream.cut or f"it holds less than the {stream.frames / stream.rate:,.2f} s that it states")


def _check_range(low: float, high: float) -> None:
    if not -_MAX_SAMPLE <= low <= high <= _MAX_SAMPLE:
        raise unreadable("Some of its samples are NaN, infinite or absurdly large")


def _check_inside(stream: Stream, segment: Segment, frames: int) -> None:
    seconds = frames / stream.rate
    if stream.cut and not 0 <= segment.end <= seconds:
        raise truncated(stream.cut)
    if not frames:
        raise unreadable("It has a header, but no samples")
    if fault := outside(segment, seconds):
        raise fault


def outside(segment: Segment, seconds: float) -> AudioFault | None:
    """Return the fault of a segment that audio of this length does not hold."""
    if segment.start < seconds and segment.end <= seconds + OVERSHOOT_SECONDS:
        return None
    edge, time = ("starts", segment.start) if segment.start >= seconds else ("ends", segment.end)
    return AudioFault(
        Reason.BAD_SEGMENT,
        f"The audio ends at {seconds:,.2f} s, but its segment {edge} at {time:,.2f} s. "
        "Correct the times, which are in seconds, or remove the row.",
    )


def _too_long(length: str, max_seconds: float) -> AudioFault:
    return AudioFault(
        Reason.TOO_LONG,
        f"checks.max_seconds is {max_seconds:g}, and it lasts {length}. "
        "Set source.cut_seconds to cut it into utterances, or raise that setting.",
    )


def _clip(mono: np.ndarray, stream: Stream, sample_rate: int) -> Clip:
    if len(mono) * sample_rate < stream.rate:
        raise AudioFault(Reason.BAD_SEGMENT, "It is shorter than one sample. Correct its times, or remove it.")
    low, high = float(mono.min()), float(mono.max())
    _check_range(low, high)
    if low == high == 0:
        remedy = "Choose another channel with source.channel" if stream.channels > 1 else "Replace the recording"
        raise AudioFault(Reason.SILENT, f"Every sample is zero. {remedy}, or remove the utterance.")
    clipped = np.count_nonzero(np.abs(mono) >= stream.full_scale) if max(high, -low) >= stream.full_scale else 0
    return Clip(
        samples=mono if stream.rate == sample_rate else soxr.resample(mono, stream.rate, sample_rate),
        samples_hash=xxhash.xxh3_128_digest(mono.data, seed=stream.rate),
        seconds=len(mono) / stream.rate,
        source_rate=stream.rate,
        clipped=int(clipped) / len(mono),
        source_samples=mono,
        flac=stream.flac if (stream.rate, stream.frames) == (sample_rate, len(mono)) else b"",
    )
