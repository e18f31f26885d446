"""Finding texts among millions, a piece at a time. Arrow's `index_in` would hash all of them again for each piece."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import xxhash

from etl_lib.arrow import Column


class Lookup:
    """A lookup tells where each key first stands.

    It keeps 16 bytes a key and no text: keys are equal if 96 bits of hash are.
    """

    def __init__(self, pieces: Iterable[Column]) -> None:
        hashes, checks = bytearray(), bytearray()
        for piece in pieces:
            for buffer, values in zip((hashes, checks), _hashed(piece), strict=True):
                buffer += values.data
        self._hashes, self._checks = np.frombuffer(hashes, np.uint64), np.frombuffer(checks, np.uint32)
        self._order = np.argsort(self._hashes, kind="stable").astype(np.uint32)
        self._hashes.sort()

    def places(self, keys: Column, only: bool = False) -> pa.Array:
        """Return the place of each key, or null. With `only`, also null for a key that stands in several places."""
        hashes, checks = _hashed(keys)
        found = np.full(len(keys), -1)
        rows = np.argsort(hashes)  # a search in ascending order misses the CPU's cache far less
        tried = np.searchsorted(self._hashes, hashes[rows])
        while len(rows):  # more than one round only if two keys share their first 64 bits
            alike = tried < len(self._hashes)
            alike[alike] = self._hashes[tried[alike]] == hashes[rows[alike]]
            rows, tried = rows[alike], tried[alike]
            same = self._checks[self._order[tried]] == checks[rows]
            found[rows[same]] = self._order[tried[same]]
            if only:
                following = np.minimum(tried + 1, len(self._hashes) - 1)
                found[rows[same & (following > tried) & (self._hashes[following] == hashes[rows])]] = -1
            rows, tried = rows[~same], tried[~same] + 1
        return pa.array(found, mask=found < 0)


def _hashed(keys: Column) -> tuple[np.ndarray, np.ndarray]:
    content = b"".join(map(xxhash.xxh3_128_digest, np.asarray(keys.cast(pa.large_binary()))))
    return np.frombuffer(content, np.uint64)[::2].copy(), np.frombuffer(content, np.uint32)[2::4].copy()
