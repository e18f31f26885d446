"""A store in which an archive is a folder, so that whatever reads a source needs no code for archives."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, NoReturn

import pyarrow.compute as pc

from etl_lib.errors import UsageError
from etl_lib.storage import Store, open_store
from etl_lib.storage.archives.reader import Archives
from etl_lib.storage.store import Entry

_SMALL_BYTES = 2**20


def open_folder(uri: str, archives: Archives) -> Store:
    """Do as `open_store` does, for a folder that may be an archive or lie in one."""
    store = open_store(uri)
    return ArchiveStore(store, archives) if archives.find(store.root) else store


class ArchiveStore(Store):
    """This store can only be read.

    A listing shows an archive below the root as one file, but its members can be read.
    """

    def __init__(self, plain: Store, archives: Archives) -> None:
        super().__init__(plain.root)
        self._plain, self.archives, self.parallel_requests = plain, archives, plain.parallel_requests

    def packed_size(self, path: str) -> int | None:
        return None if self.archives.find(self.uri(path)) else self._plain.packed_size(path)

    def _member(self, path: str, whole: bool, listed: tuple[int, int] | None = None) -> BinaryIO | None:
        """Find the member that the path names. Return None if it leads into no archive."""
        if not (found := self.archives.find(self.uri(path))):
            return None
        member = self.archives.member(*found)
        if not member or listed not in (None, (member.size, member.stamp)):
            raise FileNotFoundError(self.uri(path))
        return self.archives.open(found[0], member, whole or member.size <= _SMALL_BYTES)

    def _read(self, path: str, start: int, end: int | None) -> bytes:
        if not (file := self._member(path, whole=False)):
            return self._plain._read(path, start, end)
        with file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def _open(self, path: str) -> BinaryIO:
        return self._member(path, whole=False) or self._plain._open(path)

    def _open_listed(self, path: str, size: int, stamp: int, whole: bool) -> AbstractContextManager[BinaryIO]:
        return self._member(path, whole, (size, stamp)) or self._plain._open_listed(path, size, stamp, whole)

    def _size(self, path: str) -> int | None:
        if not (found := self.archives.find(self.uri(path))):
            return self._plain._size(path)
        member = self.archives.member(*found) if found[1] else None
        return member.size if member else None

    def _walk(self, prefix: str, recursive: bool) -> Iterator[Entry]:
        if not (found := self.archives.find(self.uri(prefix))):
            yield from self._plain._walk(prefix, recursive)
            return
        archive, folder = found[0], found[1].removesuffix("/") + "/" if found[1] else ""
        [members] = self.archives.files([archive])
        members = members.filter(pc.starts_with(members["path"], folder))
        for page in members.to_batches(2**16):
            for path, size, stamp in zip(*page.to_pydict().values(), strict=True):
                if recursive or "/" not in path[len(folder) :]:
                    yield prefix + path[len(folder) :], size, stamp

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(f"{self.root} is a source, and is only read.")

    _write = _write_stream = _delete = _refuse
