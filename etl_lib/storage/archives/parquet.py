"""A Parquet table with files inside it, as Hugging Face stores audio. It is read as a compressed tar of those files.

The cell of the column `audio` whose path is `a.wav` has the URI `/data/train.parquet/audio/a.wav`.
"""

import re
import tarfile
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from etl_lib.storage.packed import FREE_BYTES, MAX_EXPANSION, too_far

MAGIC = b"PAR1"
_ROWS_AT_ONCE = 8


def holds_files(kind: pa.DataType) -> bool:
    """Tell whether a column has bytes, alone or beside a path."""
    if pa.types.is_struct(kind):
        return "bytes" in kind.names and holds_files(kind.field("bytes").type)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


class MemberNames:
    """This names a column's cells in turn: by their own file names, and by the row where that is absent or taken."""

    def __init__(self, column: str) -> None:
        self._folder, self._taken, self._row = re.sub(r"\W", "_", column) or "_", set[str](), 0

    def next(self, path: object) -> str:
        self._row += 1
        name = re.sub(r"(?s)^.*[/\\]|[\0-\x1f]", "", path if isinstance(path, str) else "").strip(". ")[-200:]
        while not name or name in self._taken:
            name = f"{self._row}-{name}".removesuffix("-")
        self._taken.add(name)
        return f"{self._folder}/{name}"


def as_tar(file: BinaryIO, uri: str) -> Iterator[bytes]:
    """Yield the blocks of a tar that holds each cell with bytes."""
    allowed = FREE_BYTES + MAX_EXPANSION * file.seek(0, 2)
    for name, content in _files(file, uri):
        if (allowed := allowed - len(content) - tarfile.BLOCKSIZE) < 0:
            raise too_far(uri)
        entry = tarfile.TarInfo(name)
        entry.size = len(content)
        yield entry.tobuf(tarfile.PAX_FORMAT, "utf-8") + content + bytes(-len(content) % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _files(file: BinaryIO, uri: str) -> Iterator[tuple[str, bytes]]:
    import pyarrow.parquet as pq  # parsing a DAG should not pay for it

    from etl_lib.storage.parquet import parsing, read_tables

    with parsing(uri):
        schema = pq.ParquetFile(file).schema_arrow
    for column, kind in {field.name: field.type for field in schema if holds_files(field.type)}.items():
        names, path = MemberNames(column), f"{column}.path"
        wanted = [f"{column}.bytes", path] if pa.types.is_struct(kind) else [column]
        for table in read_tables(file, uri, wanted, _ROWS_AT_ONCE):
            for row in table.to_pylist():
                name = names.next(row.get(path))
                if (content := row.get(wanted[0])) is not None:
                    yield name, content
