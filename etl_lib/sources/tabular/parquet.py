"""A Parquet table of transcripts, with the paths of their audio or the audio itself."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl_lib.arrow import TEXT, Column, join, texts
from etl_lib.errors import DataError
from etl_lib.sources import kept
from etl_lib.sources.tabular import headers
from etl_lib.sources.tabular.csv_rows import HEAD_LINES
from etl_lib.sources.tree import Tree
from etl_lib.storage.archives.parquet import MemberNames, holds_files
from etl_lib.storage.parquet import parsing, read_tables
from etl_lib.storage.streamed import RangedFile

_MAX_FOOTER_BYTES = 2**26
_FIRST_FILES = 4  # that show whether a column of bytes has any
_BATCH_ROWS = 2**13


def schema_of(tree: Tree, path: str) -> pa.Schema:
    """Read the schema from the footer alone: the file may be huge, and of no use."""
    size = tree.store.size(path) or 0
    with tree.store.faults("read", path):
        length = int.from_bytes(tree.store.read(path, max(0, size - 8), size)[:4], "little")
        footer = tree.store.read(path, max(0, size - 8 - min(length, _MAX_FOOTER_BYTES)), size)
    with parsing(tree.store.uri(path)):
        return pq.ParquetFile(pa.BufferReader(b"PAR1" + footer)).schema_arrow


def parquet_head(tree: Tree, path: str) -> headers.Head:
    """Read the first rows. A column that is not text or numbers has blank cells."""
    schema = schema_of(tree, path)
    scalars = [field.name for field in schema if _is_scalar(field.type) and schema.names.count(field.name) == 1]
    first = next(_tables(tree, path, scalars, HEAD_LINES), pa.table({}))
    cells = pa.table({name: _as_text(first[name], name) for name in first.column_names}).to_pylist()
    return headers.Head(schema.names, [[row.get(name) or "" for name in schema.names] for row in cells])


def read_scalars(tree: Tree, path: str, rows: int) -> dict[str, list[str]]:
    """Return at least the first `rows` cells of every column, as text. Raises DataError for a column of lists."""
    columns: dict[str, list[str]] = {
        name: [] for name in schema_of(tree, path).names if not name.startswith("__index_")
    }
    for table in _tables(tree, path, list(columns), 10_000):
        for name, cells in columns.items():
            cells += pc.fill_null(_as_text(table[name], f"{tree.store.uri(path)}: {name}"), "").to_pylist()
        if any(len(cells) >= rows for cells in columns.values()):
            break
    return columns


def read_parquet(tree: Tree, path: str) -> Iterator[pa.Table]:
    schema, uri = schema_of(tree, path), tree.store.uri(path)
    header = schema.names
    places = headers.require(header, tree.settings, uri)
    names = {cell: header[place] for cell, place in places.items()}
    chosen = kept.choose(tree, path, header, set(places.values()))
    others = {key: place for key, place in chosen.items() if _is_scalar(schema.types[place])}
    kind, audio = schema.field(names["audio"]).type, names["audio"]
    members = MemberNames(audio) if _has_audio_inside(tree, path, audio, kind) else None
    if pa.types.is_struct(kind) and "path" in kind.names:
        names["audio"] += ".path"
    elif members:
        del names["audio"]
    first = 1
    for table in _tables(
        tree, path, sorted({*names.values(), *(header[place] for place in others.values())}), _BATCH_ROWS
    ):
        cells = {cell: _as_text(table[name], f"{uri}: the column {name}") for cell, name in names.items()}
        if members:
            paths = table[names["audio"]].to_pylist() if "audio" in names else [None] * len(table)
            cells["audio"] = join(f"{uri}/", texts(map(members.next, paths)))
        for key, place in others.items():
            name = header[place]
            column = table[table.schema.get_all_field_indices(name)[header[:place].count(name)]]  # a name may repeat
            cells[key] = _as_text(column, f"{uri}: the column {name}")
        yield pa.table(cells | {"origin": join(f"{path} row ", pa.array(np.arange(len(table)) + first))})
        first += len(table)


def _tables(tree: Tree, path: str, columns: list[str], rows: int) -> Iterator[pa.Table]:
    def read(start: int, end: int) -> bytes:
        with tree.store.faults("read", path):  # a file that has gone must not be taken for a damaged one
            return tree.store.read(path, start, end)

    return read_tables(RangedFile(read, tree.store.size(path) or 0), tree.store.uri(path), columns, rows)


def _has_audio_inside(tree: Tree, path: str, column: str, kind: pa.DataType) -> bool:
    """Tell whether the table holds its audio.

    Where the source has audio files too, the paths beside the bytes are taken to mean those.
    """
    fields = set(kind.names) if pa.types.is_struct(kind) else set()
    if "path" in fields and (tree.settings.audio_root or tree.audio_count):
        return False
    if holds_files(kind):
        first = next(_tables(tree, path, [f"{column}.bytes" if fields else column], _FIRST_FILES), None)
        if first is None or first[0].null_count == len(first):
            return False
    elif "array" not in fields:
        return False
    if not holds_files(kind) or tree.archives.find(tree.store.uri(path)):
        remedy = "Unpack its archive" if holds_files(kind) else "Save its arrays of samples as files, and list those"
        raise DataError(f"{tree.store.uri(path)}: the audio is inside the table, where it is not read. {remedy}.")
    return True


def _is_scalar(kind: pa.DataType) -> bool:
    """Tell whether the type is text, a number, a truth value or a time."""
    if pa.types.is_dictionary(kind):
        return _is_scalar(kind.value_type)
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
    return is_text or pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)


def _as_text(column: Column, where: str) -> Column:
    try:
        if pa.types.is_floating(column.type):  # pandas writes NaN for an empty cell
            column = pc.if_else(pc.is_nan(column), None, column)
        return pc.utf8_trim_whitespace(column.cast(TEXT))
    except pa.ArrowException:
        raise DataError(f"{where} holds {column.type}, not text or numbers. Convert it, or choose another.") from None
