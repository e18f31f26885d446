"""Corrections, decisions and columns that people give by id."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl_lib
from tests.corpus import Corpus, reasons, records, wav
from tests.histories.commands import ask, run, shown, succeed, table

pytestmark = pytest.mark.slow

SAID = "id,text,decision,Rating\nu000,No way!,,\nu001,,exclude,\nu002,,,4\n"


@pytest.fixture
def annotate(dataset, tmp_path):
    def command(content, *flags):
        (file := tmp_path / "said.csv").write_text(content)
        return run("annotate", dataset, file, *flags)

    return command


def rows_of(dataset):
    return {row["id"]: row for row in etl_lib.open_dataset(dataset).table().to_pylist()}


def holds_all_that_was_said(dataset):
    rows = rows_of(dataset)
    corrected = [rows["u000"][name] for name in ("text", "raw_text", "text_from")]
    assert (corrected, rows["u002"]["Rating"], rows["u003"]["Rating"]) == (
        ["no way", "No way!", "annotation"],
        "4",
        None,
    )
    assert ("train", "u000", tuple("no way")) in {record[:3] for record in records(dataset)}
    return reasons(dataset) == {"u001": "excluded"}


def test_they_need_no_source_and_outlast_builds_repairs_and_rollbacks(corpus, dataset, annotate, tmp_path):
    corpus.build(dataset)
    Path(corpus.uri).rename(tmp_path / "away")
    said = annotate(SAID + "nobody,x,,\n").said
    assert ("3 utterances stored" in said, "'nobody' (line 5)" in said) == (True, True)
    assert holds_all_that_was_said(dataset)
    assert "Nothing changed" in annotate(succeed("annotate", dataset, "--list")).said
    (tmp_path / "away").rename(corpus.uri)
    assert not corpus.build(dataset)["published"]

    corpus.add("new", split="train")
    corpus.build(dataset, {"features.dim": 10})
    succeed("rollback", dataset, 1)
    assert holds_all_that_was_said(dataset)
    succeed("expire", dataset, "--keep", 1)
    next((dataset / "annotations").iterdir()).unlink()
    corpus.build(dataset, repair=True)
    succeed("verify", dataset)
    assert holds_all_that_was_said(dataset)

    annotate("id,text\nu003,on\n")
    for folder in ("versions", "copies"):
        max((dataset / folder).glob("??????.json")).unlink()
    corpus.build(dataset, repair=True)
    assert rows_of(dataset)["u003"]["text"] == "on"
    annotate("id\nu003\n", "--undo")
    annotate(SAID, "--undo")
    assert (table("annotate", dataset, "--list"), reasons(dataset), rows_of(dataset)["u000"]["text"]) == ([], {}, "go")
    assert "Rating" not in rows_of(dataset)["u000"]


def test_one_lapses_when_its_audio_or_the_text_that_it_corrects_changes(corpus, dataset, annotate):
    corpus.build(dataset)
    annotate(SAID)
    corpus.edit("u000", text="on")
    corpus.edit("u002", text="on")
    corpus.replace_audio("u001", wav("again", 0.3))
    corpus.build(dataset)
    rows, lapsed = rows_of(dataset), [row for row in table("show", dataset, "--findings") if "lapsed" in row["check"]]
    assert (rows["u000"]["text"], "u001" in rows, rows["u002"]["Rating"]) == ("on", True, "4")
    assert [(row["id"], row["detail"].split()[1]) for row in lapsed] == [("u000", "text"), ("u001", "audio")]
    assert "Nothing changed" in annotate(succeed("annotate", dataset, "--list")).said
    annotate("id,Rating\nu000,1\nu001,2\n")
    assert ("lapsed" in str(shown(dataset)["findings"]), reasons(dataset)) == (False, {})


def test_keep_overrules_a_warning_and_no_rule_or_exclusion(corpus, dataset, annotate):
    corpus.add("a", "b", audio=wav(1, rate=8000), split="train")
    corpus.build(dataset, {"exclude.ids": "u000", "rules.mine.where": "id = 'u001'"})
    annotate("id;decision\na;KEEP\nu000;keep\nu001;keep\n")
    assert [row["id"] for row in table("show", dataset, "--findings") if row["check"] == "upsampled"] == ["b"]
    assert reasons(dataset) == {"u000": "excluded", "u001": "mine"}


def test_forget_drop_and_a_redaction_reach_them(corpus, dataset, annotate, tmp_path):
    def stored():
        return str([pq.read_table(file).to_pylist() for file in (dataset / "annotations").iterdir()])

    corpus.build(dataset)
    Corpus(tmp_path / "other", 1, split="train").build(dataset, partition="other")
    assert "is in the partitions main, other" in annotate("id,text\nu000,x\n").said
    annotate("id,partition,text,note\nu000,main,zyx,\nu001,main,,quigley\nu002,main,no,\nu000,other,wombat,\n")
    succeed("forget", dataset, "--id", "u000", "--partition", "main", "--yes")
    assert ("zyx" in stored(), "wombat" in stored()) == (False, True)
    corpus.build(dataset, {"text.redact": {"quigley": "x"}})
    succeed("drop", dataset, "--partition", "other", "--yes")
    succeed("expire", dataset, "--keep", 1)
    assert ("quigley" in stored(), "wombat" in stored(), rows_of(dataset)["u002"]["text"]) == (False, False, "no")


def test_any_table_serves_and_an_edited_manifest_changes_only_its_edits(corpus, dataset, annotate, tmp_path):
    corpus.edit("u005", text="Go, now!")
    corpus.build(dataset)
    manifest = succeed("show", dataset, "--manifest").replace('"go","go"', '"no","go"', 1)
    result = json.loads(annotate(manifest, "--json").out)
    assert (result["annotated"], "speaker" in result["passed_over"]) == (1, True)
    pq.write_table(pa.table({"ID": ["u001"], "score": [0.5]}), tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text('{"id": "u002", "score": 7, "text": null}\n')
    (tmp_path / "a.tsv").write_bytes("id\tscore\r\nu003\té\r\n".encode("utf-16"))
    for name in ("a.parquet", "a.jsonl", "a.tsv"):
        assert ask("annotate", dataset, tmp_path / name)["annotated"] == 1
    assert [row["score"] for row in rows_of(dataset).values()] == [None, "0.5", "7", "é", None, None]

    for content, said in (
        ("name,text\nu000,a\n", "no column named id"),
        ("id,decision\nu000,maybe\n", "line 2: the decision is 'maybe'"),
        ("id,text\nu000,a\nu000,b\n", "line 3 says something else"),
        ("id,text\nnobody,a\n", "No utterance matches"),
    ):
        assert (said in (refused := annotate(content)).said, refused.status) == (True, 2)


def test_a_correction_reaches_the_functions_of_the_text_alone(corpus, dataset, annotate, function, calls, tmp_path):
    (config := tmp_path / "corpus.json").write_text(json.dumps(function("level") | function("letters", inputs="text")))
    corpus.build(dataset, config=config)
    calls()
    assert "Not run     letters" in annotate("id,text\nu000,yes\n").said
    annotate("id,text\nu001,no no\n", "--config", config)
    assert calls() == {"letters": ["u000", "u001"]}


def test_a_correction_holds_beside_a_duplicate_id_and_a_redaction_that_matches_itself(corpus, dataset, annotate):
    corpus.add("twin", id="u001", text="on", split="train")
    corpus.edit("u001", text="go")
    corpus.build(dataset, {"checks.max_rejected": 1, "text.redact": {"go": "go on"}})
    for content in ("id,text\nu001,no\n", "id,decision\nu001,exclude\n", "id,decision\nu001,keep\n"):
        assert annotate(content).status == 0
    assert (rows_of(dataset)["u001"]["text"], "lapsed" in str(shown(dataset)["findings"])) == ("no", False)


def test_a_files_name_in_place_of_its_id_is_explained(corpus, dataset, annotate):
    corpus.build(dataset)
    assert "without its extension" in annotate("id,text\nu001.wav,stop\n").said
