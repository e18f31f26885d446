"""What the product needs of storage, whatever the backend."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import BinaryIO

import pyarrow as pa

from etl_lib.errors import SpeechEtlError, StorageError
from etl_lib.threads import ordered_map

Bytes = bytes | bytearray | memoryview

# A file's stamp changes whenever it is written: its mtime in nanoseconds, its GCS generation, or a hash of its ETag.
FILES = pa.schema([("path", pa.string()), ("size", pa.int64()), ("stamp", pa.int64())])
Entry = tuple[str, int, int]


class Store(ABC):
    """A store holds the files below one root, named by relative paths with forward slashes.

    A write is atomic: a reader sees all of a file or none of it. Reading an absent file raises FileNotFoundError,
    creating a present one FileExistsError, and every other fault StorageError. A read never ends early without an
    error. A file that storage keeps compressed is read and sized as its content, and is a DataError if it won't unpack.
    """

    parallel_requests = 1  # how many small reads are worth having in flight

    def __init__(self, root: str) -> None:
        self.root = root

    def uri(self, path: str) -> str:
        return f"{self.root.removesuffix('/')}/{path}" if path else self.root

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        """Return the file's bytes from `start` up to `end`; fewer if it ends sooner."""
        with self.faults("read", path, FileNotFoundError):
            return self._read(path, start, end)

    def read_unchecked(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
        """Read many small ranges at the least cost, for a caller that has checksums.

        An answer may be short or wrong, and is empty for a missing file. `read` then gives the bytes or the cause.
        """

        def read(wanted: tuple[str, int, int]) -> bytes:
            try:
                return self.read(*wanted)
            except FileNotFoundError:
                return b""

        return list(ordered_map(read, ranges, min(self.parallel_requests, len(ranges))))

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        """Open a seekable file, for what is too large to read whole. Wrap reads from it in `faults`."""
        with self.faults("read", path, FileNotFoundError):
            file = self._open(path)
        with file:
            yield file

    @contextmanager
    def open_listed(self, path: str, size: int, stamp: int, whole: bool = False) -> Iterator[BinaryIO]:
        """Open the file as a listing saw it. If it has changed, FileNotFoundError is raised, at the latest on leaving.

        With `whole`, all of it is fetched at once.
        """
        with self.faults("read", path, FileNotFoundError), self._open_listed(path, size, stamp, whole) as file:
            yield file

    def read_listed(self, path: str, size: int, stamp: int, start: int, end: int) -> bytes:
        """Read a range of the file as a listing saw it. If it has changed, FileNotFoundError is raised."""
        with self.open_listed(path, size, stamp) as file:
            file.seek(start)
            return file.read(end - start)

    def write(self, path: str, *chunks: Bytes) -> None:
        with self.faults("write", path):
            self._write(path, chunks, replace=True)

    def write_stream(self, path: str, chunks: Iterable[Bytes], may_hold: int = 0) -> None:
        """Write a file that is still being made, or is too large to hold in memory.

        On its way to a bucket it waits on the local disk, or in memory if it has at most `may_hold` bytes.
        """
        with self.faults("write", path):
            self._write_stream(path, chunks, may_hold)

    def create(self, path: str, data: bytes) -> None:
        """Write a small file only if it is absent. Of rival callers exactly one succeeds."""
        with self.faults("write", path, FileExistsError):
            self._write(path, (data,), replace=False)

    def release(self, path: str) -> None:  # noqa: B027 (only a folder has a cache)
        """Say that a file will not be read again soon, so that no memory is spent on keeping it at hand."""

    def check_commits(self) -> None:  # noqa: B027 (most stores need no check)
        """Raise UsageError unless `create` can be trusted here. A dataset needs that, and a source does not."""

    def delete(self, path: str) -> None:
        """Remove a file, if it is there."""
        with self.faults("delete", path):
            self._delete(path)

    def size(self, path: str) -> int | None:
        """Return a file's size, or None if there is no such file."""
        with self.faults("read", path):
            return self._size(path)

    def packed_size(self, path: str) -> int | None:
        """Return the stored and listed size of a file that is kept compressed, of which any read fetches all."""
        return None

    def files(self, folder: str = "", recursive: bool = True) -> pa.Table:
        """Return the files below `folder`, in no set order, with paths relative to the root.

        An absent folder is empty.
        """
        batches = []
        with self.faults("list", folder):
            entries = self._walk(f"{folder}/" if folder else "", recursive)
            while page := list(islice(entries, 2**16)):
                batches.append(pa.record_batch(list(zip(*page, strict=True)), schema=FILES))
        return pa.Table.from_batches(batches, FILES)

    def paths(self, folder: str) -> list[str]:
        """Return the sorted paths of the files below a small folder."""
        with self.faults("list", folder):
            return sorted(path for path, _, _ in self._walk(f"{folder}/" if folder else "", recursive=True))

    @contextmanager
    def faults(self, verb: str, path: str, *expected: type[Exception]) -> Iterator[None]:
        """Turn whatever the backend raises, the `expected` aside, into a StorageError that names the file."""
        try:
            yield
        except Exception as error:
            if isinstance(error, (SpeechEtlError, MemoryError, *expected)):
                raise
            kind = getattr(error, "strerror", None) or type(error).__name__  # its message may name an utterance's file
            summary = f"Could not {verb} files in {self.root}: {kind}."
            raise StorageError(f"Could not {verb} {self.uri(path)}: {self._cause(error)}.", summary=summary) from error

    def _cause(self, error: Exception) -> str:
        return getattr(error, "strerror", None) or " ".join(str(error).split()).rstrip(".") or type(error).__name__

    @abstractmethod
    def _read(self, path: str, start: int, end: int | None) -> bytes: ...

    @abstractmethod
    def _open(self, path: str) -> BinaryIO: ...

    @abstractmethod
    def _open_listed(self, path: str, size: int, stamp: int, whole: bool) -> AbstractContextManager[BinaryIO]: ...

    @abstractmethod
    def _write(self, path: str, chunks: tuple[Bytes, ...], replace: bool) -> None: ...

    @abstractmethod
    def _write_stream(self, path: str, chunks: Iterable[Bytes], may_hold: int) -> None: ...

    @abstractmethod
    def _delete(self, path: str) -> None: ...

    @abstractmethod
    def _size(self, path: str) -> int | None: ...

    @abstractmethod
    def _walk(self, prefix: str, recursive: bool) -> Iterator[Entry]: ...
