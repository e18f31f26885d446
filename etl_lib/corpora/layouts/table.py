"""Any table with a column of audio paths and one of transcripts: CSV, TSV, JSON Lines or Parquet."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from etl_lib.corpora import headers, kept
from etl_lib.corpora.columns import put, texts
from etl_lib.corpora.delimited import find_header, read_delimited
from etl_lib.corpora.json_lines import JSON_NAME, parse, read_json_table
from etl_lib.corpora.lines import head, sniff
from etl_lib.corpora.listed import KEPT, Listed, from_list
from etl_lib.corpora.parquet import read_parquet, schema_of
from etl_lib.corpora.time_units import in_seconds
from etl_lib.corpora.tree import AUDIO_EXTENSION, Tree
from etl_lib.errors import DataError
from etl_lib.text import cells

SIGN = (
    "metadata.csv, .tsv, .jsonl or .parquet, or other such files with columns for the audio and the text "
    "(source.audio_column and source.text_column name unusual ones)"
)
_EXTENSION = r"\.((csv|tsv|jsonl|ndjson|json)(\.gz)?|parquet)$"
_OWN_COLUMNS = {"id", "audio", "subset", "channel"}  # a manifest that this product wrote


def find(tree: Tree) -> list[str]:
    if tree.list_file:
        return (
            []
            if re.search(rf"(?i){AUDIO_EXTENSION}$|\.(xlsx?|ods|zip|tar|tgz|tar\.gz)$", tree.list_file)
            else [tree.list_file]
        )
    named = tree.lists(r"(?i)(^|/)metadata\.((csv|tsv|jsonl)(\.gz)?|parquet)$")
    others = set(tree.lists(f"(?i){_EXTENSION}")).difference(named)
    # A folder's metadata file speaks for all that lies below it.
    folders = tuple(path.rpartition("/")[0] + "/" * ("/" in path) for path in named)
    others = {path for path in others if not path.startswith(folders)}
    return sorted([*named, *sniff(tree, others, lambda path: _has_columns(tree, path))])


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    return (Listed(in_seconds(tree, _pieces(tree, path)), path) for path in found)


def _has_columns(tree: Tree, path: str) -> bool:
    if _is_parquet(path):
        try:
            names = schema_of(tree, path).names
        except DataError:
            return False
    elif re.search(JSON_NAME, path):
        names = [name for line in head(tree, path) for name in parse(line) or ()]
    else:
        names = find_header(head(tree, path), tree.settings)[2]
    return headers.is_header(names, tree.settings)


def _pieces(tree: Tree, path: str) -> Iterator[pa.Table]:
    if _is_parquet(path):
        yield from read_parquet(tree, path)
    elif re.search(JSON_NAME, path) or "".join(head(tree, path)[:1]).startswith("{"):
        yield from from_list(path, read_json_table(tree, path))
    else:
        names, pieces = read_delimited(tree, path)
        yield from map(_restored, pieces) if _OWN_COLUMNS.issubset(names) else pieces


def _restored(piece: pa.Table) -> pa.Table:
    piece = put(piece, **{name: cells.restore(piece[name]) for name in piece.column_names if name != "origin"})
    keys = kept.kept_in(piece)
    names = cells.restore(texts(key.removeprefix(KEPT) for key in keys)).to_pylist()
    return piece.rename_columns({key: KEPT + name for key, name in zip(keys, names, strict=True)})


def _is_parquet(path: str) -> bool:
    return path.lower().endswith(".parquet")
