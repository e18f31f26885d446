"""Filters, partition patterns, weights and columns."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etl_lib import DataError, UsageError, open_dataset
from etl_lib.loader.batches import Loader, Utterances
from etl_lib.loader.buckets import Bucketing
from etl_lib.loader.mix import Mix
from tests.corpus import Corpus
from tests.loader.made import write_dataset
from tests.loader.test_dataset import check_batch, flat, ids_of


def train_ids(made, keeps=lambda place, frames: True):
    return sorted(n for n, record in made.records.items() if "train" in n and keeps(int(n[6:]), len(record.feat)))


@pytest.mark.parametrize(
    ("selection", "keeps"),
    [
        ({"where": "frames > 50 and subset <> 's1'"}, lambda place, frames: frames > 50 and not 51 <= place < 101),
        ({"where": "seconds < 0.4", "partitions": "*1"}, lambda place, frames: frames < 40 and place >= 76),
        ({"partitions": ["p[01]", "p0"]}, lambda place, frames: True),
        ({"partitions": "p0", "subsets": ["s0", "s2"]}, lambda place, frames: place < 51),
        ({"weights": {"p0": 0}}, lambda place, frames: place >= 76),
    ],
)
def test_selection(made, selection, keeps):
    assert sorted(flat(open_dataset(made.uri).batches("train", **selection))) == train_ids(made, keeps)


def test_arguments_that_select_everything_keep_the_order(made):
    dataset = open_dataset(made.uri)
    assert len(flat(dataset.batches("train", where="frames < 30"))) < 151
    plain = ids_of(dataset.batches("train", batch_frames=500))
    options = {"where": "true", "partitions": "*", "weights": {"*": 1}, "columns": "id"}
    assert ids_of(dataset.batches("train", batch_frames=500, **options)) == plain


@pytest.mark.parametrize("weights", [{"p*": 0.5, "p1": 3}, {"p1": 3.0, "*": np.float32(0.5)}])
def test_weights_keep_the_guarantees_on_every_rank(made, weights):
    dataset, seen = open_dataset(made.uri), Counter()
    options = {"weights": weights, "where": "frames <> 33", "world_size": 3, "batch_frames": 500, "seed": 5}
    first = dataset.batches("train", **options)
    for epoch in (3, 4):
        ranks = [list(dataset.batches("train", epoch=epoch, rank=rank, **options)) for rank in range(3)]
        assert {len(batches) for batches in ranks} == {len(first)}
        for step in zip(*ranks, strict=True):
            (shape,) = {(*batch.feat.shape[:2], batch.token.shape[1]) for batch in step}
            assert shape in first.shapes
            check_batch(step[1], made.records)
            seen.update(flat(step))
        assert ids_of(dataset.batches("train", epoch=epoch, rank=2, start_step=4, **options)) == ids_of(ranks[2][4:])
    wanted = train_ids(made, lambda place, frames: frames != 33)
    assert seen == {name: 1 if int(name[6:]) < 76 else 6 for name in wanted}


@settings(max_examples=150)
@given(
    items=st.lists(st.tuples(st.integers(1, 400), st.integers(0, 2)), min_size=1, max_size=80),
    weights=st.lists(st.fractions(Fraction(1, 5), 3, max_denominator=5), min_size=3, max_size=3),
    ranks=st.integers(1, 3),
    frames=st.integers(1, 2000),
    seed=st.none() | st.integers(0, 99),
)
def test_any_weights_are_exact_over_their_period_and_fit_the_buckets(items, weights, ranks, frames, seed):
    lengths, group = np.array(items).T
    utterances = Utterances(lengths, lengths, (), None, mix=Mix(lengths, group, weights))
    loader, seen = Loader(utterances, Bucketing(frames, world_size=ranks), seed), Counter()
    period = math.lcm(*(weight.denominator for weight in weights))
    for plan in map(loader.plan, range(7, 7 + period)):
        assert len(plan) == loader.steps
        for bucket, taken in (plan.step(number, rank) for number in range(len(plan)) for rank in range(ranks)):
            assert len(taken) <= loader.shapes[bucket].rows
            assert lengths[taken].max(initial=0) <= loader.shapes[bucket].frames
            seen.update(taken.tolist())
    assert seen == {item: weights[partition] * period for item, partition in enumerate(group)}


def test_columns_go_with_their_rows(made):
    for batch in open_dataset(made.uri).batches("dev", columns=["id", "frames", "seconds"], batch_sizes=5):
        _, feat_len, _, _, ids = batch[:5]
        assert batch.columns["id"].tolist() == ids.tolist()
        np.testing.assert_array_equal(batch.columns["frames"], feat_len, strict=True)
        np.testing.assert_array_equal(batch.columns["seconds"], feat_len / 100, strict=True)
    assert "" in ids
    assert open_dataset(made.uri).batches("dev")[0].columns == {}


@pytest.mark.parametrize("sparse", [False, True])
def test_tf_dataset_gives_dictionaries_and_follows_the_weights(made, sparse):
    tf, dataset = pytest.importorskip("tensorflow"), open_dataset(made.uri)
    options = {"columns": ["partition", "frames"], "weights": {"p0": 0.5}, "where": "frames > 25", "batch_sizes": 4}
    batches = [batch for epoch in (0, 1) for batch in dataset.batches("dev", epoch=epoch, **options)]
    for element, batch in zip(
        dataset.tf_dataset("dev", sparse_labels=sparse, **options).repeat(2), batches, strict=True
    ):
        real = slice(np.count_nonzero(batch.id) if sparse else None)
        assert [name.decode() for name in element["id"].numpy()] == batch.id[real].tolist()
        assert element["columns"]["partition"].numpy().astype(str).tolist() == batch.columns["partition"][real].tolist()
        np.testing.assert_array_equal(element["columns"]["frames"], element["feat_len"])
        np.testing.assert_array_equal(element["feat"], batch.feat[real])
        np.testing.assert_array_equal(
            tf.sparse.to_dense(element["token"]) if sparse else element["token"], batch.token[real]
        )


def test_the_table_has_the_accepted_utterances_as_typed(tmp_path):
    corpus = Corpus(tmp_path / "corpus", 4, split=lambda n: "train" if n else "test", speaker=lambda n: f"00{n}")
    corpus.edit("u001", text="Héllo, you!")
    corpus.edit("u002", text="?")
    corpus.build(tmp_path / "dataset", {"checks": {"max_rejected": 0.5}})
    dataset = open_dataset(tmp_path / "dataset")
    assert dataset.table()["id"].to_pylist() == ["u000", "u001", "u003"]
    row, _ = dataset.table("train").to_pylist()
    assert (row["raw_text"], row["text"], row["speaker"], row["seconds"]) == ("Héllo, you!", "héllo you", "001", 0.5)
    (batch,) = dataset.batches("train", where="speaker = 1", columns=list(row))
    assert {name: cells[0] for name, cells in batch.columns.items()} == row
    with pytest.raises(UsageError, match="no split 'valid'"):
        dataset.table("valid")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "accent = 'us'"}, "no column 'accent'.*The columns are id, partition, split"),
        ({"where": "shard <> ''"}, "no column 'shard'"),
        ({"where": "frames > 900"}, "No utterance of train fits where='frames > 900'"),
        ({"columns": ["text", "offset"]}, "no column 'offset'. The columns are id, "),
        ({"columns": 3}, "columns is 3"),
        ({"partitions": "app-*"}, r"no partition that matches 'app-\*'"),
        ({"partitions": []}, "No utterance of train is in those partitions"),
        ({"weights": {"app-*": 2}}, "no partition that matches"),
        ({"weights": {"*": 0}}, "No utterance of train fits weights="),
        ({"weights": [2]}, r"weights is \[2\]"),
        *(({"weights": {"p0": bad}}, "from 0 to 1000") for bad in (-1, math.nan, math.inf, "2", True, 10**400)),
    ],
)
def test_a_wrong_call_fails_at_once(made, options, message):
    with pytest.raises(UsageError, match=message):
        open_dataset(made.uri).batches("train", **options)


def test_damage_is_numbered_among_all_of_a_shards_records(tmp_path):
    write_dataset(tmp_path, {"train": [3] * 4}, shards=1)
    (path,) = (tmp_path / "shards").iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DataError, match="record 4 at byte"):
        list(open_dataset(tmp_path).batches("train", partitions="p1"))
