"""An archive's table of contents, and the file in which a dataset keeps it so as not to open the archive again.

The file holds the archive's texts, then the table in Arrow's format, then `_TRAILER`.
"""

import io
import struct
from collections.abc import Callable
from typing import BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.ipc
import xxhash

from etl_lib.storage.archives.formats import BLOCK, Member

_REVISION = 2
# The revision; the archive's size, stamp and whether it can be read in place; the texts' length; the two checksums.
_TRAILER = struct.Struct("<Bqq?qQQ")
_TABLE = pa.schema([("hash", pa.uint64()), ("path", pa.string()), *((name, pa.int64()) for name in Member._fields)])


class Contents:
    def __init__(self, table: pa.Table, in_place: bool) -> None:
        self.table, self.in_place = table, in_place
        self._hashes, self._paths = np.asarray(table["hash"]), table["path"]
        self._columns = [np.asarray(table[name]) for name in Member._fields]

    def get(self, path: str) -> Member | None:
        wanted = np.uint64(_hash(path))
        for row in range(self._hashes.searchsorted(wanted), self._hashes.searchsorted(wanted, "right")):
            if self._paths[row].as_py() == path:
                return Member(*(int(column[row]) for column in self._columns))
        return None

    @classmethod
    def read(cls, file: BinaryIO, size: int, stamp: int, texts: Callable[[bytes], object] | None) -> Self | None:
        """Read the contents.

        Return None if the file is damaged, or of another archive than one of this size and stamp.
        """
        if (end := file.seek(0, io.SEEK_END) - _TRAILER.size) < 0:
            return None
        file.seek(end)
        *identity, in_place, length, texts_checksum, checksum = _TRAILER.unpack(file.read(_TRAILER.size))
        if identity != [_REVISION, size, stamp] or not 0 <= length < end:
            return None
        file.seek(length)
        if xxhash.xxh3_64_intdigest(table := file.read(end - length), in_place) != checksum:
            return None
        if texts and _checksum(file, length, texts) != texts_checksum:
            return None
        return cls(pyarrow.ipc.open_stream(table).read_all(), in_place)


def write_contents(file: BinaryIO, members: dict[str, Member], size: int, stamp: int, in_place: bool) -> None:
    """Complete a file that holds the texts."""
    length = file.tell()
    texts_checksum = _checksum(file, length, len)
    numbers = np.array(list(members.values()), np.int64).reshape(-1, len(Member._fields))
    rows = pa.table([list(map(_hash, members)), list(members), *numbers.T], schema=_TABLE).sort_by("hash")
    table = io.BytesIO()
    with pyarrow.ipc.new_stream(table, _TABLE, options=pyarrow.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(rows)
    checksum = xxhash.xxh3_64_intdigest(table.getvalue(), in_place)
    file.write(table.getvalue() + _TRAILER.pack(_REVISION, size, stamp, in_place, length, texts_checksum, checksum))


def _checksum(file: BinaryIO, length: int, notice: Callable[[bytes], object]) -> int:
    checksum = xxhash.xxh3_64()
    file.seek(0)
    for start in range(0, length, BLOCK):
        checksum.update(block := file.read(min(BLOCK, length - start)))
        notice(block)
    return checksum.intdigest()


def _hash(path: str) -> int:
    return xxhash.xxh3_64_intdigest(path.encode())
