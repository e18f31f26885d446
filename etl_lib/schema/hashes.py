"""The 64-bit hashes that stand for ids, speakers and transcripts."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import xxhash

from etl_lib.arrow import codes


def hash_names(names: Iterable[str]) -> np.ndarray:
    """The high bits order utterances in packs and shards; the low 32 choose a split."""
    return np.fromiter((xxhash.xxh64_intdigest(name.encode()) for name in names), np.uint64)


def hash_cells(cells: pa.ChunkedArray) -> np.ndarray:
    """Do as `hash_names` does, for a column in which values repeat."""
    which, distinct = codes(cells)
    return hash_names(distinct)[which]
