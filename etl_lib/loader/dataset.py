"""Provides a version of a dataset, opened for reading. TensorFlow and the kernel load only when used."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from etl_lib.catalog.forgotten import warn_if_unfinished
from etl_lib.catalog.history import open_version, reading
from etl_lib.errors import UsageError
from etl_lib.loader.arguments import check_whole
from etl_lib.loader.batches import Batches, Loader, Pad
from etl_lib.loader.buckets import Bucketing
from etl_lib.loader.cache import RecordCache
from etl_lib.loader.holds import Origin
from etl_lib.loader.split import Selection, SplitIndex
from etl_lib.loader.table import Names, Rows, check_split, known_columns, matching_partitions
from etl_lib.loader.utterances import Fields, Utterance, read_utterances
from etl_lib.storage import absolute, open_store
from etl_lib.text.tokenizers import Tokenizer, load_tokenizer

if TYPE_CHECKING:
    import tensorflow as tf

    from etl_lib.loader.augmenting import Augment, Speeds

_INDEXES_KEPT = 8


def open_dataset(
    uri: str | os.PathLike[str],
    version: int | None = None,
    cache: str | os.PathLike[str] | None = None,
    cache_gb: float | None = None,
) -> "Dataset":
    """Open `version` of the dataset, or the current one.

    `cache` is a local folder that keeps the records read, up to `cache_gb` of them.
    """
    if version is not None:
        check_whole(1, version=version)
    if cache is not None and "://" in absolute(cache):
        raise UsageError(f"cache is {cache}. Give a local folder.")
    if cache_gb is not None and (cache is None or not isinstance(cache_gb, Real) or not cache_gb > 0):
        raise UsageError(f"cache_gb is {cache_gb!r}. Give a number above 0, and a folder as cache.")
    store = open_store(uri)
    opened = open_version(store, version)
    warn_if_unfinished(store)
    uris = (store.uri(shard.path) for shard in opened.shards)
    kept = None if cache is None else RecordCache(absolute(cache), 1e9 * (cache_gb or math.inf), uris)
    # Only then can a step number that an earlier run noted be trusted to count the steps of these same utterances.
    resumable = (version is not None or opened.number == 1) and not opened.altered
    return Dataset(Origin(store, opened), kept, resumable)


class Dataset:
    """Reads one version of a dataset. It stays the same while later ones are published."""

    def __init__(self, origin: Origin, cache: RecordCache | None = None, resumable: bool = True) -> None:
        store, version = origin.store, origin.version
        self._origin, self._store, self._version = origin, store, version
        self._cache, self._resumable = cache, resumable
        self._indexes: dict[tuple[str, tuple[str, ...] | None], SplitIndex] = {}
        self.uri = store.root
        self.version = version.number
        self.vocabulary = version.vocabulary
        self.splits = tuple(version.splits)
        self.frame_shape = version.settings.features.frame_shape
        self.sample_rate = version.settings.features.sample_rate

    def __repr__(self) -> str:
        return f"open_dataset({self.uri!r}, version={self.version})"

    def __reduce__(self) -> tuple:
        return Dataset, (self._origin, self._cache, self._resumable)  # without what it has read

    def table(self, split: str | None = None) -> pa.Table:
        """Return a row for each accepted utterance, sorted by partition and id. See docs/reference/filters.md."""
        if split is not None:
            self._check_split(split)
        with reading(self._origin.store, self._origin.version):
            return Rows(self._store, self._version, split).table()

    def utterances(
        self,
        split: str | None = None,
        audio: bool = False,
        *,
        where: str | None = None,
        partitions: Names = None,
        columns: Names = None,
        features: bool = True,
    ) -> Iterator[Utterance]:
        """Return a dictionary for each utterance, in the table's order. See docs/reference/loader.md."""
        if split is not None:
            self._check_split(split)
        exact = None if partitions is None else matching_partitions(self._version, partitions)
        rows = Rows(self._store, self._version, split, exact)
        with reading(self._origin.store, self._origin.version):
            passing = None if where is None else rows.passing(where)
        fields = Fields(known_columns(self._version, columns), features, audio)
        return read_utterances(self._origin, rows, passing, fields, self._cache)

    def decode(self, tokens: Iterable[int]) -> str:
        """Return the text of a row of tokens. Padding is skipped."""
        ids = [int(token) for token in tokens]
        if unknown := [token for token in ids if not 0 <= token < len(self.vocabulary)]:
            raise UsageError(f"There is no token {unknown[0]}: the ids are 0 to {len(self.vocabulary) - 1}.")
        return self._tokenizer.decode(ids)

    def featurize(self, samples: ArrayLike, sample_rate: int, *, full_scale: float | None = None) -> np.ndarray:
        """Return the features that this dataset would give for the samples: float32 `[frames, D, C]`.

        They may be from -1 to 1 or on the int16 scale; `full_scale` says which where their values do not.
        """
        from etl_lib.audio.samples import featurize

        if isinstance(sample_rate, bool) or not isinstance(sample_rate, Real) or not 1000 <= float(sample_rate) <= 1e6:
            raise UsageError(f"sample_rate is {sample_rate!r}. Give the samples' rate in Hz, such as 16000.")
        settings = self._version.settings
        return featurize(samples, sample_rate, full_scale, settings.features, rounded=not settings.shards.features)

    def batches(
        self,
        split: str,
        *,
        seed: int = 0,
        epoch: int = 0,
        rank: int = 0,
        world_size: int = 1,
        start_step: int = 0,
        shuffle: bool | Literal["window"] | None = None,
        batch_frames: int = Bucketing.batch_frames,
        max_shapes: int = Bucketing.max_shapes,
        boundaries: Sequence[int] | None = None,
        batch_sizes: Sequence[int] | int | None = None,
        row_multiple: int = 1,
        frame_multiple: int = 1,
        pad: Pad = "bucket",
        partitions: Names = None,
        subsets: Names = None,
        min_seconds: float | None = None,
        max_seconds: float | None = None,
        where: str | None = None,
        weights: Mapping[str, float] | None = None,
        columns: Names = None,
        audio: bool = False,
        share_steps: bool | None = None,
        speeds: "Speeds | None" = None,
        augment: "Augment | None" = None,
    ) -> Batches:
        """Return this rank's NumPy batches of one epoch, from `start_step` on. See docs/reference/loader.md."""
        check_whole(0, seed=seed, start_step=start_step)
        if start_step and not self._resumable:
            self._refuse_start_step(start_step)
        if isinstance(shuffle, str) and shuffle != "window":
            raise UsageError(f"shuffle is {shuffle!r}. Give True, False or 'window'.")
        bucketing = Bucketing(
            batch_frames, max_shapes, boundaries, batch_sizes, row_multiple, frame_multiple, world_size
        )
        selection = Selection(subsets, min_seconds, max_seconds, where, weights)
        augmentation = None
        if speeds is not None or augment is not None:
            from etl_lib.loader.augmenting import Augmentation

            augmentation = Augmentation.checked(speeds, augment, seed)
        with reading(self._origin.store, self._origin.version):
            index = self._index(split, partitions)
            utterances = index.select(selection, columns, audio, shuffle == "window", augmentation)
        shuffled = split == "train" if shuffle is None else shuffle
        loader = Loader(utterances, bucketing, seed if shuffled else None, rank, pad)
        return Batches(loader, epoch, start_step, share_steps, self._origin)

    def tf_dataset(
        self, split: str, *, sparse_labels: bool = False, state: Mapping[str, Any] | None = None, **options: Any
    ) -> "tf.data.Dataset":
        """Return `batches`, with the same options, as `((feat, feat_len), (token, token_len))`.

        Each further pass over it, as `model.fit` and `repeat` make, is the next epoch. With `columns` or `audio` it
        gives dictionaries by the batch's names. With `state`, from `batches.state_dict`, the first pass goes on from
        there.
        """
        batches = self.batches(split, **options)
        if state is not None:
            batches.load_state_dict(state)
        from etl_lib.loader.tf_data import speech_dataset

        return speech_dataset(batches, sparse_labels)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return load_tokenizer(self._version.tokenizer_state)

    def _refuse_start_step(self, step: int) -> NoReturn:
        if self._version.altered:
            raise UsageError(
                f"start_step is {step}, but `forget` has rewritten version {self.version} of {self.uri}, and its steps "
                "now hold other utterances. Start the epoch again, and resume with state_dict and load_state_dict."
            )
        raise UsageError(
            f"start_step is {step}, but {self.uri} has had {self.version} versions, and the steps of each hold other "
            "utterances. Name the one that the epoch began on, with open_dataset(uri, version=N), or resume with "
            "state_dict and load_state_dict."
        )

    def _check_split(self, split: str) -> None:
        check_split(self._store, self._version, split)

    def _index(self, split: str, patterns: Names = None) -> SplitIndex:
        self._check_split(split)
        key = split, None if patterns is None else matching_partitions(self._version, patterns)
        index = self._indexes.get(key) or SplitIndex(Rows(self._store, self._version, *key), self._cache)
        self._indexes = dict(list((self._indexes | {key: index}).items())[-_INDEXES_KEPT:])
        return index
