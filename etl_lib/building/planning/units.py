"""Sharing out the rows to decode into units.

A unit is a range of id hashes in one part. So one more file changes one unit and the others keep their receipts, and a
shard, which is such a range too, reads long runs from few packs. Rows that share a recording go by the hash of its
path instead, whatever their parts, so that it is decoded once.
"""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import codes, with_columns
from etl_lib.schema.hashes import hash_names
from etl_lib.spill import Spool

# A unit is about a second of work: little is lost in a crash, and its fixed costs are small.
UNIT_BYTES = 48 * 2**20
UNIT_ROWS = 1024


def in_units(parts: Spool) -> Iterator[pa.Table]:
    """Yield each part's rows to decode, with the number of their `unit`."""
    shared_bits = _bits(sum(_weight(rows.filter(_shares_its_file(rows))) for rows in parts))
    for number, rows in enumerate(parts, 1):
        shared = _shares_its_file(rows)
        unit = np.uint64(number << 32) | _top(np.asarray(rows["id_hash"]), _bits(_weight(rows.filter(~shared))))
        file, paths = codes(rows["audio"].filter(shared))
        unit[shared] = _top(hash_names(paths), shared_bits)[file]
        yield with_columns(rows, pa.table({"unit": unit}))


def _shares_its_file(rows: pa.Table) -> np.ndarray:
    first = np.asarray(pc.index_in(rows["audio"], rows["audio"]))
    return np.bincount(first)[first] > 1


def _weight(rows: pa.Table) -> float:
    """Return how many units the rows would fill."""
    first = np.unique(np.asarray(pc.index_in(rows["audio"], rows["audio"])))
    return max(np.asarray(rows["size"])[first].sum() / UNIT_BYTES, len(rows) / UNIT_ROWS)


def _bits(units: float) -> int:
    return math.ceil(math.log2(max(units, 1)))


def _top(hashes: np.ndarray, bits: int) -> np.ndarray:
    return hashes >> 32 >> (32 - bits)
