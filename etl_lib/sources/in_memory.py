"""A table in memory as a source. It is read as a Parquet list, beside a file for each cell of bytes.

None of it is written anywhere. The partition's `source` is a name that stays the same from build to build, and leads
nowhere between them.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from etl_lib.errors import UsageError
from etl_lib.sources.locating.names import AUDIO_EXTENSION
from etl_lib.storage import absolute
from etl_lib.storage.archives.parquet import holds_files
from etl_lib.storage.memory import IN_MEMORY, holding

_OF_PATHS, _WITH_AUDIO = "paths.parquet", "table.parquet"
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


@contextmanager
def table_as_source(data: Any, dataset: str, partition: str) -> Iterator[str]:
    """Yield a source that has the rows of `data`, which is anything that `pyarrow.table` accepts."""
    files: dict[str, pa.Buffer] = {}
    root = IN_MEMORY + xxhash.xxh3_64_hexdigest(f"{absolute(dataset)} {partition}".encode())
    try:
        table = pa.table(data)
        table = table.drop_columns(list(filter(_PANDAS_INDEX.fullmatch, table.column_names)))
        columns = [_as_paths(column, root, files) if holds_files(column.type) else column for column in table.columns]
        sink = pa.BufferOutputStream()
        # Packed, a cell that many rows share could pass the limit on how far a Parquet file may expand.
        pq.write_table(pa.table(columns, table.column_names), sink, compression="none", use_dictionary=False)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UsageError(
            f"The source, of type {type(data).__name__}, is neither a path nor a table that Arrow can hold "
            f"({error!s:.300}). Give each column one type, and paths as text. Give a Hugging Face dataset as "
            'data.with_format("arrow")[:].'
        ) from None
    name = _WITH_AUDIO if files else _OF_PATHS
    with holding(root, files | {name: sink.getvalue()}):
        yield f"{root}/{name}"


def is_table_of_paths(source: str) -> bool:
    """Tell whether a partition was built from a table whose audio is all in files, and so outlasts the table."""
    return source.startswith(IN_MEMORY) and source.endswith(f"/{_OF_PATHS}")


def _as_paths(column: pa.ChunkedArray, root: str, files: dict[str, pa.Buffer]) -> pa.StructArray:
    """Add each cell's bytes to `files`, and return the paths. A cell with no bytes keeps its own path.

    They come as a struct, so that a column of other bytes than the audio is not kept as text.
    """
    fields = dict(zip(column.type.names, column.flatten(), strict=True)) if pa.types.is_struct(column.type) else {}
    paths = fields["path"].cast(pa.string()).to_pylist() if "path" in fields else [None] * len(column)
    for row, cell in enumerate(fields.get("bytes", column)):
        if cell.is_valid:
            name = _file_name(paths[row], content := cell.as_buffer())
            files[name], paths[row] = content, f"{root}/{name}"
    return pa.StructArray.from_arrays([pa.array(paths, pa.string())], ["path"])


def _file_name(path: str | None, content: pa.Buffer) -> str:
    """Name a cell by its own path and content alone, so that no other row can change its name. Paths may repeat."""
    name = re.sub(r"(?s)^.*[/\\]|[\0-\x1f]", "", path or "").strip(". ")[-200:]
    stem = re.sub(f"{AUDIO_EXTENSION}$", "", name)
    return f"{stem}{'-' * bool(stem)}{xxhash.xxh3_64_hexdigest(content)}{name[len(stem) :]}"
