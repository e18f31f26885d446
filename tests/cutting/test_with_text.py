"""One listener, learnt from four short chapters alone, and what happens to their dataset afterwards."""

import csv
import random
import re
import shutil
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import etl_lib
from benchmarks.chapters import chapters, write_chapters, write_cues
from benchmarks.planting import read_clips
from etl_lib.catalog import history
from etl_lib.listener import making
from etl_lib.storage import open_store
from tests.corpus import Corpus, index_rows, reasons, records
from tests.histories.commands import run, succeed
from tests.maintenance.test_forget import holders

pytestmark = pytest.mark.xdist_group("cutting")

PREAMBLE = "Zanzibar Editions, quarterly; transcribed by volunteers."


@pytest.fixture(scope="module")
def first(data, tmp_path_factory):
    folder, clips = tmp_path_factory.mktemp("cutting"), read_clips(data / "five-hours")
    clips = [replace(clip, text=f"{clip.text.capitalize()}.") for clip in clips]
    own, others = ([clip for clip in clips if clip.speaker in some] for some in (("1867", "2416"), ("19", "226")))
    made = chapters(own, 3, others, random.Random(0))[:4]
    made[0] = replace(made[0], written=[replace(others[0], text=PREAMBLE), *made[0].written])
    source = write_chapters(made, folder / "source", "wav")
    result = etl_lib.build(source, folder / "dataset", settings={"source.cut_seconds": 20, "shards.audio": True})
    return SimpleNamespace(folder=folder, made=made, result=result)


@pytest.fixture
def source(first, tmp_path):
    """A copy with other times, as on another machine."""
    return shutil.copytree(first.folder / "source", tmp_path / "source", copy_function=shutil.copyfile)


@pytest.fixture
def dataset(first, tmp_path, monkeypatch):
    for module in ("etl_lib.listener.making", "etl_lib.listener.recordings.making"):
        monkeypatch.setattr(f"{module}.learn", lambda *_: pytest.fail("a listener was trained"))
    return shutil.copytree(first.folder / "dataset", tmp_path / "dataset")


@pytest.fixture
def without_chapters(dataset, tmp_path):
    """The dataset with its listener and one clip, so that the same audio can come again."""
    Corpus(tmp_path / "clip", 1, split="train", text="a").build(dataset, {"checks.listen": False}, partition="clip")
    succeed("drop", dataset, "--partition", "main", "--yes")
    return dataset


def pieces(dataset, recording=""):
    rows = (row for row in index_rows(dataset) if not row["reason"] and row["id"].startswith(recording))
    return {row["id"]: row["raw_text"] for row in sorted(rows, key=lambda row: (row["audio"], row["start"]))}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_it_learns_from_the_recordings_alone_and_leaves_out_what_does_not_match(first, dataset):
    ends = []  # of the pieces that another follows
    for chapter, account in zip(first.made, first.result["recordings"], strict=True):
        rows = [row for row in index_rows(dataset) if row["cut_from"] == chapter.name]
        rows.sort(key=lambda row: (row["start"], row["end"]))
        kept = [row for row in rows if not row["reason"]]
        assert " ".join(row["raw_text"] for row in rows).split() == chapter.text.split()
        assert (len({row["split"] for row in kept}), max(row["seconds"] for row in kept) <= 20) == (1, True)
        said = " ".join(clip.text for clip in chapter.spoken)
        assert sum(row["raw_text"] not in said for row in kept) <= 1
        ends += [row["raw_text"][-1] for row, after in pairwise(rows) if not (row["reason"] or after["reason"])]
        matching = sum(np.diff(chapter.edges)[[clip in chapter.written for clip in chapter.spoken]])
        assert 0.8 * matching < account["kept"] < matching + 1
        assert account["kept"] + account["silent"] + account["left_out"] == pytest.approx(chapter.edges[-1], abs=0.01)
    assert ends.count(".") > 0.7 * len(ends)
    assert PREAMBLE in first.result["recordings"][0]["text_not_found"][0]
    assert set(first.result["rejects"]) == {"left_out"}


def test_the_summary_and_the_report_account_for_each_recording(dataset):
    assert len(re.findall(r"chapter-0\d.wav: .* kept, .* silent, .* left out; ", succeed("show", dataset))) == 4
    page = open_store(dataset).read(history.read_version(open_store(dataset)).report).decode()
    section = page.partition('<section id="recordings">')[2].partition("</section>")[0]
    assert (section.count("<svg"), section.count("<audio"), "Zanzibar" in section) == (4, 12, True)


def test_a_refresh_or_a_copy_moves_no_cut_whatever_the_listener(first, source, dataset, monkeypatch):
    monkeypatch.setattr("etl_lib.building.cutting.pieces.Alignment", lambda *_: pytest.fail("it was aligned again"))
    before = records(dataset)
    assert not etl_lib.build(first.folder / "source", dataset)["published"]
    assert etl_lib.build(source, dataset)["published"]
    assert records(dataset) == before


def test_a_correction_changes_only_its_pieces_and_a_rollback_undoes_it(source, dataset, tmp_path):
    etl_lib.build(source, dataset)
    names, before = list(pieces(dataset, "chapter-01")), pieces(dataset)
    (tmp_path / "notes.csv").write_text(f"id,rating\n{names[0]},good\n{names[3]},fair\n")
    succeed("annotate", dataset, tmp_path / "notes.csv")
    words = before[names[3]].split()
    edit(source / "chapter-01.txt", before[names[3]], corrected := " ".join([*words[:2], "Corrected", *words[3:]]))
    result = etl_lib.build(source, dataset)
    assert (result["extracted"], pieces(dataset)) == (0, before | {names[3]: corrected})
    ratings = etl_lib.open_dataset(dataset).table()["rating"].to_pylist()
    assert sorted(filter(None, ratings)) == ["fair", "good"]

    edit(source / "chapter-01.txt", before[names[6]], f"{before[names[6]]} Oh")
    etl_lib.build(source, dataset)
    assert before.keys() - pieces(dataset).keys() <= {names[6], names[7]}
    succeed("rollback", dataset, 1)
    assert pieces(dataset) == before


def test_a_sentence_that_is_added_to_the_text_gets_its_piece(first, source, dataset):
    chapter, before = first.made[2], pieces(dataset)
    at = next(at for at, clip in enumerate(chapter.spoken) if at and clip not in chapter.written)
    edit(
        source / "chapter-02.txt",
        chapter.spoken[at + 1].text,
        " ".join(clip.text for clip in chapter.spoken[at : at + 2]),
    )
    etl_lib.build(source, dataset)
    assert before.items() < pieces(dataset).items()
    assert chapter.spoken[at].text[20:60] in " ".join(pieces(dataset).values())


def test_another_recordings_text_gives_a_reject_and_no_pieces(first, source, dataset):
    shutil.copyfile(source / "chapter-03.txt", source / "chapter-00.txt")
    etl_lib.build(source, dataset, confirm_removal=True)
    assert [(row["id"], row["reason"]) for row in index_rows(dataset) if "00" in row["id"][:10]] == [
        ("chapter-00", "unaligned")
    ]
    assert not etl_lib.build(source, dataset)["published"]


def test_a_formula_that_two_texts_share_does_not_save_the_wrong_one(source, dataset):
    opening = next(iter(pieces(dataset, "chapter-01").values()))
    shared = "".join((source / "chapter-01.txt").read_text().partition(opening)[:2])
    (source / "chapter-01.txt").write_text(f"{shared} {(source / 'chapter-03.txt').read_text()}")
    etl_lib.build(source, dataset, confirm_removal=True)
    assert (reasons(dataset).get("chapter-01"), pieces(dataset, "chapter-01")) == ("unaligned", {})


def test_a_long_segment_of_a_table_is_cut_and_its_pieces_have_its_columns(first, dataset, tmp_path):
    chapter, audio = first.made[1], first.folder / "source/chapter-01.wav"
    rows = [("id", "audio", "start", "end", "text", "speaker", "mood", "split")]
    for name, start, end in (("long", 2, 8), ("short", 9, 10)):
        text = " ".join(clip.text for clip in chapter.spoken[start:end])
        rows.append((name, audio, *chapter.edges[[start, end]], text, "ann", "calm", "test"))
    with (tmp_path / "talks.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    settings = {"source.cut_seconds": 18, "checks.max_rejected": 1}
    etl_lib.build(tmp_path / "talks.csv", dataset, partition="talks", settings=settings)
    found = [row for row in etl_lib.open_dataset(dataset).table().to_pylist() if row["partition"] == "talks"]
    assert {(row["id"].split("@")[0], row["speaker"], row["mood"]) for row in found} == {
        ("long", "ann", "calm"),
        ("short", "ann", "calm"),
    }
    assert len(found) > 4
    assert all(chapter.edges[2] - 0.01 <= row["start"] < row["end"] <= chapter.edges[10] for row in found)


def test_the_pieces_of_one_speakers_recordings_are_split_by_recording(source, dataset, without_chapters):
    settings = {"source.cut_seconds": 20, "source.speaker_pattern": "(chapter)"}
    result = etl_lib.build(source, dataset, partition="book", settings=settings)
    assert (result["partitions"]["book"]["split_by"], len(result["splits"])) == ("recording", 3)
    assert len({(row["audio"], row["split"]) for row in index_rows(dataset) if row["cut_from"]}) == 4


def test_exclude_takes_a_whole_recording_and_whatever_it_is_later_cut_into(source, dataset):
    before = pieces(dataset)
    succeed("exclude", dataset, "--recording", "chapter-01.wav")
    assert not pieces(dataset, "chapter-01")
    assert run("exclude", dataset, "--recording", "chapter-9").status == 2
    succeed("exclude", dataset, "--id", "chapter-01", "--undo")
    assert pieces(dataset) == before
    settings = {"exclude.ids": "chapter-02", "source.cut_seconds": 10}
    result = etl_lib.build(source, dataset, settings=settings, confirm_removal=True)
    assert not pieces(dataset, "chapter-02")
    assert "unmatched_exclusions" not in [finding["check"] for finding in result["findings"]]


def test_forget_erases_a_recordings_cuts_and_the_text_that_was_not_found(first, source, dataset):
    traces = [b"Zanzibar", b"chapter-00", next(iter(pieces(dataset).values()))[:40].encode()]
    assert {"index", "reports", "receipts"} <= holders(dataset, traces)
    others = {name: text for name, text in pieces(dataset).items() if not name.startswith("chapter-00")}
    succeed("forget", dataset, "--recording", "chapter-00", "--yes")
    assert not etl_lib.build(first.folder / "source", dataset)["published"]
    for suffix in (".wav", ".txt"):
        (source / f"chapter-00{suffix}").rename(source / f"renamed{suffix}")
    assert len(etl_lib.build(source, dataset)["recordings"]) == 3
    assert (holders(dataset, traces), pieces(dataset)) == (set(), others)
    succeed("verify", dataset)


def test_a_forgotten_piece_stays_out_when_the_text_around_it_is_corrected(source, dataset):
    etl_lib.build(source, dataset)
    before, names = pieces(dataset), list(pieces(dataset, "chapter-03"))
    succeed("forget", dataset, "--id", names[2], "--yes")
    assert not etl_lib.build(source, dataset)["published"]
    edit(source / "chapter-03.txt", before[names[5]], corrected := before[names[5]].upper())
    etl_lib.build(source, dataset)
    assert holders(dataset, [before.pop(names[2])[:40].encode()]) == set()
    assert pieces(dataset) == before | {names[5]: corrected}


def as_table(source):
    """List the chapters in a table, so that a row outlasts its file."""
    rows = [(path.stem, f"{path.stem}.wav", path.read_text()) for path in sorted(source.glob("*.txt"))]
    with (table := source / "book.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "audio", "text"), *rows])
    return table


@pytest.mark.parametrize("option", ["--recording", "--id"])
def test_forget_takes_earlier_cuts_too_and_holds_when_the_file_is_lost_or_converted(source, dataset, option):
    before, names = pieces(dataset), list(pieces(dataset, "chapter-01"))
    edit(source / "chapter-01.txt", before[names[6]], f"{before[names[6]]} Oh")
    etl_lib.build(table := as_table(source), dataset, settings={"checks.max_rejected": 1})
    assert before.keys() - pieces(dataset).keys()
    succeed("forget", dataset, option, "chapter-01", "--yes")
    traces = [b"chapter-01", *(before[name][:40].encode() for name in names if len(before[name]) > 40)]
    assert holders(dataset, traces) == set()
    samples, rate = soundfile.read(audio := source / "chapter-01.wav")
    for change in (audio.unlink, lambda: soundfile.write(audio, samples[rate:] / 2, rate)):
        change()
        etl_lib.build(table, dataset)
        assert holders(dataset, traces) == set()
    assert pieces(dataset) == {name: text for name, text in before.items() if name not in names}


def test_a_forgotten_pieces_words_do_not_come_back_with_the_reject_of_its_recording(source, dataset):
    before, name = pieces(dataset), list(pieces(dataset, "chapter-03"))[2]
    table, audio, settings = as_table(source), source / "chapter-03.wav", {"checks.max_rejected": 1}
    content, trace = audio.read_bytes(), before.pop(name)[:40].encode()
    audio.unlink()
    etl_lib.build(table, dataset, settings=settings, confirm_removal=True)
    succeed("forget", dataset, "--id", name, "--yes")
    for now in (b"junk", content[:-100_000], content):
        assert holders(dataset, [trace]) == set()
        audio.write_bytes(now)
        etl_lib.build(table, dataset, confirm_removal=True)
    assert (holders(dataset, [trace]), pieces(dataset)) == (set(), before)


def test_a_recording_that_was_absent_or_unreadable_has_its_cuts_again(source, dataset, tmp_path, monkeypatch):
    before, (absent, unreadable) = pieces(dataset), (source / f"chapter-0{number}.wav" for number in (1, 2))
    (tmp_path / "notes.csv").write_text(f"id,rating\n{next(iter(pieces(dataset, 'chapter-01')))},good\n")
    succeed("annotate", dataset, tmp_path / "notes.csv")
    contents = {path: path.read_bytes() for path in (absent, unreadable)}
    absent.unlink()
    unreadable.write_bytes(b"junk")
    etl_lib.build(source, dataset, settings={"checks.max_rejected": 1}, confirm_removal=True)
    assert not pieces(dataset, ("chapter-01", "chapter-02"))
    monkeypatch.setattr("etl_lib.building.cutting.pieces.Alignment", lambda *_: pytest.fail("it was aligned again"))
    for path, content in contents.items():
        path.write_bytes(content)
        etl_lib.build(source, dataset)
    assert pieces(dataset) == before
    assert list(filter(None, etl_lib.open_dataset(dataset).table()["rating"].to_pylist())) == ["good"]


def test_a_redaction_reaches_pieces_and_text_that_was_not_found(source, dataset):
    before = pieces(dataset)
    etl_lib.build(source, dataset, settings={"text.redact": [["zanzi.ar|jim.ie", "[name]"], ["name", "[name]"]]})
    succeed("expire", dataset, "--keep", 1)
    assert "jimmie" in " ".join(before.values()).lower()
    assert holders(dataset, [b"Zanzibar", b"jimmie", b"[[[name"]) == set()
    assert len(before.keys() - pieces(dataset).keys()) <= 1
    assert not etl_lib.build(source, dataset)["published"]


SHOWN = {
    "late": lambda time: time + 3,
    "drifting": lambda time: time * 25 / 23.976,
    "jumping": lambda time: time + 20 * (time > 80),
}


@pytest.fixture
def subtitled(first, without_chapters, tmp_path):
    def write(shown):
        (folder := tmp_path / "talks").mkdir(exist_ok=True)
        for chapter, kind in zip(first.made, shown, strict=False):
            shutil.copyfile(first.folder / f"source/{chapter.name}.wav", folder / f"{chapter.name}.wav")
            write_cues(chapter, folder / f"{chapter.name}.srt", SHOWN.get(kind, float))
        return folder

    return write


def test_retime_moves_each_cue_to_where_it_is_spoken(first, subtitled, dataset):
    folder = subtitled(SHOWN)
    etl_lib.build(folder, dataset, partition="talks", settings={"source.retime": True})
    places = {row["raw_text"]: (row["start"], row["end"]) for row in index_rows(dataset) if not row["reason"]}
    true = {
        clip.text: chapter.edges[at : at + 2] for chapter in first.made[:3] for at, clip in enumerate(chapter.spoken)
    }
    assert np.mean([np.abs(edges - places.get(text, (-1, -1))).max() < 0.5 for text, edges in true.items()]) >= 0.9
    edit(folder / "chapter-00.srt", text := first.made[0].spoken[3].text, text.upper())
    assert etl_lib.build(folder, dataset, partition="talks")["extracted"] == 0


def test_without_retime_a_late_file_is_kept_out_of_training(first, subtitled, dataset, monkeypatch):
    monkeypatch.setattr(making, "_TOO_MANY", 1)  # it would try in vain to learn from the late cues
    folder, settings = subtitled(["late", "right", "right", "right"]), {"split.shares": "1/0/0", "checks.listen": True}
    result = etl_lib.build(folder, dataset, partition="talks", settings=settings)
    (message,) = (finding["message"] for finding in result["findings"] if finding["check"] == "mismatch")
    assert re.search(r"1 file are off: (2\.[89]|3\.[012]) s late\. Set source\.retime=true", message)
    edit(folder / "chapter-00.srt", text := first.made[0].spoken[3].text, f"{text} Yes.")
    etl_lib.build(folder, dataset, partition="talks")
    assert not pieces(dataset, "chapter-00")
    assert all(name.startswith("chapter-00") for name in reasons(dataset) if name != "u000")
