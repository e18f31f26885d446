import os
import shutil
from pathlib import Path

import pytest

import etl_lib
from etl_lib.building.changes.preview import preview
from etl_lib.building.runtime.request import make_request
from etl_lib.building.steps import manifest
from etl_lib.columns import clips
from etl_lib.columns import recognising as audio
from etl_lib.settings import read_overrides
from etl_lib.storage import open_store
from tests.corpus import Corpus, index_rows, reasons, records, wav

FOUR_A_SHARD = {"shards.size_mb": 0.033}


@pytest.fixture
def decoded(monkeypatch):
    """The names of the audio files that anything reads, spot checks included."""
    names, fetch = [], clips._fetch
    monkeypatch.setattr(clips, "_fetch", lambda within, file: names.append(Path(file[0]).stem) or fetch(within, file))
    return names


@pytest.fixture
def refresh(corpus, dataset, tmp_path, decoded):
    """Builds once now. Each call refreshes, holds the result against a fresh build, and returns what it cost."""
    corpus.build(dataset, FOUR_A_SHARD)

    def run(settings=None):
        before = set(Path(dataset).glob("shards/*"))
        decoded.clear()
        result = corpus.build(dataset, settings)
        read = set(decoded)
        assert result["shards_written"] == len(set(Path(dataset).glob("shards/*")) - before)
        shutil.rmtree(tmp_path / "fresh", ignore_errors=True)
        corpus.build(tmp_path / "fresh", result["settings"])
        assert records(dataset) == records(tmp_path / "fresh")
        assert reasons(dataset) == reasons(tmp_path / "fresh")
        return result["version"], result["extracted"], read, result["shards_written"]

    return run


def test_no_change_writes_nothing_at_all(refresh, corpus, dataset):
    files = {path: path.stat().st_mtime_ns for path in Path(dataset).rglob("*")}
    corpus.rows = dict(reversed(corpus.rows.items()))
    corpus.save()
    assert refresh({"features.dim": 13}) == (1, 0, set(), 0)
    assert {path: path.stat().st_mtime_ns for path in Path(dataset).rglob("*")} == files


def test_one_corrected_transcript(refresh, corpus):
    corpus.edit("u003", text="corrected")
    assert refresh() == (2, 0, set(), 1)


def test_one_replaced_clip(refresh, corpus):
    corpus.replace_audio("u003", wav("another"))
    assert refresh() == (2, 1, {"u003"}, 1)


def test_edits_that_change_no_record_write_no_shard(refresh, corpus):
    corpus.replace_audio("u003", corpus.store.read("u003.wav"))
    corpus.edit("u004", text=corpus.rows["u004"]["text"].upper() + "!", speaker="named")
    assert refresh() == (2, 1, {"u003"}, 0)


def test_added_and_removed_clips(refresh, corpus):
    corpus.add("new", split="train")
    assert refresh() == (2, 1, {"new"}, 1)
    corpus.remove("u000")
    assert refresh() == (3, 0, set(), 1)


def test_an_utterance_that_the_corpus_moves_to_another_split(refresh, corpus):
    corpus.edit("u000", split="dev")
    assert refresh() == (2, 0, set(), 2)


def test_rows_that_swap_files_of_one_size_and_time(refresh, corpus):
    for name in ("u000", "u001"):
        os.utime(corpus.store.uri(f"{name}.wav"), ns=(1, 1))
    refresh()
    corpus.edit("u000", audio="u001.wav")
    corpus.edit("u001", audio="u000.wav")
    assert refresh()[1] == 2


@pytest.mark.parametrize(
    "settings",
    [
        {"text.tokenizer": "bpe"},
        {"features.normalize": "none"},
        {"features.deltas": False},
        {"text.replace": {"e": "i"}},
    ],
)
def test_a_new_tokenizer_or_normalisation_decodes_nothing(refresh, settings):
    version, extracted, read, shards = refresh(settings)
    assert (version, extracted, read) == (2, 0, set())
    assert shards > 0


def test_new_features_redo_every_partition_in_one_version(corpus, dataset, tmp_path):
    corpus.build(dataset)
    other = Corpus(tmp_path / "other", 3, split="train")
    other.build(dataset, partition="other")
    other.add("u001", audio=wav("again"), text="recorded again", split="train")
    result = corpus.build(dataset, {"features.dim": 20, "checks.max_removed": 0.5})
    assert "recorded again" in [row["text"] for row in index_rows(dataset)]
    assert (result["version"], result["extracted"]) == (3, 23)
    assert {record[3] for record in records(dataset)} == {(49, 20, 3)}


def test_unreadable_audio_is_tried_again_only_when_it_changes(refresh, corpus, dataset):
    corpus.add("bad", audio=b"junk", split="train")
    assert refresh() == (2, 0, {"bad"}, 0)
    corpus.edit("u000", text="other")
    assert refresh() == (3, 0, set(), 1)
    corpus.replace_audio("bad", wav("mended"))
    assert refresh() == (4, 1, {"bad"}, 1)


def test_rejects_that_depend_on_settings_are_judged_again(refresh, corpus, dataset):
    corpus.add("long", seconds=0.8, split="train")
    refresh({"checks.max_seconds": 0.6, "exclude.ids": "u001"})
    assert reasons(dataset) == {"long": "too_long", "u001": "excluded"}
    assert refresh({"checks.max_seconds": 1, "exclude.ids": ""})[2] == {"long"}
    assert refresh({"checks.max_seconds": 0.6})[2] == set()
    assert reasons(dataset) == {"long": "too_long"}


def test_a_file_that_is_away_only_while_it_is_decoded_is_not_forgotten(corpus, dataset, monkeypatch):
    here, away, read = Path(corpus.uri, "u000.wav"), Path(corpus.uri).with_name("away"), audio.read_clips
    monkeypatch.setattr(audio, "read_clips", lambda *arguments: here.rename(away) and read(*arguments))
    assert corpus.build(dataset)["rejects"] == {"missing_audio": 1}
    monkeypatch.undo()
    away.rename(here)
    assert corpus.build(dataset)["accepted"] == 20


def test_a_moved_corpus_is_not_decoded_again(corpus, dataset, tmp_path):
    corpus.build(dataset)
    Path(corpus.uri).rename(tmp_path / "moved")
    result = etl_lib.build(tmp_path / "moved", dataset)
    assert (result["extracted"], result["shards_written"]) == (0, 0)
    assert all(Path(row["audio"]).exists() for row in index_rows(dataset))


def test_a_wider_source_decodes_only_what_it_adds(tmp_path, dataset):
    for subset, speaker in (("train-a", "1"), ("train-b", "2")):
        chapter = open_store(tmp_path / "all" / subset / speaker / "1")
        chapter.write(f"{speaker}-1-0000.flac", wav(speaker))
        chapter.write(f"{speaker}-1.trans.txt", f"{speaker}-1-0000 ONE".encode())
    assert [etl_lib.build(tmp_path / source, dataset)["extracted"] for source in ("all/train-a", "all")] == [1, 1]


def test_a_run_that_a_rival_leaves_with_nothing_to_do_keeps_no_lease(corpus, dataset, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        corpus.build(dataset)
        return manifest._start(*arguments)

    monkeypatch.setattr(manifest, "_start", overtaken)
    assert not corpus.build(dataset)["published"]
    assert open_store(dataset).paths("leases") == []


def test_token_ids_keep_their_meaning(corpus, dataset):
    corpus.edit("u000", text="ü")
    assert corpus.build(dataset)["vocabulary"][29:] == ["ü"]
    corpus.edit("u000", text="é")
    corpus.build(dataset, {"text.tokenizer": "bpe"})
    assert corpus.build(dataset, {"text.tokenizer": "characters"})["vocabulary"][29:] == ["ü", "é"]


def test_no_utterance_moves_when_more_speakers_or_other_shares_arrive(tmp_path, dataset):
    corpus = Corpus(tmp_path / "corpus", 40, seconds=0.2, speaker="one")
    corpus.build(dataset)
    before = {row["id"]: row["split"] for row in index_rows(dataset)}
    corpus.add(*(f"n{number}" for number in range(80)), seconds=0.2, speaker=lambda number: f"s{number}")
    result = corpus.build(dataset, {"split.shares": "50/25/25"})
    assert result["partitions"]["main"]["split_by"] == "speaker"
    assert before.items() <= {row["id"]: row["split"] for row in index_rows(dataset)}.items()


def test_each_partition_keeps_its_own_source_settings(corpus, dataset, tmp_path):
    other = Corpus(tmp_path / "other", 3, split="train", text="café")
    other.store.write("metadata.csv", other.store.read("metadata.csv").decode().encode("cp1252"))
    other.build(dataset, {"source.encoding": "cp1252"}, partition="other")
    corpus.edit("u000", text="naïve")
    corpus.build(dataset)
    assert not other.build(dataset, partition="other")["published"]
    assert {"café", "naïve"} <= {row["text"] for row in index_rows(dataset)}


def test_a_dry_run_says_what_would_change_and_writes_nothing(corpus, dataset):
    def forecast(*settings):
        return preview(make_request(corpus.uri, dataset, read_overrides(None, settings)))["dry_run"]

    assert forecast()["hours_to_decode"] == pytest.approx(10 / 3600)
    assert not Path(dataset).exists()
    corpus.build(dataset)
    assert not forecast()["would_publish"]
    files = set(Path(dataset).rglob("*"))
    corpus.add("new", seconds=2, split="train")
    corpus.replace_audio("u000", wav("other", 1))
    corpus.edit("u001", text="other")
    corpus.remove("u002", "u003")
    expected = {"would_publish": True, "added": 1, "changed_audio": 1, "changed_text": 1, "removed": 2, "to_decode": 2}
    assert expected.items() <= forecast().items()
    assert forecast()["hours_to_decode"] == pytest.approx(3 / 3600)
    assert forecast("features.dim=20")["settings"] == {"features.dim": (13, 20)}
    assert "--confirm-removal" in forecast("checks.max_removed=0")["refusals"][0]
    for name in ("u004", "u005", "u006"):
        corpus.store.delete(f"{name}.wav")
    assert "3 missing_audio" in forecast()["refusals"][0]
    assert set(Path(dataset).rglob("*")) == files


def test_on_gcs_a_refresh_with_no_change_reads_neither_audio_nor_transcripts(bucket, proxy):
    source = open_store(f"{bucket}/corpus")
    for number in range(20):
        source.write(f"{number}.wav", wav(number))
        source.write(f"{number}.txt", b"one")
    etl_lib.build(source.root, f"{bucket}/dataset")
    for number in range(2):
        proxy.requests.clear()
        assert not etl_lib.build(source.root, f"{bucket}/dataset")["published"]
        assert {method for method, _ in proxy.requests} == {"GET"}
        assert len(proxy.requests) <= 14  # half of them list the folders that show the dataset's state
        source.write(f"README-{number}.md", b"no part of the corpus")
        assert not etl_lib.build(source.root, f"{bucket}/dataset")["published"]
    source.write("7.txt", b"two")
    assert etl_lib.build(source.root, f"{bucket}/dataset")["changes"]["changed"]["utterances"] == 1


def test_on_gcs_audio_outside_the_source_is_watched_too(bucket, dataset):
    corpus = Corpus(f"{bucket}/corpus", 3, split="train")
    open_store(bucket).write("elsewhere/a.wav", wav(1))
    corpus.edit("u000", audio=f"{bucket}/elsewhere/a.wav")
    corpus.build(dataset)
    open_store(bucket).write("elsewhere/a.wav", wav(2))
    assert corpus.build(dataset)["extracted"] == 1
