"""What the checks have counted in each part, kept from version to version in one file.

A part never changes, so what a query has found in it holds while the query and the part's stamp are the same. Nothing
else has to void a count: other settings make another query, and other rows make another part. Losing the file costs
only a recount. It holds what the keys do, so `forget` drops it, and a run that finds a part gone writes another.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from etl_lib.arrow import among
from etl_lib.catalog.files import DataFile, write_checked
from etl_lib.catalog.parquet import from_parquet, read_table, to_parquet
from etl_lib.storage import Store

_FILE = pa.schema(
    [
        ("name", pa.string()),
        ("query", pa.uint64()),
        ("parts", pa.list_(pa.int64())),
        ("stamps", pa.list_(pa.uint64())),
        ("rows", pa.large_binary()),  # a Parquet file, since each query has columns of its own
    ]
)


@dataclass(frozen=True)
class Counted:
    """The result of one query."""

    query: int  # a hash of its text
    stamps: dict[int, int]  # for each part that it has read, a hash of what else the part's result depends on
    rows: pa.Table  # each has its `part`

    def of(self, parts: Collection[int]) -> Self:
        stamps = {part: stamp for part, stamp in self.stamps.items() if part in parts}
        rows = self.rows if stamps == self.stamps else self.rows.filter(among(self.rows["part"], list(stamps)))
        return type(self)(self.query, stamps, rows)


def read_counts(store: Store, file: DataFile) -> dict[str, Counted]:
    return {
        entry["name"]: Counted(
            entry["query"], dict(zip(entry["parts"], entry["stamps"], strict=True)), from_parquet(entry["rows"])
        )
        for entry in read_table(store, file).to_pylist()
    }


def write_counts(store: Store, counts: Mapping[str, Counted]) -> DataFile:
    entries = [
        (name, counted.query, list(counted.stamps), list(counted.stamps.values()), bytes(to_parquet(counted.rows)))
        for name, counted in counts.items()
    ]
    table = pa.Table.from_pylist([dict(zip(_FILE.names, entry, strict=True)) for entry in entries], _FILE)
    return write_checked(store, "counts", ".parquet", [to_parquet(table)])
