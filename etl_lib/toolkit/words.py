"""Training instances for word models, stored as records and reused while their inputs stay the same."""

import json
import os
import re
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import BaseModel, ValidationError

from etl_lib.errors import DataError, UsageError
from etl_lib.loader.arguments import check_whole
from etl_lib.loader.dataset import Dataset
from etl_lib.loader.stream import Stream
from etl_lib.loader.table import Rows
from etl_lib.records.columns import Values
from etl_lib.storage import Store, absolute, open_store
from etl_lib.toolkit.contexts import MASK, Instances, WordOptions, learn_vocabulary, make_instances
from etl_lib.toolkit.files import Path
from etl_lib.toolkit.lines import read_lines
from etl_lib.toolkit.reading import read_columns
from etl_lib.toolkit.records import Epochs
from etl_lib.toolkit.schema import Column
from etl_lib.toolkit.spool import StoredColumn
from etl_lib.toolkit.writing import cut_evenly, write_table

if TYPE_CHECKING:
    import tensorflow as tf

Text = Path | Iterable[str]  # a file, or its lines

FORMAT = 1
_INVENTORY = "instances.json"
_FILE = re.compile(r"instances-[0-9a-f]{16}-\d+\.tfrecord(\.schema\.json)?")
_FILE_WORDS = 2**24
_SCHEMA = {"sequence": Column("int32", (None,)), "label": Column("int32")}


class WordBatch(NamedTuple):
    sequence: np.ndarray  # int32 [rows, longest], padded with 0
    lengths: np.ndarray  # int32 [rows]
    label: np.ndarray  # int32 [rows]


class _Inventory(BaseModel, frozen=True):
    format: int = FORMAT
    inputs: str  # a hash of the text, the vocabulary given and the options
    records: int
    parts: dict[str, int]  # each file's size, under the name that stored inventories use
    vocabulary: tuple[str, ...]


def word_instances(
    text: Text | Dataset,
    folder: Path,
    *,
    context: Literal["masked", "before"] = "masked",
    vocabulary_size: int | None = None,
    vocabulary: Text | None = None,
    unknown: str = "<unk>",
    lowercase: bool = False,
    split: str = "train",
    encoding: str = "utf-8",
    force: bool = False,
) -> "WordInstances":
    """Write one instance for each word of `text`, as records in `folder`. See docs/reference/toolkit.md."""
    if context not in ("masked", "before"):
        raise UsageError(f"context is {context!r}. Give 'masked' or 'before'.")
    if vocabulary_size is not None:
        check_whole(MASK + 2, vocabulary_size=vocabulary_size)
    if not isinstance(unknown, str) or unknown.split() != [unknown] or unknown in ("<pad>", "<mask>"):
        raise UsageError(f"unknown is {unknown!r}. Give one word, other than <pad> and <mask>.")
    options = WordOptions(context=context, vocabulary_size=vocabulary_size, unknown=unknown, lowercase=bool(lowercase))
    lines, origin = _transcripts(text, split) if isinstance(text, Dataset) else _lines(text, encoding)
    given = None if vocabulary is None else _given_vocabulary(*_lines(vocabulary, encoding), options)
    inputs = xxhash.xxh3_128_hexdigest(json.dumps([FORMAT, options.model_dump(), given, lines]).encode())

    store = open_store(folder)
    if not force and (inventory := _reusable(store, inputs)):
        return WordInstances(store, inventory, options, encoding, reused=True)
    words = given or learn_vocabulary(lines, options)
    instances = make_instances(lines, words, options, origin)
    if not len(instances.ids):
        raise DataError(f"{origin} has no words.")
    return WordInstances(store, _write(store, inputs, instances, words), options, encoding, reused=False)


class WordInstances:
    """`vocabulary` has each word by its id, `files` the records' URIs, and `reused` whether they were there already."""

    def __init__(self, store: Store, inventory: _Inventory, options: WordOptions, encoding: str, reused: bool) -> None:
        self._records, self._options, self._encoding = inventory.records, options, encoding
        self.vocabulary, self.files, self.reused = inventory.vocabulary, tuple(map(store.uri, inventory.parts)), reused

    def __len__(self) -> int:
        return self._records

    def batches(self, batch_size: int = 32, *, epochs: int | None = 1, seed: int = 0) -> Stream[WordBatch]:
        """Return batches for training: shuffled, with contexts of like length together."""
        return self._epochs(batch_size, epochs, seed).stream(self._take)

    def tf_dataset(self, batch_size: int = 32, *, epochs: int | None = 1, seed: int = 0) -> "tf.data.Dataset":
        """Return `batches` as tensors."""
        schedule = self._epochs(batch_size, epochs, seed)
        import tensorflow as tf

        signature = tuple(tf.TensorSpec([None] * axes, tf.int32) for axes in (2, 1, 1))
        return schedule.tf_dataset(self._take, signature)

    def text_batches(self, text: Text, batch_size: int = 32) -> Stream[WordBatch]:
        """Return batches for inference: the instances of other text, in order and once, with nothing stored."""
        lines, origin = _lines(text, self._encoding)
        instances = make_instances(lines, self.vocabulary, self._options, origin)

        def take(words: np.ndarray) -> WordBatch:
            lengths = instances.lengths[words].astype(np.int32)
            sequence = np.zeros((len(words), lengths.max(initial=1)), np.int32)
            sequence[np.arange(sequence.shape[1]) < lengths[:, None]] = instances.contexts(words)
            return WordBatch(sequence, lengths, instances.ids[words])

        return Epochs(len(instances.ids), batch_size, 1, None).stream(take)

    @cached_property
    def _columns(self) -> dict[str, StoredColumn]:
        try:
            return read_columns(self.files, _SCHEMA)
        except FileNotFoundError:
            raise DataError(f"The records beside {self.files[0]} were replaced. Call word_instances again.") from None
        except DataError as error:
            raise DataError(f"{error} Call word_instances with force=True.") from None

    def _epochs(self, batch_size: int, epochs: int | None, seed: int) -> Epochs:
        return Epochs(len(self), batch_size, epochs, seed, self._columns["sequence"].lengths(np.arange(len(self))))

    def _take(self, rows: np.ndarray) -> WordBatch:
        sequence = self._columns["sequence"]
        return WordBatch(sequence.take(rows), sequence.lengths(rows), self._columns["label"].take(rows))


def _lines(text: Text, encoding: str) -> tuple[list[str], str]:
    """Return the lines, and what to call them in a message."""
    if isinstance(text, str | os.PathLike):
        return read_lines(text, encoding), absolute(text)
    lines = list(text)
    if wrong := [line for line in lines if not isinstance(line, str)]:
        raise UsageError(f"A line is {wrong[0]!r:.60}. Give a file, or a list of lines as text.")
    return lines, "The text"


def _transcripts(dataset: Dataset, split: str) -> tuple[list[str], str]:
    dataset._check_split(split)
    rows = Rows(dataset._store, dataset._version, split).read(["text"])
    return rows["text"].to_pylist(), f"The split {split} of {dataset.uri}"


def _given_vocabulary(lines: list[str], origin: str, options: WordOptions) -> tuple[str, ...]:
    words = dict.fromkeys(options.reserved)
    for number, line in enumerate(lines, 1):
        found = options.words(line)
        if len(found) > 1:
            raise DataError(f"{origin} line {number}: {line!r:.60} is not one word. Give a vocabulary one word a line.")
        words.update(dict.fromkeys(found))
    return tuple(words)[: options.vocabulary_size]


def _reusable(store: Store, inputs: str) -> _Inventory | None:
    try:
        inventory = _Inventory.model_validate_json(store.read(_INVENTORY))
    except (FileNotFoundError, ValidationError):
        return None
    whole = inventory.inputs == inputs and all(store.size(path) == size for path, size in inventory.parts.items())
    return inventory if whole else None


def _write(store: Store, inputs: str, instances: Instances, vocabulary: tuple[str, ...]) -> _Inventory:
    """Write the instances.

    The inventory comes after the records, and the old records go last, so a crash leaves the old set or the new.
    """
    sizes = {}
    for number, (start, end) in enumerate(cut_evenly(instances.lengths + 1, _FILE_WORDS)):
        words, path = np.arange(start, end), f"instances-{inputs[:16]}-{number:05d}.tfrecord"
        table = {
            "sequence": Values(pa.array(instances.contexts(words), pa.int64()), instances.lengths[words]),
            "label": Values(pa.array(instances.ids[words], pa.int64()), np.ones(len(words), np.int64)),
        }
        sizes[path] = write_table(store.uri(path), _SCHEMA, table)
    inventory = _Inventory(inputs=inputs, records=len(instances.ids), parts=sizes, vocabulary=vocabulary)
    store.write(_INVENTORY, inventory.model_dump_json(indent=1).encode())
    for path in store.files(recursive=False)["path"].to_pylist():
        if _FILE.fullmatch(path) and path.removesuffix(".schema.json") not in sizes:
            store.delete(path)
    return inventory
