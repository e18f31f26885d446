"""Common Voice: for each locale, tab-separated tables beside `clips/` or, for spontaneous speech, `audios/`."""

import posixpath
from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import with_columns
from etl_lib.errors import DataError
from etl_lib.sources.listed import Listed, completed
from etl_lib.sources.locating.names import stems
from etl_lib.sources.tabular.delimited import find_header
from etl_lib.sources.tabular.headers import match, plain
from etl_lib.sources.tabular.lines import files_that_fit, head
from etl_lib.sources.tabular.tables import read_table
from etl_lib.sources.tree import Tree
from etl_lib.wording import plural, some

SIGN = "train.tsv, dev.tsv and test.tsv, or validated.tsv, with the columns client_id, path and sentence"
# Its tables overlap, and the clips that are in none of the splits are not validated, or repeat a sentence.
USUAL = r"(^|/)((clips|audios)/[^/]+|(train|dev|test|other|(in|un)?validated|clip_durations|(ss-)?reported)[^/]*\.tsv)$"
_SPONTANEOUS = {"clientid", "audiofile", "promptid", "transcription"}
_CHOICES = ({"train.tsv", "dev.tsv", "test.tsv"}, {"validated.tsv"})
_NEVER = {"invalidated.tsv", "other.tsv"}


def find(tree: Tree) -> list[str]:
    def fits(path: str) -> bool:
        names = set(map(plain, find_header(head(tree, path), tree.settings).names))
        has_clips = tree.settings.layout != "auto" or bool(names & {"clientid", "upvotes"})
        return ({"path", "sentence"} <= names and has_clips) or names >= _SPONTANEOUS

    return files_that_fit(tree, tree.lists(r"(?i)\.tsv$"), fits)


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    for _, paths in groupby(sorted(found, key=posixpath.split), posixpath.dirname):
        for path in _chosen(tree, list(paths)):
            yield Listed(_pieces(tree, path), path, ("clips/", "", "audios/"), is_a_locale=True)


def _chosen(tree: Tree, paths: list[str]) -> list[str]:
    """Choose the tables to read of one locale. A small locale's train, dev and test tables hold only a header."""
    if tree.list_file or any(pattern.lower().endswith(".tsv") for pattern in tree.settings.lists):
        return paths
    names = {path: posixpath.basename(path).lower() for path in paths}
    for choice in (*_CHOICES, set(names.values()) - _NEVER):
        if chosen := [path for path in paths if names[path] in choice and len(head(tree, path)) > 1]:
            if rest := sorted(set(paths).difference(chosen)):
                message = f"Not read: {some(rest)}. Name those that you want in source.lists."
                tree.account.pass_over(f"tables {rest[0]}", message, usual=True)
            return chosen
    if set(names.values()) <= _NEVER:
        raise DataError(
            f"{tree.store.uri(paths[0])}: its clips are not validated, and there is no train.tsv or validated.tsv. "
            "To use them all the same, give this file as the source."
        )
    return []


def _pieces(tree: Tree, path: str) -> Iterator[pa.Table]:
    names = set(map(plain, find_header(head(tree, path), tree.settings).names))
    pieces = read_table(tree, path, quoted=False)
    if names >= _SPONTANEOUS:
        yield from _validated(tree, path, pieces)
    # A table with ids of its own shows one in its first piece, as a rule, so this second reading is short.
    elif "id" in match(list(names), tree.settings) and any(
        "id" in piece.column_names for piece in read_table(tree, path, quoted=False)
    ):
        yield from pieces
    else:
        yield from (with_columns(piece, id=stems(piece["audio"])) for piece in pieces)


def _validated(tree: Tree, path: str, pieces: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Leave out the rows that are not validated.

    In a release of spontaneous speech, a blank split means not validated, and `unassigned` is training data.
    """
    count, left = 0, 0
    for piece in pieces:
        if "split" in tree.account.lists[path]:
            split = completed(piece, ["split"])["split"]
            count += len(piece)
            piece = with_columns(piece, split=pc.if_else(pc.equal(split, "unassigned"), "train", split))
            piece = piece.filter(pc.not_equal(split, ""))
            left += len(piece)
        yield piece
    message = (
        f"{path} gives no split to {plural(count - left, 'row')}, which means not validated, so they were left out. "
        "To take every row, set source.split_column=none."
    )
    if count and not left:
        raise DataError(message)
    if count > left:
        tree.account.pass_over(f"not validated {path}", message)
