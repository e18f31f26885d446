"""What a build says of how its source was read, and a split by recording."""

import json
import logging
import shutil
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import etl_lib
from tests.corpus import Corpus, index_rows, records, wav
from tests.histories.commands import ask, stored, succeed


def said(result, check):
    return next((each["message"] for each in result["findings"] if each["check"] == check), None)


def test_passed_over_lasts_while_its_cause_does_and_stays_out_of_the_version_file(tmp_path, caplog):
    corpus, dataset = Corpus(tmp_path / "raw", 3, split="train"), tmp_path / "out"
    corpus.store.write("ann.wav", wav(1))
    assert said(ask("build", corpus.uri, dataset), "passed_over").startswith("No row uses 1 audio file: ann.wav.")
    other = ask("build", Corpus(tmp_path / "more", 2, split="dev").uri, dataset, "--partition", "more")
    assert said(other, "passed_over").startswith("Partition main: No row uses")
    assert not any(b"ann.wav" in path.read_bytes() for path in (dataset / "versions").iterdir())
    assert not ask("build", corpus.uri, dataset)["published"]

    corpus.store.delete("ann.wav")
    result = ask("build", corpus.uri, dataset)
    assert (result["published"], result["extracted"], said(result, "passed_over")) == (True, 0, None)

    corpus.store.write("bob.wav", wav(2))
    with caplog.at_level(logging.WARNING):
        etl_lib.build(corpus.uri, str(dataset))
    assert "No row uses 1 audio file: bob.wav" in caplog.text
    assert ask("show", dataset)["version"] == result["version"]


def test_a_short_nemo_duration_names_the_setting_that_cuts(tmp_path):
    (source := tmp_path / "raw").mkdir()
    rows = [{"audio_filepath": f"{n}.wav", "duration": 0.5 if n == 2 else 1.5, "text": "a"} for n in range(4)]
    (source / "train.json").write_text("\n".join(map(json.dumps, rows)))
    for number in range(4):
        (source / f"{number}.wav").write_bytes(wav(number, 1.52))
    message = said(ask("build", source, tmp_path / "out"), "short_durations")
    assert "1 row is clearly shorter than its file, such as 0.5 s of 1.5 s at train.json line 3" in message
    assert "source.cut_to_duration=true" in message
    assert not said(ask("build", source, tmp_path / "out", "--set", "source.cut_to_duration=true"), "short_durations")
    assert {row["id"]: row["seconds"] for row in index_rows(tmp_path / "out")} == {
        "0": 1.5,
        "1": 1.5,
        "2": 0.5,
        "3": 1.5,
    }


def test_audio_inside_parquet_gives_the_records_of_its_files_and_is_decoded_once(tmp_path):
    corpus, dataset = Corpus(tmp_path / "raw", 4, split="train"), tmp_path / "out"
    (source := tmp_path / "hub").mkdir()
    rows = [
        {"id": name, "audio": {"bytes": corpus.store.read(f"{name}.wav"), "path": f"{name}.wav"}, "text": row["text"]}
        for name, row in corpus.rows.items()
    ]
    for count, decoded in ((3, 3), (3, 0), (4, 1)):
        pq.write_table(pa.Table.from_pylist(rows[:count]), source / "train-00000-of-00001.parquet", row_group_size=2)
        result = ask("build", source, dataset)
        assert (result["extracted"], said(result, "passed_over")) == (decoded, None)
    corpus.build(tmp_path / "plain")
    assert stored(dataset) == stored(tmp_path / "plain")
    assert not list(dataset.glob("work/*"))
    succeed("export", dataset, tmp_path / "nemo", "--as", "nemo")
    assert {path.read_bytes() for path in tmp_path.glob("nemo/*/*.wav")} == {row["audio"]["bytes"] for row in rows}


def test_a_recordings_segments_share_a_split_wherever_the_corpus_lies(tmp_path):
    (source := tmp_path / "raw").mkdir()
    lines = [f"{call}.wav,{start},{start + 0.2},a\n" for call in range(12) for start in (0, 0.2, 0.4)]
    (source / "m.csv").write_text("path,start,end,text\n" + "".join(lines))
    for call in range(12):
        (source / f"{call}.wav").write_bytes(wav(call, 0.7))
    settings, splits = {"split.by": "recording", "split.shares": "1/1/1"}, defaultdict(set)
    for folder in (source, shutil.copytree(source, tmp_path / "moved")):
        etl_lib.build(str(folder), f"{folder}-out", settings=settings)
        for row in index_rows(f"{folder}-out"):
            splits[Path(row["audio"]).name].add(row["split"])
    assert {len(each) for each in splits.values()} == {1}
    assert set().union(*splits.values()) == {"train", "dev", "test"}


def test_a_dry_run_shows_how_a_new_source_is_read(tmp_path):
    corpus = Corpus(tmp_path / "raw", 3, text="Go [noise] ON!", split="train", speaker="ann", side="A")
    corpus.add("gone", split="test")
    corpus.store.delete("gone.wav")
    source = ask("build", corpus.uri, tmp_path / "out", "--dry-run")["dry_run"]["source"]
    assert source["lists"] == {"metadata.csv": {name: name for name in ("id", "audio", "text", "speaker", "split")}}
    assert source["splits"] == {"train": {"utterances": 3, "speakers": 1}}
    assert source["rejects"]["missing_audio"]["example"].startswith("metadata.csv line 5: There is no file")
    screen = succeed("build", corpus.uri, tmp_path / "out", "--dry-run")
    for expected in (
        "Layout      table",
        "as typed    Go [noise] ON!",
        "normalised  go on",
        "source.channel_column=side",
    ):
        assert expected in screen
    assert not (tmp_path / "out").exists()


def test_our_own_manifest_gives_each_transcript_as_it_was_typed_or_as_it_was_edited(dataset, tmp_path):
    corpus, settings = Corpus(tmp_path / "raw", 3, split="train", language="tr"), {"text.replace": {"&": " ve "}}
    typed = ["IŞIK, İyi!", "A & B.", "=Yes"]
    for name, text in zip(corpus.rows, typed, strict=True):
        corpus.edit(name, text=text)
    corpus.build(dataset, settings)
    manifest = succeed("show", dataset, "--manifest")

    def rebuilt(content):
        (tmp_path / "manifest.csv").write_text(content)
        result = etl_lib.build(tmp_path / "manifest.csv", tmp_path / "again", settings=settings)
        said = "".join(finding["message"] for finding in result["findings"])
        return [row["raw_text"] for row in index_rows(tmp_path / "again")], "raw_text was passed over" in said

    assert rebuilt(manifest) == (typed, False)
    assert records(tmp_path / "again") == records(dataset)
    assert rebuilt(manifest.replace("a ve b", "a ya b")) == ([typed[0], "a ya b", typed[2]], True)
