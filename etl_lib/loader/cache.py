"""Provides a local copy of the records read so far.

Each shard has a sparse file, with records at their own offsets. A record's checksums tell whether it is there, so the
cache needs no index and no lock: processes may share it, and a hole, a torn write or damage is only a miss.
"""

import logging
import math
import os
import tempfile
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import xxhash

from etl_lib.records.framing import HEADER
from etl_lib.storage import Bytes

log = logging.getLogger(__name__)

_MEASURES = 100  # times that a process measures the folder while it fills it, to see what others have added
_BLOCK = 4096  # a record may take up this much more than its length
_HOLE = bytes(HEADER.size)  # what a sparse file has in place of a header that was never written

_writing = threading.Lock()  # or several threads would each take the last of the room
os.register_at_fork(before=_writing.acquire, after_in_parent=_writing.release, after_in_child=_writing.release)


class RecordCache:
    """Keeps records in a folder.

    At its limit it deletes the files of shards that are not `in_use`, and then takes no more.

    Every epoch reads every record, so to swap one record in use for another would gain nothing.
    """

    def __init__(self, folder: str, most_bytes: float = math.inf, in_use: Iterable[str] = ()) -> None:
        self.folder, self._most_bytes = folder, most_bytes
        self._writable, self._room = True, 0.0
        self._measurer: tuple[int, int] | None = None  # the process and the object that measured `_room`
        self._in_use = set(map(self.path, in_use)) if most_bytes < math.inf else set()

    def path(self, uri: str) -> str:
        # A shard's name is unique and never written twice, so nothing here goes stale.
        return os.path.join(self.folder, f"{xxhash.xxh3_128_hexdigest(uri.encode())}.records")

    def read(self, uri: str, offsets: Sequence[int], lengths: Sequence[int]) -> list[bytes]:
        """Read some records of a shard, unchecked. One that was never written is empty."""
        try:
            with open(self.path(uri), "rb", buffering=0) as file:
                found = [os.pread(file.fileno(), size, at) for at, size in zip(offsets, lengths, strict=True)]
        except OSError:
            return [b""] * len(offsets)
        return [b"" if record.startswith(_HOLE) else record for record in found]

    def write(self, uri: str, offset: int, record: Bytes) -> None:
        with _writing:
            if self._writable:
                self._write(uri, offset, record)

    def _write(self, uri: str, offset: int, record: Bytes) -> None:
        try:
            os.makedirs(self.folder, exist_ok=True)
            if not self._make_room(len(record) + _BLOCK):
                self._writable = False
                log.info("The cache in %s is full. Other records are read from storage.", self.folder)
                return
            descriptor = os.open(self.path(uri), os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                os.pwrite(descriptor, record, offset)
            finally:
                os.close(descriptor)
        except OSError as error:
            self._writable = False  # a full disk should slow training, not end it
            log.warning("The cache in %s takes no more records: %s.", self.folder, error.strerror)

    def _make_room(self, size: int) -> bool:
        if self._most_bytes == math.inf:
            return True
        if self._room < size or self._measurer != (os.getpid(), id(self)):  # a copy must not spend the same room
            self._measurer = os.getpid(), id(self)
            files = {}
            for path in Path(self.folder).glob(32 * "[0-9a-f]" + ".records"):
                with suppress(FileNotFoundError):  # another process deleted it
                    files[str(path)] = path.stat()
            free = self._most_bytes - sum(512 * status.st_blocks for status in files.values())
            wanted = max(size, self._most_bytes / _MEASURES)
            for name in sorted(files.keys() - self._in_use, key=lambda name: files[name].st_mtime):
                if free < wanted:
                    Path(name).unlink(missing_ok=True)
                    free += 512 * files[name].st_blocks
            self._room = min(free, wanted)
        self._room -= size
        return self._room >= 0


class TemporaryCache(RecordCache):
    """Keeps records for one process. Its files have no names, so they go with the process, however that ends."""

    def __init__(self, uris: Iterable[str], files: ExitStack) -> None:
        super().__init__(tempfile.gettempdir())
        self._files = {uri: files.enter_context(tempfile.TemporaryFile()) for uri in uris}  # noqa: SIM115

    def path(self, uri: str) -> str:
        return f"/dev/fd/{self._files[uri].fileno()}"
