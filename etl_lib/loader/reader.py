"""Reads and checks records by their known locations in TFRecord files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import xxhash

from etl_lib.errors import DataError
from etl_lib.loader.cache import RecordCache
from etl_lib.records.framing import DamagedRecord, damage_at, unframe
from etl_lib.storage import Store
from etl_lib.threads import ordered_map

Record = TypeVar("Record")
Decode = Callable[[int, memoryview], Record]  # from a place in the items asked for, and its payload

_REMOTE_THREADS = 4


@dataclass(frozen=True)
class RecordReader:
    """Item `i` is `length[i]` bytes, framing included, at `offset[i]` of `files[file[i]]`."""

    files: Sequence[tuple[Store, str]]
    file: np.ndarray
    offset: np.ndarray
    length: np.ndarray
    remedy: str
    cache: RecordCache | None = None
    whole: Callable[[], "RecordReader"] | None = None  # a reader of all the files' records, if this one lacks some

    @property
    def threads(self) -> int:
        """Return how many batches to read at once. Where reads do not wait, a second thread only fights for the GIL."""
        return _REMOTE_THREADS if self.is_remote else 1

    @property
    def is_remote(self) -> bool:
        return self._parallel_requests > 1

    def label(self, items: np.ndarray) -> bytes:
        """Return 16 bytes that stand for these records of one file."""
        return xxhash.xxh3_128_digest(self._uri(self.file[items[0]]).encode() + self.offset[items].tobytes())

    def local_files(self, items: np.ndarray) -> list[str]:
        """Return the file on this machine in which each item's record may be found, or ""."""
        return self._local_files[self.file[items]].tolist()

    def only(self, items: np.ndarray) -> "RecordReader":
        return replace(self, file=self.file[items], offset=self.offset[items], length=self.length[items])

    def read_span(self, items: np.ndarray) -> list[bytes]:
        """Fetch with at most one request the unchecked records of items that lie in this order in one file."""
        if not self.cache:
            return self._request_span(items)
        uri = self._uri(self.file[items[0]])
        records = self.cache.read(uri, self.offset[items].tolist(), self.length[items].tolist())
        if lacking := [place for place, record in enumerate(records) if not record]:
            fetched = self._cached(items[lacking], self._request_span(items[lacking]))
            for place, record in zip(lacking, fetched, strict=True):
                records[place] = record
        return records

    def read_each(self, items: np.ndarray) -> list[bytes]:
        """Fetch with a request each the unchecked records of items whose files are in one store."""
        ranges = [(self.files[file][1], offset, offset + length) for file, offset, length in self._locations(items)]
        return self._cached(items, self.files[0][0].read_unchecked(ranges))

    def read(self, items: np.ndarray, decode: Decode[Record]) -> list[Record]:
        """Read the items' records, from storage. Raises DataError for one that is missing, or damaged for `decode`."""
        locations = self._locations(items)
        threads = min(self._parallel_requests, len(locations))
        return list(
            ordered_map(lambda place: self._fetch(place, *locations[place], decode), range(len(locations)), threads)
        )

    @cached_property
    def _local_files(self) -> np.ndarray:
        uris = map(self._uri, range(len(self.files)))
        return np.array([self.cache.path(uri) if self.cache else "" if "://" in uri else uri for uri in uris], object)

    @cached_property
    def _parallel_requests(self) -> int:
        return max((store.parallel_requests for store, _ in self.files), default=1)

    def _uri(self, file: int) -> str:
        store, path = self.files[file]
        return store.uri(path)

    def _locations(self, items: np.ndarray) -> list[tuple[int, int, int]]:
        return list(
            zip(self.file[items].tolist(), self.offset[items].tolist(), self.length[items].tolist(), strict=True)
        )

    def _request_span(self, items: np.ndarray) -> list[bytes]:
        (store, path), first = self.files[self.file[items[0]]], int(self.offset[items[0]])
        starts = self.offset[items] - first
        ends = starts + self.length[items]
        (data,) = store.read_unchecked([(path, first, first + int(ends[-1]))])
        # Copies, so that a record that waits long for its step does not keep the whole span in memory.
        return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def _cached(self, items: np.ndarray, records: list[bytes]) -> list[bytes]:
        if self.cache:
            for (file, offset, length), record in zip(self._locations(items), records, strict=True):
                if len(record) == length:
                    self.cache.write(self._uri(file), offset, record)
        return records

    def _fetch(
        self, place: int, file: int, offset: int, length: int, decode: Decode[Record], again: bool = True
    ) -> Record:
        store, path = self.files[file]
        try:
            data = store.read(path, offset, offset + length)
            if not data:
                records = len(self._offsets_in(file))
                raise DamagedRecord(f"the file ends before this record, but should hold {records:,}")
            record = decode(place, unframe(data))
        except FileNotFoundError:
            raise self._damage(file, offset, "the file is missing") from None
        except DamagedRecord as problem:
            if again:  # the damage may have happened on the way
                return self._fetch(place, file, offset, length, decode, again=False)
            raise self._damage(file, offset, problem) from None
        if self.cache:
            self.cache.write(self._uri(file), offset, data)
        return record

    def _offsets_in(self, file: int) -> np.ndarray:
        whole = self.whole() if self.whole else self
        return whole.offset[whole.file == whole.files.index(self.files[file])]

    def _damage(self, file: int, offset: int, problem: object) -> DataError:
        number = int(np.count_nonzero(self._offsets_in(file) <= offset))
        return DataError(f"{damage_at(self._uri(file), number, offset, problem)} {self.remedy}")
