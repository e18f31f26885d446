"""One listener, trained on AN4 with faults planted in it, and what happens to its dataset afterwards."""

import csv
import io
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import etl_lib
from benchmarks.planting import GROSS, hold_out, plant, read_clips, shifted, write_source
from etl_lib.catalog import history
from etl_lib.columns.listening import stored as listening
from etl_lib.columns.listening import utterances
from etl_lib.listener import making as listeners
from etl_lib.storage import open_store
from tests.cli.conftest import cli  # noqa: F401
from tests.cli.test_commands import imports
from tests.corpus import Corpus, index_rows, reasons, records
from tests.histories.commands import shown
from tests.report.made import utterances_on

pytestmark = pytest.mark.xdist_group("listener")

LISTEN = {"checks.listen": True}


@pytest.fixture(scope="module")
def first(data, tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("listening"), random.Random(0)
    most, new = hold_out(read_clips(data / "an4"), 10, draw)
    clips = plant(most, dict.fromkeys(GROSS, 10), draw, folder / "faults")
    result = etl_lib.build(write_source(clips, folder / "source"), folder / "dataset")
    return SimpleNamespace(folder=folder, healthy=most, clips=clips, new=new, result=result)


@pytest.fixture
def dataset(first, tmp_path):
    return shutil.copytree(first.folder / "dataset", tmp_path / "dataset")


@pytest.fixture
def named(cli, dataset):  # noqa: F811
    def details(*flags):
        rows = csv.DictReader(io.StringIO(cli("show", str(dataset), "--findings", *flags).out))
        return {row["id"]: row["detail"] for row in rows if row["check"] == "mismatch"}

    return details


@pytest.fixture
def heard(monkeypatch):
    """The texts that have been scored. No listener may be trained meanwhile."""
    texts, score_all = [], utterances.score_all
    monkeypatch.setattr(
        utterances, "score_all", lambda net, some: texts.extend(u.text for u in some) or score_all(net, some)
    )
    monkeypatch.setattr(listeners, "learn", lambda *_: pytest.fail("a listener was trained"))
    return texts


def listener(dataset):
    return listening.listener_of(history.read_version(open_store(dataset)))


def not_run(result):
    return next((each["why"] for each in result["skipped"] if each["check"] == "mismatch" and each["due"]), None)


def test_a_plain_build_names_planted_faults_and_keeps_them_out_of_train(first, dataset, named):
    faulty, found = {clip.id for clip in first.clips if clip.fault}, named()
    assert len(found.keys() & faulty) >= 0.9 * len(faulty) > 30
    assert len(found.keys() - faulty) <= 0.01 * len(first.clips)
    in_train = {row["id"] for row in index_rows(dataset) if row["split"] == "train"}
    assert (first.result["green"], reasons(dataset)) == (False, dict.fromkeys(found.keys() & in_train, "mismatch"))
    assert {record[1] for record in records(dataset)} == {clip.id for clip in first.clips} - reasons(dataset).keys()
    assert sum("the transcript 1 row above fits" in detail for detail in found.values()) >= 8
    assert sum("seems to stop before" in detail for detail in found.values()) >= 4


def test_only_a_drop_is_heard_and_by_the_stored_listener(first, dataset, named, heard, tmp_path):
    before, drop = named(), plant(first.new, {"swapped": 4}, random.Random(1), tmp_path)
    etl_lib.build(write_source(drop, tmp_path / "drop"), dataset, partition="drop")
    assert sorted(heard) == sorted(clip.text for clip in drop)
    assert before.items() <= named().items()
    faulty, found = {clip.id for clip in drop if clip.fault}, named().keys() - before.keys()
    assert faulty <= found
    assert len(found - faulty) <= 3


def test_a_corrected_transcript_is_heard_again_and_cleared(first, dataset, named, heard, tmp_path):
    before = named()
    at = next(at for at, clip in enumerate(first.clips) if clip.fault == "swapped" and clip.id in before)
    clips = [*first.clips[:at], first.healthy[at], *first.clips[at + 1 :]]
    result = etl_lib.build(write_source(clips, tmp_path / "source"), dataset)
    assert (heard, result["extracted"], result["green"]) == ([clips[at].text], 0, True)
    assert named().keys() == before.keys() - {clips[at].id}


def test_no_version_is_green_while_it_holds_a_wrong_transcript(first, dataset, named, heard, cli, tmp_path):  # noqa: F811
    before, drop = named(), Corpus(tmp_path / "drop")
    new = sorted(first.new[:12], key=lambda clip: -len(clip.text))  # so that no wrong text is too long for CTC
    for split, (clip, other) in {"train": new[0:4:2], "test": new[1:4:2]}.items():
        drop.add(split, audio=Path(clip.audio).read_bytes(), text=other.text, split=split)
    for clip in new[4:]:
        drop.add(
            clip.id, audio=Path(clip.audio).read_bytes(), text=clip.text, split="test" if clip is new[4] else "train"
        )
    drop.build(dataset, partition="drop")
    assert named().keys() - before.keys() == {"train", "test"}
    assert ("train" in reasons(dataset), "test" in reasons(dataset)) == (True, False)
    assert not drop.build(dataset, {"checks.max_removed": 0.3}, partition="drop")["green"]
    assert "still holds faulty utterances" in Path(shown(dataset)["report"]).read_text()
    cli("exclude", str(dataset), "--id", "test")
    assert shown(dataset)["green"]


def test_a_shifted_drop_is_stopped_and_the_shift_is_named(first, dataset, named, heard, tmp_path):
    source = write_source(shifted(first.new), tmp_path / "drop")
    with pytest.raises(etl_lib.DataError, match=r"shifted by 1 row: \d+ of these clips fit the transcript 1 row above"):
        etl_lib.build(source, dataset, partition="drop")
    assert len(named("--stopped")) >= 0.9 * len(first.new)
    heard.clear()
    assert etl_lib.build(source, dataset, partition="drop", settings={"checks.max_mismatched": 1})["version"] == 2
    assert heard == []


def test_a_stopped_drop_is_published_once_its_suspects_are_decided(first, dataset, heard, cli, tmp_path):  # noqa: F811
    source, page = write_source(shifted(first.new[:30]), tmp_path / "drop"), tmp_path / "review.html"
    with pytest.raises(etl_lib.DataError):
        etl_lib.build(source, dataset, partition="drop")
    cli("review", dataset, "--output", page, "--stopped", "--check", "mismatch")
    suspects, right = utterances_on(page), {clip.id: clip.text for clip in first.new}
    assert len(suspects) >= 20
    assert all(suspect["heard"] and suspect["peaks"] for suspect in suspects)
    lines = (f"{suspect['id']},drop,{right[suspect['id']]},keep\n" for suspect in suspects)
    (table := tmp_path / "reviewed.csv").write_text("id,partition,text,decision\n" + "".join(lines))
    assert "Build again" in cli("annotate", dataset, "--stopped", table).out
    assert etl_lib.build(source, dataset, partition="drop")["text_from"]["annotation"]["records"] >= 20


def test_speech_that_it_cannot_hear_is_published_and_not_accused(
    first,
    dataset,
    named,
    data,
    cli,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    monkeypatch.setattr(listeners, "_FURTHER_OUTPUTS", 5000)
    before, clips = named(), read_clips(data / "commonvoice/ru") + read_clips(data / "commonvoice/tw")
    result = etl_lib.build(write_source(clips, tmp_path / "drop"), dataset, partition="drop")
    assert (named(), result["green"]) == (before, False)
    assert f"could not tell for {len(clips)} utterances" in not_run(result)
    cli("review", dataset, "--output", page := tmp_path / "review.html")
    causes = [suspect["why"][0][0] for suspect in utterances_on(page)]
    assert (causes[: len(before)], causes.count("unjudged") > 0.8 * len(clips)) == (["mismatch"] * len(before), True)


def test_the_listener_outlives_expiry_and_is_replaced_when_lost(first, dataset, named, cli, monkeypatch):  # noqa: F811
    before, stored = named(), listener(dataset)
    etl_lib.build(first.folder / "source", dataset, settings={"checks.listen": False})
    cli("expire", str(dataset), "--keep", "1")
    assert (named(), (dataset / stored.file.path).exists()) == ({}, True)
    etl_lib.build(first.folder / "source", dataset, settings=LISTEN)
    assert (named(), listener(dataset)) == (before, stored)

    (dataset / stored.file.path).unlink()
    monkeypatch.setattr(listeners, "FIRST_OUTPUTS", 5000)
    etl_lib.build(first.folder / "source", dataset, repair=True)
    assert (named(), listener(dataset).file) == (before, None)


@pytest.mark.slow
def test_a_listener_that_learns_nothing_accuses_nothing_and_waits_for_more(tmp_path, monkeypatch):
    monkeypatch.setattr(listening, "LEAST_SECONDS", 10)
    corpus, dataset = Corpus(tmp_path / "raw", 60, split="train"), tmp_path / "dataset"
    result = corpus.build(dataset)
    assert "could not learn to hear" in not_run(result)
    assert "mismatch" not in {each["check"] for each in result["findings"]}
    corpus.add("one more", split="train")
    corpus.build(dataset)
    assert listener(dataset).seconds == 30
    corpus.add(*map(str, range(30)), split="train")
    corpus.build(dataset)
    assert listener(dataset).seconds == 45.5


def test_with_too_little_speech_it_says_that_it_did_not_run(tmp_path):
    result = Corpus(tmp_path / "raw", 5, split="train").build(tmp_path / "dataset")
    assert "too little speech" in not_run(result)
    assert (result["green"], result["accepted"]) == (False, 5)
    assert not Corpus(tmp_path / "raw", 4, split="train").build(tmp_path / "dataset")["green"]


def test_it_hears_records_that_hold_no_features(first, dataset, tmp_path, heard):
    faulty = plant(first.new, {"swapped": 6}, random.Random(1), tmp_path / "faults")
    source, bare = write_source(faulty, tmp_path / "new"), shutil.copytree(dataset, tmp_path / "bare")
    etl_lib.build(source, dataset, partition="new")
    etl_lib.build(source, bare, partition="new", settings={"shards.features": False})
    assert len(heard) == 2 * len(faulty)
    assert [row["mismatch"] for row in index_rows(bare)] == [row["mismatch"] for row in index_rows(dataset)]
    assert reasons(bare) == reasons(dataset)


def test_listening_to_new_clips_loads_no_compiler(first, dataset, tmp_path):
    arguments = "build", write_source(first.new, tmp_path / "new"), dataset, "--partition", "new"
    loaded = imports(*arguments)
    assert "etl_lib.listener.scoring" in loaded
    assert not loaded & {"numba", "scipy", "tensorflow"}
