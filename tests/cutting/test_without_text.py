"""Recordings that need no listener: those with no text, and those that cannot be cut."""

import shutil
import struct

import numpy as np
import pytest
import soundfile

import etl_lib
from etl_lib.building.runtime.request import make_request
from etl_lib.building.steps.cut import cut, share_recordings
from etl_lib.catalog.files import unique_name
from etl_lib.settings import from_mapping
from tests.corpus import Corpus, index_rows, reasons, wav
from tests.histories.commands import ask

BARE = {"source.layout": "audio", "source.cut_seconds": 10}
TEACHER = "def teach(batch):\n    return {'transcript': ['some words' for _ in batch['id']]}\n"


@pytest.fixture
def calls(data, tmp_path):
    """Two calls, each with 30 s of faint noise between its two halves. The second is at 8 kHz, in stereo."""
    clips = [soundfile.read(path)[0] for path in sorted((data / "LibriSpeech").rglob("*.flac"))[:4]]
    (folder := tmp_path / "calls").mkdir()
    silence = np.random.default_rng(0).normal(0, 3e-4, 30 * 16000)
    soundfile.write(folder / "one.flac", np.concat([clips[0], silence, clips[1]]), 16000)
    soundfile.write(folder / "two.wav", np.c_[(two := np.concat([clips[2], silence, clips[3]])[::2]), two], 8000)
    (folder / "short.wav").write_bytes(wav("short", 2))
    return folder


def test_bare_audio_is_cut_at_pauses_and_a_teacher_labels_the_pieces(calls, tmp_path):
    (tmp_path / "teacher.py").write_text(TEACHER)
    teacher = {"functions.teacher.call": f"{tmp_path / 'teacher.py'}:teach"}
    result = etl_lib.build(calls, tmp_path / "dataset", settings=BARE | teacher)
    rows = etl_lib.open_dataset(tmp_path / "dataset").table("train").to_pylist()
    assert (result["rejected"], {row["text_from"] for row in rows}) == (0, {"teacher"})
    assert [row["id"] for row in rows if "@" not in row["id"]] == ["short"]
    assert max(row["seconds"] for row in rows) <= 10
    assert len(result["recordings"]) == 2
    for account in result["recordings"]:
        assert account["seconds"] == pytest.approx(soundfile.info(account["audio"]).duration, abs=0.01)
        assert (29 < account["silent"] < 34, account["left_out"] < 0.5) == (True, True)
    for row in (row for row in rows if row["id"].startswith("one")):
        samples = soundfile.read(row["audio"], start=round(16000 * row["start"]), stop=round(16000 * row["end"]))[0]
        assert max(samples[:160].std(), samples[-160:].std()) < samples.std() / 4
    assert not etl_lib.build(calls, tmp_path / "dataset", settings=teacher)["published"]


def test_too_long_names_the_setting_which_then_needs_no_confirmation(calls, tmp_path):
    settings = {"source.layout": "audio", "checks.max_seconds": 40, "checks.max_rejected": 1}
    etl_lib.build(calls, dataset := tmp_path / "dataset", settings=settings)
    assert ["source.cut_seconds" in row["detail"] for row in index_rows(dataset) if row["reason"]] == [True, True]
    assert ask("build", calls, dataset, "--set", "source.cut_seconds=10", "--dry-run")["dry_run"]["to_cut"] == 2
    assert etl_lib.build(calls, dataset, settings=BARE)["rejected"] == 0


def test_the_mapped_tasks_leave_receipts_for_the_manifest_step(calls, tmp_path, monkeypatch):
    run = share_recordings(make_request(str(calls), str(tmp_path / "dataset"), from_mapping(BARE, "")), unique_name())
    assert len(run.tasks) == 2
    for task in range(2):
        cut(run, task, 1)
    monkeypatch.setattr("etl_lib.building.cutting.pieces.hear", lambda *_: pytest.fail("it was decoded again"))
    assert len(etl_lib.build(calls, tmp_path / "dataset", settings=BARE)["recordings"]) == 2


def test_an_archive_is_cut_as_its_folder_is(calls, tmp_path):
    for name, source in (("folder", calls), ("tar", shutil.make_archive(str(tmp_path / "calls"), "gztar", calls))):
        etl_lib.build(source, tmp_path / name, settings=BARE)
    folder, tar = ([row["samples_hash"] for row in index_rows(tmp_path / name)] for name in ("folder", "tar"))
    assert folder == tar


def test_what_cannot_be_cut_is_a_reject_with_its_cause(tmp_path):
    (folder := tmp_path / "source").mkdir()
    size = 25 * 3600 * 1000 * 2
    with (folder / "endless.wav").open("wb") as file:  # it is sparse
        file.write(
            struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, 1000, 2000, 2, 16, b"data", size)
        )
        file.truncate(size + 44)
    (folder / "cut.wav").write_bytes(wav("cut", 30)[:-100_000])
    (folder / "junk.wav").write_bytes(b"junk")
    (folder / "hum.wav").write_bytes(wav("hum", 25))
    soundfile.write(folder / "zeros.wav", np.zeros(16000 * 20), 16000)
    etl_lib.build(folder, dataset := tmp_path / "dataset", settings=BARE | {"checks.max_rejected": 1})
    assert reasons(dataset) == {"endless": "too_long", "cut": "truncated", "junk": "unreadable", "zeros": "silent"}
    assert sum(row["seconds"] for row in index_rows(dataset) if row["cut_from"] == "hum") > 24.9


def test_with_nothing_to_learn_from_it_says_so_and_guesses_nothing(tmp_path):
    corpus = Corpus(tmp_path / "corpus", 10, split="train")
    corpus.add("talk", seconds=30, text="some words that were never said " * 10, split="train")
    result = corpus.build(dataset := tmp_path / "dataset", {"source.cut_seconds": 10})
    assert (result["accepted"], reasons(dataset)) == (10, {"talk": "unaligned"})
    assert "no listener could be trained" in next(row["detail"] for row in index_rows(dataset) if row["reason"])
    assert not corpus.build(dataset)["published"]
