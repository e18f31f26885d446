import gc
import json
import os
import pickle
import subprocess
import sys

import pytest

from etl_lib import UsageError, open_dataset
from tests.loader.made import held, write_dataset
from tests.loader.test_dataset import flat, ids_of

torch = pytest.importorskip("torch")
habits = pytest.importorskip("tests.loader.habits")

OPTIONS = {"batch_frames": 500, "where": "frames > 25", "weights": {"p0": 0.5}, "columns": ["id", "frames"]}


@pytest.fixture(scope="module", autouse=True)
def _no_garbage():
    """A forked worker that collected an earlier test's tf.data iterator would wait for ever for its threads."""
    gc.collect()


def loader(source, method="fork", **options):
    return torch.utils.data.DataLoader(
        source, batch_size=None, num_workers=2, multiprocessing_context=method, timeout=120, **options
    )


@pytest.mark.parametrize(("method", "shuffle"), [("fork", True), ("fork", "window"), ("spawn", "window")])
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
        assert batch.feat.dtype == torch.float32
        assert batch.columns["frames"].tolist() == batch.feat_len.tolist()


@pytest.mark.parametrize(
    ("habit", "method"), [("Plain", "fork"), ("Plain", "spawn"), ("AsIterator", "fork"), ("Curious", "fork")]
)
def test_an_iterable_dataset_gives_the_batches_of_a_single_process(made, habit, method):
    dataset = open_dataset(made.uri)
    expected = [ids_of(dataset.batches("train", epoch=epoch, **OPTIONS)) for epoch in (0, 1)]
    workers = loader(getattr(habits, habit)(dataset, **OPTIONS), method, persistent_workers=True)
    assert [ids_of(workers), ids_of(workers)] == expected


@pytest.mark.parametrize("habit", ["ByRank", "BySlice", "ByHelper", "ByInitFunction", "chained"])
def test_a_program_that_shares_the_work_itself_loses_nothing(made, habit):
    source = getattr(habits, habit)(open_dataset(made.uri), batch_frames=500)
    workers = loader(source, worker_init_fn=habits.tell_worker if habit == "ByInitFunction" else None)
    assert sorted(flat(workers)) == sorted(name for name in made.records if "train" in name)


@pytest.mark.parametrize("way", ["no workers", "workers", "sampler", "iterable"])
def test_the_state_of_a_dataloader_needs_the_count_of_batches_taken(made, way):
    dataset, epoch = open_dataset(made.uri), 2 if way == "sampler" else 0

    def opened(state=None):
        batches = dataset.batches("train", share_steps=True, **OPTIONS)
        workers = {
            "no workers": lambda: torch.utils.data.DataLoader(batches, batch_size=None),
            "workers": lambda: loader(batches),
            "sampler": lambda: loader(batches, sampler=batches.sampler()),
            "iterable": lambda: loader(habits.Given(batches)),
        }[way]()
        if state:
            batches.load_state_dict(state)
        if way == "sampler":
            workers.sampler.set_epoch(epoch)
        return batches, iter(workers)

    batches, reading = opened()
    first = [next(reading) for _ in range(3)]
    with pytest.raises(UsageError, match="taken=N"):
        batches.state_dict()
    _, rest = opened(batches.state_dict(taken=3))
    assert ids_of([*first, *rest]) == ids_of(dataset.batches("train", epoch=epoch, **OPTIONS))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataloader_that_follows_next_needs_the_count_too(made, workers):
    batches = open_dataset(made.uri).batches("train", **OPTIONS)
    next(batches)
    next(reading := iter(torch.utils.data.DataLoader(batches, batch_size=None, num_workers=workers)))
    with pytest.raises(UsageError, match="taken=N"):
        batches.state_dict()
    del reading


def test_workers_hold_the_version_and_let_go_even_if_they_persist_to_the_programs_end(tmp_path):
    write_dataset(tmp_path, {"train": range(20, 60)})
    batches = open_dataset(tmp_path).batches("train", batch_sizes=1)
    reading = iter(loader(batches))
    next(reading), next(reading)
    assert held(tmp_path) == [1, 1]
    del reading
    assert held(tmp_path) == []
    script = f"""
import etl_lib, torch
batches = etl_lib.open_dataset({str(tmp_path)!r}).batches("train", batch_sizes=1)
loader = torch.utils.data.DataLoader(batches, batch_size=None, num_workers=2, persistent_workers=True)
list(loader)"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
    assert held(tmp_path) == []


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
