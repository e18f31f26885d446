"""The index names the block that holds a record. The version says where in which shard each block lies."""

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT
from etl_lib.catalog.version import Snapshot


class Blocks:
    def __init__(self, version: Snapshot) -> None:
        rows = [(block.name, shard.path, start) for shard in version.shards for block, start in shard.starts()]
        schema = pa.schema([("block", TEXT), ("shard", TEXT), ("start", pa.int64())])
        self._table = pa.table(list(zip(("", "", 0), *rows, strict=True)), schema=schema)

    def in_files(self, names: pa.ChunkedArray, offsets: pa.ChunkedArray) -> list[pa.ChunkedArray]:
        """Turn locations in blocks into paths and offsets in shards. Other names are paths already."""
        found = self._table.take(pc.index_in(names, self._table["block"]))
        return [pc.coalesce(found["shard"], names), pc.add(offsets, pc.fill_null(found["start"], 0))]
