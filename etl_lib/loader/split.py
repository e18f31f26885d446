"""One split of a version, as the loader needs it: columns of the index, and no Python object for an utterance."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.catalog.files import REPAIR
from etl_lib.catalog.index import read_index
from etl_lib.catalog.version import Version
from etl_lib.errors import UsageError
from etl_lib.loader.batches import Labels, Utterances
from etl_lib.loader.cache import RecordCache
from etl_lib.loader.reader import RecordReader
from etl_lib.records import speech
from etl_lib.records.framing import DamagedRecord
from etl_lib.records.in_place import read_in_place
from etl_lib.storage import Store

_COLUMNS = ("split", "reason", "id", "partition", "subset", "seconds", "frames", "tokens", "shard", "offset", "length")

Names = str | Iterable[str] | None


@dataclass(frozen=True)
class Selection:
    partitions: Names = None
    subsets: Names = None
    min_seconds: float | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        for name in ("min_seconds", "max_seconds"):
            if not isinstance(value := getattr(self, name), Real | None):
                raise UsageError(f"{name} is {value!r}. Give a number of seconds.")


class SplitIndex:
    def __init__(self, store: Store, version: Version, name: str, cache: RecordCache | None = None) -> None:
        index = read_index(store, version, _COLUMNS, split=name)
        index = index.filter(pc.and_(pc.equal(index["split"], name), pc.equal(index["reason"], "")))
        self.name, self._frame_shape = name, version.settings.features.frame_shape
        self._ids = index["id"].combine_chunks()
        self._partitions, self._subsets, shards = (
            index[column].combine_chunks().dictionary_encode() for column in ("partition", "subset", "shard")
        )
        self._seconds, self._frames, self._tokens, offset, length = (
            index[column].to_numpy() for column in ("seconds", "frames", "tokens", "offset", "length")
        )
        files = [(store, path) for path in shards.dictionary.to_pylist()]
        self.reader = RecordReader(files, shards.indices.to_numpy(), offset, length, REPAIR, cache)

    def select(self, selection: Selection) -> Utterances:
        """The chosen utterances, by partition and id: an order that does not depend on how they were sharded."""
        keep = self._named(self._partitions, "partition", selection.partitions)
        keep &= self._named(self._subsets, "subset", selection.subsets)
        if selection.min_seconds is not None:
            keep &= self._seconds >= selection.min_seconds
        if selection.max_seconds is not None:
            keep &= self._seconds <= selection.max_seconds
        if len(keep) and not keep.any():
            asked = ", ".join(f"{key}={value!r}" for key, value in vars(selection).items() if value is not None)
            raise UsageError(
                f"No utterance of {self.name} fits {asked}. Widen the selection: "
                f"its utterances last from {self._seconds.min():.2f} to {self._seconds.max():.2f} s."
            )
        chosen = np.flatnonzero(keep)
        read = partial(self._read, chosen)
        return Utterances(self._frames[chosen], self._tokens[chosen], self._frame_shape, read, self.reader.threads)

    def _named(self, column: pa.DictionaryArray, noun: str, names: Names) -> np.ndarray:
        if names is None:
            return np.ones(len(column), bool)
        wanted, known = {names} if isinstance(names, str) else set(names), column.dictionary.to_pylist()
        if unknown := sorted(wanted.difference(known), key=str):
            there = f"Its {noun}s are {', '.join(sorted(known))}" if any(known) else f"Its corpus names no {noun}s"
            raise UsageError(f"The split {self.name} has no {noun} {unknown[0]!r}. {there}.")
        return np.array([name in wanted for name in known], bool)[column.indices.to_numpy()]

    def _read(self, chosen: np.ndarray, items: np.ndarray, feat: np.ndarray) -> Labels:
        items = chosen[items]
        ids = [self._ids[item].as_py() for item in items.tolist()]
        rows = [feat[row, :frames] for row, frames in enumerate(self._frames[items].tolist())]
        counts = self._tokens[items].tolist()
        tokens = read_in_place(self.reader.local_places(items), ids, rows)
        missed = [row for row, token in enumerate(tokens) if token is None or len(token) != counts[row]]

        def decode(place: int, payload: memoryview) -> None:
            row, record = missed[place], speech.decode(payload)
            found, listed = (record.id, record.feat.shape, len(record.token)), (ids[row], rows[row].shape, counts[row])
            if found != listed:
                raise DamagedRecord(f"its id, shape and token count are {found}, but the index has {listed}")
            rows[row][:], tokens[row] = record.feat, record.token

        if missed:
            self.reader.read(items[missed], decode)
        return ids, tokens
