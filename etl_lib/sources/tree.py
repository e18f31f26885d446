"""The tree of a source: its files, as storage names them in one pass."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, Column, join, with_columns
from etl_lib.errors import DataError, StorageError, UsageError
from etl_lib.settings import SourceSettings, TextSettings
from etl_lib.sources.account import Account
from etl_lib.sources.locating.names import AUDIO_EXTENSION, PICTURE_SIZE, VIDEO_EXTENSION, Names, stems
from etl_lib.sources.splits.split_names import plain_subset
from etl_lib.spill import pieces_of
from etl_lib.storage import Store, absolute
from etl_lib.storage.archives import ARCHIVE_EXTENSION, Archives, ArchiveStore, open_folder
from etl_lib.storage.memory import IN_MEMORY
from etl_lib.storage.store import FILES
from etl_lib.threads import ordered_map

Item = TypeVar("Item")
Result = TypeVar("Result")

_JUNK_NAMES = r"(^|/)(\._|~\$|\.~lock\.|(\.DS_Store|Thumbs\.db|desktop\.ini|\.gitkeep|\.keep)$)"
_JUNK_FOLDERS = r"(^|/)(__MACOSX|@eaDir|\.[^/]+)/"
# What a job leaves to say that it has finished.
_MARKER = r"(?i)(^|/)(_[^/.]*|\.[^/]*|(success|done|ready|completed?|finished)(\.txt)?|[^/]*\.(done|ready|ok|flag))$"
# Files that only a dataset has, even one whose first build did not publish.
_OF_A_DATASET = (
    r"^(?P<folder>(?s:.*/)?)"
    r"(?:versions/\d{6}\.json|leases/[^/]+-[0-9a-f]{32}\.json|receipts/[0-9a-f]+\.parquet"
    r"|reports/stopped/[^/]+\.html)$"
)


@dataclass(frozen=True)
class Tree:
    store: Store  # the root: the source's folder
    settings: SourceSettings
    everything: pa.Table  # `files` and then `junk`, in one chunk, from which rows can be taken cheaply
    junk_start: int
    list_file: str | None  # the file that the source names, if it names one; `files` is then only its neighbours
    archives: Archives
    text: TextSettings = field(default_factory=TextSettings)  # the dataset's
    heads: dict[str, list[str]] = field(default_factory=dict)  # first lines, read once for all layouts
    spreadsheets: dict[str, str] = field(default_factory=dict)  # the text of each, which is slow to get
    other_columns: set[str] = field(default_factory=set)  # the names seen so far that no layout reads itself
    kept_columns: set[str] = field(default_factory=set)  # those chosen so far, to hold all lists to one limit
    account: Account = field(default_factory=Account)

    @property
    def files(self) -> pa.Table:
        """Return each file's path, size and stamp, in no set order."""
        return self.everything[: self.junk_start]

    @property
    def junk(self) -> pa.Table:
        """Return what operating systems and tools leave behind, and hidden folders. Only a list leads there."""
        return self.everything[self.junk_start :]

    @property
    def prefix(self) -> str:
        return self.store.root.removesuffix("/") + "/"

    @property
    def is_in_memory(self) -> bool:
        return self.store.root.startswith(IN_MEMORY)

    @cached_property
    def is_audio(self) -> Column:
        """Mark the recordings. A video is none if its sound lies beside it, under the same name."""
        paths = self.files["path"]
        is_media = pc.match_substring_regex(paths, f"{AUDIO_EXTENSION}$")
        if not pc.any(is_video := pc.match_substring_regex(paths, f"{VIDEO_EXTENSION}$")).as_py():
            return is_media
        names = pc.replace_substring_regex(stems(paths), PICTURE_SIZE, "")
        has_sound = pc.is_in(names, names.filter(pc.and_not(is_media, is_video)))
        return pc.and_not(is_media, pc.and_(is_video, has_sound))

    @cached_property
    def _others(self) -> Column:
        return self.files["path"].filter(pc.invert(self.is_audio))

    def has_data(self) -> bool:
        """Tell whether it holds anything but markers."""
        if len(self._others) < len(self.files) or self.list_file:
            return len(self.files) > 0
        return len(self.matching(_MARKER)) < len(self.files)

    @property
    def audio_count(self) -> int:
        return len(self.files) - len(self._others)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.array(pc.sort_indices(self.files["path"]), np.uint32)

    def places(self, pattern: str | None = None) -> np.ndarray:
        """Return where in `files` the paths that match stand, in the paths' order. By default, those of audio."""
        chosen = pc.match_substring_regex(self.files["path"], pattern) if pattern else self.is_audio
        return self._order[np.array(chosen, bool)[self._order]]

    def paths(self, places: np.ndarray) -> Iterator[Column]:
        """Return the paths at these places, in pieces."""
        return map(self.files["path"].take, pieces_of(places))

    def matching(self, pattern: str) -> Column:
        """Return the other paths in which the regular expression finds a match, in no set order."""
        return self._others.filter(pc.match_substring_regex(self._others, pattern))

    def lists(self, pattern: str) -> list[str]:
        """Return the sorted paths that match; of a source that is one file, that file at most."""
        if self.list_file:
            return [self.list_file] if re.search(pattern, self.list_file) else []
        return sorted(filter(self.is_chosen, self.matching(pattern).to_pylist()))

    def is_chosen(self, path: str) -> bool:
        """Tell whether `source.lists` lets it be read: it names the file or a folder above it, or names nothing."""
        return not self.settings.lists or any(names_list(pattern, path) for pattern in self.settings.lists)

    @cached_property
    def audio_names(self) -> Names:
        """Return all audio below the root, even if the source is one file."""
        return (
            names_below(self.store.root, self)
            if self.list_file
            else Names(self.files["path"].take(self.places()).combine_chunks())
        )

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Apply `work` to each item, in order, with as many requests in flight as the storage likes."""
        return ordered_map(work, items, self.store.parallel_requests)


def names_list(pattern: str, path: str) -> bool:
    """Tell whether a pattern of `source.lists` names the file, or a folder above it."""
    return fnmatchcase(f"{path}/", f"{pattern.removeprefix('./').strip('/')}/*")


def list_source(source: str, settings: SourceSettings, ignore: str | None, archives: Archives | None = None) -> Tree:
    """List the source's files, less junk, the ready marker, the folder `ignore` and any other dataset."""
    source, archives = absolute(source), archives or Archives()
    folder, _, name = source.rpartition("/")
    store, inside = open_folder(f"{folder}/", archives), archives.find(source)
    is_bucket = store.root.endswith("://")
    list_file = name if name and not is_bucket and store.size(name) is not None else None
    if source.startswith(IN_MEMORY) and not list_file:
        raise UsageError(
            f"This run needs the partition whose source is {source}, which was a table in memory. Make the same change "
            "with etl_lib.build(table, dataset, partition=...), giving that partition's table. If several partitions "
            "need theirs, `drop` all but one and build them again afterwards. `speech-etl show` names their sources.",
            summary="The run needs a partition that was built from a table in memory. The log says what to do.",
        )
    if inside and not inside[1]:
        list_file, store = None, _top_folder(open_folder(source, archives), archives)
    elif not list_file:
        store = open_folder(source, archives)
    files = store.files(recursive=not list_file)
    unwanted = _unwanted(files["path"], source, store.root.removesuffix("/") + "/", settings, ignore)
    if not inside and (packed := _members(store, files["path"], unwanted, settings, archives, bool(list_file))):
        is_opened = pc.is_in(files["path"], pa.array(list(packed)))
        files = pa.concat_tables([files.filter(pc.invert(is_opened)), *packed.values()])
        store = ArchiveStore(store, archives)
        unwanted = _unwanted(files["path"], source, store.root.removesuffix("/") + "/", settings, ignore)
    junk, batches = files.filter(unwanted), files.to_batches()
    del files
    start = 0
    for place, batch in enumerate(batches):  # in place, since the tree may be most of the process's memory
        batches[place] = batch.filter(pc.invert(unwanted[start : (start := start + len(batch))]).combine_chunks())
    batches += junk.to_batches()
    everything = compacted(batches)
    return Tree(store, settings, everything, len(everything) - len(junk), list_file, archives)


def _top_folder(archive: Store, archives: Archives) -> Store:
    """Return the one folder that holds all of an archive, which is what its user would give after unpacking it."""
    paths = archive.files()["path"]
    paths = paths.filter(pc.invert(pc.match_substring_regex(paths, f"{_JUNK_NAMES}|{_JUNK_FOLDERS}")))
    tops = pc.unique(pc.replace_substring_regex(paths, "(?s)/.*", "/")).to_pylist()
    # Stay at the top of an archive such as test.zip: its name gives the split, and a wavs/ inside it would not.
    if len(tops) != 1 or not tops[0].endswith("/") or plain_subset(archive.root.rpartition("/")[2]):
        return archive
    return open_folder(archive.uri(tops[0]), archives)


def _members(
    store: Store, paths: Column, unwanted: Column, settings: SourceSettings, archives: Archives, is_list: bool
) -> dict[str, pa.Table]:
    """Return the files in each archive of a folder.

    Archives beside loose audio are most often what it was unpacked from.
    """

    def ending(extension: str) -> Column:
        return pc.and_not(pc.match_substring_regex(paths, f"{extension}$"), unwanted)

    names, is_auto = sorted(paths.filter(ending(ARCHIVE_EXTENSION)).to_pylist()), settings.archives == "auto"
    if not names or settings.archives == "ignore" or (is_auto and (is_list or pc.any(ending(AUDIO_EXTENSION)).as_py())):
        return {}
    found = {name: located[0] for name in names if (located := archives.find(store.uri(name)))}
    members = {
        name: with_columns(files, path=join(f"{name}/", files["path"].cast(TEXT))).cast(FILES)
        for name, files in zip(found, archives.files(list(found.values())), strict=True)
    }
    audio = (
        pc.any(pc.match_substring_regex(files["path"], f"{AUDIO_EXTENSION}$")).as_py() for files in members.values()
    )
    return members if not is_auto or any(audio) else {}


def names_below(folder: str, tree: Tree) -> Names:
    """List the audio in a folder where it is only sought. One that may not be listed, or is no corpus, has none."""
    try:
        return list_source(folder, tree.settings, None, tree.archives).audio_names
    except (DataError, UsageError, StorageError) as error:
        if isinstance(error, StorageError) and not isinstance(error.__cause__, PermissionError):
            raise
        return Names(pa.array([], TEXT))


def compacted(batches: list[pa.RecordBatch]) -> pa.Table:
    """Join batches of files into one chunk.

    The list is emptied and each column freed in turn, so that they are not held twice.
    """
    table = pa.Table.from_batches(batches, FILES)
    batches.clear()
    for name, kind in (("size", pa.int64()), ("stamp", pa.int64()), ("path", TEXT)):
        pa.default_memory_pool().release_unused()
        table = with_columns(table, **{name: table[name].cast(kind).combine_chunks()})
    pa.default_memory_pool().release_unused()
    return table


def _unwanted(paths: Column, source: str, prefix: str, settings: SourceSettings, ignore: str | None) -> Column:
    unwanted = pc.match_substring_regex(paths, f"{_JUNK_NAMES}|{_JUNK_FOLDERS}")
    if settings.ready:
        unwanted = pc.or_(unwanted, pc.equal(paths, settings.ready))
    datasets = _datasets(paths)
    if "" in datasets:
        raise UsageError(
            f"{source} is a speech-etl dataset, not a corpus. Give the corpus as the source, and the dataset after it. "
            "To build from the utterances of a dataset, give the output of `speech-etl show --manifest`."
        )
    if ignore and ignore.startswith(prefix):
        datasets.add(ignore.removeprefix(prefix) + "/")
    for folder in datasets:
        unwanted = pc.or_(unwanted, pc.starts_with(paths, folder))
    return unwanted


def _datasets(paths: Column) -> set[str]:
    """Return the folders that are datasets, each with a slash at its end; the source itself is the empty string."""
    signs = paths.filter(pc.match_substring_regex(paths, _OF_A_DATASET))
    return set(pc.unique(pc.struct_field(pc.extract_regex(signs, _OF_A_DATASET), "folder")).to_pylist())
