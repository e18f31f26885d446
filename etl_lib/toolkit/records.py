"""Records of any columns, as batches."""

import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from etl_lib.errors import UsageError
from etl_lib.loader.arguments import check_whole
from etl_lib.loader.buckets import Bucketing, choose_buckets
from etl_lib.loader.plan import EpochPlan, plan_epoch
from etl_lib.loader.stream import Item, Stream
from etl_lib.toolkit.files import Patterns, find_records
from etl_lib.toolkit.reading import read_columns
from etl_lib.toolkit.schema import as_schema
from etl_lib.toolkit.spool import StoredColumn

if TYPE_CHECKING:
    import tensorflow as tf

Features = dict[str, np.ndarray]


def open_records(pattern: Patterns, schema: Mapping[str, Any] | None = None) -> "Records":
    """Read and check the Example or SequenceExample files that match `pattern`, plain or GZIP.

    `schema` maps the names wanted to Columns or `tf.io` features. It is by default the one stored with the files or,
    for files that others wrote, the plainest that fits their records.
    """
    return Records(read_columns(find_records(pattern), None if schema is None else as_schema(schema)))


class Epochs:
    """This plans batches of rows, by the loader's planner. With `lengths`, a batch has rows of like length."""

    def __init__(
        self, rows: int, batch_size: int, epochs: int | None, seed: int | None, lengths: np.ndarray | None = None
    ) -> None:
        check_whole(1, batch_size=batch_size, epochs=1 if epochs is None else epochs)
        check_whole(0, seed=0 if seed is None else seed)
        self._lengths = np.zeros(rows, np.int32) if lengths is None else lengths
        self._buckets = choose_buckets(self._lengths, Bucketing(batch_sizes=batch_size))
        self._seed, self.count = seed, epochs
        self._plan = lru_cache(2)(self._make_plan)
        self.steps = sum(bucket.steps for bucket in self._buckets)  # of one epoch

    def _make_plan(self, epoch: int) -> EpochPlan:
        return plan_epoch(self._lengths, self._buckets, shuffle=None if self._seed is None else (self._seed, epoch))

    def stream(self, load: Callable[[np.ndarray], Item], only: int | None = None) -> Stream[Item]:
        """Return what `load` makes of each step's rows: through all the epochs, or `only` one."""

        def step(number: int) -> Item:
            return load(self._plan(number // self.steps).step(number % self.steps).items)

        if only is not None:
            return Stream(step, range(only * self.steps, (only + 1) * self.steps))
        return Stream(step, range(sys.maxsize if self.count is None and self.steps else self.steps * (self.count or 0)))

    def tf_dataset(self, load: Callable[[np.ndarray], Any], signature: Any) -> "tf.data.Dataset":
        from etl_lib.loader.tf_data import passes_dataset

        return passes_dataset(lambda epoch: self.stream(load, epoch), signature, self.steps).repeat(self.count)


class Records:
    """This holds the records of some files. `schema` has each column's dtype and shape."""

    def __init__(self, columns: dict[str, StoredColumn]) -> None:
        self._columns = columns
        self.schema = {name: stored.column for name, stored in columns.items()}
        self._length_keys = {
            f"{name}_len": name for name in columns if self.schema[name]._ragged and f"{name}_len" not in columns
        }

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())).offsets) - 1

    def batches(
        self,
        batch_size: int = 32,
        *,
        label: str | None = None,
        epochs: int | None = 1,
        shuffle: bool = False,
        seed: int = 0,
        bucket_by: str | None = None,
    ) -> Stream[Any]:
        """Return NumPy batches of `(features, label)`, or of `features` without a label. `epochs=None` never ends.

        A ragged column is padded to the batch's longest, and its lengths are the feature `<name>_len`.
        """
        schedule = self._epochs(batch_size, label, epochs, seed if shuffle else None, bucket_by)
        return schedule.stream(lambda rows: _labelled(self._take(rows), label))

    def tf_dataset(
        self,
        batch_size: int = 32,
        *,
        label: str | None = None,
        epochs: int | None = 1,
        shuffle: bool = False,
        seed: int = 0,
        bucket_by: str | None = None,
    ) -> "tf.data.Dataset":
        """Return `batches` as tensors.

        Its `element_spec` depends on the schema alone, and each pass is shuffled anew.
        """
        schedule = self._epochs(batch_size, label, epochs, seed if shuffle else None, bucket_by)
        import tensorflow as tf

        specs = {
            name: tf.TensorSpec([None, *column.shape], tf.string if column.dtype in ("str", "bytes") else column.dtype)
            for name, column in self.schema.items()
        } | {key: tf.TensorSpec([None], tf.int32) for key in self._length_keys}
        return schedule.tf_dataset(lambda rows: _labelled(self._take(rows), label), _labelled(specs, label))

    def _epochs(
        self, batch_size: int, label: str | None, epochs: int | None, seed: int | None, bucket_by: str | None
    ) -> Epochs:
        if label is not None and label not in self.schema:
            raise UsageError(f"label is {label!r}, but the columns are {', '.join(self.schema)}.")
        if bucket_by is None:
            return Epochs(len(self), batch_size, epochs, seed)
        if bucket_by not in (ragged := [name for name, column in self.schema.items() if column._ragged]):
            raise UsageError(f"bucket_by is {bucket_by!r}, but the ragged columns are: {', '.join(ragged) or 'none'}.")
        return Epochs(len(self), batch_size, epochs, seed, self._columns[bucket_by].lengths(np.arange(len(self))))

    def _take(self, rows: np.ndarray) -> Features:
        features = {name: stored.take(rows) for name, stored in self._columns.items()}
        return features | {key: self._columns[name].lengths(rows) for key, name in self._length_keys.items()}


def _labelled(features: dict[str, Any], label: str | None) -> Any:
    return features if label is None else (features, features.pop(label))
