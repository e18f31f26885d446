"""Files that this process holds in memory, for as long as it builds from a table."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO, NoReturn

import pyarrow as pa
import xxhash

from etl_lib.errors import UsageError
from etl_lib.storage.store import Entry, Store

IN_MEMORY = "table://"

_held: dict[str, Mapping[str, pa.Buffer]] = {}  # by the store's root


@contextmanager
def holding(root: str, files: Mapping[str, pa.Buffer]) -> Iterator[None]:
    """Let the store at `root` have these files, until the block is left."""
    if _held.setdefault(root, files) is not files:
        raise UsageError("Another thread is building this partition from a table. Wait for it to finish.")
    try:
        yield
    finally:
        del _held[root]


class MemoryStore(Store):
    """This store has no folders, and can only be read. A file's stamp is a hash of its content."""

    def _content(self, path: str) -> pa.Buffer:
        if (content := _held.get(self.root, {}).get(path)) is None:
            raise FileNotFoundError(self.uri(path))
        return content

    def _read(self, path: str, start: int, end: int | None) -> bytes:
        return bytes(memoryview(self._content(path))[start:end])

    def _open(self, path: str) -> BinaryIO:
        return io.BytesIO(self._content(path))

    def _open_listed(self, path: str, size: int, stamp: int, whole: bool) -> BinaryIO:
        if _stamp(self._content(path)) != stamp:
            raise FileNotFoundError(self.uri(path))
        return self._open(path)

    def _size(self, path: str) -> int | None:
        content = _held.get(self.root, {}).get(path)
        return None if content is None else content.size

    def _walk(self, prefix: str, recursive: bool) -> Iterator[Entry]:
        files = {} if prefix else _held.get(self.root, {})
        return ((path, content.size, _stamp(content)) for path, content in files.items())

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(f"{self.root} is a source, and is only read.")

    _write = _write_stream = _delete = _refuse


def _stamp(content: pa.Buffer) -> int:
    return xxhash.xxh3_64_intdigest(content) >> 1  # stamps are signed
