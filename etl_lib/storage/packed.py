"""Unpacking gzip, bzip2 and xz, within a limit on how far it expands."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from etl_lib.errors import DataError

GZIP_MAGIC = b"\x1f\x8b"
# Manifests expand up to some tens of times. Only the same few bytes over and over expand several hundred times.
MAX_EXPANSION = 200
FREE_BYTES = 8 * 2**20  # so much may come of any file
_BLOCK = 2**20
_KINDS: dict[bytes, tuple[str, Callable[[BinaryIO], Any]]] = {
    GZIP_MAGIC: ("gzip", lambda file: gzip.GzipFile(fileobj=file, mode="rb")),
    rb"BZh\d1AY&SY": ("bzip2", bz2.BZ2File),
    rb"\xfd7zXZ\0": ("xz", lzma.LZMAFile),
}


def is_compressed(first: bytes) -> bool:
    return any(re.match(magic, first) for magic in _KINDS)


def too_far(uri: str) -> DataError:
    return DataError(
        f"{uri}: it expands more than {MAX_EXPANSION} times, which is the limit for a compressed file. "
        "If its content is as you meant it, store it uncompressed."
    )


def unpack(file: BinaryIO, uri: str, stored_size: int | None = None) -> Iterator[bytes]:
    """Yield the unpacked content, in blocks. `stored_size` is for a file that storage keeps compressed once more."""
    size, first = 0, file.read(16)
    file.seek(0)
    kind, opener = next((_KINDS[magic] for magic in _KINDS if re.match(magic, first)), _KINDS[GZIP_MAGIC])
    try:
        with opener(file) as packed:
            while block := packed.read(_BLOCK):
                size += len(block)
                if size > FREE_BYTES + MAX_EXPANSION * min(file.tell(), stored_size or file.tell()):
                    raise too_far(uri)
                yield block
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        # bz2 has no error of its own.
        if isinstance(error, OSError) and not (isinstance(error, gzip.BadGzipFile) or "Invalid data" in str(error)):
            raise
        raise DataError(f"{uri}: not a whole {kind} file ({error}). Copy it again.") from None
