"""Lists of splits, beside a list of everything. They give the splits, in any layout."""

import posixpath
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import Column, either, join, texts
from etl_lib.errors import DataError
from etl_lib.sources.located import LocatedLists, SpooledList
from etl_lib.sources.locating.lookup import Lookup
from etl_lib.sources.locating.names import ends, stems
from etl_lib.sources.splits.overlaps import SplitList, is_of_a_recipe, overlap, settle
from etl_lib.sources.splits.split_files import Cells, stated_subsets
from etl_lib.sources.splits.split_names import is_run_together, may_be_common_voice, split_name
from etl_lib.spill import pieces_of
from etl_lib.wording import plural

_NO_ROW = -2  # below every file's number, the -1 of an absent file included
_MOST_COMPARED = 100  # more lists than this are shards, or one for each speaker


class _KeyForm(NamedTuple):
    """This is one way in which a list of a split may name rows."""

    cell: str  # of the list
    of_key: Callable[[Column, str], Column]  # given the list's folder, as a URI
    of_row: Callable[[pa.Table], Column]
    is_loose: bool = False  # whether two files may well share it


def _plain(paths: Column) -> Column:
    return stems(pc.replace_substring_regex(pc.replace_substring(paths, "\\", "/"), r"^(\./)+", ""))


_FORMS = (
    _KeyForm("segment", lambda keys, _: keys, lambda rows: join(_plain(rows["typed"]), "@", rows["start"])),
    _KeyForm("audio", lambda keys, folder: join(folder, _plain(keys)), lambda rows: stems(rows["audio"])),
    _KeyForm("id", lambda keys, _: keys, lambda rows: rows["id"]),
    _KeyForm("audio", lambda keys, _: _plain(keys), lambda rows: _plain(rows["typed"])),
    _KeyForm("audio", lambda keys, _: ends(_plain(keys), 1), lambda rows: ends(stems(rows["audio"]), 1), is_loose=True),
    _KeyForm("audio", lambda keys, _: ends(_plain(keys)), lambda rows: ends(stems(rows["audio"])), is_loose=True),
    _KeyForm("speaker", lambda keys, _: keys, lambda rows: rows["speaker"]),
)


class SplitLists:
    """These are the lists of splits that no layout has read, such as a test.txt of ids.

    A row that two of them name is held out.
    """

    def __init__(self, rows: LocatedLists, unread: Sequence[str]) -> None:
        self._rows, self._unnamed = rows, [spooled for spooled in rows.lists if not spooled.subset]
        self._subsets, self._chosen = (
            [""],
            np.zeros(sum(sum(map(len, spooled.files)) for spooled in self._unnamed), np.int16),
        )
        self._given = 0
        tree = rows.tree
        if not len(self._chosen) or tree.settings.splits == "ignore":
            return
        paths = list(filter(tree.is_chosen, unread))
        stated = dict(zip(paths, tree.map(self._stated, paths), strict=True))
        found = [
            (
                path,
                SplitList(f"{posixpath.basename(path)} {subset}" if len(stated[path]) == 1 else subset, subset, places),
            )
            for path in sorted(paths)
            for subset, cells in sorted(stated[path].items())
            if (places := self._places(path, cells)) is not None
        ]
        earlier: list[SplitList] = []
        for place, subset in settle([named for _, named in found]):
            self._take(subset, *found[place], earlier)
            earlier.append(found[place][1])
        if len(self._subsets) > 1 and "train" not in map(split_name, self._subsets):
            self._subsets[0] = "train"  # Speech Commands lists only what is held out

    def subsets(self, spooled: SpooledList, count: int) -> Column | str:
        """Return the subsets of the next rows of a list. Every row must be asked for, in order."""
        if spooled.subset or len(self._subsets) == 1:
            return ""
        self._given += count
        return texts(self._subsets).take(self._chosen[self._given - count : self._given])

    def _stated(self, path: str) -> dict[str, Cells]:
        try:
            return stated_subsets(self._rows.tree, path)
        except DataError:
            return {}  # it is then among the lists that were not read

    def _places(self, path: str, cells: Cells) -> np.ndarray | None:
        """Return the places of the rows that a list names, or None if it is no list of these rows."""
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
            return None
        if strays:
            tree.account.pass_over(
                f"strays {path}",
                f"{path} gives its split to the rows that it names, but {strays:,} of its lines name no row of the "
                "other lists. Add those rows there, or name the lists to read in source.lists.",
            )
        return chosen.nonzero()[0]

    def _take(self, subset: str, path: str, named: SplitList, earlier: Sequence[SplitList]) -> None:
        account, taken = self._rows.tree.account, self._chosen[named.rows] > 0
        read = account.lists.setdefault(path, {})
        read["split"] = f"{read.get('split', '')} {split_name(subset)}".lstrip()
        if taken.any():
            account.pass_over(
                f"twice {path}",
                f"{path} and another list of a split both name {plural(int(taken.sum()), 'row')}, which went to "
                f"{split_name(self._subsets[self._chosen[named.rows[taken][0]]])}. Correct them, or name the lists to "
                "read in source.lists.",
                usual=all(is_of_a_recipe(named, other) for other in earlier if overlap(named, other)),
            )
        self._chosen[named.rows[~taken]] = len(self._subsets)
        self._subsets.append(subset)

    def _named(self, form: _KeyForm, keys: Column) -> tuple[np.ndarray, int] | None:
        """Return which rows the keys name, and how many keys name none; or None if over half name none."""
        lookup, chosen = Lookup(pieces_of(keys)), []
        # Keep the lowest and highest file number of each key's rows. If they differ, the key is ambiguous.
        least, most = np.full(len(keys), np.iinfo(np.int64).max), np.full(len(keys), _NO_ROW)
        for piece in (piece for spooled in self._unnamed for piece in self._rows.pieces(spooled)):
            places = np.array(lookup.places(form.of_row(piece)).fill_null(-1))
            chosen.append(hit := places >= 0)
            np.minimum.at(least, places[hit], np.array(piece["file"])[hit])
            np.maximum.at(most, places[hit], np.array(piece["file"])[hit])
        strays = int((most == _NO_ROW).sum())
        if 2 * strays > len(keys) or (form.is_loose and (least < most).any()):
            return None
        return np.concatenate(chosen), strays


def _spans(piece: pa.Table) -> Column:
    return join(piece["audio"], "@", either(piece["start"], "0"), "#", piece["channel"])


def _keys(piece: pa.Table) -> Column:
    return join(_spans(piece), " ", piece["id"])


def _settle_subsets(rows: LocatedLists, is_repeated: bool) -> dict[str, Lookup]:
    """Give each list the `subset` that its rows show. Return, by a list's path, the rows that others give for it."""
    named = [spooled for spooled in rows.lists if spooled.subset or is_run_together(spooled.path)]
    if not (
        any(may_be_common_voice(spooled.subset) for spooled in named)
        or (is_repeated and 1 < len(named) <= _MOST_COMPARED)
    ):
        return {}
    numbers = Lookup(_keys(piece) for spooled in named for piece in rows.pieces(spooled))
    found = ([numbers.places(_keys(piece)) for piece in rows.pieces(spooled)] for spooled in named)
    lists = [
        SplitList(spooled.name, spooled.subset, np.unique(np.concatenate([np.zeros(0, int), *places])))
        for spooled, places in zip(named, found, strict=True)
    ]
    known, earlier = {}, list[int]()
    for place, subset in settle(lists):
        named[place].subset = subset
        own, others = lists[place], [other for other in earlier if overlap(lists[other], lists[place])]
        if others and all(is_of_a_recipe(own, lists[other]) for other in others):
            known[named[place].path] = Lookup(_keys(piece) for other in others for piece in rows.pieces(named[other]))
        earlier.append(place)
    return known


def repeat_remover(rows: LocatedLists, uses: np.ndarray) -> Callable[[SpooledList, pa.Table], pa.Table]:
    """Return a function that removes a row from a list if a list of a split, or one cut from this one, has it too."""
    is_repeated = uses.max(initial=0) > 1
    known = _settle_subsets(rows, is_repeated)
    if is_repeated and 0 < len(named := [spooled for spooled in rows.lists if spooled.subset]) < len(rows.lists):
        in_named = Lookup(_spans(piece) for spooled in named for piece in rows.pieces(spooled))
        known |= {spooled.path: in_named for spooled in rows.lists if not spooled.subset}

    def without_repeats(spooled: SpooledList, piece: pa.Table) -> pa.Table:
        if spooled.path not in known:
            return piece
        if not pc.any(
            again := known[spooled.path].places((_keys if spooled.subset else _spans)(piece)).is_valid()
        ).as_py():
            return piece
        message = (
            f"{spooled.path} repeats rows of other lists that are named for splits. Each was taken once, from those."
        )
        rows.tree.account.pass_over(f"repeats {spooled.path}", message, usual=True)
        return piece.filter(pc.invert(again))

    return without_repeats
