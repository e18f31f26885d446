"""Joining blocks into a shard. A TFRecord file has no header, so that is copying bytes."""

from collections.abc import Collection, Iterator, Sequence

from etl_lib.catalog.files import read_file, write_checked
from etl_lib.catalog.version import Shard
from etl_lib.storage import Store
from etl_lib.threads import ordered_map


def join_shards(store: Store, shards: Sequence[Shard], without: Collection[str] = ()) -> Shard:
    """Write a shard with the blocks of these, less the named ones. Check both what is read and what is written."""
    blocks = tuple(block for shard in shards for block in shard.blocks if block.name not in without)

    def contents() -> Iterator[memoryview]:
        files = ordered_map(lambda shard: memoryview(read_file(store, shard)), shards, min(store.parallel_requests, 4))
        for shard, content in zip(shards, files, strict=True):
            yield from (content[at : at + block.size] for block, at in shard.starts() if block.name not in without)

    file = write_checked(store, "shards", ".tfrecord", contents())
    return Shard(**dict(file), records=sum(block.records for block in blocks), merged=blocks)
