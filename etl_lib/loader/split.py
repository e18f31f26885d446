"""Keeps one split of a version as columns of the index, with no Python object for an utterance."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np
import pyarrow as pa

from etl_lib.audio import flac
from etl_lib.catalog.files import REPAIR
from etl_lib.catalog.history import reading
from etl_lib.errors import DataError, UsageError
from etl_lib.loader.batches import Labels, Utterances
from etl_lib.loader.cache import RecordCache
from etl_lib.loader.mix import Mix, row_weights
from etl_lib.loader.reader import RecordReader
from etl_lib.loader.table import Names, Rows, as_names, known_columns
from etl_lib.records import example, speech
from etl_lib.records.framing import DamagedRecord
from etl_lib.records.in_place import Listed, read_in_place, unpack_tokens
from etl_lib.records.wire_arrays import BINARY, buffers_of
from etl_lib.threads import usable_cores

_LOCATION = ("shard", "offset", "length")
_COLUMNS = ("id", "partition", "subset", "seconds", "frames", "tokens", *_LOCATION)
_AUDIO = ("flac_length", "flac_samples")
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
        has_audio = rows.version.settings.shards.audio
        index = rows.read(_COLUMNS + _AUDIO if has_audio else _COLUMNS)
        self._flac_bytes, self._samples = (index[name].to_numpy() if has_audio else None for name in _AUDIO)
        self._rows, self._frame_shape = rows, rows.version.settings.features.frame_shape
        # All ids in one string of bytes. Slicing that costs a batch far less than a call into Arrow does.
        ids, self._id_edges = buffers_of(index["id"].cast(BINARY).combine_chunks())
        self._ids = ids.tobytes()
        self._partitions, self._subsets = (
            index[column].combine_chunks().dictionary_encode() for column in ("partition", "subset")
        )
        self._seconds, self._frames, self._tokens = (index[name].to_numpy() for name in ("seconds", "frames", "tokens"))
        self._columns: dict[str, pa.Array] = {}
        self._answers: dict[str, np.ndarray] = {}
        self.reader = _reader(rows, index, cache)

    def select(
        self, selection: Selection, columns: Names = None, audio: bool = False, windows: bool = False
    ) -> Utterances:
        """Return the chosen utterances, by partition and id: an order that does not depend on how they were sharded."""
        if audio and self._samples is None:
            raise UsageError(
                f"audio=True needs records that hold their samples, and version {self._rows.version.number} of "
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
        chosen = np.flatnonzero(keep)
        frames = self._frames[chosen]
        return Utterances(
            frames,
            self._tokens[chosen],
            self._frame_shape,
            partial(self._read, chosen),
            max(1 if windows else self.reader.threads, min(usable_cores(), _DECODING_THREADS) if audio else 1),
            mix=Mix(frames, group[chosen], weights) if set(weights) - {0, 1} else None,
            columns=None if columns is None else partial(_cells, self._column_arrays(columns), chosen),
            samples=self._samples[chosen] if audio and self._samples is not None else None,
            stored=self.reader.only(chosen) if windows else None,
            identity=(self._ids, json.dumps(self._partitions.dictionary.to_pylist()).encode(), partition, chosen),
        )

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

    def _read(
        self,
        chosen: np.ndarray,
        items: np.ndarray,
        feat: np.ndarray,
        audio: np.ndarray | None = None,
        fetched: Sequence[bytes] = (),
    ) -> Labels:
        items = chosen[items]
        listed, flacs = self._listed(items), self._room_for_flacs(items, keep=audio is not None)
        ids = list(map(bytes.decode, listed.ids))
        tokens: list = read_in_place(fetched or self.reader.local_files(items), listed, feat, flacs)
        if missed := _missed(tokens):
            records = dict(zip(missed, self.reader.read_each(items[missed]), strict=True))
            again = read_in_place([records.get(row, b"") for row in range(len(items))], listed, feat, flacs)
            tokens = [again[row] if token is None else token for row, token in enumerate(tokens)]
            missed = _missed(tokens)

        def decode(place: int, payload: memoryview) -> None:
            row, record = missed[place], speech.decode(payload)
            found = record.id, record.feat.shape, len(record.token)
            wanted = ids[row], (listed.frames[row], *feat.shape[2:]), listed.token_counts[row]
            if found != wanted:
                raise DamagedRecord(f"its id, shape and token count are {found}, but the index has {wanted}")
            feat[row, : len(record.feat)], tokens[row] = record.feat, example.pack(record.token)[1]
            if audio is not None:
                flacs[row] = np.frombuffer(record.audio, np.uint8)

        if missed:
            with reading(self._rows.store, self._rows.version):
                self.reader.read(items[missed], decode)
        if audio is not None and self._samples is not None:
            for row, count in enumerate(self._samples[items].tolist()):
                if not flac.decode_into(flacs[row], audio[row, :count]):
                    raise DataError(f"The record of {ids[row]} does not hold its {count:,} samples. {REPAIR}")
        return ids, [unpack_tokens(b"".join(tokens))]

    def _listed(self, items: np.ndarray) -> Listed:
        edges = zip(self._id_edges[items].tolist(), self._id_edges[1:][items].tolist(), strict=True)
        columns = self._frames, self._tokens, self.reader.offset, self.reader.length
        return Listed([self._ids[start:end] for start, end in edges], *[column[items].tolist() for column in columns])

    def _room_for_flacs(self, items: np.ndarray, keep: bool) -> list[np.ndarray]:
        """Make a buffer for each item's FLAC. Without `keep` they overlap, since only the record's checksum needs the
        bytes.
        """
        if self._flac_bytes is None:
            return []
        sizes = self._flac_bytes[items]
        starts = sizes.cumsum() - sizes if keep else np.zeros_like(sizes)
        room = np.empty((starts + sizes).max(), np.uint8)
        return [room[start : start + size] for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)]


def _missed(tokens: list[bytes | None]) -> list[int]:
    return [row for row, token in enumerate(tokens) if token is None]


def _cells(columns: dict[str, pa.Array], chosen: np.ndarray, items: np.ndarray, rows: int) -> dict[str, np.ndarray]:
    cells = {}
    for name, column in columns.items():
        values, text = column.take(chosen[items]), column.type in (pa.string(), pa.large_string())
        array = (values.fill_null("") if text else values).to_numpy(zero_copy_only=False)
        cells[name] = np.full(rows, "" if text else 0, array.dtype)
        cells[name][: len(array)] = array
    return cells
