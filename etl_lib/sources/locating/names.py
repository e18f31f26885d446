"""Audio files by the ends of their paths, for lists that give a name and not the way there."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import Column, as_array, map_distinct, texts
from etl_lib.sources.locating.lookup import Lookup
from etl_lib.sources.paths import decomposed, folders_of
from etl_lib.sources.splits.split_names import split_name, subset_in_folders
from etl_lib.spill import pieces_of

# Codecs that libsndfile lacks are here too: such a file is an utterance, and gets its reject.
_SOUND = "wav|wave|flac|mp3|sph|nist|aif|aiff|au|caf|w64|rf64|aac|amr|awb"
_SOUND_WITH_A_CLOCK = "ogg|oga|opus|m4a|m4b|mka|weba|wma"
_VIDEO = "mp4|m4v|mov|3gp|3gpp|3g2|webm|mkv|avi|wmv|flv|mpg|mpeg|ts|mts|m2ts|ogv|mxf"
AUDIO_EXTENSION = rf"\.(?i:{_SOUND}|{_SOUND_WITH_A_CLOCK}|{_VIDEO})"
VIDEO_EXTENSION = rf"\.(?i:{_VIDEO})"
PICTURE_SIZE = r"_\d{3,4}x\d{3,4}$"  # Zoom ends a video's name so, and not that of its sound or its transcript
CONTAINER_EXTENSION = rf"\.(?i:{_SOUND_WITH_A_CLOCK}|{_VIDEO})"  # their packets have timestamps
TIMED_EXTENSION = r"\.(?i:srt|vtt|ass|ssa|ctm|textgrid|eaf)$"  # of transcripts that sources/timed reads, JSON aside
_MOST_LEVELS = 16


class Names:
    def __init__(self, paths: pa.Array) -> None:
        """The `paths` must be sorted."""
        self.paths = paths
        self._lookups: dict[tuple[int, bool], Lookup] = {}
        self._subsets: dict[tuple[str, str], Names] = {}

    def within(self, folder: str, split: str = "") -> "Names":
        """Select the files below a folder, given with its slash; with `split`, only those in a folder that is named for
        it.
        """
        if not folder and not split:
            return self
        if (folder, split) not in self._subsets:
            edges = [bisect_left(self.paths, edge, key=str) for edge in (folder, folder + "\U0010ffff")]
            paths = self.paths[edges[0] : edges[1]]
            if split:
                splits = map_distinct(folders_of(paths), lambda inner: split_name(subset_in_folders(inner)))
                paths = paths.filter(pc.equal(splits, split))
            self._subsets[folder, split] = Names(paths)
        return self._subsets[folder, split]

    def find(self, typed: Column) -> Column:
        """Find, for each typed name, the one path that ends with it, with any extension.

        It is null if none does, or several do.
        """
        keys = pc.replace_substring_regex(pc.replace_substring(decomposed(typed), "\\", "/"), r"^(\./)+", "")
        levels, found = np.array(pc.count_substring(keys, "/")), np.full(len(keys), -1)
        for level in np.unique(levels[levels < _MOST_LEVELS]).tolist():
            rows = np.flatnonzero(levels == level)
            exact = rows[np.array(pc.match_substring_regex(keys.take(rows), f"{AUDIO_EXTENSION}$"), bool)]
            if len(exact):
                found[exact] = self._lookup(level, False).places(keys.take(exact), only=True).fill_null(-1)
            if len(rows := rows[found[rows] < 0]):
                places = self._lookup(level, True).places(stems(keys.take(rows)), only=True)
                found[rows] = self._originals.take(places).fill_null(-1)
        return self.paths.take(pa.array(found, mask=found < 0))

    def has(self, names: Sequence[str]) -> list[bool]:
        """Tell whether some file has each name, without folders or an extension."""
        return self._lookup(0, True).places(decomposed(texts(names))).is_valid().to_pylist()

    @cached_property
    def _originals(self) -> pa.Array:
        """Return the places of the paths, less that of a.wav where a.flac lies beside it."""
        names = stems(self.paths)
        return pa.array(np.flatnonzero(np.append(len(names) > 0, np.array(pc.not_equal(names[1:], names[:-1]), bool))))

    def _lookup(self, level: int, by_stem: bool) -> Lookup:
        if (level, by_stem) not in self._lookups:
            pieces = map(stems, pieces_of(self.paths.take(self._originals))) if by_stem else pieces_of(self.paths)
            self._lookups[level, by_stem] = Lookup(decomposed(ends(piece, level)) for piece in pieces)
        return self._lookups[level, by_stem]


def stems(paths: Column) -> Column:
    return pc.replace_substring_regex(paths, f"{AUDIO_EXTENSION}$", "", max_replacements=1)


def ends(paths: Column, folders: int = 0) -> Column:
    """Return each path's file name, with at most that many folders before it."""
    levels = pc.split_pattern(paths, "/", max_splits=folders + 1, reverse=True)
    values = as_array(pc.list_flatten(levels))
    lengths = np.array(pc.list_value_length(levels))
    wanted = np.ones(len(values), bool)
    wanted[(np.cumsum(lengths) - lengths)[lengths > folders + 1]] = False
    offsets = np.append(0, np.cumsum(np.minimum(lengths, folders + 1)))
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, values.filter(wanted)), pa.scalar("/", values.type))
