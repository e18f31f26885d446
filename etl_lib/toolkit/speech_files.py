"""Speech that other programs stored, behind the bucketed loader."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from etl_lib.errors import DataError
from etl_lib.loader.arguments import check_whole
from etl_lib.loader.batch import Batch
from etl_lib.loader.batches import Batches, Loader, Pad, Utterances
from etl_lib.loader.buckets import Bucketing
from etl_lib.loader.stream import Stream

if TYPE_CHECKING:
    import tensorflow as tf

LARGEST_TOKEN = 2**31 - 1  # batches hold int32


class SparseLabels(NamedTuple):
    """These are the arguments of `tf.SparseTensor`."""

    indices: np.ndarray  # int64 [labels, 2]: row and place
    values: np.ndarray  # int32 [labels]
    dense_shape: np.ndarray  # int64 [2]


class DeviceBatch(NamedTuple):
    feat: np.ndarray  # float32 [rows, longest, ...]
    feat_len: np.ndarray  # int32 [rows]
    labels: SparseLabels  # each token less one
    id: np.ndarray


class SpeechFiles:
    """This holds utterances whose lengths have been read.

    `frame_shape` is that of their features, less the time axis.
    """

    def __init__(self, utterances: Utterances, origin: Callable[[int], str], least_tokens: np.ndarray) -> None:
        self._utterances, self._origin, self._least_tokens = utterances, origin, least_tokens
        self.frame_shape = utterances.frame_shape

    def __len__(self) -> int:
        return len(self._utterances.frames)

    def batches(
        self,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        rank: int = 0,
        world_size: int = 1,
        start_step: int = 0,
        batch_frames: int = Bucketing.batch_frames,
        max_shapes: int = Bucketing.max_shapes,
        boundaries: Sequence[int] | None = None,
        batch_sizes: Sequence[int] | int | None = None,
        pad: Pad = "bucket",
        token_width: int | None = None,
        filler: bool = False,
    ) -> Batches:
        """Return one epoch, as a dataset's `batches` gives it.

        The last batch is smaller, unless `filler` rows are wanted.
        """
        if token_width is not None:
            check_whole(1, token_width=token_width)
            if (tokens := self._utterances.tokens).max() > token_width:
                raise DataError(
                    f"{self._origin(int(tokens.argmax()))}: {tokens.max()} tokens, but token_width is {token_width}. "
                    "Raise it, or leave it out."
                )
        bucketing = Bucketing(batch_frames, max_shapes, boundaries, batch_sizes, world_size=world_size)
        loader = Loader(self._utterances, bucketing, seed if shuffle else None, rank, pad, token_width, filler)
        return Batches(loader, epoch, start_step)

    def tf_dataset(self, *, training: bool = False, sparse_labels: bool = False, **options: Any) -> "tf.data.Dataset":
        """Return `((feat, feat_len), (token, token_len))`: for `training` shuffled and without end, else once."""
        batches = self.batches(shuffle=options.pop("shuffle", training), **options)
        from etl_lib.loader.tf_data import speech_dataset

        dataset = speech_dataset(batches, sparse_labels)
        return dataset.repeat() if training else dataset

    def device_batches(
        self, devices: int, batch_size: int, *, shuffle: bool = False, seed: int = 0, epoch: int = 0
    ) -> Stream[tuple[DeviceBatch, ...]]:
        """Return one epoch.

        Each step has a batch of up to `batch_size` rows for each device, with sparse labels for CTC.
        """
        check_whole(1, devices=devices, batch_size=batch_size)
        check_whole(0, epoch=epoch)
        if (least := self._least_tokens).min() < 1:
            raise DataError(
                f"{self._origin(int(least.argmin()))}: it has the token {least.min()}, but labels are tokens less "
                "one, so tokens count from 1. Remove any padding, or use `batches`, which shifts nothing."
            )
        bucketing = Bucketing(batch_sizes=batch_size, world_size=devices)
        loader = Loader(self._utterances, bucketing, seed if shuffle else None, pad="longest", filler=False)
        plan = loader.plan(epoch)
        steps = [plan.items[start:end] for start, end in zip(plan.start, plan.end, strict=True)]
        if len(steps) > 1 and (lack := devices - len(steps[-1])) > 0 and len(steps[-2]) - lack >= devices:
            # CTC refuses an empty batch, so the last step borrows from the one before.
            steps[-2:] = steps[-2][:-lack], np.append(steps[-2][-lack:], steps[-1])

        def load(number: int) -> tuple[DeviceBatch, ...]:
            shares = (steps[number][device::devices] for device in range(devices))
            return tuple(_for_ctc(loader.collate(0, items)) for items in shares if len(items))

        return Stream(load, range(len(steps)), self._utterances.threads)


def _for_ctc(batch: Batch) -> DeviceBatch:
    real = np.arange(batch.token.shape[1]) < batch.token_len[:, None]
    labels = SparseLabels(np.argwhere(real), batch.token[real] - 1, np.array(real.shape, np.int64))
    return DeviceBatch(batch.feat, batch.feat_len, labels, batch.id)
