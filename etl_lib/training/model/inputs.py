"""Presents the training split as one numbered series of steps across all epochs, so that a job can resume at any of
them.
"""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from etl_lib.catalog.version import Version
from etl_lib.loader.batch import Batch
from etl_lib.loader.cache import TemporaryCache
from etl_lib.loader.dataset import Dataset
from etl_lib.loader.holds import Origin
from etl_lib.storage import Store
from etl_lib.threads import map_ahead, usable_cores
from etl_lib.training.model.augment import augment
from etl_lib.training.model.presets import Preset

_FRAMES_FOR_STATISTICS = 50_000
_AHEAD, _MOST_THREADS = 8, 4
_MOST_CACHED_BYTES, _MOST_CACHED_SHARDS = 2 * 10**9, 256  # each shard takes an open file


def is_streamed(store: Store, version: Version) -> bool:
    """Tell whether every epoch must come from remote storage.

    It fixes the order, so it does not depend on this machine.
    """
    is_small = _bytes(version) <= _MOST_CACHED_BYTES and len(version.shards) <= _MOST_CACHED_SHARDS
    return "://" in store.root and not is_small


def _bytes(version: Version) -> int:
    return sum(shard.size for shard in version.shards)


@contextmanager
def open_for_epochs(store: Store, version: Version) -> Iterator[Dataset]:
    """Open the dataset.

    A small remote dataset gets the most epochs, at a request a record, so it is kept on this machine meanwhile.
    """
    room = shutil.disk_usage(tempfile.gettempdir()).free // 4  # others need the folder too
    is_kept = "://" in store.root and not is_streamed(store, version) and _bytes(version) <= room
    with ExitStack() as files:
        uris = (store.uri(shard.path) for shard in version.shards)
        # The job's own lease holds the version.
        yield Dataset(Origin(store, version, holds=False), TemporaryCache(uris, files) if is_kept else None)


def weighted(batch: Batch) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Return a batch as `Objective` takes it. With these weights the mean over rows is the loss for each token."""
    weights = (batch.feat_len > 0) * len(batch.feat) / max(batch.token_len.sum(), 1)
    return (batch.feat, batch.feat_len, batch.token, batch.token_len), weights.astype(np.float32)


def _filled(batch: Batch, devices: int) -> Batch:
    """Add the filler rows that let the devices share it equally, for a job that began on another number of them."""
    if not (lack := -len(batch.feat) % devices):
        return batch
    arrays = (np.concatenate([array, np.zeros((lack, *array.shape[1:]), array.dtype)]) for array in batch[:4])
    return Batch._make([*arrays, np.append(batch.id, [""] * lack)])


class Inputs:
    def __init__(
        self, dataset: Dataset, preset: Preset, shapes: int, stride: int, seed: int, row_multiple: int, streamed: bool
    ) -> None:
        self._preset, self._stride, self._seed = preset, stride, seed
        self._batches = partial(
            dataset.batches,
            "train",
            seed=seed,
            shuffle="window" if streamed else True,
            batch_frames=preset.batch_frames,
            max_shapes=shapes,
            row_multiple=row_multiple,
        )
        self.steps_an_epoch = len(self._batches())
        self.waited = 0.0  # seconds

    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each input's mean, and the factor that gives it a variance of 1, from the first batches."""
        batches = islice(self._batches(), _FRAMES_FOR_STATISTICS // self._preset.batch_frames + 1)
        frames = np.concatenate(
            [feat[:n] for batch in batches for feat, n in zip(batch.feat, batch.feat_len, strict=True)]
        )
        return frames.mean(axis=0), 1 / np.maximum(frames.std(axis=0), 1e-3)

    def steps(self, start: int, end: int, mean: np.ndarray, scale: np.ndarray, devices: int) -> Iterator[Any]:
        """Yield the augmented batches of these steps.

        One thread reads ahead and others augment, so `waited` grows only when they have fallen behind.
        """
        batches = self._batches_from(start)

        def prepare(numbered: tuple[int, Batch]) -> Any:
            random = np.random.default_rng((self._seed, numbered[0]))
            batch = augment(numbered[1], self._preset.augmentation, self._stride, mean, scale, random)
            return weighted(_filled(batch, devices))

        read = map_ahead(lambda step: (step, next(batches)), range(start, end), 1, _AHEAD, wait=True)
        ready = map_ahead(prepare, read, min(max(usable_cores() // 2, 1), _MOST_THREADS), _AHEAD, wait=True)
        with closing(read), closing(ready):  # type: ignore[type-var]
            for _ in range(start, end):
                began = time.perf_counter()
                step = next(ready)
                self.waited += time.perf_counter() - began
                yield step

    def _batches_from(self, step: int) -> Iterator[Batch]:
        first, skipped = divmod(step, self.steps_an_epoch)
        for epoch in count(first):
            yield from self._batches(epoch=epoch, start_step=skipped if epoch == first else 0)
