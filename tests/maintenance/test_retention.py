"""What is stored follows what is kept: a retention period, shortened version files, and models that learnt too much."""

import shutil
from datetime import UTC, datetime

import pytest

import etl_lib
from etl_lib.catalog import history
from etl_lib.catalog.files import write_file
from etl_lib.catalog.leases import hold
from etl_lib.catalog.version import Model
from etl_lib.maintenance.retention import drop_overdue, erase_overdue, overdue_versions
from etl_lib.storage import open_store
from etl_lib.training.model import models
from tests.corpus import Corpus, records, wav
from tests.faults import intercepted, killed_at
from tests.histories.commands import ask, run, shown, succeed
from tests.maintenance.test_forget import assert_whole, holders, kept_versions

DAYS = ["2026-01-01", "2026-01-02", "2026-01-03", "2026-01-04"]
TRACES = [b"secret", b"Zelda", b"zebra"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Four dates, of which the second is Zelda's, and then an old date of another series."""
    folder = tmp_path_factory.mktemp("days")
    for day in DAYS:
        corpus = Corpus(folder / day)
        corpus.add(f"{day}-a", split="train", text="red arab buzz", speaker="Ann")
        corpus.add(f"{day}-b", split="test", text="red", speaker="Bo")
        if day == DAYS[1]:
            corpus.add("secret-0", "secret-1", split="train", text="zebra zebra [yawn]", speaker="Zelda")
        etl_lib.build(folder / "{date}", folder / "dataset", date=day)
    Corpus(folder / "calls/2025-01-01", 1, split="train", text="red")
    etl_lib.build(folder / "calls/{date}", folder / "dataset", date="2025-01-01", partition="calls")
    return folder


@pytest.fixture
def dataset(built, tmp_path):
    return shutil.copytree(built / "dataset", tmp_path / "dataset")


def retire(dataset, oldest):
    dropped = drop_overdue(store := open_store(dataset), oldest)
    erase_overdue(store, oldest)
    return dropped


def add_model(dataset, version, started_from=None):
    figures = dict.fromkeys(["epochs", "steps", "kept_step", "seconds", "input_wait"], 1)
    how = {"chosen_on": (), "backend": "", "devices": (), "precision": "", "started_from": started_from}
    name, summary = f"{version:016x}-1", models.RunSummary(**figures, **how)
    model = models.Model(name=name, version=version, created=datetime.now(UTC), recipe="", metrics={}, run=summary)
    models.add_model(store := open_store(dataset), model)
    store.write(f"models/{name}/hypotheses/train.csv", b"id,hypothesis\n" + b"secret-0,zebra\n" * (version > 1))
    return name


def test_dates_past_the_period_are_erased_and_no_others(built, dataset):
    add_model(dataset, 3)
    assert (retire(dataset, DAYS[0]), kept_versions(dataset)) == ([], [5, 4, 3, 2, 1])
    (dataset.parent / "notes.csv").write_text("id,remark\nsecret-0,Zelda coughs\n")
    succeed("annotate", dataset, dataset.parent / "notes.csv")
    with hold(open_store(dataset), "train", version=5):
        assert retire(dataset, DAYS[2]) == DAYS[:2]
    assert overdue_versions(open_store(dataset), DAYS[2]) == [5]
    assert (retire(dataset, DAYS[2]), holders(dataset, TRACES)) == ([], set())
    assert list(shown(dataset)["partitions"]) == [*DAYS[2:], "calls-2025-01-01"]
    assert ask("log", dataset)[0]["action"] == "retire 2026-01-01 and 1 more"
    assert "has expired" in run("rollback", dataset, 5).said
    assert_whole(dataset)


def test_the_period_may_empty_the_dataset_and_later_dates_still_come(built, dataset):
    retire(dataset, "calls-2026-01-01")
    assert retire(dataset, "2027-01-01") == DAYS
    assert (shown(dataset)["listed"], holders(dataset, [*TRACES, b"arab"])) == (0, set())
    assert etl_lib.build(built / "{date}", dataset, date=DAYS[3])["accepted"] == 2
    assert_whole(dataset)


def test_subwords_that_only_those_dates_had_go_too(built, dataset):
    settings = {"text.tokenizer": "bpe", "text.bpe_size": 40}
    assert "▁zebra" in etl_lib.build(built / "{date}", dataset, date=DAYS[3], settings=settings)["vocabulary"]
    before = [record for record in records(dataset) if record[1] > DAYS[2] and not record[1].startswith("secret")]
    retire(dataset, DAYS[2])
    assert (holders(dataset, TRACES), records(dataset)) == (set(), before)
    number = shown(dataset)["version"]
    assert (retire(dataset, DAYS[3]), shown(dataset)["version"]) == ([DAYS[2]], number + 1)


def test_an_expired_version_shrinks_to_its_line_in_the_log(built, dataset):
    before = ask("log", dataset)
    succeed("expire", dataset, "--keep", 1)
    assert ask("log", dataset) == [entry | {"expired": entry["version"] < 5} for entry in before]
    sizes = [path.stat().st_size for path in sorted(dataset.glob("versions/*"))]
    assert max(sizes[:3]) < 1.1 * sizes[0] < sizes[3] / 2
    assert {path.name[:6] for path in dataset.glob("notes/*")} <= {"000004", "000005"}
    (dataset / "expired/000002.json").unlink()
    assert "has expired" in run("show", dataset, "--version", 2).said
    assert ask("expire", dataset)["expired"] == [2]


def test_a_repair_never_builds_on_a_shortened_version(built, dataset):
    succeed("expire", dataset, "--keep", 1)
    for path in (*dataset.glob("versions/00000[45].json"), *dataset.glob("copies/00000[45].json")):
        path.unlink()
    with pytest.raises(etl_lib.UsageError, match="has expired"):
        etl_lib.open_dataset(dataset)
    result = etl_lib.build(built / "{date}", dataset, date=DAYS[0], repair=True)
    assert (result["version"], result["accepted"]) == (6, 2)
    succeed("verify", dataset)


def test_the_next_run_finishes_a_killed_erasure(dataset, tmp_path):
    drop_overdue(open_store(dataset), DAYS[2])
    with intercepted(lambda number, path, perform: perform()) as writes:
        retire(trial := shutil.copytree(dataset, tmp_path / "trial"), DAYS[2])
    for fatal in [at for at, path in enumerate(writes) if path.startswith(("expired", "copies", "versions"))]:
        store = open_store(copy := shutil.copytree(dataset, tmp_path / f"killed-{fatal}"))
        with killed_at(fatal):
            erase_overdue(store, DAYS[2])
        shutil.rmtree(copy / "leases")  # as if it had lapsed
        assert len(list(history.heads(store, range(1, 7)))) == 6
        erase_overdue(store, DAYS[2])
        assert (holders(copy, TRACES), ask("log", copy)) == (set(), ask("log", trial)), writes[fatal]


@pytest.mark.parametrize(("keep", "mark"), [(5, "yes"), (1, "perhaps")])
def test_forget_lists_the_models_that_learnt_and_models_marks_them(dataset, keep, mark):
    _, learner = add_model(dataset, 1), add_model(dataset, 2)
    succeed("expire", dataset, "--keep", keep)
    assert ask("forget", dataset, "--speaker", "Bo", "--dry-run")["models"] == []
    request = "forget", dataset, "--where", "speaker = 'Zelda'", "--partition", "2026-*"
    assert ask(*request, "--dry-run")["models"] == [{"name": learner, "certain": mark == "yes"}]
    assert [model["forgotten"] for model in ask("models", dataset)] == [None, None]
    assert learner in succeed(*request, "--yes")
    add_model(dataset, 6, started_from=f"/moved/models/{learner}")
    assert ask("forget", dataset, "--speaker", "Bo", "--yes")["models"] == []
    assert [model["forgotten"] for model in ask("models", dataset)] == [mark, mark, None]
    assert succeed("models", dataset).count(mark) == 2


def test_forget_lists_a_listener_unless_the_speech_came_after_it(dataset):
    store = open_store(dataset)
    listener = Model(file=write_file(store, "listeners", ".npz", b"weights"))
    for version in history.readable(store, [2, 3, 4, 5]):
        history.replace_version(store, version.but(models={"listening": listener}))
    succeed("expire", dataset, "--keep", 1)
    for day, listed in ((DAYS[1], [store.uri(listener.file.path)]), (DAYS[2], [])):
        assert ask("forget", dataset, "--partition", day, "--where", "true", "--dry-run")["listeners"] == listed


def test_annotations_of_a_date_that_was_never_published_go_too(dataset, tmp_path):
    Corpus(tmp_path / "2025-12-31").add("late", split="train", text="?", speaker="Quentin")
    assert run("build", tmp_path / "{date}", dataset, "--date", "2025-12-31").status == 1
    (tmp_path / "said.csv").write_text("id,text\nlate,quixotic\n")
    succeed("annotate", dataset, "--stopped", tmp_path / "said.csv")
    assert retire(dataset, DAYS[0]) == ["2025-12-31"]
    assert (holders(dataset, [b"Quentin", b"quixotic"]), shown(dataset)["listed"]) == (set(), 11)
    assert retire(dataset, DAYS[0]) == []


@pytest.mark.parametrize("partition", [DAYS[0], "2025-12-31", "calls-2024-01-01"])
def test_a_row_of_a_date_that_is_gone_does_not_reach_its_namesake_in_another(dataset, tmp_path, partition):
    retire(dataset, DAYS[1])
    (table := tmp_path / "said.csv").write_text(f"id,partition,text\nsecret-0,{partition},another\n")
    for command in (("annotate", table), ("exclude", "--from", table), ("forget", "--from", table, "--yes")):
        result = run(command[0], dataset, *command[1:])
        assert (result.status, "No utterance matches" in result.said) == (2, True)
    assert ask("forget", dataset, "--from", table, "--anyway", "--dry-run")["erased"] == []


def test_a_filter_reaches_what_an_id_meant_before_but_not_a_corrected_row(tmp_path):
    corpus, dataset = Corpus(tmp_path / "corpus"), tmp_path / "dataset"
    corpus.add("reused", "1", split="train", speaker="Zelda", text="zebra", take="first")
    corpus.add("relabelled", "retaken", split="train", speaker="Zelda", take="first")
    corpus.build(dataset)
    corpus.edit("reused", speaker="Ann", text="red", take="second")
    corpus.edit("1", text="red", take="second")
    corpus.edit("relabelled", speaker="Ann", take="second")
    corpus.edit("retaken", take="second")
    for name in ("reused", "1", "retaken"):
        corpus.replace_audio(name, wav(("again", name)))
    corpus.build(dataset, confirm_removal=True)
    before = records(dataset)
    assert len(ask("forget", dataset, "--partition", "main", "--where", "true", "--dry-run")["erased"]) == 6
    erased = ask("forget", dataset, "--where", "take = 'first'", "--yes")["erased"]
    assert ([row["id"] for row in erased], holders(dataset, [b"zebra"])) == (["1", "reused"], set())
    corpus.build(dataset)
    assert records(dataset) == before
