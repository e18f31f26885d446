"""`exclude.where` and `drop`."""

import io

import pytest

import etl_lib
from etl_lib.catalog import history
from etl_lib.storage import open_store
from tests.corpus import Corpus, reasons, records
from tests.histories.commands import ask, run, shown, succeed


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path / "corpus", 6, split="train", Confidence=lambda number: number / 5)


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


def test_a_rule_stands_for_later_rows_and_other_partitions(corpus, dataset, tmp_path):
    corpus.build(dataset)
    Corpus(tmp_path / "plain", 2, split="train").build(dataset, partition="plain")
    Corpus(tmp_path / "more", 2, split="train", confidence=0.1).build(dataset, partition="more")
    result = corpus.build(dataset, {"exclude.where": "confidence is not null and confidence < 0.3"})
    assert (result["rejects"], result["extracted"]) == ({"excluded": 4}, 0)
    corpus.add("new", split="train", Confidence=0.25, text="да")
    corpus.edit("u000", Confidence=0.9)
    assert "д" not in corpus.build(dataset)["vocabulary"]
    assert shown(dataset)["rejects"] == {"excluded": 4}
    succeed("rollback", dataset, 1)
    assert shown(dataset)["rejects"] == {"excluded": 2}


@pytest.mark.parametrize("tokenizer", [{}, {"text.tokenizer": "bpe", "text.bpe_size": 24}])
@pytest.mark.parametrize("rule", ["seconds > 0.7", "text like 'one two%'", "tokens > 6", "frames > 60"])
def test_a_rule_reads_what_the_build_works_out(corpus, dataset, rule, tokenizer):
    corpus.add("long", seconds=1.5, text="One, two, three, blue, left, right, red!", split="train")
    corpus.build(dataset, {"exclude.where": rule} | tokenizer)
    assert reasons(dataset) == {"long": "excluded"}
    result = corpus.build(dataset, {"exclude.where": ""})
    assert (result["accepted"], result["extracted"]) == (7, 0)


def test_a_missing_file_is_not_a_short_one(corpus, dataset):
    corpus.store.delete("u000.wav")
    corpus.store.delete("u005.wav")
    corpus.build(dataset, {"exclude.where": "seconds < 0.1 or confidence = 1", "checks.max_rejected": 1})
    assert reasons(dataset) == {"u000": "missing_audio", "u005": "excluded"}


@pytest.mark.parametrize(
    ("rule", "message"),
    [("confidance < 1", "Confidence"), ("findings <> ''", "rules.NAME.where"), ("random() < 1", "random")],
)
@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_wrong_rule_is_refused_before_any_work(corpus, dataset, rule, message, flags):
    result = run("build", corpus.uri, dataset, "--set", f"exclude.where={rule}", *flags)
    assert (result.status, dataset.exists()) == (2, False)
    assert "exclude.where" in result.said
    assert message in result.said


@pytest.fixture
def days(tmp_path, dataset):
    days = ["2025-12-30", "2025-12-31", "2026-01-01"]
    for day in days:
        Corpus(tmp_path / "drops" / day).add(f"{day}-a", f"{day}-b", split="train")
        etl_lib.build(tmp_path / "drops/{date}", dataset, date=day)
    return days


def test_drop(days, dataset, tmp_path, monkeypatch):
    (tmp_path / "drops").rename(tmp_path / "away")
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    assert run("drop", dataset, "--partition", "2025-*").status == 2
    assert "no partition that matches" in run("drop", dataset, "--partition", "2024-*", "--yes").said
    assert "empty" in run("drop", dataset, "--partition", "*", "--yes").said
    assert shown(dataset)["version"] == 3

    succeed("drop", dataset, "--partition", "2025-*", "--yes")
    assert [record[1] for record in records(dataset)] == ["2026-01-01-a", "2026-01-01-b"]
    assert ask("log", dataset)[0]["action"] == "drop 2025-12-30 and 1 more"
    assert ask("diff", dataset)["removed"]["utterances"] == 4
    succeed("verify", dataset)

    (tmp_path / "away").rename(tmp_path / "drops")
    etl_lib.build(tmp_path / "drops/{date}", dataset, date=days[0])
    assert history.read_version(open_store(dataset)).dropped == (days[1],)
    succeed("rollback", dataset, 3)
    assert (list(shown(dataset)["partitions"]), history.read_version(open_store(dataset)).dropped) == (days, ())


def test_show_says_what_is_stored_and_what_expire_would_free(corpus, dataset):
    for word in ["a", "b", "c", "d", "e", "f", "g"]:
        corpus.edit("u000", text=word)
        corpus.build(dataset)
    storage = ask("show", dataset, "--storage")["storage"]
    assert storage["bytes"] == sum(path.stat().st_size for path in dataset.rglob("*") if path.is_file())
    assert 0 < storage["version_bytes"] < storage["bytes"]
    assert "`expire` would free" in succeed("show", dataset)
    assert 0 < storage["expirable_bytes"] == ask("expire", dataset)["bytes"]
