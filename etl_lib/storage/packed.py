"""Unpacking gzip, within a limit on how far it expands."""

import gzip
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from etl_lib.errors import DataError

GZIP_MAGIC = b"\x1f\x8b"
# Manifests expand up to some tens of times. Only the same few bytes over and over expand several hundred times.
MAX_EXPANSION = 200
FREE_BYTES = 8 * 2**20  # so much may come of any file
_BLOCK = 2**20


def unpack(file: BinaryIO, uri: str, stored_size: int | None = None) -> Iterator[bytes]:
    """The content, in blocks. `stored_size` is for a file that storage keeps compressed once more."""
    size = 0
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as packed:
            while block := packed.read(_BLOCK):
                size += len(block)
                if size > FREE_BYTES + MAX_EXPANSION * min(file.tell(), stored_size or file.tell()):
                    raise DataError(
                        f"{uri}: it expands more than {MAX_EXPANSION} times, which is the limit for gzip. "
                        "If its content is as you meant it, store it uncompressed."
                    )
                yield block
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{uri}: not a whole gzip file ({error}). Copy it again.") from None
