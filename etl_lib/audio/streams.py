"""An audio file as a stream of frames: libsndfile's samples by the quickest way, or else FFmpeg's."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
import soundfile

from etl_lib.audio import ffmpeg, flac, opus
from etl_lib.audio.containers import Container, Read, examine, name_the_cause
from etl_lib.audio.faults import truncated, unreadable

MIN_RATE, MAX_RATE = 1000, 384_000
_MAX_WHOLE_FRAMES = 2**23  # a longer FLAC is streamed
_UNKNOWN_FRAMES = 2**62
_FULL_SCALE = {"PCM_U8": 32512, "PCM_S8": 32512, "ULAW": 32124, "ALAW": 32256}
_INCOMPLETE = "its last frames are incomplete or damaged"
_CUT_IN_LOG = re.compile(r"(?:SSND|Data Size|data|riff) *: (\d+) \(should be (\d+)\)")


class Stream:
    """A stream gives frames on the int16 scale, and is read forwards."""

    rate: int
    channels = 1
    frames: int | None  # how many the file should hold; None if it does not say
    cut: str | None = None  # the sign that the file is cut short, if there is one
    damage: str | None = None  # the decoder's complaint, if it gave up before the end
    full_scale = 32767
    flac = b""  # the file, if it is a sound 16-bit mono FLAC

    @property
    def seconds(self) -> float | None:
        """Return the length that it states."""
        return None if self.frames is None else self.frames / self.rate

    def read(self, frames: int) -> np.ndarray:
        """Return the next frames, int16 or float32 `[frames, channels]`. Fewer come only at the end."""
        raise NotImplementedError

    def skip(self, reached: int, frame: int) -> int:
        """Jump from `reached` towards `frame`, as far as leaves the samples from `frame` on the same. Returns where."""
        return reached


@contextmanager
def open_stream(file: BinaryIO, header_only: bool = False) -> Iterator[Stream]:
    """Open the file's audio. Raises AudioFault if no audio can be read. What reading `file` raises passes through."""
    content = file.getvalue() if isinstance(file, io.BytesIO) else None

    def read(offset: int, count: int) -> bytes:
        if content is not None:
            return content[offset : offset + count]
        file.seek(offset)
        return file.read(count)

    container = examine(read, file.seek(0, os.SEEK_END))
    if container.pcm:
        yield _checked(_Pcm(read if content is None else _slices(content), *container.pcm))
    elif content and not header_only and (whole := _whole_flac(content)):
        yield _checked(whole)
    else:
        with _decoder(_View(read, container), content is not None, header_only) as stream:
            yield _checked(stream)


def _checked(stream: Stream) -> Stream:
    if not MIN_RATE <= stream.rate <= MAX_RATE:
        raise unreadable(
            f"Its sample rate of {stream.rate:,} Hz is outside {MIN_RATE:,} to {MAX_RATE:,}", "Resample it"
        )
    return stream


class _Pcm(Stream):
    """This reads 16-bit mono samples that lie ready in a file or in memory."""

    def __init__(self, read: Read, offset: int, frames: int, rate: int) -> None:
        self._read, self._offset, self._total, self._place = read, offset, frames, 0
        self.frames, self.rate = frames, rate

    def read(self, frames: int) -> np.ndarray:
        content = self._read(self._offset + 2 * self._place, 2 * max(0, min(frames, self._total - self._place)))
        self._place += len(content) // 2
        return np.frombuffer(content, "<i2", len(content) // 2)[:, None]

    def skip(self, reached: int, frame: int) -> int:
        self._place = frame
        return frame


def _whole_flac(content: bytes) -> Stream | None:
    """Decode an undamaged 16-bit mono FLAC with the quicker decoder.

    Return None for any other file, whose fault libsndfile names.
    """
    rate, frames = flac.describe(content) or (0, 0)
    if not 0 < frames <= _MAX_WHOLE_FRAMES or not flac.decode_into(content, samples := np.empty(frames, "<i2")):
        return None
    stream = _Pcm(_slices(samples.data), 0, frames, rate)
    stream.flac = content
    return stream


def _slices(content: bytes | memoryview) -> Read:
    view: Any = memoryview(content).cast("B")
    return lambda offset, count: view[offset : offset + count]


class _View:
    """This shows a container to a decoder as a file.

    Its callbacks lose exceptions, so one is kept here and raised after.
    """

    def __init__(self, read: Read, container: Container) -> None:
        self._read, self.container, self._place = read, container, 0
        self.size = len(container.header) + container.end - container.start
        self._error: BaseException | None = None

    def tell(self) -> int:
        return self._place

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = min(max(0, offset + (0, self._place, self.size)[whence]), 2**62)
        return self._place

    def read(self, count: int) -> bytes:
        header, count = self.container.header, min(count, self.size - self._place)
        if self._error or count <= 0:
            return b""
        content = header[self._place : self._place + count]
        try:
            if len(content) < count:
                content += self._read(self.container.start + max(0, self._place - len(header)), count - len(content))
        except BaseException as error:
            self._error = error
        self._place += len(content)
        return content

    def read_at(self, place: int, count: int) -> bytes:
        """Read without moving, or hiding an exception. It is only for a container with no `header`."""
        return self._read(self.container.start + place, count)

    def raise_kept(self) -> None:
        if self._error:
            raise self._error


class _Forward(soundfile.SoundFile):
    def seekable(self) -> bool:
        # soundfile seeks after each read of a seekable file: that fails at the end of a FLAC of unknown length,
        # and restarts an MP3's decoder, which changes the samples that follow.
        return False


@contextmanager
def _decoder(view: _View, in_memory: bool, header_only: bool) -> Iterator[Stream]:
    first = view.read(1024)
    view.seek(0)
    view.raise_kept()
    with ExitStack() as stack:
        source, file = stack.enter_context(_for_libsndfile(view, in_memory))
        try:
            sound = stack.enter_context(_Forward(source, closefd=False))
            # libsndfile counts samples, and would close up the gaps.
            is_gapped = sound.subtype == "OPUS" and not header_only and opus.has_gaps(view.read_at, 0, view.size)
            stream = _through_ffmpeg(stack, view, first, "") if is_gapped else _Decoded(sound, view, file)
        except soundfile.LibsndfileError as error:
            stream = _through_ffmpeg(stack, view, first, error.error_string.rstrip("."))
        finally:
            view.raise_kept()
        yield stream


def _through_ffmpeg(stack: ExitStack, view: _View, first: bytes, complaint: str) -> Stream:
    try:
        if not (found := ffmpeg.format_of(first)):
            raise ffmpeg.Failure(complaint)
        view.seek(0)
        return _Foreign(stack.enter_context(ffmpeg.open_track(view, found[0])), view)
    except ffmpeg.Failure as failure:
        cut = view.container.cut or (_INCOMPLETE if failure.at_end and first[0] != 0xFF else None)
        raise truncated(cut) if cut else name_the_cause(first, str(failure)) from None


@contextmanager
def _for_libsndfile(view: _View, in_memory: bool) -> Iterator[tuple[Any, Any]]:
    """Yield what libsndfile opens, and a file that tells how far it has read.

    A descriptor needs no callbacks, so no GIL.
    """
    if not in_memory or not hasattr(os, "memfd_create"):
        yield view, view
        return
    with open(os.memfd_create("audio"), "w+b") as file:
        file.write(view.read(view.size))
        file.flush()
        file.raw.seek(0)
        yield file.fileno(), file.raw


class _Decoded(Stream):
    def __init__(self, sound: soundfile.SoundFile, view: _View, file: Any) -> None:
        self._sound, self._view, self._file, self._ended = sound, view, file, False
        self.rate, self.channels = sound.samplerate, sound.channels
        self.frames = sound.frames if 0 <= sound.frames < _UNKNOWN_FRAMES else None
        if sound.subtype in ("MPEG_LAYER_I", "MPEG_LAYER_II"):  # their stated length is a guess
            self.frames = None
        self.full_scale = _FULL_SCALE.get(sound.subtype, 32767)
        self.cut = view.container.cut or _cut_in_log(sound)

    def read(self, frames: int) -> np.ndarray:
        block = np.empty((0 if self._ended else frames, self.channels), np.float32)
        if not len(block):
            return block
        try:
            block = block[: self._sound.buffer_read_into(block, "float32")]
        except soundfile.LibsndfileError as error:
            block = block[:0]
            self._give_up(error)
        self._view.raise_kept()
        with np.errstate(over="ignore", invalid="ignore"):
            block *= 32768
        return block

    def skip(self, reached: int, frame: int) -> int:
        # A lossy decoder gives slightly different samples after a jump, and a jump past a cut fails.
        if self.frames is None or self.cut or self._ended:
            return reached
        if self._sound.subtype == "OPUS":
            frame -= opus.RUN_UP_SECONDS * self.rate
            if frame - reached < opus.RUN_UP_SECONDS * self.rate or not self._opus_jumps_exactly:
                return reached
        elif not self._sound.subtype.startswith(("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")):
            return reached
        try:
            self._sound.seek(frame)
        except soundfile.LibsndfileError:
            self._ended, self.cut = True, "the decoder cannot reach the place where the segment starts"
        self._view.raise_kept()
        return frame

    @cached_property
    def _opus_jumps_exactly(self) -> bool:
        return self.channels <= 2 and opus.jumps_exactly(self._view.read_at, 0, self._view.size)

    def _give_up(self, error: soundfile.LibsndfileError) -> None:
        self._ended = True
        if self._file.tell() >= self._view.size:
            self.cut = self.cut or _INCOMPLETE
        else:
            self.damage = error.error_string.removeprefix("Error : ").rstrip(".")


class _Foreign(Stream):
    """This decodes through FFmpeg. Its length is known only at its end, since what a file states is often a guess."""

    frames = None

    def __init__(self, track: ffmpeg.Track, view: _View) -> None:
        self._view, self._stated, self._blocks, self.cut = view, track.seconds, track.blocks(), view.container.cut
        if not (first := next(self._blocks, None)):
            raise ffmpeg.Failure("it has no samples")
        self._left, self.rate = first
        self.channels = self._left.shape[1]

    @property
    def seconds(self) -> float | None:
        return self._stated

    def read(self, frames: int) -> np.ndarray:
        blocks, count = [self._left], len(self._left)
        try:
            while count < frames and (following := next(self._blocks, None)):
                blocks.append(following[0])
                count += len(following[0])
        except ffmpeg.Failure as failure:
            if failure.at_end:
                self.cut = self.cut or _INCOMPLETE
            else:
                self.damage = str(failure)
        self._view.raise_kept()
        given, self._left = np.split(np.concatenate(blocks), [frames])
        return given


def _cut_in_log(sound: soundfile.SoundFile) -> str | None:
    """Return libsndfile's own note, for the rarer containers, that the header promises more than there is."""
    if sound.format in ("AIFF", "AU", "CAF", "W64"):
        for stated, held in _CUT_IN_LOG.findall(sound.extra_info):
            if int(held) + 1 < int(stated) < 0x7F000000:  # above that lie the placeholders of streaming encoders
                return f"its header states {int(stated):,} bytes, and it holds {int(held):,}"
    return None
