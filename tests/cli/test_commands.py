import csv
import io
import subprocess
import sys
from pathlib import Path

import pytest

from tests.corpus import Corpus, records


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path / "corpus", 12, split=lambda number: "train" if number > 1 else "test")


@pytest.fixture
def dataset(corpus, tmp_path):
    corpus.build(tmp_path / "dataset")
    return tmp_path / "dataset"


def table(result):
    return list(csv.DictReader(io.StringIO(result.out)))


def test_build_prints_progress_to_stderr_and_a_summary_to_stdout(cli, corpus, place):
    first = cli("build", corpus.uri, place)
    assert first.status == 0
    assert "Extracting: 12 of 12 utterances" in first.err
    assert "12 listed = 12 accepted + 0 rejected" in first.out
    assert "12 utterances decoded, 2 shards written" in first.out
    assert "Nothing changed" in cli("build", corpus.uri, place).out


def test_the_json_of_build_and_show(cli, corpus, tmp_path):
    (tmp_path / "c.yaml").write_text("features: {dim: 5, deltas: false}")
    built = cli(
        "build", corpus.uri, tmp_path / "d", "--json", "--config", tmp_path / "c.yaml", "--set", "features.dim=7"
    ).json
    shown = cli("show", tmp_path / "d", "--json").json
    assert built == shown | {"published": True, "extracted": 12, "shards_written": 2}
    assert [shown[key] for key in ("version", "listed", "accepted", "rejected")] == [1, 12, 12, 0]
    assert shown["vocabulary"][1:] == list("abcdefghijklmnopqrstuvwxyz '")
    assert shown["splits"]["train"]["records"] == 10
    assert shown["splits"]["train"]["hours"] == pytest.approx(5 / 3600)
    assert records(tmp_path / "d")[0][3] == (49, 7, 1)


def test_the_manifest_and_rejects_stay_text_and_read_back(cli, corpus, dataset, tmp_path):
    corpus.add("=1+1", text="-Hello, [b]World[/b]!", speaker="@cmd", split="train")
    corpus.add("+bad", audio=b"junk", split="train")
    corpus.build(dataset)
    manifest = cli("show", dataset, "--manifest")
    (row,) = (row for row in table(manifest) if row["speaker"])
    assert (row["id"], row["speaker"], row["split"], row["text"]) == ("'=1+1", "'@cmd", "train", "hello world")
    assert [(row["id"], row["reason"]) for row in table(cli("show", dataset, "--rejects"))] == [("'+bad", "unreadable")]
    assert len(table(cli("show", dataset, "--manifest", "--version", 1))) == 12

    (tmp_path / "own.csv").write_text(manifest.out)
    assert cli("build", tmp_path / "own.csv", tmp_path / "copy").status == 0
    assert records(tmp_path / "copy") == records(dataset)


def test_users_text_cannot_steer_the_terminal(cli, corpus, tmp_path):
    corpus.add("\x1b[2Ja", "b", audio=b"junk", split="train")
    result = cli("build", corpus.uri, tmp_path / "d")
    assert (result.status, result.out) == (1, "")
    assert "\\x1b[2Ja" in result.err
    assert "\x1b" not in result.err


def test_verify_and_count(cli, corpus, place):
    shards = [shard for split in corpus.build(place)["splits"].values() for shard in split["shards"]]
    assert cli("verify", place).status == 0
    for arguments in (shards, [f"{place}/shards/*.tfrecord"], [place]):
        assert cli("count", *arguments).out.split()[-1] == "12"


def test_verify_and_count_name_a_damaged_shard(cli, corpus, dataset):
    shard = next(dataset.glob("shards/*"))
    shard.write_bytes(shard.read_bytes()[:-1])
    for result in (cli("verify", dataset), cli("count", shard)):
        assert result.status == 1
        assert f"{shard}, record" in result.err
    assert cli("build", corpus.uri, dataset, "--repair").status == cli("verify", dataset).status == 0


def test_dry_run_log_diff_rollback_and_expire(cli, corpus, dataset):
    corpus.remove("u002", "u003", "u004")
    corpus.add("new", seconds=90, split="train")
    forecast = cli("build", corpus.uri, dataset, "--dry-run").out
    assert "1 added, 3 removed" in forecast
    assert "1 utterance, about 1.5 min" in forecast
    assert "would be refused" in forecast
    assert cli("build", corpus.uri, dataset).status == 1
    assert cli("build", corpus.uri, dataset, "--confirm-removal").status == 0
    assert "u002 u003 u004" in cli("diff", dataset).out
    assert cli("diff", dataset, 2, 1, "--json").json["added"]["utterances"] == 3
    assert "Published version 3" in cli("rollback", dataset, 1).out
    assert "Versions to expire: 1, 2." in cli("expire", dataset, "--keep", 1, "--dry-run").out
    assert cli("expire", dataset, "--keep", 1, "--json").json["expired"] == [1, 2]
    assert [line.split("  ")[-1] for line in cli("log", dataset).out.splitlines()[1:]] == [
        "rollback to 1",
        *["build main (expired)"] * 2,
    ]
    assert cli("verify", dataset).status == 0


def test_a_date_with_no_data_says_so(cli, tmp_path):
    result = cli("build", tmp_path / "{date}", tmp_path / "d", "--date", "2026-03-01")
    assert (result.status, result.out) == (0, f"There is no data at {tmp_path}/2026-03-01. Nothing was published.\n")


def test_report_gives_the_page(cli, corpus, place, tmp_path):
    corpus.build(place)
    page = Path(cli("report", place).out.strip()).read_text()
    assert page.lower().startswith("<!doctype html>")
    assert cli("report", place, "--output", tmp_path / "page.html").status == 0
    assert (tmp_path / "page.html").read_text() == page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build CORPUS", "Missing argument"),
        ("build CORPUS DATASET --set features.dim", "KEY=VALUE"),
        ("build CORPUS DATASET --set feature.dim=3", "Did you mean features.dim?"),
        ("build CORPUS DATASET --config absent.yaml", "absent.yaml: No such file"),
        ("build CORPUS CORPUS", "a folder of its own"),
        ("build CORPUS DATASET --date tomorrow", "YYYY-MM-DD"),
        ("build CORPUS CORPUS/metadata.csv", "is a file"),
        ("build CORPUS DATASET --set exclude.ids=\udcff", "not UTF-8"),
        ("build CORPUS\udcff DATASET", "not UTF-8"),
        ("build CORPUS DATASET --set checks.stride=99999999999", "checks.stride cannot be"),
        ("build CORPUS DATASET --set split.shares=1e308/1e308/1", "split.shares cannot be"),
        ("show absent", "There is no dataset"),
        ("show CORPUS/metadata.csv", "There is no dataset"),
        ("show DATASET --version 7", "has no version 7"),
        ("show DATASET --json --rejects", "Choose one"),
        ("log absent", "There is no dataset"),
        ("expire absent", "There is no dataset"),
        ("count absent*", "no file matches"),
    ],
)
def test_a_wrong_call_exits_with_2(cli, corpus, dataset, arguments, message):
    result = cli(*(word.replace("CORPUS", corpus.uri).replace("DATASET", str(dataset)) for word in arguments.split()))
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def imports(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "etl_lib", *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines() if line.startswith("import time")}


@pytest.mark.slow
def test_commands_import_only_what_they_need(corpus, dataset):
    heavy = {"tensorflow", "keras", "airflow", "numba", "scipy", "pandas.core"}  # a refused import is listed too
    assert not imports("--help") & {*heavy, "numpy"}
    assert not imports("show", dataset) & heavy - {"pandas.core"}
    assert not imports("build", corpus.uri, dataset) & heavy
    corpus.add("new", split="train")
    assert "llvmlite.binding.ffi" in (decoding := imports("build", corpus.uri, dataset))
    assert not decoding & heavy
