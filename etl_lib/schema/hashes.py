"""The 64-bit hashes that stand for ids, speakers and transcripts."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import xxhash

from etl_lib.arrow import codes
from etl_lib.unicode_forms import normalized


def hash_names(names: Iterable[str]) -> np.ndarray:
    """Hash each name. The high bits order utterances in packs and shards; the low 32 choose a split."""
    return np.fromiter((xxhash.xxh64_intdigest(name.encode()) for name in names), np.uint64)


def hash_cells(cells: pa.ChunkedArray) -> np.ndarray:
    """Hash speakers or paths, which repeat. The Unicode forms of one name get the same hash."""
    which, distinct = codes(cells)
    return hash_names(name if name.isascii() else normalized("NFC", name) for name in distinct)[which]
