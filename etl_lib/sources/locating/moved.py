"""A second search for audio that is not where a list's paths lead: by name, or below a root that has moved."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import Column, join
from etl_lib.sources.listed import Listed
from etl_lib.sources.locating.locate import Finder, audio_roots, resolve, sample
from etl_lib.sources.locating.names import Names
from etl_lib.sources.splits.split_names import split_name
from etl_lib.sources.tree import Tree, names_below

_RESTORE = "Restore it, or correct its path."
_FROM_THE_TOP = r"^([/\\~]|[A-Za-z]:[/\\]|[A-Za-z0-9+]+://)"
_MOST_SKIPPED = 24  # leading folders
_MOST_OLD_ROOTS = 8  # in one list

PathRewrite = Callable[[Column], Column]  # from paths as typed to the URIs to try, or ""


class Search:
    """This seeks the audio that a list's paths did not lead to.

    Rows keep the files that their paths led to, and no other row is given one of those.

    Skipping the leading folders of a path is a guess that could pair a transcript with other audio of the same name.
    So that needs `source.audio_root`, and without it only gives the advice to set it.
    """

    def __init__(self, tree: Tree, finder: Finder, found: Sequence[np.ndarray]) -> None:
        self._tree, self._finder, self._found = tree, finder, found
        self._names: dict[str, Names] = {}

    def look_again(
        self, listed: Listed, subset: str, files: Sequence[np.ndarray], typed: Callable[[int], Column]
    ) -> str:
        """Fill in what can be found of a list's `files`, given each piece's paths. Returns the remedy for the rest."""
        absent = sum(int((piece < 0).sum()) for piece in files)
        if not absent or not listed.list_file:
            return _RESTORE
        is_lost, chosen = 2 * absent > sum(map(len, files)), self._tree.settings.audio_root
        taken = self._taken

        def wanted(number: int) -> np.ndarray:
            """Return the rows of a piece to seek again.

            In a list that is mostly found, only a path from another machine is sought again.
            """
            if not (files[number] < 0).any():
                return np.zeros(0, int)
            pattern = "." if is_lost else _FROM_THE_TOP
            return np.flatnonzero(
                (files[number] < 0) & np.array(pc.match_substring_regex(typed(number), pattern), bool)
            )

        for _ in range(_MOST_OLD_ROOTS):
            rows = list(map(wanted, range(len(files))))
            paths = sample(list(map(len, rows)), partial(_taken_from, typed, rows))
            if not len(paths) or not (
                best := self._best(self._ways(listed.list_file, subset, is_lost, paths), paths, taken)
            ):
                break
            way, skipped, root = best
            if skipped and not chosen:
                return f"A file of that name lies below {root}. If that is the one, set source.audio_root={root}."
            found = self._numbers([way(typed(n).take(some)) for n, some in enumerate(rows) if len(some)], taken)
            for number, numbers in zip([n for n, some in enumerate(rows) if len(some)], found, strict=True):
                files[number][rows[number]] = numbers
            how = f"below {root}, less the first {skipped} of each path's folders" if skipped else "by name"
            self._tree.account.pass_over(f"found {how}", f"Audio was found {how}.", usual=True)
        if chosen or any((piece >= 0).any() for piece in files):
            return _RESTORE
        return "Restore it or, if the list's audio lies in another folder, set source.audio_root to that."

    @cached_property
    def _taken(self) -> np.ndarray:
        return np.unique(np.concatenate([piece[piece >= 0] for piece in self._found]))

    def _numbers(self, uris: Sequence[Column], taken: np.ndarray) -> list[np.ndarray]:
        found = self._finder.find([pa.table({"uri": piece}) for piece in uris], guessing=True)
        if len(taken):
            for numbers in found:
                numbers[taken[np.searchsorted(taken, numbers).clip(max=len(taken) - 1)] == numbers] = -1
        return found

    def _best(
        self, ways: Iterator[tuple[PathRewrite, int, str]], paths: Column, taken: np.ndarray
    ) -> tuple[PathRewrite, int, str] | None:
        """Return the first way that finds half of the paths, or else the one that finds most."""
        best, most = None, 0
        for way, skipped, root in ways:
            if (hits := int((self._numbers([way(paths)], taken)[0] >= 0).sum())) > most:
                best, most = (way, skipped, root), hits
            if 2 * most >= len(paths):
                break
        return best

    def _ways(
        self, list_file: str, subset: str, by_name: bool, paths: Column
    ) -> Iterator[tuple[PathRewrite, int, str]]:
        """Yield each way to rewrite the paths, with the number of folders that it skips, and its root.

        Those that use more of a path come first.
        """
        tree = self._tree
        roots = audio_roots(tree)
        deepest = max(len(re.findall(r"[/\\]+", path)) for path in paths.to_pylist())
        for skipped in range(min(deepest, _MOST_SKIPPED) + 1):
            for root in roots if skipped else ():
                yield partial(_below, f"{root}/", skipped), skipped, root
            if by_name:
                for root, names in self._places(roots, list_file, subset):
                    yield partial(_by_name, f"{root}/", names, skipped), skipped, root

    def _places(self, roots: Sequence[str], list_file: str, subset: str) -> Iterator[tuple[str, Names]]:
        """Yield the folders where a name may be meant, nearest first: every split of a corpus may have its 0001.wav."""
        tree = self._tree
        for root in roots:
            is_source = f"{root}/" == tree.prefix
            if root not in self._names:
                self._names[root] = tree.audio_names if is_source else names_below(root, tree)
            folders = list_file.split("/")[:-1] if is_source else []
            for depth in range(len(folders), -1, -1):
                for split in dict.fromkeys((split_name(subset), "")):
                    yield root, self._names[root].within("".join(f"{folder}/" for folder in folders[:depth]), split)
            if len(self._names[root].paths) or tree.prefix.startswith(f"{root}/"):  # never all of a disk
                return


def _taken_from(typed: Callable[[int], Column], rows: Sequence[np.ndarray], number: int) -> Column:
    return typed(number).take(rows[number])


def _shortened(paths: Column, skipped: int) -> Column:
    """Remove that many leading folders. A path with fewer becomes empty."""
    if not skipped:
        return paths
    start = rf"(?s)^(?:[^/\\]*[/\\]+){{{skipped}}}"
    return pc.if_else(
        pc.match_substring_regex(paths, start), pc.replace_substring_regex(paths, start, "", max_replacements=1), ""
    )


def _below(root: str, skipped: int, paths: Column) -> Column:
    return resolve(_shortened(paths, skipped), root)


def _by_name(root: str, names: Names, skipped: int, paths: Column) -> Column:
    return pc.fill_null(join(root, names.find(_shortened(paths, skipped))), "")
