"""An exclusion or a redaction ends only when the user says so."""

import re

import pyarrow.parquet as pq
import pytest

import etl_lib
from etl_lib import DataError, UsageError
from tests.corpus import Corpus, index_rows, reasons
from tests.histories.commands import ask, run, shown, succeed, table


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def corpus(tmp_path):
    columns = {"speaker": "s{}".format, "consent": lambda at: "yes" if at else "no", "age": lambda at: 16 + at}
    return Corpus(tmp_path / "raw", 6, split="train", seconds=0.2, **columns)


def excluded(dataset):
    return sorted(name for name, reason in reasons(dataset).items() if reason == "excluded")


def test_a_drop_that_lacks_the_rules_column_is_stopped(corpus, dataset, tmp_path):
    corpus.build(dataset, {"exclude.where": "consent <> 'yes'"})
    drop = Corpus(tmp_path / "drop", 3, split="train", agreed="no")
    forecast = ask("build", drop.uri, dataset, "--partition", "drop", "--dry-run")["dry_run"]
    assert "cannot be answered for 3 utterances" in forecast["refusals"][0]
    with pytest.raises(DataError, match=r"line 2 \(u000\).* its partition has no column consent"):
        drop.build(dataset, partition="drop")
    assert [row["id"] for row in table("show", dataset, "--stopped", "--findings")] == list(drop.rows)
    assert (
        drop.build(dataset, {"exclude.where": "consent is null or consent <> 'yes'"}, partition="drop")["accepted"] == 5
    )


@pytest.mark.parametrize(("cell", "said"), [("17,5", "its age is '17,5'"), ("", "its age is empty")])
def test_a_cell_that_cannot_be_read_stops_the_run_only_if_its_row_would_be_published(corpus, dataset, cell, said):
    corpus.edit("u004", age=cell)
    with pytest.raises(DataError, match=rf"for 1 utterance(?s:.*)u004.*{said}"):
        corpus.build(dataset, {"exclude.where": "age < 18"})
    corpus.build(dataset, {"exclude.where": "age is null or age < 18"})
    assert excluded(dataset) == ["u000", "u001", "u004"]
    corpus.edit("u004", text="?")
    corpus.build(dataset, {"exclude.where": "age < 18", "checks.max_rejected": 1})
    assert reasons(dataset)["u004"] == "empty_text"


@pytest.mark.parametrize("name", ["level", "tilt", "swing", "apart", "pack", "repeats", "reason"])
def test_a_rule_reads_the_users_column_whatever_its_name(dataset, tmp_path, name):
    corpus = Corpus(tmp_path / "raw", 3, split="train", seconds=0.2, **{name: lambda at: 1000 + at})
    corpus.build(dataset, {"exclude.where": f"{name} = 1001"})
    assert excluded(dataset) == ["u001"]


@pytest.mark.parametrize(
    ("key", "first", "second", "both"),
    [
        ("where", "age = 16", "age = 17", "age in (16, 17)"),
        ("ids", "u000", "u001", "u000,u001"),
        ("speakers", "s0", "s1", "s1,s0"),
    ],
)
def test_a_second_value_lets_nothing_in_unasked(corpus, dataset, key, first, second, both):
    def build(value, *flags):
        return run("build", corpus.uri, dataset, "--set", f"exclude.{key}={value}", *flags)

    build(first)
    assert "would be refused: A new value replaces" in build(second, "--dry-run").said
    refused = build(second)
    assert (refused.status, excluded(dataset)) == (1, ["u000"])
    assert f"replaces exclude.{key}={first}, and so would let in 1 utterance" in refused.said
    assert (build(both).status, excluded(dataset)) == (0, ["u000", "u001"])
    assert (build(second, "--confirm-removal").status, excluded(dataset)) == (0, ["u001"])

    succeed("rollback", dataset, 1)
    assert excluded(dataset) == ["u000", "u001"]
    corpus.build(dataset)
    assert excluded(dataset) == ["u000", "u001"]
    assert (build("").status, excluded(dataset)) == (0, [])


def test_a_settings_file_may_be_edited_but_does_not_undo_what_it_never_had(corpus, dataset, tmp_path):
    def build(ids):
        (config := tmp_path / "corpus.yaml").write_text(f"exclude.ids: [{ids}]")
        corpus.build(dataset, config=config)
        return excluded(dataset)

    assert (build("u000"), build("u001")) == (["u000"], ["u001"])
    corpus.build(dataset, {"exclude.ids": "u001,u002"})
    with pytest.raises(DataError, match="would let in 1 utterance"):
        build("u001")


def test_a_row_whose_own_cell_changed_comes_back_though_the_rule_grew(corpus, dataset):
    corpus.build(dataset, {"exclude.where": "consent <> 'yes'"})
    corpus.edit("u000", consent="yes")
    corpus.build(dataset, {"exclude.where": "consent <> 'yes' or age > 20"})
    assert excluded(dataset) == ["u005"]


def test_exclusions_outlast_a_rollback_to_before_them_and_a_lost_version(corpus, dataset):
    corpus.build(dataset)
    corpus.build(dataset, {"exclude.where": "age = 16", "exclude.ids": "u001", "exclude.speakers": "s2"})
    for folder in ("versions", "copies"):
        (dataset / folder / "000002.json").unlink()
    corpus.build(dataset, repair=True)
    assert excluded(dataset) == ["u000", "u001", "u002"]
    succeed("rollback", dataset, 1)
    assert excluded(dataset) == ["u000", "u001", "u002"]


def test_a_second_list_of_accepted_warnings_must_hold_the_first(corpus, dataset):
    corpus.build(dataset, {"checks.accept": {"ma*": "clipping"}})
    with pytest.raises(UsageError, match=re.escape("lacks clipping in ma*")):
        corpus.build(dataset, {"checks.accept": "upsampled"})
    corpus.build(dataset, {"checks.accept": "upsampled,clipping"})
    corpus.build(dataset, {"checks.accept": "markup"}, confirm_removal=True)
    assert corpus.build(dataset, {"checks.accept": ""})["settings"]["checks"]["accept"] == {}


@pytest.mark.parametrize("column", ["id", "speaker"])
def test_an_undo_for_one_partition_leaves_the_others_and_later_ones(corpus, dataset, tmp_path, column):
    def left_out():
        return [row["partition"] for row in index_rows(dataset) if row["reason"] == "excluded"]

    name = corpus.rows["u003"][column]
    for partition in "ab":
        corpus.build(dataset, partition=partition)
    succeed("exclude", dataset, f"--{column}", name)
    (undone := tmp_path / "undo.csv").write_text(f"{column},partition\n{name},a\n")
    succeed("exclude", dataset, "--from", undone, "--undo")
    corpus.build(dataset, partition="c")
    assert left_out() == ["b", "c"]
    assert [row["except"] for row in table("exclude", dataset, "--list")] == ["a"]
    undone.write_text(f"{column},partition\n{name},3/1/2026\n")
    assert "A spreadsheet may have rewritten" in run("exclude", dataset, "--from", undone, "--undo").said
    succeed("exclude", dataset, f"--{column}", name)
    assert left_out() == ["a", "b", "c"]
    succeed("exclude", dataset, f"--{column}", name, "--undo")
    assert (left_out(), table("exclude", dataset, "--list")) == ([], [])


def test_a_redaction_reaches_all_that_a_version_holds_and_outlasts_a_rollback(dataset, tmp_path):
    def words_of_version():
        succeed("export", dataset, out := tmp_path / f"out-{shown(dataset)['version']}", "--as", "parquet")
        exported = [pq.read_table(file).to_pylist() for file in out.rglob("*.parquet")]
        manifests = [open(each["manifest"]).read() for each in shown(dataset)["partitions"].values()]  # noqa: SIM115
        assert exported
        return (
            f"{index_rows(dataset)} {etl_lib.open_dataset(dataset).table().to_pylist()} {manifests} {exported}".lower()
        )

    corpora = {name: Corpus(tmp_path / name, 2, split="train", text="Hi, Quigley!", asr="hi quigley") for name in "ab"}
    for name, corpus in corpora.items():
        corpus.build(dataset, partition=name)
    assert "quigley" in words_of_version()
    (tmp_path / "b").rename(tmp_path / "away")
    assert corpora["a"].build(dataset, {"text.redact": {"QUIGLEY": "X"}}, partition="a")["extracted"] == 0
    assert "quigley" not in words_of_version()
    assert {(row["raw_text"], row["text"]) for row in index_rows(dataset)} == {("Hi, X!", "hi x")}
    with pytest.raises(UsageError, match="lacks QUIGLEY"):
        corpora["a"].build(dataset, {"text.redact": {"Hi": "X"}}, partition="a")
    (tmp_path / "away").rename(tmp_path / "b")
    assert not corpora["b"].build(dataset, partition="b")["published"]
    succeed("rollback", dataset, 2)
    assert "quigley" not in words_of_version()
