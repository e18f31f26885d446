"""Keeps one split of a version as columns of the index, with no Python object for an utterance."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from etl_lib.catalog.files import REPAIR
from etl_lib.errors import UsageError
from etl_lib.loader import records
from etl_lib.loader.batches import Utterances
from etl_lib.loader.cache import RecordCache
from etl_lib.loader.mix import Mix, row_weights
from etl_lib.loader.reader import RecordReader
from etl_lib.loader.table import Names, Rows, as_names, known_columns
from etl_lib.schema.hashes import hash_names
from etl_lib.threads import usable_cores

if TYPE_CHECKING:
    from etl_lib.loader.augmenting import Augmentation, Augmenter

_LOCATION = ("shard", "offset", "length")
_COLUMNS = (*records.COLUMNS, "partition", "subset", "seconds", *_LOCATION)
_KEPT_ANSWERS = 8
_DECODING_THREADS = 8  # each holds a batch, and this many outrun any training step


@dataclass(frozen=True)
class Selection:
    subsets: Names = None
    min_seconds: float | None = None
    max_seconds: float | None = None
    where: str | None = None
    weights: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        for name in ("min_seconds", "max_seconds"):
            if not isinstance(value := getattr(self, name), Real | None):
                raise UsageError(f"{name} is {value!r}. Give a number of seconds.")


def _reader(rows: Rows, locations: pa.Table | None = None, cache: RecordCache | None = None) -> RecordReader:
    locations = rows.read(_LOCATION) if locations is None else locations
    shards = locations["shard"].combine_chunks().dictionary_encode()
    files = [(rows.store, path) for path in shards.dictionary.to_pylist()]
    # A shard may hold records of other partitions too, which count when an error gives a record's number.
    whole = None if rows.partitions is None else partial(_reader, replace(rows, partitions=None, part=None))
    offset, length = locations["offset"].to_numpy(), locations["length"].to_numpy()
    return RecordReader(files, shards.indices.to_numpy(), offset, length, REPAIR, cache, whole)


class SplitIndex:
    """Selects and reads a split's utterances.

    It keeps the columns and the last filters' answers, since each epoch asks for the same again.
    """

    def __init__(self, rows: Rows, cache: RecordCache | None = None) -> None:
        self._rows, self._settings = rows, rows.version.settings
        index = rows.read(_COLUMNS + records.AUDIO_COLUMNS if self._settings.shards.has_audio else _COLUMNS)
        self._partitions, self._subsets = (
            index[column].combine_chunks().dictionary_encode() for column in ("partition", "subset")
        )
        self._seconds = index["seconds"].to_numpy()
        self._columns: dict[str, pa.Array] = {}
        self._answers: dict[str, np.ndarray] = {}
        self.reader = _reader(rows, index, cache)
        self._records = records.SplitRecords(rows, index, self.reader)

    def select(
        self,
        selection: Selection,
        columns: Names = None,
        audio: bool = False,
        windows: bool = False,
        augmentation: "Augmentation | None" = None,
    ) -> Utterances:
        """Return the chosen utterances, by partition and id: an order that does not depend on how they were sharded."""
        if (audio or augmentation) and not self._settings.shards.has_audio:
            asked = "speeds and augment need" if augmentation else "audio=True needs"
            raise UsageError(
                f"{asked} records that hold their samples, and version {self._rows.version.number} of "
                f"{self._rows.store.root} was built without. Build it once with --set shards.audio=true."
            )
        keep = self._in_subsets(selection.subsets)
        if selection.min_seconds is not None:
            keep &= self._seconds >= selection.min_seconds
        if selection.max_seconds is not None:
            keep &= self._seconds <= selection.max_seconds
        if selection.where is not None:
            keep &= self._passing(selection.where)
        partition, given = self._partitions.indices.to_numpy(), {} if selection.weights is None else selection.weights
        group, weights = row_weights(self._rows.version, given, self._partitions, self._passing)
        if not all(weights):
            keep &= np.array(list(map(bool, weights)))[group]
        if not keep.any():
            self._refuse_nothing(selection)
        chosen, stored = np.flatnonzero(keep), self._records
        augmenter = self._augmenter(augmentation, chosen) if augmentation else None
        read = partial(stored.read, chosen)
        if computes := bool(augmenter) or not self._settings.shards.features:
            records.load_kernel(self._settings.features)
            read = partial(stored.compute, chosen, augmenter)
        decoders = min(usable_cores(), _DECODING_THREADS) if audio or computes else 1
        lengths = (stored.samples if augmenter else stored.frames)[chosen]
        names = json.dumps(self._partitions.dictionary.to_pylist()).encode()
        return Utterances(
            stored.frames[chosen],
            stored.tokens[chosen],
            self._settings.features.frame_shape,
            read,
            max(1 if windows else self.reader.threads, decoders),
            mix=Mix(lengths, group[chosen], weights) if set(weights) - {0, 1} else None,
            columns=None if columns is None else partial(_cells, self._column_arrays(columns), chosen),
            samples=stored.samples[chosen] if audio else None,
            stored=self.reader.only(chosen) if windows else None,
            augmenter=augmenter,
            identity=(stored.ids, names, partition, chosen, *([augmentation.identity] if augmentation else [])),
        )

    def _augmenter(self, augmentation: "Augmentation", chosen: np.ndarray) -> "Augmenter":
        from etl_lib.loader.augmenting import Augmenter

        hashes, least_frames = self._for_augmenting
        samples, analysis = self._records.samples[chosen], self._settings.features.analysis
        return Augmenter(*augmentation, analysis, hashes[chosen], samples, least_frames[chosen])

    @cached_property
    def _for_augmenting(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a hash of each row's partition and id, and the fewest frames in which CTC can align its tokens."""
        rows = self._rows.read(["id_hash", "repeats"])
        partitions = hash_names(self._partitions.dictionary.to_pylist())[self._partitions.indices.to_numpy()]
        outputs = self._records.tokens.astype(np.int64) + rows["repeats"].to_numpy()
        return rows["id_hash"].to_numpy() + partitions, np.maximum((outputs - 1) * self._settings.checks.stride + 1, 1)

    def _refuse_nothing(self, selection: Selection) -> None:
        """An empty split has no batches, but a selection that leaves nothing is a mistake."""
        split = self._rows.split
        if len(self._seconds):
            asked = ", ".join(f"{key}={value!r}" for key, value in vars(selection).items() if value is not None)
            lengths = f": its utterances last from {self._seconds.min():.2f} to {self._seconds.max():.2f} s"
            raise UsageError(
                f"No utterance of {split} fits {asked}. Widen the selection{lengths * ('seconds' in asked)}."
            )
        if self._rows.partitions is not None:
            raise UsageError(f"No utterance of {split} is in those partitions. Choose others, or another split.")

    def _in_subsets(self, names: Names) -> np.ndarray:
        if names is None:
            return np.ones(len(self._subsets), bool)
        wanted, known = set(as_names(names, "subsets")), self._subsets.dictionary.to_pylist()
        # A subset that only the split's other partitions have is no misspelling.
        if wanted.difference(known):
            every = set(replace(self._rows, partitions=None).read(["subset"])["subset"].unique().to_pylist())
            if unknown := sorted(wanted - every):
                there = f"Its subsets are {', '.join(sorted(every))}" if any(every) else "Its corpus names no subsets"
                raise UsageError(f"The split {self._rows.split} has no subset {unknown[0]!r}. {there}.")
        return np.array([name in wanted for name in known], bool)[self._subsets.indices.to_numpy()]

    def _passing(self, where: str) -> np.ndarray:
        if (answer := self._answers.get(where)) is None:
            answer = self._rows.passing(where)
            self._answers = dict([*self._answers.items(), (where, answer)][-_KEPT_ANSWERS:])
        return answer

    def _column_arrays(self, columns: Names) -> dict[str, pa.Array]:
        names = known_columns(self._rows.version, columns)
        if missing := sorted(set(names.values()).difference(self._columns)):
            table = self._rows.table(missing)
            self._columns |= {name: table[name].combine_chunks() for name in missing}
        return {asked: self._columns[name] for asked, name in names.items()}


def _cells(columns: dict[str, pa.Array], chosen: np.ndarray, items: np.ndarray, rows: int) -> dict[str, np.ndarray]:
    cells = {}
    for name, column in columns.items():
        values, text = column.take(chosen[items]), column.type in (pa.string(), pa.large_string())
        array = (values.fill_null("") if text else values).to_numpy(zero_copy_only=False)
        cells[name] = np.full(rows, "" if text else 0, array.dtype)
        cells[name][: len(array)] = array
    return cells
