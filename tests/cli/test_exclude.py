import csv
import io
import shutil
from pathlib import Path

import pytest

import etl_lib
from etl_lib import DataError, UsageError
from etl_lib.maintenance.names import read_names
from tests.corpus import Corpus, reasons, records, wav


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path / "raw", 12, split="train", speaker=lambda at: f"s{at % 3}")


@pytest.fixture
def dataset(tmp_path):
    return str(tmp_path / "data")


def excluded(dataset):
    return sorted(name for name, reason in reasons(dataset).items() if reason == "excluded")


@pytest.mark.parametrize("audio", [False, True])
def test_it_adds_up_and_is_undone_with_no_source(cli, corpus, dataset, audio):
    corpus.build(dataset, {"shards.audio": audio})
    whole = records(dataset)
    shutil.rmtree(corpus.uri)
    assert "version 2: 1 utterance taken out, 11 accepted" in cli("exclude", dataset, "--id", "u001").out
    assert "4 utterances taken out" in cli("exclude", dataset, "--speaker", "s0").out
    assert excluded(dataset) == ["u000", "u001", "u003", "u006", "u009"]
    assert records(dataset) == [record for record in whole if record[1] not in excluded(dataset)]
    assert "Nothing changed" in cli("exclude", dataset, "--id", "u001").out
    assert cli("exclude", dataset, "--list").out == 'id,speaker,partition\n"u001",,\n,"s0",\n'
    assert cli("show", dataset, "--json").json["settings"]["exclude"] == {"ids": [], "speakers": [], "where": None}
    assert not [path for path in Path(dataset, "versions").iterdir() if b"u001" in path.read_bytes()]

    cli("expire", dataset, "--keep", 1)
    assert "5 utterances brought back" in cli("exclude", dataset, "--id", "u001", "--speaker", "s0", "--undo").out
    assert records(dataset) == whole
    assert cli("verify", dataset).status == 0


def test_the_list_outlasts_builds_rollbacks_and_repairs(cli, corpus, dataset, tmp_path):
    corpus.build(dataset)
    cli("exclude", dataset, "--id", "u001")
    assert not corpus.build(dataset)["published"]
    corpus.build(dataset, {"exclude.ids": "u002"})
    assert "What was excluded stays out." in cli("rollback", dataset, 1).out
    assert (excluded(dataset), len(records(dataset))) == (["u001", "u002"], 10)
    assert cli("log", dataset, "--json").json[0]["changes"]["added"]["utterances"] == 0

    cli("exclude", dataset, "--speaker", "s2")
    for folder in ("versions", "copies"):
        Path(dataset, folder, "000005.json").unlink()
    corpus.add("late", split="train", speaker="s2")
    assert corpus.build(dataset, repair=True)["extracted"] == 0
    assert excluded(dataset) == ["late", "u001", "u002", "u005", "u008", "u011"]

    cli("exclude", dataset, "--id", "u001", "--undo")
    cli("rollback", dataset, 2)
    assert excluded(dataset) == ["u002", "u005", "u008", "u011"]
    assert cli("verify", dataset).status == 0


def test_findings_go_out_by_their_csv_in_their_own_partition(cli, dataset, tmp_path):
    names, table = ["=1+1", "-x", "007"], tmp_path / "findings.csv"
    for day, rate in (("2026-03-01", 16000), ("2026-03-02", 8000)):
        drop = Corpus(tmp_path / day)
        for at, name in enumerate([*names, f"only-{day}"]):
            drop.add(f"f{at}", id=name, audio=wav((day, at), rate=rate), split="train")
        etl_lib.build(tmp_path / "{date}", dataset, date=day)
    table.write_text(cli("show", dataset, "--findings").out)
    assert "Its checks are repeated_ids, upsampled" in cli("exclude", dataset, "--from", table, "--check", "clip").err
    assert "3 utterances taken out" in cli("exclude", dataset, "--from", table, "--check", "repeated_ids").out
    rejects = csv.DictReader(io.StringIO(cli("show", dataset, "--rejects").out))
    assert {row["partition"] for row in rejects} == {"2026-03-02"}

    table.write_text("id;partition\n'=1+1;3/2/2026\n")  # as a spreadsheet rewrites a date
    assert "open it as text" in cli("exclude", dataset, "--from", table).err
    assert "1 utterance brought back" in cli("exclude", dataset, "--from", table, "--undo").out
    table.write_text("id;partition\nonly-2026-03-02;2-Mar-26\n7;2026-03-01\n")
    result = cli("exclude", dataset, "--from", table)
    assert ("1 utterance taken out" in result.out, "'7' (line 3)" in result.err) == (True, True)


def test_a_first_build_that_was_stopped_goes_on_without_its_rejects(cli, corpus, dataset, tmp_path):
    corpus.add("a", "b", "c", audio=b"junk", split="train")
    with pytest.raises(DataError):
        corpus.build(dataset)
    (table := tmp_path / "rejects.csv").write_text(cli("show", dataset, "--stopped", "--rejects").out)
    assert "no version yet" in cli("exclude", dataset, "--from", table).out
    assert "stay on the list" in cli("exclude", dataset, "--id", "u000").err
    assert corpus.build(dataset)["rejects"] == {"excluded": 4}


def test_what_it_refuses(cli, corpus, dataset, tmp_path):
    assert "no dataset" in cli("exclude", dataset, "--id", "u000").err
    corpus.build(dataset)
    for arguments, status, words in [
        ((), 2, "--id, --speaker or --from"),
        (("--id", "u000", "--id", "u00"), 2, "No utterance matches 1 name: 'u00'"),
        (("--speaker", ""), 2, "it is empty"),
        (("--id", "u000", "--undo"), 2, "list lacks"),
        (("--from", tmp_path / "absent.csv"), 2, "No such file"),
        (("--speaker", "s0", "--speaker", "s1", "--speaker", "s2"), 1, "train split is empty"),
    ]:
        result = cli("exclude", dataset, *arguments)
        assert (result.status, words in result.err) == (status, True), result.err
    assert etl_lib.open_dataset(dataset).version == 1


@pytest.mark.parametrize(
    "content",
    [
        b'id,partition,check,detail\n"\'=a",main,x,"one, two\nthree"\n"b c",main,x,\n',
        b"\xef\xbb\xbfFindings\r\n\r\nCheck; ID ;Partition\r\nx;=a;main\r\n;;\r\nx; b c;main\r\n",
        "id\tpartition\r'=a\tmain\rid\tpartition\rb c\tmain".encode("utf-16"),
    ],
)
def test_a_table_as_it_is_saved(tmp_path, content):
    (path := tmp_path / "names.csv").write_bytes(content)
    assert [name[:3] for name in read_names(path)] == [("ids", "=a", "main"), ("ids", "b c", "main")]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"u1\nu2\n", "no column named id"),
        (b"id\n\xe9\n", "not UTF-8"),
        (b'id\n"a\nb\n', "quotes"),
        (b"id,ID", "two"),
        ("id\nu1".encode("utf-16-le"), "line 1: not UTF-8 text .it holds a NUL.. Save it"),
    ],
)
def test_a_table_that_cannot_be_read(tmp_path, content, words):
    (path := tmp_path / "names.csv").write_bytes(content)
    with pytest.raises(UsageError, match=words):
        read_names(path)
