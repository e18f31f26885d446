"""One partition's run never empties another, and never takes its shards."""

import shutil

import pytest

import etl_lib
from etl_lib import DataError
from tests.corpus import Corpus, wav
from tests.histories.commands import ask, shown, stored, succeed


@pytest.mark.parametrize("loss", ["vanished", "shrunken"])
@pytest.mark.parametrize("need", ["--set=features.dim=5", "--repair"])
def test_a_confirmation_covers_only_the_named_partition(corpus, other, dataset, loss, need):
    corpus.build(dataset, partition="a")
    packs = list(dataset.glob("features/*"))
    other.build(dataset, partition="b")
    before = stored(dataset)
    if loss == "vanished":
        shutil.rmtree(corpus.uri)
    else:
        corpus.remove("u000", "u001", "u002")
    if need == "--repair":
        for pack in packs:
            pack.unlink()
    command = ("build", other.uri, dataset, "--partition=b", "--confirm-removal", need)

    forecast = ask(*command, "--dry-run")["dry_run"]
    assert not forecast["would_publish"]
    assert "--partition a --confirm-removal" in forecast["refusals"][0]
    options = {"repair": True} if need == "--repair" else {"settings": {"features.dim": 5}}
    with pytest.raises(DataError, match=r"of partition a .* --partition a --confirm-removal"):
        other.build(dataset, partition="b", confirm_removal=True, **options)
    assert stored(dataset) == before

    repair = ["--repair"] if need == "--repair" else []
    succeed("build", corpus.uri, dataset, "--partition", "a", "--confirm-removal", *repair)
    succeed(*command)
    assert len(stored(dataset)) == (2 if loss == "vanished" else 5)


@pytest.mark.parametrize("change", [{}, {"features.deltas": False}, {"features.dim": 5}], ids=str)
def test_one_corpus_in_two_partitions_is_stored_twice(corpus, dataset, change):
    """With a record to a shard, each shard has a twin: of an earlier run or, after the change, of the same run."""
    corpus.build(dataset, {"shards.size_mb": 0.0001}, partition="a")
    assert corpus.build(dataset, partition="b")["extracted"] == 0
    corpus.build(dataset, change, partition="b")
    assert [record[1] for record in stored(dataset)] == sorted(2 * list(corpus.rows))
    assert sum((batch.feat_len > 0).sum() for batch in etl_lib.open_dataset(dataset).batches("train")) == 12


def test_a_shard_that_comes_back_from_its_receipt_serves_one_partition(corpus, dataset):
    corpus.build(dataset, {"shards.size_mb": 0.0001}, partition="a")
    corpus.build(dataset, partition="b")
    before = stored(dataset)
    corpus.build(dataset, {"exclude.ids": "u001"}, partition="a")
    assert corpus.build(dataset, {"exclude.ids": ""}, partition="a")["shards_written"] == 0
    assert stored(dataset) == before


def test_audio_that_turns_up_outside_the_listing_is_found(bucket, dataset):
    corpus = Corpus(f"{bucket}/corpus", 3, seconds=0.2, split="train")
    corpus.edit("u001", audio=".late/u001.wav")
    corpus.build(dataset, {"checks.max_rejected": 1})
    assert shown(dataset)["rejects"] == {"missing_audio": 1}
    corpus.store.write(".late/u001.wav", wav("late", 0.2))
    assert corpus.build(dataset)["accepted"] == 3
