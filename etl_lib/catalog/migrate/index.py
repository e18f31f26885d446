"""Giving a version the parts and keys that planning needs. It is the same version: no record or pack changes."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import groupby
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import blank, groups, with_columns
from etl_lib.catalog.cutting import cut_into_parts
from etl_lib.catalog.files import read_file
from etl_lib.catalog.parquet import open_parquet
from etl_lib.catalog.version import FORMAT, Part, Shard, Version
from etl_lib.columns.index import FORMAT_1_NAMES, NOT_IN_FORMAT_1, read_part
from etl_lib.columns.parts import write_part
from etl_lib.spill import temporary_faults
from etl_lib.storage import Store, open_store

log = logging.getLogger(__name__)


def with_keys(store: Store, version: Version, damaged: Collection[str] = (), into: Store | None = None) -> Version:
    """It only adds files, which nothing names until a later version is committed. So it is safe to cut short.

    A reader, who may not write to the dataset, has the parts of a format 1 version put `into` another store.
    """
    if version.format > 1:
        lost = [part for part in version.parts if part.keys and part.keys.path in damaged]
        rewritten = {part.id: write_part(store, read_part(store, part), version, part.held) for part in lost}
        return version.with_parts(rewritten) if lost else version
    if not into:
        log.info(
            "Converting the index of version %d to format %d, which older releases refuse.", version.number, FORMAT
        )
    partitions, claimed = dict(version.partitions), Counter[str]()

    def write(rows: pa.Table) -> Part:
        sums = rows.group_by("block").aggregate([("length", "sum")]).to_pydict()
        claimed.update(dict(zip(sums["block"], sums["length_sum"], strict=True)))
        return write_part(into or store, rows, version)

    for name, pieces in groupby(_format_1_rows(store, version), lambda rows: rows["partition"][0].as_py()):
        parts = tuple(map(write, cut_into_parts(pieces)))
        partitions[name] = partitions[name].model_copy(update={"parts": parts})
    splits = {
        name: split.model_copy(update={"shards": tuple(_as_stored(each, claimed[each.path]) for each in split.shards)})
        for name, split in version.splits.items()
    }
    return version.but(format=FORMAT, partitions=partitions, splits=splits)


@contextmanager
def reviewable(store: Store, version: Version) -> Iterator[tuple[Store, Version]]:
    """The version with keys, and the store that has its parts. Nothing is written to the dataset."""
    with temporary_faults():
        scratch = TemporaryDirectory(prefix="speech-etl-")
    with scratch as folder:
        into = store if version.format > 1 else open_store(folder)
        yield into, with_keys(store, version, into=into)


def _as_stored(shard: Shard, claimed: int) -> Shard:
    """Format 1 could give one shard to two partitions of the same corpus, and count its records twice.

    With its true count the shard no longer fits its rows, and so the plan writes it again, with a record for each.
    """
    return shard.model_copy(update={"records": shard.records * shard.size // claimed})


def _format_1_rows(store: Store, version: Version) -> Iterator[pa.Table]:
    """In order, in pieces that each belong to one partition."""
    for file in {part.index for part in version.parts}:
        for batch in open_parquet(read_file(store, file)).iter_batches(2**15):
            rows = pa.table(batch).rename_columns({old: new for new, old in FORMAT_1_NAMES.items()})
            rows = with_columns(rows, blank(NOT_IN_FORMAT_1, len(rows)))
            yield from (rows[piece] for piece in groups(np.asarray(pc.index_in(rows["partition"], rows["partition"]))))
