"""Lists of splits, beside a list of everything. They give the splits, in any layout."""

import posixpath
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.corpora.columns import Column, either, join, pieces_of, texts
from etl_lib.corpora.gathered import Gathered, Spooled
from etl_lib.corpora.lookup import Lookup
from etl_lib.corpora.names import ends, stems
from etl_lib.corpora.split_files import Cells, stated_parts
from etl_lib.corpora.splits import split_name
from etl_lib.errors import DataError
from etl_lib.wording import plural


class _Form(NamedTuple):
    """A way in which such a list may name rows."""

    cell: str  # of the list
    of_key: Callable[[Column, str], Column]  # given the list's folder, as a URI
    of_row: Callable[[pa.Table], Column]
    is_loose: bool = False  # whether two files may well share it


def _plain(paths: Column) -> Column:
    return stems(pc.replace_substring_regex(pc.replace_substring(paths, "\\", "/"), r"^(\./)+", ""))


_FORMS = (
    _Form("segment", lambda keys, _: keys, lambda rows: join(_plain(rows["typed"]), "@", rows["start"])),
    _Form("audio", lambda keys, folder: join(folder, _plain(keys)), lambda rows: stems(rows["audio"])),
    _Form("id", lambda keys, _: keys, lambda rows: rows["id"]),
    _Form("audio", lambda keys, _: _plain(keys), lambda rows: _plain(rows["typed"])),
    _Form("audio", lambda keys, _: ends(_plain(keys), 1), lambda rows: ends(stems(rows["audio"]), 1), is_loose=True),
    _Form("audio", lambda keys, _: ends(_plain(keys)), lambda rows: ends(stems(rows["audio"])), is_loose=True),
    _Form("speaker", lambda keys, _: keys, lambda rows: rows["speaker"]),
)


class SplitLists:
    """Those that no layout has read, such as a test.txt of ids. A row that two of them name is held out."""

    def __init__(self, rows: Gathered, unread: Sequence[str]) -> None:
        self._rows, self._unnamed = rows, [each for each in rows.lists if not each.part]
        self._parts, self._chosen = [""], np.zeros(sum(sum(map(len, each.files)) for each in self._unnamed), np.int16)
        self._given = 0
        tree = rows.tree
        if not len(self._chosen) or tree.settings.splits == "ignore":
            return
        paths = list(filter(tree.is_chosen, unread))
        stated = dict(zip(paths, tree.each(self._stated, paths), strict=True))
        named = [(part, path) for path in paths for part in stated[path]]
        for part, path in sorted(named, key=lambda each: (split_name(each[0]) != "train", each)):
            self._take(part, path, stated[path][part])
        if len(self._parts) > 1:
            tree.account.corrects("splits")
            if "train" not in map(split_name, self._parts):  # Speech Commands lists only what is held out
                self._parts[0] = "train"

    def parts(self, each: Spooled, count: int) -> Column | str:
        """Those of the next rows of a list. Every row must be asked for, in order."""
        if each.part or len(self._parts) == 1:
            return ""
        self._given += count
        return texts(self._parts).take(self._chosen[self._given - count : self._given])

    def _stated(self, path: str) -> dict[str, Cells]:
        try:
            return stated_parts(self._rows.tree, path)
        except DataError:
            return {}  # it is then among the lists that were not read

    def _take(self, part: str, path: str, cells: Cells) -> None:
        tree = self._rows.tree
        if "audio" in cells and "start" in cells:
            cells = cells | {"segment": join(_plain(cells["audio"]), "@", cells["start"])}
        folder = tree.prefix + posixpath.join(posixpath.dirname(path), "")
        for form in (form for form in _FORMS if form.cell in cells):
            keys = pc.unique(form.of_key(cells[form.cell].filter(pc.not_equal(cells[form.cell], "")), folder))
            if len(keys) and (named := self._named(form, keys)):
                chosen, strays = named
                break
        else:
            return
        read = tree.account.lists.setdefault(path, {})
        read["split"] = f"{read.get('split', '')} {split_name(part)}".lstrip()
        if strays:
            tree.account.pass_over(
                f"strays {path}",
                f"{path} gives its split to the rows that it names, but {strays:,} of its lines name no row of the "
                "other lists. Add those rows there, or name the lists to read in source.lists.",
            )
        if twice := int(np.count_nonzero(self._chosen[chosen])):
            tree.account.pass_over(
                f"twice {path}",
                f"{path} and another list of a split both name {plural(twice, 'row')}, which went to "
                f"{split_name(part)}. Correct them, or name the lists to read in source.lists.",
            )
        self._chosen[chosen] = len(self._parts)
        self._parts.append(part)

    def _named(self, form: _Form, keys: Column) -> tuple[np.ndarray, int] | None:
        """Which rows the keys name, and how many name none. None unless at least half of them do."""
        lookup, chosen = Lookup(pieces_of(keys)), []
        least, most = np.full(len(keys), np.iinfo(np.int64).max), np.full(len(keys), -2)  # of each key's files
        for piece in (piece for each in self._unnamed for piece in self._rows.pieces(each)):
            places = np.array(lookup.places(form.of_row(piece)).fill_null(-1))
            chosen.append(hit := places >= 0)
            np.minimum.at(least, places[hit], np.array(piece["file"])[hit])
            np.maximum.at(most, places[hit], np.array(piece["file"])[hit])
        strays = int((most == -2).sum())
        if 2 * strays > len(keys) or (form.is_loose and (least < most).any()):
            return None
        return np.concatenate(chosen), strays


def once_each(rows: Gathered, uses: np.ndarray) -> Callable[[Spooled, pa.Table], pa.Table]:
    """What takes a row out of a list of everything, where a list of a split that was read too has it."""
    named = [each for each in rows.lists if each.part]
    if not 0 < len(named) < len(rows.lists) or uses.max(initial=0) < 2:
        return lambda _, piece: piece

    def keys(piece: pa.Table) -> Column:
        return join(piece["audio"], "@", either(piece["start"], "0"), "#", piece["channel"])

    known = Lookup(keys(piece) for each in named for piece in rows.pieces(each))

    def without_repeats(each: Spooled, piece: pa.Table) -> pa.Table:
        if each.part or not pc.any(again := known.places(keys(piece)).is_valid()).as_py():
            return piece
        message = f"{each.path} repeats rows of the lists that are named for splits. Each was taken once, from those."
        rows.tree.account.pass_over(f"repeats {each.path}", message, usual=True)
        rows.tree.account.corrects("splits")
        return piece.filter(pc.invert(again))

    return without_repeats
