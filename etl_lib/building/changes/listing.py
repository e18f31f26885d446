"""One partition as its source holds it now, and how to tell cheaply that it is as it was."""

import logging
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import among, digest, equals, flags, values_of, with_rows
from etl_lib.building.changes.lengths import short_durations
from etl_lib.building.changes.redacting import redacted_listing
from etl_lib.building.cutting.recordings import Recordings, StoredCuts
from etl_lib.catalog.cutting import cut_into_parts
from etl_lib.catalog.forgotten import Forgotten, nameless
from etl_lib.catalog.version import Draft
from etl_lib.columns.parts import listing_digest
from etl_lib.schema.findings import Notice
from etl_lib.schema.hashes import hash_names
from etl_lib.schema.kept import spellings, stored_name
from etl_lib.schema.rejects import Reason
from etl_lib.settings import DatasetSettings, SourceSettings
from etl_lib.sources.account import READING
from etl_lib.sources.corpus import Corpus
from etl_lib.sources.read import read_tree
from etl_lib.sources.tree import Tree, list_source
from etl_lib.spill import Spool
from etl_lib.storage import Store
from etl_lib.storage.archives import Archives, contents_path

log = logging.getLogger(__name__)


def list_files(dataset: Store, source: str, settings: SourceSettings, archives: Archives) -> Tree:
    log.info("Listing %s", source)
    archives.listed.clear()
    return list_source(source, settings, dataset.root, archives)


def files_digest(tree: Tree, settings: DatasetSettings) -> str | None:
    """Digest the files' listing, if that proves their content: a generation or an ETag does, an mtime does not."""
    if not tree.prefix.startswith(("gs://", "s3://")) or tree.list_file:
        return None
    redaction = (settings.text.redact, settings.exclude.where) if settings.text.redact else ()
    of_subtitles = settings.text.language, settings.text.remove_tags  # these choose the files, and what stays of them
    return digest(tree.files.sort_by("path"), tree.prefix, tree.settings, *redaction, *of_subtitles)


def receipt_path(files: str, contents: Sequence[str | None]) -> str:
    """Name the empty file which records that these files give these rows. It saves a request for each transcript."""
    return f"receipts/{digest(pa.table({}), READING, files, *contents)}.listing"


class Listing:
    """The rows, cut into parts and kept in the temporary folder. `parts[n]` has the digest `digests[n]`."""

    def __init__(
        self,
        name: str,
        source: str,
        dated: bool,
        tree: Tree,
        draft: Draft,
        forgotten: Forgotten,
        cuts: Callable[[], StoredCuts],
    ) -> None:
        """A column that another partition of `draft` has is spelled as it is there."""
        earlier = (draft.partitions[name].recognised if name in draft.partitions else None) or frozenset()
        forgotten = forgotten.adding(("clips", name, mark) for mark in earlier) if earlier else forgotten
        self.name, self._earlier, self._dataset_settings = name, earlier, draft.settings
        self.source, self.dated, self.settings, self._forgotten = source, dated, tree.settings, forgotten
        self.files, self._prefix, archives = files_digest(tree, draft.settings), tree.prefix, tree.archives
        self._junk = tree.junk["path"].take(np.arange(len(tree.junk)))  # a copy: a slice would keep the whole tree
        corpus = read_tree(replace(tree, text=draft.settings.text)) or Corpus("none", source, None, iter(()))
        del tree  # sorting needs its memory
        self.archives = tuple(sorted(map(contents_path, archives.listed))) or None
        self.account, self.reading, self._archives = corpus.account, READING, archives
        self.layout, self.root, self.language = corpus.layout, corpus.root, corpus.language
        spelled = spellings((*draft.columns_without(name), *corpus.columns))
        self.columns = tuple(spelled[stored_name(column)] for column in corpus.columns)
        self.recordings, self._listed_archives = None, set(archives.listed)
        if self.settings.cuts:
            self.recordings = Recordings(name, corpus, self.settings, cuts(), draft, forgotten, archives)
        if not corpus.account.is_within_tree or (self.recordings and not self.recordings.is_settled):
            self.files = None
        self._make_parts(self.recordings.rows() if self.recordings else corpus.rows)

    @property
    def uncut(self) -> int:
        """Count the recordings that have yet to be cut. Until `take_cuts`, the parts do not have their new pieces."""
        return len(self.recordings.uncut) if self.recordings else 0

    def take_cuts(self, cuts: Iterable[pa.Table]) -> None:
        assert self.recordings, "only recordings are cut"
        self.recordings.take(cuts)
        self._make_parts(self.recordings.rows())

    def _make_parts(self, tables: Iterable[pa.Table]) -> None:
        name, settings, forgotten, archives = self.name, self._dataset_settings, self._forgotten, self._archives
        self.parts, self.digests, self.listed, self.own_splits = Spool(), tuple[str, ...](), 0, True
        weakref.finalize(self, self.parts.close)
        hashed = (rows.append_column("id_hash", [hash_names(values_of(rows["id"]))]) for rows in tables)
        private: list[str] = []  # the audio of the forgotten rows
        marks = set[str]()
        for rows in cut_into_parts(hashed):  # with the forgotten, so that the cuts stay where they were
            stored = redacted_listing(rows, name, settings, settings.text.redact)
            if self.recordings:  # they were redacted before they were cut
                is_cut = ~equals(rows["cut_inputs"], "")
                stored = with_rows(stored, is_cut.nonzero()[0], rows.filter(is_cut)) if stored is not rows else rows
            # A row was forgotten by its words as they were stored, which was with or without today's redactions.
            gone = forgotten.matches(rows, name) | (stored is not rows and forgotten.matches(stored, name))
            gone |= equals(rows["source_reason"], Reason.FORGOTTEN)
            marks |= forgotten.row_marks(rows.filter(gone)) if self._earlier else set()
            private += rows["audio"].filter(gone).to_pylist()
            self.parts.append(stored := nameless(stored, gone))
            self.digests += (listing_digest(stored),)
            self.listed += len(rows)
            self.own_splits &= not equals(rows["own_split"], "").any()
            if self.files and not _depend_only_on(self._prefix, self._junk, rows, self.layout):
                self.files = None
        self.recognised = self._earlier & marks or None
        self.forgotten, listed = len(private), self._listed_archives
        if settings.text.redact:  # an archive's table of contents has its text files
            archives.leave_no_contents(listed)
        elif private and listed:  # a WebDataset shard has the words of its own samples, and of no others
            holders = {found[0].uri for found in map(archives.find, private) if found}
            archives.leave_no_contents(holders if self.layout == "webdataset" else listed)

    @property
    def contents(self) -> tuple[str, ...]:
        """Return what `Partition.contents` does for a stored partition."""
        return *self.digests, *self.columns

    @cached_property
    def plain_notices(self) -> tuple[Notice, ...]:
        return self._forgotten.redacted(self.account.notices)

    @cached_property
    def notices(self) -> tuple[Notice, ...]:
        """Return all the notices. This may open a few audio files."""
        short = short_durations(self.account.stated_lengths, self._archives)
        return *self.plain_notices, *self._forgotten.redacted(short)


def _depend_only_on(prefix: str, junk: pa.ChunkedArray, rows: pa.Table, layout: str) -> bool:
    """Tell whether no file but those of the source's own tree could change the rows."""
    inside = pc.utf8_slice_codeunits(rows["audio"], len(prefix))
    below = flags(pc.starts_with(rows["audio"], prefix)) & ~among(inside, junk)
    if layout not in ("librispeech", "sidecar"):
        # Audio that a list names and that is absent may yet turn up in a hidden folder, or above the source.
        below &= flags(pc.greater_equal(rows["size"], 0))
    return bool((below | equals(rows["audio"], "")).all())
