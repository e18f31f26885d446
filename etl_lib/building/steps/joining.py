"""A new version's shards and keys files, with small ones joined. No part is read or changed for it."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TypeVar

import pyarrow as pa

from etl_lib.arrow import among
from etl_lib.building.planning.merging import choose_merges
from etl_lib.catalog.files import DataFile, write_checked
from etl_lib.catalog.parquet import read_table
from etl_lib.catalog.shards import join_shards
from etl_lib.catalog.version import Draft, Shard, Version
from etl_lib.columns.keys import encode_keys
from etl_lib.errors import DataError
from etl_lib.storage import Store
from etl_lib.threads import ordered_map

log = logging.getLogger(__name__)

File = TypeVar("File", bound=DataFile)

_TINY_SHARD, _TINY_KEYS = 2**16, 2**12
_KEYS_BYTES = 4 * 2**20  # about 130,000 rows


def with_shards(
    store: Store, draft: Draft, base: Version, stale: Collection[str], new: Mapping[str, Sequence[Shard]]
) -> Draft:
    """Return the draft with the base's blocks that are not `stale`, and each split's `new` shards."""
    splits, capacity = {}, draft.settings.shards.size_mb * 2**20
    # A run that only corrects utterances writes nothing but their shards.
    grows = draft.changes.added.utterances or draft.changes.removed.utterances
    for name, split in draft.splits.items():
        old, fresh = [], list(new.get(name, ()))
        for shard in base.splits[name].shards if name in base.splits else ():
            if not (dead := sum(block.name in stale for block in shard.blocks)):
                old.append(shard)
            elif dead < len(shard.blocks):
                fresh.append(join_shards(store, [shard], without=stale))
        # A lone new shard waits for a later run: joining it now would write it twice in one.
        small = [shard for shard in fresh if shard.size < capacity / 2]
        candidates = old + small if len(small) > 1 else old
        arrivals = [shard.size for shard in small] if grows or len(small) > 1 else []
        merges = choose_merges([shard.size for shard in candidates], arrivals, capacity, _TINY_SHARD)
        joined = _join(partial(join_shards, store), candidates, merges)
        shards = {(final := joined.get(shard.path, shard)).path: final for shard in (*old, *fresh)}
        if (stored := sum(shard.records for shard in shards.values())) != split.records:
            raise DataError(f"The shards of {name} would hold {stored:,} records, not {split.records:,}. Run again.")
        splits[name] = split.model_copy(update={"shards": tuple(shards[path] for path in sorted(shards))})
    return draft.but(splits=splits)


def with_merged_keys(store: Store, draft: Draft, base: Version) -> Draft:
    """Join small keys files, so that a check of all keys reads few files after many small deliveries."""
    ids, old = [part.id for part in draft.parts], {part.id for part in base.parts}
    files = list({part.keys.path: part.keys for part in draft.parts if part.keys and part.id in old}.values())

    def join(group: Sequence[DataFile]) -> DataFile:
        tables = ordered_map(partial(read_table, store), group, store.parallel_requests)
        keys = pa.concat_tables(tables, promote_options="default")
        is_named = among(keys["part"], ids)
        return write_checked(
            store, "keys", ".parquet", [encode_keys(keys if is_named.all() else keys.filter(is_named))]
        )

    sizes = [file.size for file in files]
    joined = _join(join, files, choose_merges(sizes, sizes, _KEYS_BYTES, _TINY_KEYS))
    moved = ((part, joined[part.keys.path]) for part in draft.parts if part.keys and part.keys.path in joined)
    return draft.with_parts({part.id: part.model_copy(update={"keys": keys}) for part, keys in moved})


def _join(join: Callable[[Sequence[File]], File], files: Sequence[File], merges: list[list[int]]) -> dict[str, File]:
    """Return the file that takes the place of each, by its path. Joining is optional, so old damage stops nothing."""
    joined: dict[str, File] = {}
    for group in ([files[position] for position in positions] for positions in merges):
        try:
            joined |= dict.fromkeys((file.path for file in group), join(group))
        except DataError as error:
            log.warning("Some small files were not joined: %s", error)
    return joined
