"""Common Voice: for each locale, tab-separated tables beside `clips/`."""

import posixpath
from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.corpora.columns import put
from etl_lib.corpora.delimited import find_header, read_delimited
from etl_lib.corpora.headers import match, plain
from etl_lib.corpora.lines import head, sniff
from etl_lib.corpora.listed import Listed
from etl_lib.corpora.tree import AUDIO_EXTENSION, Tree
from etl_lib.errors import DataError

SIGN = "train.tsv, dev.tsv and test.tsv, or validated.tsv, with the columns client_id, path and sentence"
_CHOICES = ({"train.tsv", "dev.tsv", "test.tsv"}, {"validated.tsv"})
_NEVER = {"invalidated.tsv", "other.tsv"}


def find(tree: Tree) -> list[str]:
    def fits(path: str) -> bool:
        names = set(map(plain, find_header(head(tree, path), tree.settings)[2]))
        has_clips = tree.settings.layout != "auto" or bool(names & {"clientid", "upvotes"})
        return {"path", "sentence"} <= names and has_clips

    return sniff(tree, tree.lists(r"(?i)\.tsv$"), fits)


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    for _, paths in groupby(sorted(found, key=posixpath.split), posixpath.dirname):
        yield from (Listed(_pieces(tree, path), path, ("clips/", "")) for path in _chosen(tree, list(paths)))


def _chosen(tree: Tree, paths: list[str]) -> list[str]:
    """The tables to read of one locale. A small locale's train, dev and test tables hold only a header."""
    if tree.list_file:
        return paths
    names = {path: posixpath.basename(path).lower() for path in paths}
    for choice in (*_CHOICES, set(names.values()) - _NEVER):
        if chosen := [path for path in paths if names[path] in choice and len(head(tree, path)) > 1]:
            return chosen
    if set(names.values()) <= _NEVER:
        raise DataError(
            f"{tree.store.uri(paths[0])}: its clips are not validated, and there is no train.tsv or validated.tsv. "
            "To use them all the same, give this file as the source."
        )
    return []


def _pieces(tree: Tree, path: str) -> Iterator[pa.Table]:
    names, pieces = read_delimited(tree, path, quoted=False)
    # A table with ids of its own shows one in its first piece, as a rule, so this second reading is short.
    if "id" in match(names, tree.settings) and any(
        "id" in piece.column_names for piece in read_delimited(tree, path, quoted=False)[1]
    ):
        yield from pieces
    else:
        for piece in pieces:
            yield put(piece, id=pc.replace_substring_regex(piece["audio"], f"{AUDIO_EXTENSION}$", ""))
