import json
import os
import pickle
import subprocess
import sys

import pytest

from etl_lib import open_dataset
from tests.loader.made import write_dataset
from tests.loader.test_dataset import flat, ids_of

torch = pytest.importorskip("torch")
habits = pytest.importorskip("tests.loader.habits")

OPTIONS = {"batch_frames": 500, "where": "frames > 25", "weights": {"p0": 0.5}, "columns": ["id", "frames"]}


def loader(source, method="fork", **options):
    return torch.utils.data.DataLoader(
        source, batch_size=None, num_workers=2, multiprocessing_context=method, timeout=120, **options
    )


@pytest.mark.parametrize("shuffle", [True, "window"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_persistent_workers_follow_the_samplers_epoch(made, method, shuffle):
    dataset, options = open_dataset(made.uri), OPTIONS | {"shuffle": shuffle}
    batches = dataset.batches("train", epoch=1, start_step=2, **options)
    next(batches)
    workers = loader(batches, method, sampler=batches.sampler(), persistent_workers=True)
    for epoch, start in [(1, 3), (2, 0), (3, 0)]:
        workers.sampler.set_epoch(epoch)
        got = list(workers)
        assert len(got) == len(workers)
        assert ids_of(got) == ids_of(dataset.batches("train", epoch=epoch, start_step=start, **options))
    for batch in got:
        assert (len(batch), batch.feat.dtype) == (5, torch.float32)
        assert batch.columns["frames"].tolist() == batch.feat_len.tolist()


@pytest.mark.parametrize(
    ("habit", "method"), [("Plain", "fork"), ("Plain", "spawn"), ("AsIterator", "fork"), ("Curious", "fork")]
)
def test_an_iterable_dataset_gives_the_batches_of_a_single_process(made, habit, method):
    dataset = open_dataset(made.uri)
    expected = [ids_of(dataset.batches("train", epoch=epoch, **OPTIONS)) for epoch in (0, 1)]
    workers = loader(getattr(habits, habit)(dataset, **OPTIONS), method, persistent_workers=True)
    assert [ids_of(workers), ids_of(workers)] == expected


@pytest.mark.parametrize("habit", ["ByRank", "BySlice", "ByHelper", "ByInitFunction"])
def test_a_program_that_shares_the_work_itself_loses_nothing(made, habit):
    source = getattr(habits, habit)(open_dataset(made.uri), batch_frames=500)
    workers = loader(source, worker_init_fn=habits.tell_worker if habit == "ByInitFunction" else None)
    assert sorted(flat(workers)) == sorted(name for name in made.records if "train" in name)


def test_workers_read_a_bucket_that_the_parent_has_read(bucket):
    write_dataset(f"{bucket}/dataset", {"train": range(20, 50)})
    batches = pickle.loads(pickle.dumps(open_dataset(f"{bucket}/dataset"))).batches("train", **OPTIONS)
    expected = ids_of(batches)
    assert ids_of(loader(batches)) == expected


def test_under_torchrun_each_utterance_comes_once(made, tmp_path):
    # The ranks meet through files, because PyTorch's own server would listen on every interface.
    launch = ["--nproc-per-node=2", "--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-conf=store_type=file"]
    launch.append(f"--rdzv-endpoint={tmp_path}/meeting")
    local = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    command = [sys.executable, "-m", "torch.distributed.run", *launch, habits.__file__, made.uri, tmp_path]
    done = subprocess.run(command, capture_output=True, env=os.environ | local, timeout=240)
    assert done.returncode == 0, done.stderr.decode()
    for first, second in zip(*(json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)), strict=True):
        assert sorted(first + second) == sorted(name for name in made.records if "train" in name)
