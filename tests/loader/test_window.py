"""shuffle="window", with runs and windows made so small that a little data has many."""

import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from etl_lib import StorageError, UsageError, open_dataset
from etl_lib.loader import ahead, window
from etl_lib.loader.buckets import Bucketing, choose_buckets
from etl_lib.storage.folder import FolderStore
from tests.loader.made import write_dataset
from tests.loader.test_dataset import check_batch, flat, ids_of

RUN, WINDOW = 2**14, 2**18
OPTIONS = {"shuffle": "window", "batch_frames": 400, "max_shapes": 4}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    uri, lengths = str(tmp_path_factory.mktemp("large")), np.random.default_rng(0).integers(20, 90, 2000)
    records = write_dataset(uri, {"train": lengths, "test": []}, shards=5)
    return SimpleNamespace(dataset=open_dataset(uri), records=records)


@pytest.fixture
def reads(monkeypatch):
    """The size of each read of a shard."""
    sizes, read = [], FolderStore._read
    for module, name, value in (
        (window, "RUN_BYTES", RUN),
        (window, "WINDOW_BYTES", WINDOW),
        (ahead, "_MOST_GAP", 2048),
    ):
        monkeypatch.setattr(module, name, value)

    def counted(self, path, start, end):
        content = read(self, path, start, end)
        sizes.extend([len(content)] * path.endswith(".tfrecord"))
        return content

    monkeypatch.setattr(FolderStore, "_read", counted)
    return sizes


def stored_bytes(dataset):
    return sum(shard.size for shard in dataset._version.shards)


@pytest.mark.parametrize("world_size", [1, 3, 16])
@pytest.mark.parametrize("selection", [{}, {"where": "frames % 3 = 0"}, {"weights": {"p0": 2.5, "p1": 0.3}}])
def test_it_has_the_utterances_steps_and_shapes_of_the_usual_order(large, reads, world_size, selection):
    def ranks(**changes):
        options = OPTIONS | selection | changes | {"world_size": world_size, "epoch": 1}
        return [list(large.dataset.batches("train", rank=rank, **options)) for rank in range(world_size)]

    def shapes(batches):
        return [(batch.feat.shape, batch.token.shape) for batch in batches]

    ours, usual = ranks(), ranks(shuffle=True)
    assert Counter(name for batches in ours for name in flat(batches)) == Counter(
        name for batches in usual for name in flat(batches)
    )
    assert Counter(shapes(ours[0])) == Counter(shapes(usual[0]))
    for batches in ours:
        assert shapes(batches) == shapes(ours[0])
        assert all(all(batch.id) for batch in batches[:-1])
        for batch in batches:
            check_batch(batch, large.records)


@pytest.mark.parametrize("seed", range(40))
def test_any_plan_has_each_item_once_in_a_row_that_fits(reads, seed):
    random = np.random.default_rng(seed)
    count, world_size = int(random.choice([1, 2, 7, 60, 900])), int(random.choice([1, 2, 5, 32]))
    lengths = random.lognormal(4, 1, count).astype(int) + 1
    size, file = 50 * lengths, np.sort(random.integers(0, 6, count))
    buckets = choose_buckets(lengths, Bucketing(int(random.integers(50, 3000)), world_size=world_size))
    plan = window.plan_windows(lengths, (file, size.cumsum() - size, size), buckets, world_size, (seed, 0))
    steps = [plan.step(number, rank) for number in range(len(plan)) for rank in range(world_size)]
    assert sorted(np.concatenate([step.items for step in steps])) == list(range(count))
    assert all(lengths[step.items].max(initial=0) <= buckets[step.bucket].width for step in steps)


@pytest.mark.parametrize("world_size", [1, 4])
def test_the_ranks_together_read_the_data_about_once_in_long_reads(large, reads, world_size):
    for rank in range(world_size):
        assert flat(large.dataset.batches("train", rank=rank, world_size=world_size, **OPTIONS))
    total = stored_bytes(large.dataset)
    if world_size == 1:
        assert sum(reads) == total
        assert len(reads) <= total / RUN + 5
    assert total <= sum(reads) < 1.15 * total
    assert len(reads) < 1.8 * total / RUN


def test_it_holds_about_a_window(large, reads):
    total, used, most = stored_bytes(large.dataset), 0, 0
    for batch in large.dataset.batches("train", **OPTIONS):
        used += total * batch.feat_len.sum() / sum(len(record.feat) for record in large.records.values())
        most = max(most, sum(reads) - used)
    assert total > 10 * WINDOW
    assert most < 1.5 * WINDOW + ahead._REQUESTS * RUN


def test_batches_mix_runs_and_differ_by_seed_and_epoch(large, reads):
    orders = [
        ids_of(large.dataset.batches("train", **OPTIONS, **options)) for options in ({}, {}, {"seed": 1}, {"epoch": 1})
    ]
    assert orders[0] == orders[1]
    for other in orders[2:]:
        assert not set(map(frozenset, orders[0])) & set(map(frozenset, other))
    halves = [{int(name[-5:]) // 1000 for name in names} for names in orders[0]]  # the two partitions
    assert halves.count({0, 1}) > 0.8 * len(halves)  # a full shuffle mixes 96% of batches this small


def test_repeats_are_spread_over_the_epoch(large, reads):
    names, places = flat(large.dataset.batches("train", weights={"p0": 2}, **OPTIONS)), {}
    gaps = [place - first for place, name in enumerate(names) if (first := places.setdefault(name, place)) != place]
    assert len(gaps) == 1000
    assert np.median(gaps) > len(names) / 5


def test_it_resumes_exactly_and_reads_little_of_what_it_skips(large, reads):
    whole = ids_of(large.dataset.batches("train", **OPTIONS))
    reads.clear()
    assert ids_of(large.dataset.batches("train", start_step=(start := len(whole) * 3 // 4), **OPTIONS)) == whole[start:]
    assert sum(reads) < 0.33 * stored_bytes(large.dataset)
    assert list(large.dataset.batches("train", start_step=len(whole), **OPTIONS)) == []
    assert list(large.dataset.batches("test", **OPTIONS)) == []


def test_steps_may_be_asked_for_in_any_order_and_from_any_thread(large, reads):
    batches = large.dataset.batches("train", **OPTIONS)
    whole, total = ids_of(batches), stored_bytes(large.dataset)
    with ThreadPoolExecutor(4) as pool:
        assert ids_of(pool.map(batches.__getitem__, range(len(batches)))) == whole
    assert ids_of(pickle.loads(pickle.dumps(batches))[step] for step in range(1, len(whole), 5)) == whole[1::5]
    reads.clear()
    assert ids_of(batches[step] for step in range(2, len(whole), 5)) == whole[2::5]  # as a DataLoader's worker does
    assert sum(reads) == total
    for step in (200, 100, 101, 101, 3, -1, 102):
        check_batch(batches[step], large.records)
        assert ids_of([batches[step]]) == [whole[step]]


def test_steps_out_of_order_do_not_fetch_window_after_window(large, reads):
    batches, total = large.dataset.batches("train", **OPTIONS), stored_bytes(large.dataset)
    shuffled = np.random.default_rng(0).permutation(len(batches)).tolist()
    for steps, times in ((shuffled, 1), (np.repeat(range(len(batches)), 2).tolist(), 2)):
        reads.clear()
        batches = large.dataset.batches("train", **OPTIONS)
        assert len(flat(batches[step] for step in steps)) == times * len(large.records)
        assert sum(reads) < 2.2 * total


def test_after_a_jump_it_reads_runs_again(large, reads):
    batches = large.dataset.batches("train", **OPTIONS)
    assert len(flat(batches[step] for step in range(100, len(batches)))) > 5 * len(reads)


def test_after_a_failed_read_the_same_step_can_be_taken(large, reads, monkeypatch):
    whole, batches = ids_of(large.dataset.batches("train", **OPTIONS)), large.dataset.batches("train", **OPTIONS)
    taken = [next(batches) for _ in range(10)]
    with monkeypatch.context() as broken:
        broken.setattr(FolderStore, "_read", lambda *_: 1 / 0)
        with pytest.raises(StorageError):
            taken.extend(iter(batches.__next__, None))
    assert ids_of([*taken, *batches]) == whole


def test_another_word_is_refused(large):
    with pytest.raises(UsageError, match=r"shuffle is 'windows'\. Give True, False or 'window'"):
        large.dataset.batches("train", shuffle="windows")
