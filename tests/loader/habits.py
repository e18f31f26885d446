"""The ways in which PyTorch programs use the loader. As a program, it is one rank of a job and saves what it got."""

import json
import os
import sys
from itertools import islice
from pathlib import Path

import torch
from torch.utils.data import ChainDataset, DataLoader, IterableDataset, get_worker_info

import etl_lib


class Plain(IterableDataset):
    """Each pass is the next epoch."""

    def __init__(self, dataset, **options):
        self.dataset, self.options, self.epoch = dataset, options, -1

    def batches(self, **more):
        self.epoch += 1
        return self.dataset.batches("train", epoch=self.epoch, **self.options | more)

    def __iter__(self):
        yield from self.batches()


class Given(IterableDataset):
    """The batches are made in the parent."""

    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)


class AsIterator(Plain):
    def __iter__(self):
        return self.batches()


class ByRank(Plain):
    def __iter__(self):
        worker = get_worker_info()
        return iter(self.batches(rank=worker.id, world_size=worker.num_workers))


class BySlice(Plain):
    def __iter__(self):
        return islice(self.batches(), get_worker_info().id, None, get_worker_info().num_workers)


class ByHelper(Plain):
    def share(self):
        return get_worker_info().id, None, get_worker_info().num_workers

    def __iter__(self):
        return islice(self.batches(), *self.share())


class ByInitFunction(Plain):
    def __iter__(self):
        return islice(self.batches(), self.first, None, 2)


def tell_worker(number):
    get_worker_info().dataset.first = number


def chained(dataset, **options):
    return ChainDataset([BySlice(dataset, **options)])


class Curious(Plain):
    def __iter__(self):
        torch.manual_seed(get_worker_info().seed)
        yield from self.batches(share_steps=True)


def names(batches):
    return [[name for name in batch.id if name] for batch in batches]


if __name__ == "__main__":
    torch.distributed.init_process_group(
        "gloo", f"file://{sys.argv[2]}/group", rank=int(os.environ["RANK"]), world_size=2
    )
    options = {"rank": torch.distributed.get_rank(), "world_size": 2, "batch_frames": 500}
    dataset, got = etl_lib.open_dataset(sys.argv[1]), []
    for source in (dataset.batches("train", **options), Plain(dataset, **options)):
        got.append([])
        for batch in DataLoader(source, batch_size=None, num_workers=2):
            torch.distributed.all_reduce(batch.feat_len.sum())  # which hangs unless the ranks take equal steps
            got[-1] += names([batch])[0]
    Path(sys.argv[2], f"{options['rank']}.json").write_text(json.dumps(got))
    torch.distributed.destroy_process_group()
