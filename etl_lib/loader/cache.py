"""A local copy of the records read so far.

Each shard has a sparse file, with records at their own offsets. A record's checksums tell whether it is there, so the
cache needs no index and no lock: processes may share it, and a hole, a torn write or damage is only a miss.
"""

import logging
import os
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack

import xxhash

from etl_lib.storage import Bytes

log = logging.getLogger(__name__)


class RecordCache:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._writable = True

    def path(self, uri: str) -> str:
        # A shard's name is unique and never written twice, so nothing here goes stale.
        return os.path.join(self.folder, f"{xxhash.xxh3_128_hexdigest(uri.encode())}.records")

    def write(self, uri: str, offset: int, record: Bytes) -> None:
        if not self._writable:
            return
        try:
            os.makedirs(self.folder, exist_ok=True)
            descriptor = os.open(self.path(uri), os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                os.pwrite(descriptor, record, offset)
            finally:
                os.close(descriptor)
        except OSError as error:
            self._writable = False  # a full disk should slow training, not end it
            log.warning("The cache in %s takes no more records: %s.", self.folder, error.strerror)


class PassingCache(RecordCache):
    """For one process. Its files have no names, so they go with the process, however that ends."""

    def __init__(self, uris: Iterable[str], files: ExitStack) -> None:
        super().__init__(tempfile.gettempdir())
        self._files = {uri: files.enter_context(tempfile.TemporaryFile()) for uri in uris}  # noqa: SIM115

    def path(self, uri: str) -> str:
        return f"/dev/fd/{self._files[uri].fileno()}"
