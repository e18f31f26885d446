"""Makes padded NumPy batches of utterances, wherever they are stored."""

import ctypes
import math
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from etl_lib.errors import UsageError
from etl_lib.loader.ahead import ReadAhead
from etl_lib.loader.arguments import check_whole
from etl_lib.loader.batch import Batch, extended
from etl_lib.loader.buckets import Bucketing, choose_buckets, round_up
from etl_lib.loader.holds import Hold, Origin
from etl_lib.loader.mix import Mix
from etl_lib.loader.plan import EpochPlan, plan_epoch
from etl_lib.loader.reader import RecordReader
from etl_lib.loader.state import check_state, digest, make_state, parse_state
from etl_lib.loader.stream import Stream
from etl_lib.loader.window import WindowPlan, plan_windows
from etl_lib.loader.workers import worker_share

if TYPE_CHECKING:
    from etl_lib.loader.augmenting import Augmenter

Pad = Literal["bucket", "longest"]
Labels = tuple[list[str], list]  # each utterance's id; and all their tokens in order, in any number of arrays

_ALIGNMENT = 64  # TensorFlow and JAX take an array so aligned without copying it


class Shape(NamedTuple):
    rows: int
    frames: int
    tokens: int


class Lengths(NamedTuple):
    """These are of the utterances of one batch."""

    frames: np.ndarray
    tokens: np.ndarray
    samples: np.ndarray | None  # if the batch is to have them

    def longest(self) -> list[int]:
        return [1 if counts is None else int(counts.max(initial=1)) for counts in self]


@dataclass(frozen=True)
class Utterances:
    """Holds the sizes of some utterances, and how to read them by their places in these arrays."""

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
    augmenter: "Augmenter | None" = None  # it changes their lengths. `read` then takes each item's `draws`
    identity: tuple[bytes | np.ndarray, ...] = ()  # what tells them from other utterances of the same sizes

    def lengths(self, items: np.ndarray, draws: np.ndarray | None = None) -> Lengths:
        if self.augmenter and draws is not None:
            samples, frames = self.augmenter.lengths(items, draws)
            return Lengths(frames, self.tokens[items], None if self.samples is None else samples)
        return Lengths(self.frames[items], self.tokens[items], None if self.samples is None else self.samples[items])


class Loader:
    """Plans and reads one rank's batches of some utterances, for any epoch. A `seed` of None keeps a fixed order."""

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
        self._order: tuple[int, str] | None = None  # the last epoch that `order` was asked about, and its answer
        self.world_size = bucketing.world_size
        self._buckets = choose_buckets(_room_for(utterances), bucketing)
        self.steps = sum(bucket.steps for bucket in self._buckets)
        # Any shorter utterance may fill a spare row, so a shape has room for the tokens and samples of all of them.
        widths = np.array([bucket.width for bucket in self._buckets], np.int64)
        tokens, samples = np.ones((2, len(widths)), np.int64)
        changing = utterances.augmenter and utterances.augmenter.possible(np.arange(len(utterances.frames)))
        for counts, frames in changing or [(utterances.samples, utterances.frames)]:
            tokens = np.maximum(tokens, _most_within(widths, frames, utterances.tokens))
            samples = samples if counts is None else np.maximum(samples, _most_within(widths, frames, counts))
        self._sample_widths = samples.tolist()
        self.shapes = tuple(
            Shape(rows, width, token_width or most)
            for (rows, width, _), most in zip(self._buckets, tokens.tolist(), strict=True)
        )

    def plan(self, epoch: int) -> EpochPlan:
        shuffle = None if self._seed is None else (self._seed, epoch)
        mix, stored, augmenter = self.utterances.mix, self.utterances.stored, self.utterances.augmenter
        items = mix.items(epoch, self._seed) if mix else np.arange(len(self.utterances.frames))
        frames, draws = self.utterances.frames[items], None
        if augmenter:
            _, frames = augmenter.lengths(items, draws := augmenter.draws(items, epoch))
        if stored and shuffle:
            places = stored.file[items], stored.offset[items], stored.length[items]
            plan: EpochPlan = plan_windows(frames, places, self._buckets, self.world_size, shuffle)
        else:
            plan = plan_epoch(frames, self._buckets, self.world_size, shuffle)
        return replace(plan, items=items[plan.items], draws=None if draws is None else draws[plan.items])

    def order(self, epoch: int) -> str:
        """Return a digest of the utterances that each rank gets at each step."""
        if not (known := self._order) or known[0] != epoch:
            plan, chosen = self.plan(epoch), self.utterances
            steps = [self.world_size], self._buckets, plan.items, plan.start, plan.end
            known = self._order = epoch, digest(*chosen.identity, chosen.frames, chosen.tokens, *steps)
        return known[1]

    def epoch(self, epoch: int, start_step: int = 0) -> Callable[[int], Batch]:
        """Return the function that gives a step's batch."""
        plan, stored = self.plan(epoch), self.utterances.stored
        ahead = ReadAhead(plan, self._rank, stored, start_step) if stored and isinstance(plan, WindowPlan) else None
        return partial(self._load, plan, ahead)

    def _load(self, plan: EpochPlan, ahead: ReadAhead | None, number: int) -> Batch:
        reading: dict[str, Any] = {"fetched": ahead.take(number)} if ahead else {}
        if plan.draws is not None:
            reading["draws"] = plan.draws[plan.slots(number, self._rank)]
        return self.collate(*plan.step(number, self._rank), **reading)

    def collate(self, bucket: int, items: np.ndarray, **reading: Any) -> Batch:
        lengths = self.utterances.lengths(items, reading.get("draws"))
        shape = self.shapes[bucket] if self._filler else self.shapes[bucket]._replace(rows=len(items))
        samples = self._sample_widths[bucket]
        if self._pad == "longest":
            frames, tokens, samples = lengths.longest()
            shape = Shape(shape.rows, round_up(frames, self._bucketing.frame_multiple), self.token_width or tokens)
        return collate(self.utterances, items, lengths, shape, samples, **reading)


def _room_for(utterances: Utterances) -> np.ndarray:
    """Return the lengths for which to choose buckets, so that they hold any epoch."""
    mix, augmenter = utterances.mix, utterances.augmenter
    items = mix.fullest() if mix else np.arange(len(utterances.frames))
    if not augmenter or not len(items):
        return utterances.frames[items]
    return augmenter.room(*np.split(items, [len(mix.always if mix else items)]))


def _most_within(widths: np.ndarray, frames: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return for each width, the widest first, the highest count of the items that are no longer."""
    most = np.zeros(len(widths) + 1, counts.dtype)
    np.maximum.at(most, np.searchsorted(widths[::-1], frames), counts)
    return np.maximum.accumulate(most[:-1])[::-1]


@dataclass
class _Position:
    """Records how far some batches have been read, and the signs that a DataLoader has read on since.

    Iterators refer to this and not to the batches, so that no cycle of references keeps an abandoned one alive, with
    its threads and its lease.
    """

    step: int | None = None  # the one after the last that `for` or `next` gave
    read_by_index: bool = False  # whether a pass by index has begun since, as in a DataLoader without workers
    children: set[int | None] | None = None  # the child processes from before a DataLoader could have started workers

    def move_to(self, step: int) -> None:
        self.step, self.read_by_index, self.children = step, False, None

    def note_children(self) -> None:
        if self.children is None:
            self.children = _children()

    @property
    def is_overtaken(self) -> bool:
        if self.read_by_index:
            # torchdata's StatefulDataLoader asks its dataset for a state too, and counts the steps itself.
            return "torchdata.stateful_dataloader" not in sys.modules
        return self.children is not None and not _children() <= self.children


class Batches(Stream[Batch]):
    """Gives one rank's batches of one epoch.

    `shapes` holds every (rows, frames, tokens) that any epoch's batches take.
    """

    def __init__(
        self,
        loader: Loader,
        epoch: int = 0,
        start_step: int = 0,
        share_steps: bool | None = None,
        origin: Origin | None = None,
    ) -> None:
        self._loader, self._origin = loader, origin
        self._share_steps, self._made_in = share_steps, os.getpid()
        self._other: tuple[int, Callable[[int], Batch]] | None = None  # the last epoch that a sampler asked for
        self._hold = Hold(origin)  # for steps that are read by index
        self.shapes = loader.shapes
        self._start_at(epoch, start_step)

    def _start_at(self, epoch: int, step: int) -> None:
        check_whole(0, epoch=epoch, start_step=step)
        if step > (loader := self._loader).steps:
            raise UsageError(f"start_step is {step}, but it counts within an epoch, of {loader.steps} steps.")
        super().__init__(loader.epoch(epoch, step), range(step, loader.steps), loader.utterances.threads)
        self._epoch = self._sampled_epoch = epoch
        self._position = _Position(children=_children())

    def __len__(self) -> int:
        self._position.note_children()  # a DataLoader's default sampler asks just before the workers start
        return super().__len__()

    def __getitem__(self, place: int | tuple[int, int]) -> Batch:
        """Return the batch at a place among the steps that are left, or at an (epoch, step) as `sampler` gives them."""
        epoch, step = place if isinstance(place, tuple) else (self._epoch, self._steps[place])
        if self._position.step is None or place == 0 or isinstance(place, tuple):
            self._position.read_by_index = True
        other = self._epoch, self._load
        if epoch != self._epoch:
            other = self._other if self._other and self._other[0] == epoch else (epoch, self._loader.epoch(epoch))
            self._other = other
        with self._hold.reading():
            batch = other[1](step)
        if step == self._loader.steps - 1:
            self._hold.release()
        return batch

    def __getstate__(self) -> dict:
        return super().__getstate__() | {"_position": replace(self._position)}  # a copy goes on by itself

    def sampler(self) -> "EpochSampler":
        """Return a sampler for a PyTorch DataLoader that lasts for many epochs."""
        return EpochSampler(self)

    def state_dict(self, taken: int | None = None) -> dict[str, Any]:
        """Return the version, the epoch and the step after the last batch that `for` or `next` gave, as data for JSON.

        Whatever reads ahead of the program, as a DataLoader does, cannot know that step. `taken` then says how many
        batches of the present pass the program has used.
        """
        if taken is None:
            epoch, step = self._epoch, self._next_step()
        else:
            check_whole(0, taken=taken)
            epoch, steps = self._sampled_epoch, self._steps_of(self._sampled_epoch)
            if taken > len(steps):
                raise UsageError(f"taken is {taken}, but it counts within the present pass, of {len(steps)} steps.")
            step = steps.start + taken
        return make_state(self._origin, int(epoch), int(step), self._loader.order(epoch)).model_dump()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the state's epoch and step. One of another version, dataset or order is a UsageError."""
        saved = parse_state(state)
        check_state(saved, make_state(self._origin, saved.epoch, 0, self._loader.order(saved.epoch)), self._origin)
        self._start_at(saved.epoch, saved.step)

    def _next_step(self) -> int:
        if self._position.is_overtaken:
            raise UsageError(
                "A DataLoader or its workers read these batches ahead of the program, so they cannot tell how far it "
                "has come. Give state_dict(taken=N), where N is how many batches of this pass it has used."
            )
        return self._steps.start if self._position.step is None else self._position.step

    def _steps_of(self, epoch: int) -> range:
        return self._steps if epoch == self._epoch else range(self._loader.steps)

    def _share(self) -> slice:
        return worker_share(self._loader.world_size, self._made_in, self._share_steps)

    def _through(self, share: slice) -> Iterator[Batch]:
        self._position.move_to(self._steps.start)
        return _followed(super()._through(share), self._steps, share.step or 1, self._position, Hold(self._origin))


def _followed(batches: Iterator[Batch], steps: range, stride: int, position: _Position, hold: Hold) -> Iterator[Batch]:
    """Yield the batches, read under the hold.

    Workers that share the steps each move on by a whole turn of `stride` steps.
    """
    while True:
        try:
            with hold.reading():
                if (batch := next(batches, None)) is None:
                    return
        except Exception:
            hold.release()  # the traceback would keep it from being dropped
            raise
        steps = steps[stride:]
        position.move_to(steps.start)
        yield batch


def _children() -> set[int | None]:
    return {child.pid for child in multiprocessing.active_children()}


class EpochSampler:
    """Gives (epoch, step). A persistent worker has its own copy of the batches, and hears of an epoch only this way."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch.

        The batches' own epoch starts at their `start_step` or their loaded state, and any other at 0.
        """
        check_whole(0, epoch=epoch)
        self._batches._sampled_epoch = epoch

    def __len__(self) -> int:
        return len(self._batches._steps_of(self._batches._sampled_epoch))

    def __iter__(self) -> Iterator[tuple[int, int]]:
        self._batches._position.note_children()
        epoch = self._batches._sampled_epoch
        return iter([(epoch, step) for step in self._batches._steps_of(epoch)])


def collate(
    utterances: Utterances, items: np.ndarray, lengths: Lengths, shape: Shape, samples: int, **reading: Any
) -> Batch:
    batch = Batch(
        feat=_aligned_floats((shape.rows, shape.frames, *utterances.frame_shape)),
        feat_len=np.zeros(shape.rows, np.int32),
        token=np.zeros((shape.rows, shape.tokens), np.int32),
        token_len=np.zeros(shape.rows, np.int32),
        id=np.full(shape.rows, "", object),
    )
    padded = [(batch.feat, batch.feat_len)]
    audio: tuple[np.ndarray, ...] = ()
    if lengths.samples is not None:
        audio = _aligned_floats((shape.rows, samples)), np.zeros(shape.rows, np.int32)
        audio[1][: len(items)] = lengths.samples
        padded.append(audio)
    real = len(items)
    batch.feat_len[:real], batch.token_len[:real] = lengths.frames, lengths.tokens
    for array, counts in padded:
        # Zero all rows past the shortest one's end, which is quicker than padding each. That also clears the ends of
        # the longer rows, so it must come before they are read.
        array[:, counts.min(initial=array.shape[1]) :] = 0
    if real:
        batch.id[:real], tokens = utterances.read(items, *(array for array, _ in padded), **reading)
        batch.token[np.arange(shape.tokens) < batch.token_len[:, None]] = np.concatenate(tokens)
    return extended(batch, audio, utterances.columns(items, shape.rows) if utterances.columns else None)


def _aligned_floats(shape: tuple[int, ...]) -> np.ndarray:
    room = np.empty(4 * math.prod(shape) + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, np.float32, room, -ctypes.addressof(ctypes.c_char.from_buffer(room.data)) % _ALIGNMENT)
