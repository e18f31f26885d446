"""An exclusion or a redaction ends only when the user says so."""

import re

import pyarrow.parquet as pq
import pytest

import etl_lib
from etl_lib import DataError, UsageError
from tests.corpus import Corpus, index_rows, reasons, records, wav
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
    assert "would be refused: A new value of exclude.* replaces" in build(second, "--dry-run").said
    refused = build(second)
    assert (refused.status, excluded(dataset)) == (1, ["u000"])
    assert "would let in 1 utterance" in refused.said
    assert f"excluded by exclude.{key}={first}, and not" in refused.said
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


def test_whoever_has_withdrawn_consent_stays_out_of_a_rollback(corpus, dataset):
    corpus.build(dataset, {"exclude.where": "consent <> 'yes'"})
    corpus.edit("u003", consent="no")
    corpus.build(dataset)
    succeed("rollback", dataset, 1)
    assert excluded(dataset) == ["u000", "u003"]
    assert [(row["id"], row["partition"]) for row in table("exclude", dataset, "--list")] == [("u003", "main")]


def test_a_rule_outlives_its_column(corpus, dataset, tmp_path):
    (plain := Corpus(tmp_path / "plain", 2, split="train")).build(dataset, partition="plain")
    with pytest.raises(UsageError, match="no column 'consnet'"):
        corpus.build(dataset, {"exclude.where": "consnet <> 'yes'"})
    corpus.build(dataset, {"exclude.where": "consent is not null and consent <> 'yes'"})
    succeed("rollback", dataset, 1)
    plain.add("more", split="train")
    assert plain.build(dataset, partition="plain")["accepted"] == 3


@pytest.mark.parametrize("cell", ["31.01.2020", "3/1/2020", "unknown"])
def test_a_date_that_cannot_be_read_stops_the_run(dataset, tmp_path, cell):
    corpus = Corpus(tmp_path / "raw", 3, split="train", until=["2030-01", "2020-01-31", cell].__getitem__)
    with pytest.raises(DataError, match=r"for 1 utterance(?s:.*)u002"):
        corpus.build(dataset, {"exclude.where": "until < '2026-06-01'"})


def test_a_rule_on_speakers_stops_a_delivery_that_names_none(corpus, dataset, tmp_path):
    corpus.build(dataset, {"exclude.where": "speaker = 's1'"})
    with pytest.raises(DataError, match="its partition has no column speaker"):
        Corpus(tmp_path / "next", 2, split="train", who="s1").build(dataset, partition="next")


@pytest.mark.parametrize("rule", ["raw_text ~ 'pin 1'", "text = 'pin 12'", "mail like '%.edu'"])
@pytest.mark.parametrize("at_once", [True, False])
def test_a_redaction_does_not_hide_a_row_from_the_rule(dataset, tmp_path, rule, at_once):
    corpus = Corpus(tmp_path / "raw", 3, split="train", mail="a@b.org")
    corpus.edit("u001", text="pin 12", mail="kid@school.edu")
    if not at_once:
        corpus.build(dataset, {"exclude.where": rule})
    corpus.build(dataset, {"exclude.where": rule, "text.redact": {r"pin \d+|\S+@\S+": "x"}})
    assert excluded(dataset) == ["u001"]
    assert "school" not in str(index_rows(dataset))


def test_a_redacted_word_leaves_the_learnt_vocabulary(dataset, tmp_path):
    corpus = Corpus(tmp_path / "raw", 8, split="train", seconds=1, text="go to zyxwv")
    assert "▁zyxwv" in corpus.build(dataset, {"text.tokenizer": "bpe", "text.bpe_size": 40})["vocabulary"]
    assert "▁zyxwv" not in corpus.build(dataset, {"text.redact": {"zyxwv": "go"}})["vocabulary"]
    assert {"".join(record[2]) for record in records(dataset)} == {"▁go▁to▁go"}


@pytest.mark.parametrize(("key", "values"), [("exclude.speakers", ("s0", "s1")), ("text.redact", ("{a: b}", "{c: d}"))])
def test_another_corpus_file_does_not_replace_the_first_ones_list(corpus, dataset, tmp_path, key, values):
    def build(partition, value):
        (config := tmp_path / "corpus.yaml").write_text(f"{key}: {value}")
        return run("build", corpus.uri, dataset, "--partition", partition, "--config", config)

    assert build("a", values[0]).status == 0
    refused = build("b", values[1])
    assert (refused.status > 0, "replaces" in refused.said) == (True, True)


def test_two_values_in_one_command_let_nothing_in(corpus, dataset):
    refused = run("build", corpus.uri, dataset, "--set=exclude.where=age = 16", "--set=exclude.where=age = 17")
    assert (refused.status, "excluded by exclude.where=age = 16" in refused.said) == (1, True)


def test_a_run_that_asks_for_a_confirmation_says_all_that_it_would_allow(corpus, dataset):
    corpus.build(dataset, {"exclude.ids": "u000"})
    corpus.remove("u003", "u004", "u005")
    with pytest.raises(DataError, match=r"has lost 3(?s:.*)would let in 1 utterance"):
        corpus.build(dataset, {"exclude.ids": "u001"})


def test_a_name_is_excluded_in_either_unicode_form(dataset, tmp_path):
    corpus = Corpus(
        tmp_path / "raw", 4, split="train", speaker=["Jose\u0301", "Jos\xe9", "Zoe\u0308", "bo"].__getitem__
    )
    result = corpus.build(dataset, {"exclude.speakers": "Jos\xe9"})
    assert "unmatched_exclusions" not in str(result["findings"])
    succeed("exclude", dataset, "--speaker", "Zo\xeb")
    assert excluded(dataset) == ["u000", "u001", "u002"]


def test_forgetting_an_excluded_id_ends_no_exclusion_and_stores_no_name(corpus, dataset, tmp_path):
    corpus.build(dataset, settings := {"exclude.ids": "u002"})
    succeed("exclude", dataset, "--id", "u001")
    succeed("forget", dataset, "--id", "u001", "--id", "u002", "--yes")
    assert Corpus(tmp_path / "again", 3, split="train").build(dataset, settings, partition="again")["accepted"] == 5
    assert not [file for file in (dataset / "notes").iterdir() if b"u002" in file.read_bytes()]


def test_a_forgotten_clip_is_known_by_its_words_though_they_were_redacted(dataset, tmp_path):
    corpus = Corpus(tmp_path / "raw", 3, split="train", text="no 12")
    corpus.build(dataset, {"text.redact": {r"\d+": "n"}})
    succeed("forget", dataset, "--id", "u000", "--yes")
    corpus.replace_audio("u000", wav("softer"))
    assert corpus.build(dataset)["rejects"] == {"forgotten": 1}
