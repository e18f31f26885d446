"""A remote file as a seekable one, which never ends before its size."""

import io
from collections.abc import Callable
from typing import Any, BinaryIO

_BLOCK = 4 * 2**20


def open_streamed(read: Callable[[int, int], bytes], size: int) -> BinaryIO:
    """Open a buffered file.

    `read` gives the bytes from a start up to an end. fsspec's own files take a short answer for the file's end.
    """
    return io.BufferedReader(RangedFile(read, size), _BLOCK)


class RangedFile(io.RawIOBase):
    """This file has no buffer, and makes one request for each read."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        return self._take(self._size if size < 0 else size)  # the inherited one would copy the answer twice

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, buffer: Any) -> int:
        content = self._take(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _take(self, count: int) -> bytes:
        start, end = self._position, min(self._position + count, self._size)
        if start >= end:
            return b""
        content = self._read(start, end)
        if len(content) != end - start:
            raise OSError(f"{len(content):,} bytes came from byte {start:,} on, where {end - start:,} were due")
        self._position = end
        return content
