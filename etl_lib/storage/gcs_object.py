"""Reading one object on GCS: all of its content, or an error.

An object with `Content-Encoding: gzip`, as `gsutil cp -z` leaves it, reads as its unpacked content. Its size in the
metadata and any range count the stored bytes, and GCS ignores a range when it unpacks the object itself. So such an
object is always fetched whole. See https://cloud.google.com/storage/docs/transcoding.
"""

import base64
import errno
import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import google_crc32c

from etl_lib.errors import DataError
from etl_lib.storage.packed import unpack
from etl_lib.storage.streamed import open_streamed

_STORED_ENCODING = "X-Goog-Stored-Content-Encoding"


@dataclass(frozen=True)
class GcsObject:
    fs: Any  # a gcsfs file system that leaves answers as they were sent
    uri: str
    generation: str | None = None  # by default, the one that is current at each request

    def read(self, start: int, end: int | None) -> bytes:
        if end is not None and end <= start:
            return b""
        if (start or end) and (content := self._plain_range(start, end)) is not None:
            return content
        blocks, position = [], 0
        for block in self._content():
            blocks.append(block[max(0, start - position) : None if end is None else end - position])
            position += len(block)
            if end is not None and position >= end:
                break
        return b"".join(blocks)

    def open(self) -> BinaryIO:
        metadata = self._metadata()
        pinned = replace(self, generation=metadata["generation"])  # or parts of two uploads could be joined
        if not self._is_gzip(metadata.get("contentEncoding")):
            return open_streamed(pinned._read_again, int(metadata.get("size", 0)))
        with ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            file.writelines(pinned._content())
            file.seek(0)
            on_failure.pop_all()
        return file

    def size(self) -> int:
        metadata = self._metadata()
        if self._is_gzip(metadata.get("contentEncoding")):
            return sum(map(len, self._content()))
        return int(metadata.get("size", 0))

    def packed_size(self) -> int | None:
        metadata = self._metadata()
        return int(metadata.get("size", 0)) if self._is_gzip(metadata.get("contentEncoding")) else None

    def _read_again(self, start: int, end: int) -> bytes:
        try:
            return self.read(start, end)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "it was replaced or removed while it was being read") from None

    def _metadata(self) -> dict[str, Any]:
        # gcsfs's `info` also lists the path, in case it is a folder: two requests.
        bucket, _, name = self.uri.removeprefix("gs://").partition("/")
        return self.fs.call("GET", "b/{}/o/{}", bucket, name, json_out=True, generation=self.generation)

    def _get(self, **headers: str) -> tuple[Any, bytes]:
        url = self.fs.url(self.uri, generation=self.generation)
        return self.fs.call("GET", url, headers={"Accept-Encoding": "gzip", **headers})

    def _plain_range(self, start: int, end: int | None) -> bytes | None:
        """Read a range, or return None if the object turns out to be compressed."""
        try:
            headers, content = self._get(Range=f"bytes={start}-{'' if end is None else end - 1}")
        except Exception as error:
            if getattr(error, "code", None) != 416:
                raise
            return b"" if self.packed_size() is None else None  # the range starts past the stored bytes
        if self._is_gzip(headers.get(_STORED_ENCODING)) or self._is_gzip(headers.get("Content-Encoding")):
            return None
        if size := re.search(r"/(\d+)$", headers.get("Content-Range", "")):
            due = min(end or int(size[1]), int(size[1])) - start
            if len(content) != due:
                raise OSError(f"{len(content):,} bytes came from byte {start:,} on, where {due:,} were due")
        return content

    def _content(self) -> Iterator[bytes]:
        headers, content = self._get()
        # For some content types GCS unpacks an object even though gzip is accepted. Its checksum is then of no use.
        packed = self._is_gzip(headers.get("Content-Encoding"))
        stated = re.search(r"crc32c=([\w+/=]+)", ",".join(headers.getall("X-Goog-Hash", ())))
        as_stored = packed == self._is_gzip(headers.get(_STORED_ENCODING))
        if stated and as_stored and int.from_bytes(base64.b64decode(stated[1])) != google_crc32c.value(content):
            raise OSError("the answer was cut short or damaged on the way")
        return unpack(io.BytesIO(content), self.uri) if packed else iter([content])

    def _is_gzip(self, encoding: str | None) -> bool:
        # Other values, such as a mistaken "utf-8", say nothing about the bytes.
        packings = re.findall(r"gzip|deflate|compress|zstd|\bbr\b", (encoding or "").lower())
        if packings not in ([], ["gzip"]):
            raise DataError(f"{self.uri} has Content-Encoding: {encoding}. Upload it plain, or with gzip alone.")
        return bool(packings)
