"""Reading a small table of any columns, in any format that a source's table may have."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from etl_lib.errors import UsageError
from etl_lib.settings import SourceSettings
from etl_lib.sources.tabular import json_lines, parquet, sheets
from etl_lib.sources.tabular.lines import NotText, is_spreadsheet, whole_content
from etl_lib.sources.tabular.tables import is_parquet
from etl_lib.sources.tree import Tree, list_source
from etl_lib.text.decoding import marked_encoding

MAX_ROWS, MAX_COLUMNS = 1_000_000, 200


def read_plain_table(uri: str, key: str) -> tuple[list[int], dict[str, list[str]]]:
    """Return each row's line or number, and each column's cells as text. One of the columns is named `key`."""
    tree = list_source(uri, SourceSettings(), None)
    if not (path := tree.list_file):
        raise UsageError(f"There is no file {uri}.")
    try:
        encoding = marked_encoding(tree.store.read(path, 0, 4))
        lines, columns = _read(replace(tree, settings=SourceSettings(encoding=encoding)), path, uri, key)
    except NotText as error:
        raise UsageError(f"{error.problem} Save it as CSV UTF-8.") from None
    if len(lines) > MAX_ROWS or len(columns) > MAX_COLUMNS:
        raise UsageError(f"{uri} may have at most {MAX_ROWS:,} rows and {MAX_COLUMNS} columns. Divide it.")
    if twice := [name for name, count in Counter(map(str.casefold, columns)).items() if count > 1]:
        raise UsageError(f"{uri} has two columns named {twice[0]}. Remove one.")
    return lines, columns


def _read(tree: Tree, path: str, uri: str, key: str) -> tuple[list[int], dict[str, list[str]]]:
    if is_parquet(path):
        columns = parquet.read_scalars(tree, path, MAX_ROWS + 1)
        return list(range(1, 1 + len(next(iter(columns.values()), ())))), columns
    if not is_spreadsheet(path) and json_lines.is_json(tree, path):
        return _from_objects(uri, json_lines.objects(tree, path, lambda row: key in map(str.lower, row)))
    return sheets.read_whole_sheet(uri, whole_content(tree, path, sheets.MAX_BYTES), key)


def _from_objects(uri: str, objects: Iterable[tuple[int, dict | None]]) -> tuple[list[int], dict[str, list[str]]]:
    lines, rows = [], []
    for line, row in islice(objects, MAX_ROWS + 1):
        if row is None or any(isinstance(value, list | dict) for value in row.values()):
            raise UsageError(f"{uri} line {line} is not an object of texts and numbers. Correct it.")
        lines.append(line)
        rows.append(row)
    names = list(dict.fromkeys(name for row in rows for name in row))[: MAX_COLUMNS + 1]
    return lines, {name: [json_lines.text_of(row.get(name, "")) for row in rows] for name in names}
