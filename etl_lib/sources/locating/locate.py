"""Finding each entry's audio file, from the names of files alone."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, Column, join, replaced, texts, with_columns
from etl_lib.errors import StorageError
from etl_lib.sources.listed import Listed
from etl_lib.sources.locating.lookup import Lookup
from etl_lib.sources.locating.names import AUDIO_EXTENSION, VIDEO_EXTENSION
from etl_lib.sources.paths import decomposed, folders_of, is_ascii
from etl_lib.sources.tree import Tree, compacted
from etl_lib.spill import Spool, pieces_of
from etl_lib.storage import absolute
from etl_lib.storage.archives import IN_A_TABLE, open_folder
from etl_lib.threads import ordered_map

_SAMPLE = 16  # paths of a list that vote on its base
_MAX_REMOTE_FOLDERS = 256  # past this many folders, their parents are listed instead
_ABSOLUTE = r"^(/|~/|[A-Za-z][A-Za-z0-9+]+://)"
_UNTIDY = r"/\.\.?(/|$)|[^:]//|^(//|~/|file://|gcs://)"


class Finder:
    """A finder knows the source's files, and those of each other folder that a path leads to, which it lists once."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._folders = {"", tree.prefix}
        self._known = [_Files([tree.prefix], [len(tree.everything)], tree.everything)]

    @property
    def count(self) -> int:
        return sum(map(len, self._known))

    def find(self, pieces: Spool | Sequence[pa.Table], guessing: bool = False) -> list[np.ndarray]:
        """Return, for each piece's `uri`, the number of the file that it means, or -1. The tree's files come first."""
        self._list_folders(pieces, guessing)
        known = list(self._known)
        firsts = np.cumsum([0, *map(len, known)])
        numbers = [np.full(len(piece), -1) for piece in pieces]

        def absent() -> Iterator[tuple[np.ndarray, Column]]:
            for place, found in enumerate(numbers):
                if (found < 0).any():
                    yield found, pieces[place]["uri"].filter(found < 0)

        for is_loose, (first, files) in product((False, True), zip(firsts, known, strict=False)):
            by_stem = is_loose and any(_lack_extensions(_loosened(uris)) for _, uris in absent())
            for found, uris in absent():
                places = files.loosely(_loosened(uris), by_stem) if is_loose else files.exactly(uris)
                found[found < 0] = np.array(pc.fill_null(pc.add(places, first), -1))
        return numbers

    def describe(self, uris: Column, numbers: np.ndarray) -> pa.Table:
        """Return the path, size and stamp of the files that `find` gave. An absent one has its URI, -1 and 0."""
        size, stamp = np.full(len(uris), -1), np.zeros(len(uris), np.int64)
        for files in self._known:
            if (here := (numbers >= 0) & (numbers < len(files))).any():
                found = files.take(numbers[here])
                uris = replaced(uris, pa.array(here), found["path"])
                size[here], stamp[here] = found["size"], found["stamp"]
            numbers = numbers - len(files)
        return pa.table({"path": uris, "size": size, "stamp": stamp})

    def free_lookups(self) -> None:
        for files in self._known:
            files.free_lookups()

    def _list_folders(self, pieces: Iterable[pa.Table], guessing: bool) -> None:
        tree = self._tree
        wanted, has_tables = set[str](), any(path.lower().endswith(".parquet") for path in tree.account.lists)
        for uris in (piece["uri"] for piece in pieces):
            is_listed = pc.starts_with(uris, tree.prefix)
            if has_tables:
                is_listed = pc.and_not(is_listed, pc.match_substring_regex(uris, IN_A_TABLE))
            outside = uris if tree.list_file else uris.filter(pc.invert(is_listed))
            wanted.update(pc.unique(folders_of(pc.replace_substring(outside, "\\", "/"))).to_pylist())
        folders = sorted(folder for folder in wanted - self._folders if self._may_list(folder))
        self._folders.update(folders)
        remote = [folder for folder in folders if "://" in folder and not re.search(IN_A_TABLE, folder)]
        local = sorted(set(folders).difference(remote))
        widely = len(remote) > _MAX_REMOTE_FOLDERS

        def files_in(folder: str) -> list[pa.RecordBatch]:
            try:
                return open_folder(folder, tree.archives).files(recursive=widely and "://" in folder).to_batches()
            except StorageError as error:
                if not (guessing and isinstance(error.__cause__, PermissionError)):
                    raise
                self._folders.discard(folder)
                return []

        files, counts, fewer = [], [], _fewer(remote)
        for batches in chain(map(files_in, local), ordered_map(files_in, fewer, 32 if len(remote) > 1 else 1)):
            counts.append(sum(map(len, batches)))
            files += batches
        if files:
            self._known.append(_Files(local + fewer, counts, compacted(files)))

    def _may_list(self, folder: str) -> bool:
        """Tell whether the folder may be listed.

        A list may lead to a disk, to GCS or to the source's own kind of storage, but not to any server. A table in
        memory has no storage of its own, and may lead to S3 too.
        """
        protocol, separator, rest = folder.partition("://")
        own = "s3" if self._tree.is_in_memory else self._tree.prefix.partition("://")[0]
        if separator and (protocol not in ("gs", own) or not rest):
            return False
        names = folder.encode()
        return b"\0" not in names and len(names) < 4000 and max(map(len, names.split(b"/"))) < 256


class _Files:
    """This holds the files of some folders. Each path is kept below its folder, and made absolute a piece at a time."""

    def __init__(self, folders: Sequence[str], counts: Sequence[int], files: pa.Table) -> None:
        self._folders, self._ends, self._files = texts(folders), np.cumsum(counts), files

    def __len__(self) -> int:
        return len(self._files)

    def take(self, places: np.ndarray) -> pa.Table:
        files = self._files.take(places)
        return with_columns(
            files, path=join(self._folders.take(np.searchsorted(self._ends, places, "right")), files["path"])
        )

    def exactly(self, uris: Column) -> Column:
        return self._exact.places(uris)

    def loosely(self, keys: Column, by_stem: bool) -> Column:
        """Find paths whose accents are composed otherwise than on the disk or, if `by_stem`, that lack an extension."""
        places = self._decomposed.places(keys)
        if not by_stem:
            return places
        order, stems = self._stems
        return pc.coalesce(places, order.take(stems.places(keys)))

    def free_lookups(self) -> None:
        for name in ("_exact", "_decomposed", "_stems"):
            vars(self).pop(name, None)

    def _paths(self, places: np.ndarray | range) -> Iterator[Column]:
        return (self.take(np.asarray(piece))["path"] for piece in pieces_of(places))

    @cached_property
    def _exact(self) -> Lookup:
        return Lookup(self._paths(range(len(self))))

    @cached_property
    def _decomposed(self) -> Lookup:
        if is_ascii(self._folders) and is_ascii(self._files["path"]):
            return self._exact
        return Lookup(map(decomposed, self._paths(range(len(self)))))

    @cached_property
    def _stems(self) -> tuple[Column, Lookup]:
        # Sorted, so that of a.flac and a.wav it is always the same one, and never a.avi.
        names = decomposed(self._files["path"])
        keys = pa.table({"is_video": pc.match_substring_regex(names, f"{VIDEO_EXTENSION}$"), "name": names})
        order = pc.sort_indices(keys, [(key, "ascending") for key in keys.column_names]).cast(pa.int64())
        paths = map(decomposed, self._paths(np.asarray(order)))
        return order, Lookup(pc.replace_substring_regex(piece, f"{AUDIO_EXTENSION}$", "") for piece in paths)


def choose_bases(tree: Tree, finder: Finder, lists: Sequence[Listed], samples: Sequence[Column]) -> list[str]:
    """Choose for each list the nearest folder that holds most of its sample of audio, or else holds the most."""
    candidates = [list(_bases(tree, listed)) for listed in lists]
    best = [(0, bases[0]) for bases in candidates]
    for step in range(max(map(len, candidates), default=0)):
        unsure = [n for n, bases in enumerate(candidates) if step < len(bases) and 2 * best[n][0] < len(samples[n])]
        if not unsure:
            break
        tried = [resolve(samples[n], candidates[n][step]) for n in unsure]
        found = finder.find([pa.table({"uri": pa.chunked_array(tried, TEXT)})], guessing=True)[0] >= 0
        for n, hits in zip(unsure, np.split(found, np.cumsum([len(uris) for uris in tried])), strict=False):
            if hits.sum() > best[n][0]:
                best[n] = (hits.sum(), candidates[n][step])
    return [base for _, base in best]


def resolve(paths: Column, base: str) -> Column:
    """Make each path an absolute path or URI. An empty one stays empty."""
    keep = pc.match_substring_regex(paths, f"{_ABSOLUTE}|^$")
    uris = pc.if_else(keep, paths, join(base, paths)) if pc.any(keep).as_py() else join(base, paths)
    return _tidied(uris)


def relative(paths: Column) -> Column:
    """Return the paths that need a base."""
    return paths.filter(pc.invert(pc.match_substring_regex(paths, f"{_ABSOLUTE}|^$")))


def sample(counts: Sequence[int], paths_of: Callable[[int], Column]) -> pa.Array:
    """Pick paths from all over a list, given how many each of its pieces has, and a way to read a piece's."""
    total, firsts = sum(counts), np.cumsum([0, *counts])
    spread = np.linspace(0, total - 1, min(_SAMPLE, total), dtype=int)
    pieces = np.searchsorted(firsts, spread, "right") - 1
    chosen = (paths_of(n).take(spread[pieces == n] - firsts[n]) for n in np.unique(pieces).tolist())
    return texts([path for paths in chosen for path in paths.to_pylist()])


def audio_roots(tree: Tree) -> list[str]:
    """Return the folders that `source.audio_root` may mean, nearest first. Without it, the source's own."""
    if not (chosen := tree.settings.audio_root):
        return [tree.prefix[:-1]]
    if re.match(_ABSOLUTE, chosen) or tree.is_in_memory:
        return [absolute(chosen)]
    return [_tidy(f"{folder}/{chosen}") for folder in _upwards(tree.store.root)]


def _bases(tree: Tree, listed: Listed) -> Iterator[str]:
    chosen = tree.settings.audio_root
    if listed.list_file is None:
        folders = [tree.store.root]
    elif chosen:
        folders = audio_roots(tree)
    elif tree.is_in_memory:
        folders = [os.getcwd()]
    else:
        folders = list(_upwards(tree.store.uri(listed.list_file).rpartition("/")[0]))
    below = ("", *listed.audio_folders) if chosen else listed.audio_folders
    yield from dict.fromkeys(f"{folder.removesuffix('/')}/{inner}" for folder in folders for inner in below)


def _upwards(folder: str) -> Iterator[str]:
    """Yield the folder and its parents, up to the top of its disk or bucket, with no slash at the end."""
    folder = folder.removesuffix("/")
    yield folder
    while folder and not (parent := folder.rpartition("/")[0]).endswith(":/"):
        yield (folder := parent)


def _fewer(folders: list[str]) -> list[str]:
    """Replace remote folders by their parents until they are few.

    Otherwise a corpus with a folder for each utterance would cost a request for each.
    """
    while len(folders) > _MAX_REMOTE_FOLDERS and (depth := max(folder.count("/") for folder in folders)) > 3:
        folders = sorted({"/".join(folder.split("/")[:-1][: depth - 1]) + "/" for folder in folders})
    return folders


def _tidied(uris: Column) -> Column:
    untidy = pc.match_substring_regex(uris, _UNTIDY)
    if not pc.any(untidy).as_py():
        return uris
    return replaced(uris, untidy, texts([_tidy(uri) for uri in uris.filter(untidy).to_pylist()]))


def _tidy(uri: str) -> str:
    if not re.match(r"(?!file:)[A-Za-z][A-Za-z0-9+]+://", uri):
        return "/" + posixpath.normpath(posixpath.expanduser(uri.removeprefix("file://"))).lstrip("/")
    protocol, _, rest = absolute(uri).partition("://")
    bucket, _, name = rest.partition("/")
    return f"{protocol}://{bucket}{posixpath.normpath('/' + name.lstrip('/'))}"


def _loosened(uris: Column) -> Column:
    """Spell a path in one way, whether it was typed on Windows and however its accents are composed."""
    return _tidied(decomposed(pc.replace_substring(uris, "\\", "/")))


def _lack_extensions(uris: Column) -> bool:
    return not pc.all(pc.match_substring_regex(uris, f"{AUDIO_EXTENSION}$|^$")).as_py()
