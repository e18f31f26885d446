"""Any fsspec file system. Writes are as atomic as that system makes them."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO

import fsspec

from etl_lib.errors import UsageError
from etl_lib.storage.store import Bytes, Entry, Store
from etl_lib.storage.streamed import open_streamed


def silence_limit() -> float:
    """Return the seconds after which a request with no answer is tried again."""
    return float(os.environ.get("SPEECH_ETL_STORAGE_TIMEOUT", 60))


class RemoteStore(Store):
    parallel_requests = 32
    key: str | None = None  # credentials, for a process that serves several accounts and so cannot use a variable

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        # Asked for at each use: fsspec keeps one instance a process, and an instance does not survive a fork.
        protocol = self.root.partition("://")[0]
        try:
            return fsspec.filesystem(protocol, use_listings_cache=False)
        except (ValueError, ImportError) as error:
            raise UsageError(f"{self.root}: {error}. Give a folder, or a gs:// or s3:// URI.") from None

    def _read(self, path: str, start: int, end: int | None) -> bytes:
        return self.fs.cat_file(self.uri(path), start=start or None, end=end)

    def _open(self, path: str) -> BinaryIO:
        return open_streamed(partial(self._read, path), self.fs.size(self.uri(path)))

    @contextmanager
    def _open_listed(self, path: str, size: int, stamp: int, whole: bool) -> Iterator[BinaryIO]:
        with io.BytesIO(self._read(path, 0, None)) if whole else self._open(path) as file:
            yield file
        if self._stamp(self.uri(path)) != stamp:
            raise FileNotFoundError(self.uri(path))

    def _stamp(self, uri: str) -> int:
        return int(self.fs.modified(uri).timestamp() * 1e9)

    def _write(self, path: str, chunks: tuple[Bytes, ...], replace: bool) -> None:
        # In one call: an exception inside `with fs.open(path, "wb")` would commit the part written so far.
        content = chunks[0] if len(chunks) == 1 else b"".join(chunks)
        self.fs.pipe_file(self.uri(path), content, mode="overwrite" if replace else "create")

    def _write_stream(self, path: str, chunks: Iterable[Bytes], may_hold: int) -> None:
        chunks, start = iter(chunks), io.BytesIO()
        while start.tell() <= may_hold:
            if (chunk := next(chunks, None)) is None:
                return self._write(path, (start.getbuffer(),), replace=True)
            start.write(chunk)
        with tempfile.NamedTemporaryFile(prefix="speech-etl-") as file:
            file.write(start.getbuffer())
            start.close()
            file.writelines(chunks)
            file.flush()
            self.fs.put_file(file.name, self.uri(path))

    def _delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file(self.uri(path))

    def _size(self, path: str) -> int | None:
        with suppress(FileNotFoundError):
            info = self.fs.info(self.uri(path))
            if info["type"] == "file":
                return info["size"]
        return None

    def _walk(self, prefix: str, recursive: bool) -> Iterator[Entry]:
        folder = self.fs._strip_protocol(self.uri(prefix)).rstrip("/") + "/"
        for name, info in self.fs.find(folder, maxdepth=None if recursive else 1, detail=True).items():
            if name.startswith(folder):
                yield prefix + name.removeprefix(folder), info["size"], self._stamp(name)
