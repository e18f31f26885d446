"""A local or mounted folder. fsspec's own local writes are not atomic, so this goes to the operating system."""

import errno
import logging
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from etl_lib.errors import DataError, StorageError
from etl_lib.storage.store import Bytes, Entry, Store

log = logging.getLogger(__name__)

_ABSENT = (FileNotFoundError, NotADirectoryError)

# Links may lead to a folder by several paths, and each lists it again. Where such folders hold more links, the paths
# multiply without end. So a listing may repeat this many names, and this many times those that it has met only once.
MAX_REPEATED_NAMES, MAX_REPEATS = 50_000, 10


class FolderStore(Store):
    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        with super().open(path) as file:
            size = os.fstat(file.fileno()).st_size
            yield file
            if os.fstat(file.fileno()).st_size < size:
                raise StorageError(f"{self.uri(path)} was cut short while it was being read. Try again.")

    @contextmanager
    def deleting(self, path: str) -> Iterator[None]:
        """Hide a file at once, and delete it on leaving. An exception puts it back. This needs no room on the disk."""
        target = self.uri(path)
        hidden = os.path.join(os.path.dirname(target), _draft_name())
        with self.faults("delete", path), suppress(*_ABSENT):
            os.rename(target, hidden)
        try:
            yield
        except BaseException:
            with self.faults("restore", path), suppress(*_ABSENT):
                os.rename(hidden, target)
            raise
        with self.faults("delete", path), suppress(*_ABSENT):
            os.unlink(hidden)

    def release(self, path: str) -> None:
        # Only a hint, and macOS has none. Without it, a large build pushes everything else out of the page cache.
        with suppress(OSError, AttributeError), self._open(path) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _read(self, path: str, start: int, end: int | None) -> bytes:
        with self._open(path) as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def _open(self, path: str) -> BinaryIO:
        try:
            return open(self.uri(path), "rb")
        except NotADirectoryError:
            raise FileNotFoundError(self.uri(path)) from None

    @contextmanager
    def _open_listed(self, path: str, size: int, stamp: int, whole: bool) -> Iterator[BinaryIO]:
        with self._open(path) as file:
            before = os.fstat(file.fileno())
            if (before.st_size, before.st_mtime_ns) != (size, stamp):
                raise FileNotFoundError(self.uri(path))
            yield file
            # Any write moves the ctime, even one whose mtime is then put back.
            if os.fstat(file.fileno()).st_ctime_ns != before.st_ctime_ns:
                raise FileNotFoundError(self.uri(path))

    def _write(self, path: str, chunks: Iterable[Bytes], replace: bool) -> None:
        target = self.uri(path)
        folder = os.path.dirname(target)
        with suppress(FileExistsError):  # a file in the folder's place: opening the draft says so
            os.makedirs(folder, exist_ok=True)
        draft = os.path.join(folder, _draft_name())
        try:
            with open(draft, "wb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            # A hard link, unlike a rename, fails if its name is taken.
            (os.replace if replace else os.link)(draft, target)
        finally:
            with suppress(*_ABSENT):
                os.unlink(draft)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _write_stream(self, path: str, chunks: Iterable[Bytes], may_hold: int = 0) -> None:
        self._write(path, chunks, replace=True)

    def _delete(self, path: str) -> None:
        with suppress(*_ABSENT):
            os.unlink(self.uri(path))

    def _size(self, path: str) -> int | None:
        with suppress(*_ABSENT):
            status = os.stat(self.uri(path))
            if stat.S_ISREG(status.st_mode):
                return status.st_size
        return None

    def _walk(self, prefix: str, recursive: bool) -> Iterator[Entry]:
        # Links are followed, since corpora are often assembled from them; `above` stops a link to a parent.
        pending: list[tuple[str, frozenset[tuple[int, int]]]] = [(prefix, frozenset())]
        seen: set[tuple[int, int]] = set()
        allowance = MAX_REPEATED_NAMES
        while pending:
            prefix, above = pending.pop()
            try:
                status = os.stat(self.uri(prefix))
                if (identity := (status.st_dev, status.st_ino)) in above:
                    continue
                entries = os.scandir(self.uri(prefix))
            except _ABSENT:
                continue
            cost = 1 if identity in seen else -MAX_REPEATS
            seen.add(identity)
            with entries:  # one at a time: a folder may hold millions, and each keeps its status
                for entry in entries:
                    if (allowance := allowance - cost) < 0:
                        raise DataError(
                            f"{self.root}: its symbolic links lead to the same folders again and again, such as to "
                            f"{os.path.realpath(self.uri(prefix))}. Links may repeat {MAX_REPEATED_NAMES:,} names, "
                            f"and {MAX_REPEATS} more for each real one. Remove those links, or give a folder "
                            "without them."
                        )
                    if not entry.name.isascii() and not _is_text(entry.name):
                        log.warning("Skipped %r: its name is not UTF-8.", entry.path)
                    elif entry.is_symlink() and not os.path.exists(entry.path):
                        continue  # it leads nowhere, or to itself
                    elif entry.is_file():
                        try:
                            status = entry.stat()
                        except FileNotFoundError:
                            continue
                        yield prefix + entry.name, status.st_size, status.st_mtime_ns
                    elif recursive and entry.is_dir() and entry.name != "lost+found":
                        pending.append((f"{prefix}{entry.name}/", above | {identity}))


def is_full(error: StorageError) -> bool:
    """Tell whether the cause was a lack of room: on the disk, in a quota, or under a limit on the size of files."""
    return getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _draft_name() -> str:
    return f".{uuid.uuid4().hex}.tmp"


def _is_text(name: str) -> bool:
    return not any("\udc80" <= character <= "\udcff" for character in name)
