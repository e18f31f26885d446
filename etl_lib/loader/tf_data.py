"""Presents batches as a `tf.data.Dataset`."""

import atexit
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
import tensorflow as tf

from etl_lib.loader.batches import Batches
from etl_lib.loader.stream import BATCHES_AHEAD, Stream

_QUIET_SECONDS, _MOST_SECONDS = 0.25, 30


class _Calls:
    """Counts TensorFlow's calls into Python from its own threads.

    One that asks for the GIL after the interpreter has begun to shut down never returns, and an iterator that is still
    alive then waits for it for ever. So the exit waits until reading ahead has filled its buffers and stopped.
    """

    def __init__(self) -> None:
        self._lock, self._begun, self._ended = threading.Lock(), 0, 0

    @contextmanager
    def counted(self) -> Iterator[None]:
        with self._lock:
            self._begun += 1
        try:
            yield
        finally:
            with self._lock:
                self._ended += 1

    def wait_for_quiet(self) -> None:
        ended, deadline = 0, time.monotonic() + _MOST_SECONDS
        while self._begun != ended and time.monotonic() < deadline:
            ended = self._ended
            time.sleep(_QUIET_SECONDS)


_calls = _Calls()
atexit.register(_calls.wait_for_quiet)


def passes_dataset(
    open_pass: Callable[[int], Stream],
    signature: Any,
    steps: int | None,
    threads: int = 1,
    arrays: Callable[[Any], Any] = lambda batch: batch,
    arranged: Callable[[Any], Any] = lambda tensors: tensors,
) -> tf.data.Dataset:
    """Make a dataset whose pass number `n` gives the `arrays` of each batch in `open_pass(n)`, nested as `signature`
    is.

    `steps` is the length of every pass, if they are all alike. `arranged` makes an element of a batch's tensors.
    """
    passes, opened, specs = count(), lru_cache(4)(open_pass), tf.nest.flatten(signature)

    @_calls.counted()
    def begin() -> np.ndarray:
        """Return a row for each step of the next pass: the pass's number, and the step's place in it."""
        # TensorFlow does not say when a pass is abandoned, and each may hold a window of records. So drop them all:
        # one that is still in use is opened again at its next step.
        opened.cache_clear()
        number = next(passes)
        places = np.arange(len(opened(number)), dtype=np.int64)
        return np.column_stack([np.full_like(places, number), places])

    @_calls.counted()
    def load(step: np.ndarray) -> list[np.ndarray]:
        number, place = step.tolist()
        return tf.nest.flatten(arrays(opened(number)[place]))

    def one_pass(_: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensor_slices(tf.ensure_shape(tf.numpy_function(begin, [], tf.int64), [None, 2]))

    def element(step: tf.Tensor) -> Any:
        # numpy_function hands an aligned array over as it is, where from_generator would copy it.
        tensors = tf.nest.flatten(tf.numpy_function(load, [step], [spec.dtype for spec in specs]))
        for tensor, spec in zip(tensors, specs, strict=True):
            tensor.set_shape(spec.shape)
        return arranged(tf.nest.pack_sequence_as(signature, tensors))

    # The map is outside the flat_map, where it would be compiled again for each pass. A parallel map of one thread
    # would only add a hand-over to each batch: `prefetch` has a thread already.
    dataset = tf.data.Dataset.range(1).flat_map(one_pass).map(element, threads if threads > 1 else None)
    if steps is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(steps))
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF  # `rank` shards
    return dataset.prefetch(BATCHES_AHEAD).with_options(options)


def speech_dataset(first: Batches, sparse_labels: bool = False) -> tf.data.Dataset:
    """Make a dataset of `((feat, feat_len), (token, token_len))`, or with columns or audio a dictionary by the batch's
    names.

    The first pass gives `first`, and each later one the next epoch.
    """
    loader, lengths = first._loader, tf.TensorSpec([None], tf.int32)
    signature: dict[str, Any] = {
        "feat": tf.TensorSpec([None, None, *loader.utterances.frame_shape], tf.float32),
        "feat_len": lengths,
        "token": tf.TensorSpec([None, loader.token_width], tf.int32),
        "token_len": lengths,
    }
    if loader.utterances.samples is not None:
        signature |= {"audio": tf.TensorSpec([None, None], tf.float32), "audio_len": lengths}
    if columns := loader.utterances.columns:
        signature["columns"] = {
            name: tf.TensorSpec([None], tf.as_dtype(cells.dtype)) for name, cells in columns(np.arange(0), 0).items()
        }
    if by_name := bool(columns) or "audio" in signature:
        signature["id"] = tf.TensorSpec([None], tf.string)

    def arrays(batch: Any) -> dict[str, Any]:
        fields = {name: getattr(batch, name) for name in signature}
        if sparse_labels:  # TensorFlow's sparse CTC refuses a row without labels, and cannot mask one
            return tf.nest.map_structure(lambda array: array[: np.count_nonzero(batch.id)], fields)
        return fields

    def arranged(fields: dict[str, Any]) -> Any:
        if sparse_labels:
            fields = fields | {"token": _sparse(fields["token"], fields["token_len"])}
        return fields if by_name else ((fields["feat"], fields["feat_len"]), (fields["token"], fields["token_len"]))

    start = loader.steps - len(first)
    return passes_dataset(
        # Never `first` itself, which lives as long as the dataset does, and would keep what it had read ahead.
        lambda number: Batches(loader, first._epoch + number, 0 if number else start, origin=first._origin),
        signature,
        loader.steps if len(first) == loader.steps else None,
        loader.utterances.threads,
        arrays,
        arranged,
    )


def _sparse(token: tf.Tensor, token_len: tf.Tensor) -> tf.SparseTensor:
    places = tf.where(tf.sequence_mask(token_len, tf.shape(token)[1]))
    return tf.SparseTensor(places, tf.gather_nd(token, places), tf.shape(token, tf.int64))
