"""Planning a refresh: which earlier results still hold, and what is left to decode. No I/O."""

import math
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.catalog.columns import among, blank, cleared, equals, flags, same, values_of, with_columns, with_rows
from etl_lib.catalog.index import AUDIO, INDEX, WORDS
from etl_lib.catalog.version import SplitRule
from etl_lib.corpora.corpus import TEXT
from etl_lib.settings import DatasetSettings
from etl_lib.steps.listing import Listing
from etl_lib.steps.splitting import assign_splits, hash_names

FINGERPRINT = ("audio", "size", "stamp", "start", "end", "channel")

# A unit is about a second of work: little is lost in a crash, and its fixed costs are small.
UNIT_BYTES = 48 * 2**20
UNIT_ROWS = 1024


def match_listing(listing: Listing, old: pa.Table, old_root: str) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """For each listed row, the old row of its id (or nulls), and whether its audio and its text are the same."""
    old = old.filter(equals(old["source_reason"], ""))
    rows = listing.rows
    earlier, usable = old.take(pc.index_in(rows["id"], old["id"])), equals(rows["source_reason"], "")
    same_path = same(rows, earlier, "audio")
    if old_root != listing.corpus.root:  # a corpus that was moved is the same corpus
        same_path |= equals(_below(rows["audio"], listing.corpus.root), _below(earlier["audio"], old_root))
    same_audio = same_path & same(rows, earlier, *(name for name in FINGERPRINT if name != "audio"))
    return earlier, usable & same_audio, usable & same(rows, earlier, "raw_text", "language")


def _below(uris: pa.ChunkedArray, root: str) -> pa.ChunkedArray:
    return pc.if_else(pc.starts_with(uris, f"{root}/"), pc.utf8_slice_codeunits(uris, len(root) + 1), uris)


def carry_over(name: str, listing: Listing, old: pa.Table, old_root: str, rule: SplitRule) -> pa.Table:
    """A partition's index rows as listed now, with what is still known of their audio and text."""
    earlier, same_audio, same_text = match_listing(listing, old, old_root)
    rows = with_columns(blank(INDEX, len(listing.rows)), listing.rows)
    for schema, holds in ((AUDIO, same_audio), (WORDS, same_text)):
        rows = with_rows(rows, holds.nonzero()[0], earlier.select(schema.names).filter(holds))
    id_hash = np.asarray(pc.fill_null(earlier["id_hash"], 0)).copy()
    new = flags(pc.is_null(earlier["id_hash"]))
    id_hash[new] = hash_names(values_of(rows["id"].filter(new)))
    rows = with_columns(rows, pa.table({"partition": pa.repeat(pa.scalar(name, TEXT), len(rows)), "id_hash": id_hash}))
    return with_columns(rows, pa.table({"split": assign_splits(rows, rule)}))


def forget_outdated(index: pa.Table, old: DatasetSettings, new: DatasetSettings, damaged: Collection[str]) -> pa.Table:
    """Blank the results that the new settings, or a damaged pack, have put out of date."""
    everything = np.ones(len(index), bool)
    # A file that vanished between listing and decoding says nothing of its content, so that is not remembered.
    retried = ["missing_audio", *(["too_long"] if new.checks.max_seconds != old.checks.max_seconds else [])]
    stale = among(index["fault"], retried) | among(index["pack"], damaged)
    index = cleared(index, stale if new.features.analysis == old.features.analysis else everything, AUDIO)
    return index if new.text == old.text else cleared(index, everything, WORDS)


def is_excluded(index: pa.Table, settings: DatasetSettings) -> np.ndarray:
    return among(index["id"], settings.exclude.ids) | among(index["speaker"], settings.exclude.speakers)


def needs_decoding(index: pa.Table, settings: DatasetSettings) -> np.ndarray:
    untried = equals(index["frames"], 0) & equals(index["fault"], "")
    return untried & equals(index["source_reason"], "") & ~is_excluded(index, settings)


def extraction_units(index: pa.Table, settings: DatasetSettings) -> pa.Table:
    """The rows to decode, with their `row` in the index, sorted into numbered units.

    A unit is a range of id hashes. So one more file changes one unit and the others keep their receipts, and a shard,
    which is such a range too, reads long runs from few packs. The segments of one recording stay together.
    """
    places = needs_decoding(index, settings).nonzero()[0]
    rows = index.select([*FINGERPRINT, "split", "id_hash"]).take(places)
    file = np.asarray(pc.index_in(rows["audio"], pc.unique(rows["audio"])), np.int64)
    file_hash, file_size = np.full(len(rows), 2**64 - 1, np.uint64), np.zeros(len(rows))
    np.minimum.at(file_hash, file, np.asarray(rows["id_hash"]))
    file_size[file] = np.asarray(rows["size"])
    bits = math.ceil(math.log2(max(file_size.sum() / UNIT_BYTES, len(rows) / UNIT_ROWS, 1)))
    # The least of many hashes is small, so a recording goes by the low bits of its least.
    file_hash[np.bincount(file, minlength=len(rows)) > 1] <<= np.uint64(32)
    unit = file_hash[file] >> 32 >> (32 - bits)
    rows = with_columns(rows, pa.table({"row": places, "unit": unit}))
    return rows.sort_by([(name, "ascending") for name in ("unit", "split", "id_hash", "row")])
