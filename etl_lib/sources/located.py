"""Every list's entries, each with its audio file. They wait in a spool, so that a source can be judged as a whole."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from posixpath import basename, dirname

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import Column, join, with_columns
from etl_lib.schema.kept import filled_in, spellings, stored_name
from etl_lib.schema.rejects import Reason
from etl_lib.sources import kept
from etl_lib.sources.listed import CELLS, MAX_NAME, MAX_TRANSCRIPT, Listed, completed, max_transcript, reject
from etl_lib.sources.locating import moved
from etl_lib.sources.locating.locate import Finder, choose_bases, relative, resolve, sample
from etl_lib.sources.splits.split_names import subset_in_folders, subset_of_list
from etl_lib.sources.tree import Tree
from etl_lib.spill import Spool

_CELLS = ("origin", *CELLS)
_VARIABLE = r"^(\$?\{\w+\}|\$\w+|%\w+%|<\w+>)[/\\]"  # as in SpeechBrain's {data_root}/a.wav


@dataclass
class SpooledList:
    """This is one list whose pieces wait in the spool."""

    listed: Listed
    places: list[int]  # of its pieces, in the spool
    sample: Column  # of its relative paths
    names: dict[str, str]  # of its kept columns, by their keys
    files: Sequence[np.ndarray] = ()  # for each piece, the finder's number of each row's audio, or -1
    base: str = ""
    remedy: str = ""  # for its absent audio

    @property
    def path(self) -> str:
        return self.listed.list_file or ""

    @property
    def name(self) -> str:
        """Return what names its split, if anything does: its own name, or else a folder above it."""
        own = self.listed.name or basename(self.path)
        return own if subset_of_list(own) else dirname(self.path)

    @cached_property
    def subset(self) -> str:
        """Return the split that this name gives. Its rows may show that it means another."""
        return subset_of_list(self.listed.name or basename(self.path)) or subset_in_folders(self.path)


class LocatedLists:
    """This spools all lists, and finds each row's audio.

    A list's base is chosen from paths all over it, and the folders outside the tree are listed all at once.
    """

    def __init__(self, tree: Tree, lists: Iterable[Listed], entries: Spool, uris: Spool) -> None:
        self.tree, self.finder, self._entries, self._uris = tree, Finder(tree), entries, uris
        self.lists = list(tree.map(self._spooled, lists))
        if len(entries):
            kept.account_for(tree, (key for spooled in self.lists for key in spooled.names))
        self.columns = spellings(name for spooled in self.lists for name in spooled.names.values())
        bases = choose_bases(
            tree, self.finder, [spooled.listed for spooled in self.lists], [spooled.sample for spooled in self.lists]
        )
        self._uri_places = {}
        for spooled, base in zip(self.lists, bases, strict=True):
            spooled.base = base
            for place in spooled.places:
                paths = entries[place]["audio"]
                self._uri_places[place] = uris.append(
                    pa.table({"uri": resolve(paths, base) if spooled.path else join(base, paths)})
                )
        found = self.finder.find(uris)
        for spooled in self.lists:
            spooled.files = [found[self._uri_places[place]] for place in spooled.places]
        search = moved.Search(tree, self.finder, found)
        for spooled in self.lists:
            spooled.remedy = search.look_again(
                spooled.listed, spooled.subset, spooled.files, partial(self._typed, spooled)
            )
        self.finder.free_lookups()

    def __iter__(self) -> Iterator[tuple[SpooledList, pa.Table]]:
        return ((spooled, piece) for spooled in self.lists for piece in self.pieces(spooled))

    def __len__(self) -> int:
        return sum(len(files) for spooled in self.lists for files in spooled.files)

    def pieces(self, spooled: SpooledList) -> Iterator[pa.Table]:
        """Yield the list's pieces, with every cell and kept column.

        `typed` is the path as the list has it, and `file` its number, or -1.
        """
        for place, files in zip(spooled.places, spooled.files, strict=True):
            piece = self._entries[place]
            piece = piece.rename_columns({key: stored_name(spooled.names[key]) for key in kept.kept_in(piece)})
            found = self.finder.describe(self._uris[self._uri_places[place]]["uri"], files)
            piece = with_columns(completed(piece, (*_CELLS, *self.columns)), typed=piece["audio"], file=pa.array(files))
            yield with_columns(piece, audio=found["path"], size=found["size"], stamp=found["stamp"])

    def first_cells(self, spooled: SpooledList, name: str, count: int) -> list[str]:
        cells: list[str] = []
        for place in spooled.places:
            cells += completed(self._entries[place][: count - len(cells)], [name])[name].to_pylist()
            if len(cells) == count:
                break
        return cells

    def uses(self) -> np.ndarray:
        """Count the rows that have each of the finder's files."""
        counts = np.zeros(self.finder.count, np.int32)
        for files in (files for spooled in self.lists for files in spooled.files):
            np.add.at(counts, files[files >= 0], np.int32(1))
        return counts

    def _typed(self, spooled: SpooledList, number: int) -> Column:
        return self._entries[spooled.places[number]]["audio"]

    def _spooled(self, listed: Listed) -> SpooledList:
        places, counts, keys, spool = [], [], set[str](), self._entries
        for piece in filter(len, listed.pieces):
            keys.update(others := kept.kept_in(piece))
            piece = _within_limits(completed(piece, (*_CELLS, *others)), max_transcript(self.tree.settings))
            kept.check_values(self.tree, piece)
            if listed.list_file and pc.any(pc.match_substring_regex(piece["audio"], _VARIABLE)).as_py():
                piece = with_columns(piece, audio=pc.replace_substring_regex(piece["audio"], _VARIABLE, ""))
            used = [name for name in _CELLS if name == "audio" or _longest(piece[name])]  # most columns are blank
            places.append(spool.append(piece.select([*used, *filled_in(piece)])))
            counts.append(len(relative(piece["audio"])) if listed.list_file else 0)
        paths = sample(counts, lambda number: relative(spool[places[number]]["audio"]))
        return SpooledList(listed, places, paths, kept.final_names(keys))


def _within_limits(table: pa.Table, longest: int) -> pa.Table:
    long = pc.or_(*(_longer(table[name], longest) for name in ("text", "raw_text")))
    if pc.any(long).as_py():
        remedy = "Set source.cut_seconds" if longest == MAX_TRANSCRIPT else "Divide the recording"
        detail = f"A transcript may hold at most {longest:,} characters. {remedy}, or give it segments."
        table = with_columns(
            reject(table, long, Reason.TEXT_TOO_LONG, detail),
            **{name: pc.if_else(long, "", table[name]) for name in ("text", "raw_text")},
        )
    for name in ("id", "audio", "speaker", "split", "subset", "language"):
        bad = _longer(table[name], MAX_NAME)
        if name == "audio":  # no file system takes these
            bad = pc.or_(bad, pc.match_substring(table[name], "\0"))
        if pc.any(bad).as_py():
            detail = f"Its {name} is over {MAX_NAME:,} characters long, or holds a NUL. Correct the row."
            table = with_columns(
                reject(table, bad, Reason.MALFORMED_ROW, detail), **{name: pc.if_else(bad, "", table[name])}
            )
    return reject(
        table, pc.equal(table["audio"], ""), Reason.MISSING_AUDIO, "The row names no audio file. Add its path."
    )


def _longer(cells: Column, characters: int) -> Column:
    """Mark the cells of more than that many characters.

    Counting characters is slow, and needless where no cell has that many bytes.
    """
    return pc.greater((pc.utf8_length if _longest(cells) > characters else pc.binary_length)(cells), characters)


def _longest(cells: Column) -> int:
    return pc.max(pc.binary_length(cells)).as_py()
