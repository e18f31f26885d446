"""Reading the rows of many versions. Versions share index files, and each file is read once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from etl_lib.arrow import codes
from etl_lib.catalog import history
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.forgotten import LISTING_COLUMNS, Forgotten
from etl_lib.catalog.version import Part, Snapshot, Version
from etl_lib.columns.index import read_partitions
from etl_lib.storage import Store

Read = Callable[[Sequence[str]], pa.Table]  # gives an index file's columns

IDENTITY = ("partition", *LISTING_COLUMNS, "samples_hash")  # what `is_forgotten` needs


def index_files(store: Store, version: Snapshot) -> Iterator[tuple[DataFile, Read]]:
    """Yield each index file of a version, with a way to read it. One file may hold several parts."""
    parts = defaultdict(list)
    for name, partition in version.partitions.items():
        for part in partition.parts:
            parts[part.index].append((name, part))
    for file, own in parts.items():
        yield file, partial(_read_index, store, version, own)


def _read_index(store: Store, version: Snapshot, parts: list[tuple[str, Part]], columns: Sequence[str]) -> pa.Table:
    return pa.concat_tables(read_partitions(store, version, parts, list(dict.fromkeys(columns))))


def distinct_files(store: Store, numbers: Iterable[int]) -> Iterator[tuple[Version, DataFile, Read]]:
    """Yield each index file of these versions once, with the newest version that has it. The newest come first."""
    seen = set[DataFile]()
    for version in history.readable(store, sorted(numbers, reverse=True)):
        for file, read in index_files(store, version):
            if file not in seen:
                seen.add(file)
                yield version, file, read


def is_forgotten(rows: pa.Table, listed: Forgotten) -> np.ndarray:
    found, (which, partitions) = np.zeros(len(rows), bool), codes(rows["partition"])
    for number, name in enumerate(partitions):
        found[which == number] = listed.matches(rows.select(IDENTITY).filter(which == number), name)
    return found


def judged_rows(
    store: Store, numbers: Iterable[int], listed: Forgotten, columns: Sequence[str]
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Yield the rows of these versions, a file at a time, and whether each row is forgotten."""
    for _, _, read in distinct_files(store, numbers):
        yield (rows := read([*IDENTITY, *columns])), is_forgotten(rows, listed)
