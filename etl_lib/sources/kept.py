"""Choosing which of a source's other columns to keep.

A layout gives them under the keys that `choose` returns. From there on, they go by `schema.kept.stored_name`.
"""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.errors import DataError
from etl_lib.schema.kept import KEPT, free_names, kept_in
from etl_lib.schema.rows import PUBLIC_COLUMNS
from etl_lib.sources.listed import MAX_TRANSCRIPT
from etl_lib.sources.tabular.headers import own_columns, plain
from etl_lib.sources.tree import Tree
from etl_lib.wording import shorten, some

log = logging.getLogger(__name__)

MAX_COLUMNS = 200
MAX_COLUMN_NAME = 200  # characters
MAX_VALUE = MAX_TRANSCRIPT
_MOST_NOTED = 1000  # names that are remembered for messages
_AGAIN = "\n"  # ends the key of a repeated header; no name holds one
_REMEDY = "Name the columns that you need in source.keep_columns, or set it to none."


def choose(tree: Tree, path: str, header: Sequence[str], used: Collection[int] = ()) -> dict[str, int]:
    """Return the key and the place of each column to keep.

    `used` has the places of those that the layout reads itself.
    """
    wanted, own = tree.settings.keep_columns, own_columns(header)
    asked, repeats, chosen = set(map(_loosely, wanted)), Counter[str](), {}
    for place, name in enumerate(map(_tidy, header)):
        if not name or name.startswith("__index_level_"):  # the row numbers that pandas writes
            continue
        is_other = place not in used and name not in own
        if is_other and len(tree.other_columns) < _MOST_NOTED:
            tree.other_columns.add(shorten(name, MAX_COLUMN_NAME))
        if is_other if wanted == "all" else not asked.isdisjoint(_answers_to(name)):
            key = KEPT + name + _AGAIN * repeats[name]
            chosen[key], repeats[name] = place, repeats[name] + 1
            tree.kept_columns.add(key.casefold())
            if len(name) > MAX_COLUMN_NAME:
                problem = f"the name of the column {shorten(name, 40)} is over {MAX_COLUMN_NAME} characters long"
                raise DataError(f"{tree.store.uri(path)}: {problem}. {_REMEDY}")
            if len(tree.kept_columns) > MAX_COLUMNS:
                raise DataError(f"{tree.store.uri(path)}: at most {MAX_COLUMNS} columns can be kept. {_REMEDY}")
    return chosen


def check_values(tree: Tree, piece: pa.Table) -> None:
    """Refuse a value that is too long. A reject would let keeping a column take an utterance out of a dataset."""
    for key in kept_in(piece):
        if (row := pc.index(pc.greater(pc.utf8_length(piece[key]), MAX_VALUE), True).as_py()) >= 0:
            raise DataError(
                f"{tree.prefix}{piece['origin'][row]}: its {_name_of(key)} is over {MAX_VALUE:,} characters long. "
                f"{_REMEDY}"
            )


def final_names(keys: Iterable[str]) -> dict[str, str]:
    """Return what the user calls each column of one list, by its key.

    Of two spellings, the lower-case one keeps its name.
    """
    ordered = sorted(keys, key=lambda key: (key != key.casefold(), key))
    return dict(zip(ordered, free_names(list(map(_name_of, ordered)), PUBLIC_COLUMNS), strict=True))


def account_for(tree: Tree, keys: Iterable[str]) -> None:
    """Refuse a name that was asked for in vain, and say which columns are left out. Call it once all lists are read."""
    found, wanted = set(map(_name_of, keys)), tree.settings.keep_columns
    answered = {spelling for name in found for spelling in _answers_to(name)}
    if wanted != "all" and (absent := [name for name in wanted if _loosely(name) not in answered]):
        others = sorted(tree.other_columns.difference(absent))
        has = f"Its other columns are: {some(others, 30)}" if others else "It has no other columns"
        raise DataError(
            f"{tree.store.uri(tree.list_file or '')}: source.keep_columns names {shorten(absent[0], 40)}, but there is "
            f"no such column of text or numbers. {has}. Correct the setting, or set it to all."
        )
    if left_out := sorted(tree.other_columns - found):
        why = "they do not hold text or numbers" if wanted == "all" else "source.keep_columns=all would keep them"
        log.info("Columns that are not kept: %s (%s).", some(left_out, 10), why)


def _tidy(name: str) -> str:
    """Put a name on one line, and make it fit to store: a JSON key may hold a NUL or half of a surrogate pair."""
    return " ".join(name.replace("\0", " ").encode(errors="backslashreplace").decode().split())


def _name_of(key: str) -> str:
    return key.removeprefix(KEPT).rstrip(_AGAIN)


def _loosely(name: str) -> str:
    return plain(name) or name


def _answers_to(name: str) -> list[str]:
    """List the names by which a setting may choose the column.

    A setting may give the source's name for a column, or the name that it has in the dataset.
    """
    return [_loosely(spelling) for spelling in (name, *free_names([name], PUBLIC_COLUMNS))]
