"""Padded NumPy batches of utterances, wherever they are stored."""

import ctypes
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from etl_lib.errors import UsageError
from etl_lib.loader.ahead import ReadAhead
from etl_lib.loader.arguments import check_whole
from etl_lib.loader.buckets import Bucketing, choose_buckets, round_up
from etl_lib.loader.mix import Mix
from etl_lib.loader.plan import EpochPlan, plan_epoch
from etl_lib.loader.reader import RecordReader
from etl_lib.loader.stream import Stream
from etl_lib.loader.window import WindowPlan, plan_windows
from etl_lib.loader.workers import worker_share

Pad = Literal["bucket", "longest"]
Labels = tuple[list[str], list]  # each utterance's id; and all their tokens in order, in any number of arrays

_ALIGNMENT = 64  # TensorFlow and JAX take an array so aligned without copying it


class _Ids(np.ndarray):
    """A batch's ids, which carry whatever else was asked for.

    A batch is a tuple of five. PyTorch, JAX and `_replace` each build it anew from those five, and would lose anything
    kept beside them, but they all pass this array on as it is.
    """

    extras: dict[str, Any]

    def __reduce__(self) -> tuple:
        return _carrying, (np.asarray(self), getattr(self, "extras", {}))


def _carrying(ids: np.ndarray, extras: dict[str, Any]) -> np.ndarray:
    carrier = ids.view(_Ids)
    carrier.extras = extras
    return carrier


class Batch(NamedTuple):
    """Padded with zeros. A filler row has `feat_len` 0, `token_len` 0 and an empty `id`."""

    feat: np.ndarray  # float32 [rows, frames, D, C]
    feat_len: np.ndarray  # int32 [rows]
    token: np.ndarray  # int32 [rows, tokens]
    token_len: np.ndarray  # int32 [rows]
    id: np.ndarray  # str objects [rows]

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """Each column that was asked for, `[rows]`. A filler row has "" or 0."""
        return getattr(self.id, "extras", {}).get("columns", {})

    @property
    def audio(self) -> np.ndarray | None:
        """With `audio=True`: float32 `[rows, samples]`, from -1 to 1."""
        return getattr(self.id, "extras", {}).get("audio")

    @property
    def audio_len(self) -> np.ndarray | None:
        """With `audio=True`: int32 `[rows]`."""
        return getattr(self.id, "extras", {}).get("audio_len")


class Shape(NamedTuple):
    rows: int
    frames: int
    tokens: int


@dataclass(frozen=True)
class Utterances:
    """The sizes of some utterances, and how to read them by their places in these arrays."""

    frames: np.ndarray
    tokens: np.ndarray
    frame_shape: tuple[int, ...]
    # Puts the frames of items at the starts of the rows of a batch and, if given a third array, their samples likewise.
    read: Callable[..., Labels]
    threads: int = 1  # how many batches are worth reading at once
    mix: Mix | None = None  # which of them an epoch has, if not each once
    columns: Callable[[np.ndarray, int], dict[str, np.ndarray]] | None = None  # of items, filled up to so many rows
    samples: np.ndarray | None = None  # how many each has, if batches are to have them
    stored: RecordReader | None = None  # for an order by windows. `read` then takes the records that were `fetched`


class Loader:
    """One rank's view of some utterances, for any epoch. A `seed` of None keeps a fixed order."""

    def __init__(
        self,
        utterances: Utterances,
        bucketing: Bucketing,
        seed: int | None,
        rank: int = 0,
        pad: Pad = "bucket",
        token_width: int | None = None,
        filler: bool = True,
    ) -> None:
        check_whole(0, rank=rank, seed=0 if seed is None else seed)
        if rank >= bucketing.world_size:
            raise UsageError(f"rank is {rank}, but world_size is {bucketing.world_size}. Ranks count from 0.")
        if pad not in ("bucket", "longest"):
            raise UsageError(f"pad is {pad!r}. Give 'bucket' or 'longest'.")
        self.utterances, self.token_width = utterances, token_width
        self._bucketing, self._seed, self._rank, self._pad = bucketing, seed, rank, pad
        self._filler = filler
        self.world_size = bucketing.world_size
        frames = utterances.frames[utterances.mix.fullest()] if utterances.mix else utterances.frames
        self._buckets = choose_buckets(frames, bucketing)
        self.steps = sum(bucket.steps for bucket in self._buckets)
        # Any shorter utterance may fill a spare row, so a shape has room for the tokens of all of them.
        self.shapes = tuple(
            Shape(rows, width, token_width or int(utterances.tokens[utterances.frames <= width].max(initial=1)))
            for rows, width, _ in self._buckets
        )
        self._sample_widths = [self._most_samples(utterances.frames <= shape.frames) for shape in self.shapes]

    def _most_samples(self, chosen: np.ndarray) -> int:
        return 0 if (samples := self.utterances.samples) is None else int(samples[chosen].max(initial=1))

    def plan(self, epoch: int) -> EpochPlan:
        shuffle = None if self._seed is None else (self._seed, epoch)
        mix, stored = self.utterances.mix, self.utterances.stored
        items = mix.items(epoch, self._seed) if mix else slice(None)
        frames = self.utterances.frames[items]
        if stored and shuffle:
            places = stored.file[items], stored.offset[items], stored.length[items]
            plan: EpochPlan = plan_windows(frames, places, self._buckets, self.world_size, shuffle)
        else:
            plan = plan_epoch(frames, self._buckets, self.world_size, shuffle)
        return plan if isinstance(items, slice) else replace(plan, items=items[plan.items])

    def epoch(self, epoch: int, start_step: int = 0) -> Callable[[int], Batch]:
        """What gives a step's batch."""
        plan, stored = self.plan(epoch), self.utterances.stored
        ahead = ReadAhead(plan, self._rank, stored, start_step) if stored and isinstance(plan, WindowPlan) else None
        return partial(self._load, plan, ahead)

    def _load(self, plan: EpochPlan, ahead: ReadAhead | None, number: int) -> Batch:
        bucket, items = plan.step(number, self._rank)
        return self.collate(bucket, items, fetched=ahead.take(number)) if ahead else self.collate(bucket, items)

    def collate(self, bucket: int, items: np.ndarray, **reading: Any) -> Batch:
        shape = self.shapes[bucket] if self._filler else self.shapes[bucket]._replace(rows=len(items))
        if self._pad == "longest":
            frames = round_up(int(self.utterances.frames[items].max(initial=1)), self._bucketing.frame_multiple)
            shape = Shape(shape.rows, frames, self.token_width or int(self.utterances.tokens[items].max(initial=1)))
        samples = self._most_samples(items) if self._pad == "longest" else self._sample_widths[bucket]
        return _collate(self.utterances, items, shape, samples, **reading)


class Batches(Stream[Batch]):
    """One rank's batches of one epoch. `shapes` holds every (rows, frames, tokens) that any epoch's batches take."""

    def __init__(self, loader: Loader, epoch: int = 0, start_step: int = 0, share_steps: bool | None = None) -> None:
        check_whole(0, epoch=epoch, start_step=start_step)
        if start_step > loader.steps:
            raise UsageError(f"start_step is {start_step}, but it counts within an epoch, of {loader.steps} steps.")
        super().__init__(loader.epoch(epoch, start_step), range(start_step, loader.steps), loader.utterances.threads)
        self._loader, self._epoch = loader, epoch
        self._share_steps, self._made_in = share_steps, os.getpid()
        self._other: tuple[int, Callable[[int], Batch]] | None = None  # the last epoch that a sampler asked for
        self.shapes = loader.shapes

    def __getitem__(self, place: int | tuple[int, int]) -> Batch:
        """The batch at a place among the steps that are left, or at an (epoch, step) as `sampler` gives them."""
        if not isinstance(place, tuple):
            return super().__getitem__(place)
        epoch, step = place
        if epoch == self._epoch:
            return self._load(step)
        if not (other := self._other) or other[0] != epoch:
            other = self._other = epoch, self._loader.epoch(epoch)
        return other[1](step)

    def sampler(self) -> "EpochSampler":
        """For a PyTorch DataLoader that lasts for many epochs."""
        return EpochSampler(self._epoch, self._steps, self._loader.steps)

    def _share(self) -> slice:
        return worker_share(self._loader.world_size, self._made_in, self._share_steps)


class EpochSampler:
    """Gives (epoch, step). A persistent worker has its own copy of the batches, and hears of an epoch only this way."""

    def __init__(self, epoch: int, steps: range, whole: int) -> None:
        self._first, self._whole = (epoch, steps), range(whole)
        self._epoch, self._steps = epoch, steps

    def set_epoch(self, epoch: int) -> None:
        """The epoch that the batches were made for starts at their `start_step`, and any other at 0."""
        check_whole(0, epoch=epoch)
        self._epoch, self._steps = self._first if epoch == self._first[0] else (epoch, self._whole)

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return iter([(self._epoch, step) for step in self._steps])


def _collate(utterances: Utterances, items: np.ndarray, shape: Shape, samples: int, **reading: Any) -> Batch:
    batch = Batch(
        feat=_aligned_floats((shape.rows, shape.frames, *utterances.frame_shape)),
        feat_len=np.zeros(shape.rows, np.int32),
        token=np.zeros((shape.rows, shape.tokens), np.int32),
        token_len=np.zeros(shape.rows, np.int32),
        id=np.full(shape.rows, "", object),
    )
    extras: dict[str, Any] = {"columns": utterances.columns(items, shape.rows)} if utterances.columns else {}
    padded = [(batch.feat, batch.feat_len)]
    if utterances.samples is not None:
        extras |= {"audio": _aligned_floats((shape.rows, samples)), "audio_len": np.zeros(shape.rows, np.int32)}
        extras["audio_len"][: len(items)] = utterances.samples[items]
        padded.append((extras["audio"], extras["audio_len"]))
    real = len(items)
    batch.feat_len[:real], batch.token_len[:real] = utterances.frames[items], utterances.tokens[items]
    for array, lengths in padded:
        # The rows are of like lengths, so one stroke for all costs less than one for each. It also covers the ends of
        # the longer rows, and so must come before they are read.
        array[:, lengths.min(initial=array.shape[1]) :] = 0
    if real:
        batch.id[:real], tokens = utterances.read(items, *(array for array, _ in padded), **reading)
        batch.token[np.arange(shape.tokens) < batch.token_len[:, None]] = np.concatenate(tokens)
    return batch._replace(id=_carrying(batch.id, extras)) if extras else batch


def _aligned_floats(shape: tuple[int, ...]) -> np.ndarray:
    room = np.empty(4 * math.prod(shape) + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, np.float32, room, -ctypes.addressof(ctypes.c_char.from_buffer(room.data)) % _ALIGNMENT)
