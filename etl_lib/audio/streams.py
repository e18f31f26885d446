"""An audio file as a stream of frames, through the quickest decoder that gives exactly libsndfile's samples."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import soundfile

from etl_lib.audio import flac
from etl_lib.audio.containers import Container, Read, examine, name_the_cause
from etl_lib.audio.faults import truncated, unreadable

MIN_RATE, MAX_RATE = 1000, 384_000
_MAX_WHOLE_FRAMES = 2**23  # a longer FLAC is streamed
_UNKNOWN_FRAMES = 2**62
_FULL_SCALE = {"PCM_U8": 32512, "PCM_S8": 32512, "ULAW": 32124, "ALAW": 32256}
_CUT_IN_LOG = re.compile(r"(?:SSND|Data Size|data|riff) *: (\d+) \(should be (\d+)\)")


class Stream:
    """Frames on the int16 scale, read forwards."""

    rate: int
    channels = 1
    frames: int | None  # how many the file should hold; None if it does not say
    cut = ""  # the sign that the file is cut short, if there is one
    damage = ""  # the decoder's complaint, if it gave up before the end
    full_scale = 32767
    can_skip = True
    flac = b""  # the file, if it is a sound 16-bit mono FLAC

    def read(self, frames: int) -> np.ndarray:
        """The next frames, int16 or float32 `[frames, channels]`. Fewer come only at the end."""
        raise NotImplementedError

    def skip_to(self, frame: int) -> None:
        raise NotImplementedError


@contextmanager
def open_stream(file: BinaryIO, header_only: bool = False) -> Iterator[Stream]:
    """Raises AudioFault if no audio can be read. What reading `file` raises passes through."""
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
        with _libsndfile(_View(read, container), content is not None) as stream:
            yield _checked(stream)


def _checked(stream: Stream) -> Stream:
    if not MIN_RATE <= stream.rate <= MAX_RATE:
        raise unreadable(
            f"Its sample rate of {stream.rate:,} Hz is outside {MIN_RATE:,} to {MAX_RATE:,}", "Resample it"
        )
    return stream


class _Pcm(Stream):
    """16-bit mono samples that lie ready in a file or in memory."""

    def __init__(self, read: Read, offset: int, frames: int, rate: int) -> None:
        self._read, self._offset, self._total, self._place = read, offset, frames, 0
        self.frames, self.rate = frames, rate

    def read(self, frames: int) -> np.ndarray:
        content = self._read(self._offset + 2 * self._place, 2 * max(0, min(frames, self._total - self._place)))
        self._place += len(content) // 2
        return np.frombuffer(content, "<i2", len(content) // 2)[:, None]

    def skip_to(self, frame: int) -> None:
        self._place = frame


def _whole_flac(content: bytes) -> Stream | None:
    """A sound 16-bit mono FLAC through the quicker decoder. None for any other file: libsndfile names its fault."""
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
    """A container as a file for libsndfile. Its callbacks lose exceptions, so one is kept here and raised after."""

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

    def raise_kept(self) -> None:
        if self._error:
            raise self._error


class _Forward(soundfile.SoundFile):
    def seekable(self) -> bool:
        # soundfile seeks after each read of a seekable file: that fails at the end of a FLAC of unknown length,
        # and restarts an MP3's decoder, which changes the samples that follow.
        return False


@contextmanager
def _libsndfile(view: _View, in_memory: bool) -> Iterator[Stream]:
    first = view.read(1024)
    view.seek(0)
    view.raise_kept()
    with _for_libsndfile(view, in_memory) as (source, file):
        try:
            sound = _Forward(source, closefd=False)
        except soundfile.LibsndfileError as error:
            view.raise_kept()
            if view.container.cut:
                raise truncated(view.container.cut) from None
            raise name_the_cause(first, error.error_string.rstrip(".")) from None
        with sound:
            view.raise_kept()
            yield _Decoded(sound, view, file)


@contextmanager
def _for_libsndfile(view: _View, in_memory: bool) -> Iterator[tuple[Any, Any]]:
    """What libsndfile opens, and a file that tells how far it has read. A descriptor needs no callbacks, so no GIL."""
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
        # A lossy decoder gives slightly different samples after a jump, and a jump past a cut fails.
        is_plain = sound.subtype.startswith(("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW"))
        self.can_skip = is_plain and self.frames is not None and not self.cut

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

    def skip_to(self, frame: int) -> None:
        try:
            if not self._ended:
                self._sound.seek(frame)
        except soundfile.LibsndfileError:
            self._ended, self.cut = True, "the decoder cannot reach the place where the segment starts"
        self._view.raise_kept()

    def _give_up(self, error: soundfile.LibsndfileError) -> None:
        self._ended = True
        if self._file.tell() >= self._view.size:
            self.cut = self.cut or "its last frames are incomplete or damaged"
        else:
            self.damage = error.error_string.removeprefix("Error : ").rstrip(".")


def _cut_in_log(sound: soundfile.SoundFile) -> str:
    """For the rarer containers, libsndfile's own note that the header promises more than there is."""
    if sound.format in ("AIFF", "AU", "CAF", "W64"):
        for stated, held in _CUT_IN_LOG.findall(sound.extra_info):
            if int(held) + 1 < int(stated) < 0x7F000000:  # above that lie the placeholders of streaming encoders
                return f"its header states {int(stated):,} bytes, and it holds {int(held):,}"
    return ""
