"""What is held out anywhere is held out everywhere, and nothing moves because other data arrived."""

import unicodedata

import pytest

from tests.corpus import Corpus, reasons, splits_of
from tests.histories.commands import ask, succeed

pytestmark = pytest.mark.slow

SHARES = {"split.shares": "2/1/1"}
SPEAKERS = [f"s{number}" for number in range(12)]


@pytest.fixture
def many(tmp_path):
    (corpus := Corpus(tmp_path / "many")).add_speakers(SPEAKERS, each=2)
    return corpus


def one_in(dataset, split):
    return min(speaker for speaker, splits in splits_of(dataset).items() if splits == {split})


def are_whole(found):
    return all(len(splits) == 1 for splits in found.values())


@pytest.mark.parametrize("shares", ["2/1/1", "98/1/1"])
def test_a_second_partition_of_few_speakers_keeps_each_where_they_are(many, dataset, tmp_path, shares):
    many.build(dataset, SHARES)
    before, few = splits_of(dataset), Corpus(tmp_path / "few")
    few.add_speakers([one_in(dataset, "test"), one_in(dataset, "train"), "new"], each=8)
    forecast = ask("build", few.uri, dataset, "--partition=few", f"--set=split.shares={shares}", "--dry-run")
    result = few.build(dataset, {"split.shares": shares}, partition="few")
    assert before.items() <= splits_of(dataset).items()
    assert are_whole(splits_of(dataset))
    assert (result["rejected"], result["partitions"]["few"]["split_by"]) == (0, "speaker")
    assert forecast["dry_run"]["source"]["splits"]["test"]["utterances"] >= 8


def test_drawn_rows_follow_a_corpus_own_splits(many, dataset, tmp_path):
    own = Corpus(tmp_path / "own")
    own.add_speakers(SPEAKERS[:6], each=1, split="train")
    own.add_speakers(SPEAKERS[6:], each=1, split="eval")
    own.build(dataset, partition="own")
    before = splits_of(dataset)
    assert many.build(dataset, SHARES)["rejected"] == 0
    assert splits_of(dataset) == before

    succeed("drop", dataset, "--partition", "own", "--yes")
    many.add_speakers(SPEAKERS, each=1)
    many.build(dataset)
    assert splits_of(dataset) == before


def test_a_speaker_who_is_held_out_later_leaves_train_until_that_ends(dataset, tmp_path):
    pilot, test = Corpus(tmp_path / "pilot"), Corpus(tmp_path / "test-set")
    pilot.add_speakers(["ann", "bo"], each=10)
    pilot.build(dataset, SHARES)
    before = splits_of(dataset, "id")
    test.add_speakers(["ann"], split="test")
    test.build(dataset, partition="test")
    trained = [name for name, splits in before.items() if name.startswith("ann") and splits == {"train"}]
    assert reasons(dataset) == dict.fromkeys(trained, "leaked") != {}
    assert "its speaker is held out, in test (partition test)" in succeed("show", dataset, "--rejects")

    pilot.edit(trained[0], text="go")
    assert pilot.build(dataset)["rejects"] == {"leaked": len(trained)}
    succeed("drop", dataset, "--partition", "test", "--yes")
    assert splits_of(dataset, "id") == before


def test_a_corpus_cannot_train_on_a_speaker_that_the_rule_holds_out(many, dataset, tmp_path):
    many.build(dataset, SHARES)
    (own := Corpus(tmp_path / "own")).add_speakers([one_in(dataset, "dev")], split="train")
    assert own.build(dataset, partition="own")["rejects"] == {"leaked": 3}


def test_own_splits_and_an_asked_split_by_utterance_may_share_speakers(many, dataset, tmp_path):
    for name in ("train", "test"):
        (own := Corpus(tmp_path / name)).add_speakers(["ann"], split=name)
        own.build(dataset, partition=name)
    many.build(dataset, SHARES)
    (asked := Corpus(tmp_path / "asked")).add_speakers([held := one_in(dataset, "test")], each=10)
    assert asked.build(dataset, {"split.by": "utterance"}, partition="asked")["rejected"] == 0
    assert {"train", "test"} <= splits_of(dataset)["ann"] & splits_of(dataset)[held]


def test_after_a_pilot_new_speakers_go_whole_and_nothing_moves(dataset, tmp_path):
    (corpus := Corpus(tmp_path / "raw")).add_speakers(["ann", "bo"], each=10)
    assert corpus.build(dataset, SHARES)["partitions"]["main"]["split_by"] == "utterance"
    before = splits_of(dataset, "id")
    corpus.add_speakers(SPEAKERS)
    assert corpus.build(dataset)["partitions"]["main"]["split_by"] == "speaker"
    assert before.items() <= splits_of(dataset, "id").items()
    later = {speaker: splits_of(dataset)[speaker] for speaker in SPEAKERS}
    assert are_whole(later)
    assert set().union(*later.values()) == {"train", "dev", "test"}


def test_speakers_that_are_named_after_the_first_build_are_kept_whole(many, dataset):
    many.build(dataset, SHARES | {"source.speaker_column": "none"})
    many.build(dataset, {"source.speaker_column": None})
    assert are_whole(splits_of(dataset))


@pytest.mark.parametrize(("recordings", "splits"), [(1, 1), (3, 2), (6, 3)])
def test_with_no_speakers_a_recording_is_in_one_split(dataset, tmp_path, recordings, splits):
    corpus = Corpus(tmp_path / "raw")
    for number in range(recordings):
        corpus.add_segments(f"r{number}", range(10))
    result = corpus.build(dataset)
    assert (len(result["splits"]), result["partitions"]["main"]["split_by"]) == (splits, "recording")
    assert "train" in result["splits"]
    assert are_whole(splits_of(dataset, "audio"))


def test_a_recording_keeps_its_split_as_it_gains_and_loses_segments_in_any_partition(dataset, tmp_path):
    corpus, names = Corpus(tmp_path / "raw"), [f"r{number}" for number in range(8)]
    for name in names:
        corpus.add_segments(name, [0])
    corpus.build(dataset, SHARES)
    before = splits_of(dataset, "audio")
    for name in names:
        corpus.add_segments(name, [1, 2])
    corpus.build(dataset)
    assert splits_of(dataset, "audio") == before

    other = Corpus(tmp_path / "other")
    other.rows = {name: row | {"audio": corpus.store.uri(row["audio"])} for name, row in corpus.rows.items()}
    other.rows = {name: row | {"start": row["start"] + 1, "end": row["end"] + 1} for name, row in other.rows.items()}
    other.save()
    corpus.rows = {name: row for name, row in corpus.rows.items() if name.endswith("-2")}
    corpus.save()
    corpus.build(dataset, confirm_removal=True)
    assert other.build(dataset, partition="other")["rejected"] == 0
    assert splits_of(dataset, "audio") == before


def test_segments_of_a_recording_that_is_held_out_whole_are_leaks(dataset, tmp_path):
    corpus, whole = Corpus(tmp_path / "raw"), Corpus(tmp_path / "whole")
    corpus.add_segments("a", range(3))
    corpus.add_segments("b", range(3))
    corpus.build(dataset, {"split.shares": "1/0/0"})
    whole.rows = {"a": {"id": "a", "audio": corpus.store.uri("a.wav"), "text": "a", "split": "test"}}
    whole.save()
    whole.build(dataset, partition="whole")
    assert reasons(dataset) == dict.fromkeys(["a-0", "a-1", "a-2"], "leaked")


def test_a_speaker_has_one_split_in_either_unicode_form(dataset, tmp_path):
    for form in ("NFC", "NFD"):
        corpus = Corpus(tmp_path / form)
        corpus.add_speakers([unicodedata.normalize(form, f"Zoë{number}") for number in range(12)], each=1)
        corpus.build(dataset, {"split.shares": "2/1/1"}, partition=form)
    splits = splits_of(dataset)
    assert len(splits) == 24
    assert all(found == splits[unicodedata.normalize("NFC", name)] for name, found in splits.items())
