"""What an earlier release got wrong is mended by the next build, and what it got right stays as it is."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from etl_lib.settings import SourceSettings
from etl_lib.sources.read import read_corpus
from tests.audio.test_codecs import video
from tests.corpus import Corpus, index_rows, reasons, records, splits_of, transcoded, wav
from tests.histories.commands import ask, succeed

pytestmark = pytest.mark.slow

SHARES = "--set=split.shares=2/1/1"
SPEAKERS = [f"s{number}" for number in range(12)]


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


def in_several(dataset, column="speaker"):
    return {name for name, splits in splits_of(dataset, column).items() if len(splits) > 1}


def held_out(dataset):
    return {name for name, splits in splits_of(dataset, "id").items() if splits != {"train"}}


def test_rows_that_were_left_in_another_split_than_their_own_move(first_release, second_release, dataset, tmp_path):
    corpus, other = Corpus(tmp_path / "raw", 12, seconds=0.3), Corpus(tmp_path / "other", 1, split="train")
    own = {name: {"test" if name >= "u009" else "train"} for name in corpus.rows}
    for split in ("train", "test"):
        corpus.store.write(f"{split}.txt", "\n".join(name for name in own if own[name] == {split}).encode())
    first_release.ask("build", corpus.uri, dataset)
    second_release.ask("build", corpus.uri, dataset, "--set=checks.accept=unmoved_splits,corrected")
    second_release.ask("build", other.uri, dataset, "--partition=other", "--set=source.move_splits=true")
    assert splits_of(dataset, "id") != own

    assert ask("build", other.uri, dataset, "--partition=other")["extracted"] == 0
    assert splits_of(dataset, "id") == own
    assert not ask("build", corpus.uri, dataset)["published"]
    succeed("rollback", dataset, 2)
    assert splits_of(dataset, "id") == own


def test_a_held_out_speaker_and_cut_recordings_leave_train(second_release, dataset, tmp_path):
    many, one, cut = (Corpus(tmp_path / name) for name in ("many", "one", "cut"))
    many.add_speakers(SPEAKERS, each=1)
    second_release.ask("build", many.uri, dataset, SHARES)
    tested = min(name for name, splits in splits_of(dataset).items() if splits == {"test"})
    one.add(*(f"one-{number}" for number in range(8)), speaker=tested, seconds=0.2)
    for number in range(4):
        cut.add_segments(f"r{number}", range(10))
    for name, corpus in (("one", one), ("cut", cut)):
        second_release.ask("build", corpus.uri, dataset, f"--partition={name}")
    assert (len(in_several(dataset) - {""}), len(in_several(dataset, "audio"))) == (1, 4)
    before = splits_of(dataset, "id")
    succeed("show", dataset, "--findings")

    result = ask("build", many.uri, dataset)
    assert (in_several(dataset) - {""}, in_several(dataset, "audio")) == (set(), set())
    assert (result["extracted"], result["rejected"]) == (0, 0)
    assert all(splits_of(dataset, "id")[name] == before[name] for name in many.rows)
    assert not ask("build", cut.uri, dataset, "--partition=cut")["published"]


def test_a_pilot_stays_and_one_that_has_grown_is_mended(second_release, dataset, tmp_path):
    (corpus := Corpus(tmp_path / "raw")).add_speakers(["ann", "bo"], each=8)
    second_release.ask("build", corpus.uri, dataset, "--set=split.shares=8/1/1")
    grown, before = shutil.copytree(dataset, tmp_path / "grown"), splits_of(dataset, "id")
    corpus.add_speakers([f"s{number}" for number in range(30)], each=2)

    ask("build", corpus.uri, dataset)
    assert before.items() <= splits_of(dataset, "id").items()
    assert in_several(dataset) <= {"ann", "bo"}

    second_release.ask("build", corpus.uri, grown)
    assert len(in_several(grown)) > 4
    was_held_out = held_out(grown)
    assert ask("build", corpus.uri, grown)["rejected"] == 0
    assert (in_several(grown), was_held_out - held_out(grown)) == (set(), set())


def test_a_sound_dataset_keeps_every_record_and_is_listened_to_unless_that_was_turned_off(
    second_release, dataset, tmp_path
):
    corpus = Corpus(tmp_path / "raw", 12, seconds=0.3, start=0, end=0.2)
    second_release.ask("build", corpus.uri, dataset, SHARES)
    chosen, before = shutil.copytree(dataset, tmp_path / "chosen"), records(dataset)
    succeed("exclude", dataset, "--id", "u000")
    succeed("exclude", dataset, "--id", "u000", "--undo")
    result = ask("build", corpus.uri, dataset)
    assert (result["settings"]["checks"]["listen"], result["shards_written"], records(dataset)) == (True, 0, before)
    ask("build", corpus.uri, dataset, "--set=checks.listen=false")
    assert not ask("build", corpus.uri, dataset)["published"]
    assert "has format 3, but this release reads 2" in second_release.run("show", dataset).stderr

    for listen in ("true", "false"):
        second_release.ask("build", corpus.uri, chosen, f"--set=checks.listen={listen}")
    assert not ask("build", corpus.uri, chosen)["settings"]["checks"]["listen"]


def test_audio_that_was_misread_is_corrected(first_release, dataset, tmp_path):
    (source := tmp_path / "raw").mkdir()
    rows = [{"audio": {"path": f"{n}.wav", "start": 0.1, "end": 0.4}, "text": "a"} for n in range(3)]
    (source / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for number in range(3):
        (source / f"{number}.wav").write_bytes(wav(number))
    first_release.ask("build", source, dataset)
    ask("build", source, dataset)
    assert [row["seconds"] for row in index_rows(dataset)] == [0.3] * 3
    assert not ask("build", source, dataset)["published"]


def test_numbers_and_a_containers_clock_are_corrected_and_no_other_audio_is_decoded(second_release, dataset, tmp_path):
    corpus = Corpus(tmp_path / "raw", 2, seconds=1, split="train", text="It was -4.5%", start="", end="")
    corpus.store.write("talk.mkv", video("matroska", "mpeg4", "flac", delay=2))
    corpus.edit("u001", audio="talk.mkv", start=1.5, end=2)
    corpus.add("u002", split="train", start=2.5, end=3.5)
    corpus.edit("u002", audio="talk.mkv")
    second_release.succeed("build", corpus.uri, dataset, "--set=checks.max_rejected=1")
    assert reasons(dataset) == {"u002": "bad_segment"}
    assert ask("build", corpus.uri, dataset)["extracted"] == 1  # the other segment is silent now
    assert (reasons(dataset), index_rows(dataset)[0]["text"]) == ({"u001": "silent"}, "it was -4.5%")
    assert not ask("build", corpus.uri, dataset)["published"]


def test_spelling_is_corrected_everywhere_and_rejected_audio_where_it_is_listed(first_release, dataset, tmp_path):
    corpora = {name: Corpus(tmp_path / name, 2, split="train") for name in ("main", "memos", "catalan")}
    corpora["main"].add("broken", audio=b"RIFF....WAVE", text="a · b", split="train")
    corpora["memos"].add("m4a", audio=transcoded(np.arange(8000, dtype=np.int16), "mp4", "aac"), split="train")
    corpora["catalan"].edit("u000", text="col·le")
    corpora["catalan"].edit("u001", text="#N/A")
    for name, corpus in corpora.items():
        first_release.succeed("build", corpus.uri, dataset, "--partition", name, "--set=checks.max_rejected=0.9")

    assert corpora["main"].build(dataset)["extracted"] == 0
    assert index_rows(dataset)[0]["text"] == "col·le"
    assert corpora["memos"].build(dataset, partition="memos")["extracted"] == 1
    assert sorted(reasons(dataset)) == ["broken", "u001"]
    for name, corpus in corpora.items():
        assert not corpus.build(dataset, partition=name)["published"]
        corpus.build(tmp_path / "fresh", {"checks.max_rejected": 0.9}, partition=name)
    assert [record[:4] for record in records(dataset)] == [record[:4] for record in records(tmp_path / "fresh")]


HEALTHY = [
    "LibriSpeech",
    "an4",
    "audiofolder",
    "commonvoice",
    "commonvoice/tw",
    "digits",
    "five-hours",
    "ljspeech",
    "nemo",
]
_LIST = """
import json, sys
from etl_lib.corpora.read import read_corpus
from etl_lib.settings import SourceSettings
print(json.dumps([read_corpus(each, SourceSettings()).rows.to_pylist() for each in sys.argv[1:]]))
"""


def test_healthy_corpora_are_listed_as_before_with_nothing_passed_over(first_release, data):
    folders = [str(data / name) for name in HEALTHY]
    command = [sys.executable, "-c", _LIST, *folders]
    listings = subprocess.check_output(command, cwd=first_release.folder, env={"PYTHONPATH": str(first_release.folder)})
    for folder, before in zip(folders, json.loads(listings), strict=True):
        corpus = read_corpus(folder, SourceSettings(keep_columns=()))
        assert pa.concat_tables(corpus.rows).to_pylist() == sorted(before, key=lambda row: row["id"])
        assert corpus.account.notices == ()
