"""Which block each accepted utterance goes to, and so which shards have to be written."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, among, cleared, codes, equals, with_columns
from etl_lib.building.planning.carry import RECORDED, is_unchanged
from etl_lib.catalog.version import Contents
from etl_lib.schema.rows import LOCATION

NO_UNIT = -1
_RECORD_OVERHEAD = 80  # framing, field names and the shape
_AUDIO_OVERHEAD = 24


def without_stale_locations(rows: pa.Table) -> pa.Table:
    """Clear the locations of the judged rows whose records are no longer right.

    A reject, or a row that moved to another split, leaves its block. One with new audio or text stays in it, with a
    length of 0, so that the block is written again with the new record in the place of the old.
    """
    length = np.where(is_unchanged(rows, *RECORDED), np.asarray(rows["length"]), 0)
    leaves = ~(equals(rows["reason"], "") & is_unchanged(rows, "split")) & ~equals(rows["block"], "")
    return cleared(with_columns(rows, pa.table({"length": length})), leaves, LOCATION)


def assign_units(rows: pa.Table, draft: Contents, rewritten: Mapping[str, int], numbers: Iterator[int]) -> np.ndarray:
    """Return the number of the shard that each row of a part is to be written to, or NO_UNIT.

    `rewritten` has the numbers for the blocks that are out of date. New rows fill new shards, in hash order.
    """
    unit = np.full(len(rows), NO_UNIT)
    again = among(rows["block"], rewritten)
    block = pc.index_in(rows["block"].filter(again), pa.array(list(rewritten), TEXT))
    unit[again] = np.fromiter(rewritten.values(), np.int64)[np.asarray(block)]

    new = (equals(rows["reason"], "") & equals(rows["block"], "")).nonzero()[0]
    new = new[np.argsort(np.asarray(rows["id_hash"])[new], kind="stable")]
    sizes, split = record_sizes(rows, draft), codes(rows["split"])[0][new]
    for label in np.unique(split):
        members = new[split == label]
        for shard in fill(sizes[members], draft.settings.shards.size_mb * 2**20):
            unit[members[shard]] = next(numbers)
    return unit


def record_sizes(rows: pa.Table, draft: Contents) -> np.ndarray:
    """Estimate each record's size, to within a few bytes."""
    dim, channels = draft.settings.stored_frame_shape
    frames, tokens = np.asarray(rows["frames"], np.int64), np.asarray(rows["tokens"])
    token_bytes = 1 if len(draft.vocabulary) <= 128 else 2
    names, flacs = np.asarray(pc.binary_length(rows["id"])), np.asarray(rows["flac_length"])
    audio = flacs + _AUDIO_OVERHEAD * (flacs > 0)
    return 4 * dim * channels * frames + token_bytes * tokens + names + audio + _RECORD_OVERHEAD


def fill(sizes: np.ndarray, capacity: float) -> Iterator[slice]:
    """Cut things into files. Each but the last is at least half full, even if that takes it past the capacity."""
    totals, start = np.concatenate([[0], np.cumsum(sizes)]), 0
    while start < len(sizes):
        fitting = np.searchsorted(totals, totals[start] + capacity, side="right") - 1
        end = int(max(fitting, np.searchsorted(totals, totals[start] + capacity / 2)))
        yield slice(start, end)
        start = end
