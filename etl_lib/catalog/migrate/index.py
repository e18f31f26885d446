"""The index of format 1, which is one file for all partitions and has no keys."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import among, groups
from etl_lib.catalog.cutting import cut_into_parts
from etl_lib.catalog.files import read_file
from etl_lib.catalog.parquet import open_parquet, read_table
from etl_lib.catalog.version import FORMAT, Part, Shard, Snapshot, Whole
from etl_lib.storage import Store

log = logging.getLogger(__name__)


_OLD_NAMES = {"audio_reason": "fault", "audio_detail": "fault_detail", "block": "shard"}


def needs_converting(version: Snapshot) -> bool:
    return version.format == 1


def read_unconverted(store: Store, parts: Iterable[tuple[str, Part]], columns: Sequence[str]) -> Iterator[pa.Table]:
    """Read the rows of these partitions, with those of the columns that the file has."""
    for file, pairs in groupby(parts, lambda pair: pair[1].index):
        rows = read_table(store, file, [_OLD_NAMES.get(name, name) for name in dict.fromkeys((*columns, "partition"))])
        yield _renamed(rows.filter(among(rows["partition"], [name for name, _ in pairs])))


def converted(store: Store, version: Whole, write_part: Callable[[pa.Table], Part], quiet: bool) -> Whole:
    """Return the same version, with its rows cut into parts."""
    if not quiet:
        log.info(
            "Converting the index of version %d to format %d, which older releases refuse.", version.number, FORMAT
        )
    partitions, claimed = dict(version.partitions), Counter[str]()

    def write(rows: pa.Table) -> Part:
        sums = rows.group_by("block").aggregate([("length", "sum")]).to_pydict()
        claimed.update(dict(zip(sums["block"], sums["length_sum"], strict=True)))
        return write_part(rows)

    for name, pieces in groupby(_all_rows(store, version), lambda rows: rows["partition"][0].as_py()):
        parts = tuple(map(write, cut_into_parts(pieces)))
        partitions[name] = partitions[name].model_copy(update={"parts": parts})
    splits = {
        name: split.model_copy(update={"shards": tuple(_as_stored(shard, claimed) for shard in split.shards)})
        for name, split in version.splits.items()
    }
    return version.but(format=FORMAT, partitions=partitions, splits=splits)


def _as_stored(shard: Shard, claimed: Counter[str]) -> Shard:
    """Format 1 could give one shard to two partitions of the same corpus, and count its records twice.

    With its true count the shard no longer fits its rows, and so the plan writes it again, with a record for each.
    """
    return shard.model_copy(update={"records": shard.records * shard.size // claimed[shard.path]})


def _all_rows(store: Store, version: Snapshot) -> Iterator[pa.Table]:
    """Read the rows in order, in pieces that each belong to one partition."""
    for file in {part.index for part in version.parts}:
        for batch in open_parquet(read_file(store, file)).iter_batches(2**15):
            rows = _renamed(pa.table(batch))
            yield from (rows[piece] for piece in groups(np.asarray(pc.index_in(rows["partition"], rows["partition"]))))


def _renamed(rows: pa.Table) -> pa.Table:
    return rows.rename_columns({old: new for new, old in _OLD_NAMES.items() if old in rows.column_names})
