"""Any list of audio and transcripts: CSV, TSV, JSON, Parquet, a spreadsheet, or lines of a name and a text."""

import re
from collections.abc import Iterator, Sequence

from etl_lib.errors import DataError
from etl_lib.sources.listed import Listed
from etl_lib.sources.locating.names import AUDIO_EXTENSION, TIMED_EXTENSION
from etl_lib.sources.tabular import headers
from etl_lib.sources.tabular.delimited import find_header
from etl_lib.sources.tabular.json_lines import JSON_NAME, parse
from etl_lib.sources.tabular.lines import files_that_fit, head
from etl_lib.sources.tabular.parquet import schema_of
from etl_lib.sources.tabular.tables import is_parquet, lists_by_content, read_table
from etl_lib.sources.tabular.time_units import in_seconds
from etl_lib.sources.tree import Tree

SIGN = (
    "metadata.csv, .tsv, .jsonl, .parquet, .xlsx or .ods, or any file that lists audio by path or name, with its text "
    "(source.audio_column and source.text_column name unusual columns)"
)
USUAL = "^$"
METADATA = r"(?i)(^|/)metadata\.((csv|tsv|jsonl)(\.gz)?|parquet)$"
_SPREADSHEET_METADATA = r"(?i)(^|/)metadata\.(xlsx|ods)$"  # less sure, since a CSV is often saved from one
_EXTENSION = r"\.((csv|tsv|jsonl|ndjson|json)(\.gz)?|parquet)$"


def find(tree: Tree) -> list[str]:
    if tree.list_file:
        return (
            []
            if re.search(rf"(?i){AUDIO_EXTENSION}$|{TIMED_EXTENSION}|\.(zip|tar|tgz|tar\.gz)$", tree.list_file)
            else [tree.list_file]
        )
    named = tree.lists(METADATA)
    others = set(tree.lists(f"(?i){_EXTENSION}")).difference(named)
    if tree.settings.lists:
        return sorted({*named, *files_that_fit(tree, others, lambda path: _has_columns(tree, path)), *guess(tree)})
    # A folder's metadata file speaks for all that lies below it.
    folders = tuple(path.rpartition("/")[0] + "/" * ("/" in path) for path in named)
    others = {path for path in others if not path.startswith(folders)}
    return sorted([*named, *files_that_fit(tree, others, lambda path: _has_columns(tree, path))])


def guess(tree: Tree) -> list[str]:
    return tree.lists(_SPREADSHEET_METADATA) or lists_by_content(tree)


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    return (Listed(in_seconds(tree, read_table(tree, path)), path) for path in found)


def _has_columns(tree: Tree, path: str) -> bool:
    if is_parquet(path):
        try:
            names = schema_of(tree, path).names
        except DataError:
            return False
    elif re.search(JSON_NAME, path):
        names = [name for line in head(tree, path) for name in parse(line) or ()]
    else:
        names = find_header(head(tree, path), tree.settings).names
    return headers.is_header(names, tree.settings)
