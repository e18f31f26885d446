"""What an operator meets under a real scheduler: import errors, the form, failures, assets and credentials."""

import json
import sqlite3
from contextlib import closing

import pytest

from etl_lib.catalog import history
from etl_lib.catalog.verify import find_damage
from etl_lib.storage import open_store
from etl_lib.training.model.models import list_models
from tests.corpus import Corpus, index_rows, wav
from tests.servers import wait_for

pytestmark = pytest.mark.xdist_group("airflow")


def test_a_broken_file_is_an_import_error_that_spares_the_other_corpora(airflow, folder):
    (error,) = wait_for(lambda: airflow.api("GET", "importErrors")["import_errors"], "the import error", pause=1)
    assert f"{folder / 'broken.yaml'}: features.dim cannot be 'many'" in error["stack_trace"]
    dag = airflow.api("GET", "dags/bad")  # the other tests run such DAGs
    assert (dag["is_stale"], dag["has_import_errors"]) == (False, False)
    assert "broken.yaml: features.dim cannot be" in airflow.get("/speech-etl/").text


def test_bad_data_fails_at_once_and_its_task_can_be_cleared_once_it_is_mended(airflow, folder):
    (corpus := Corpus(folder / "bad", 2, split="train")).add("junk", audio=b"junk", split="train")
    run = airflow.trigger("bad")
    states = airflow.finish("bad", run, "failed")
    assert (states["plan"], states["publish"], states["train"]) == ("failed", "upstream_failed", "skipped")
    assert max(task["try_number"] for task in airflow.tasks("bad", run)) == 1
    assert "raise checks.max_rejected" in airflow.failure("bad", run, "plan")
    assert history.latest_number(open_store(folder / "bad-dataset")) == 0
    assert airflow.events("bad") == []
    link = airflow.report_link("bad", run, "plan")
    assert "/reports/stopped/" in link
    assert "junk" in airflow.get(link.replace("/view/", "/")).text
    assert link in airflow.get("/speech-etl/dags/bad").text
    assert '/tasks/plan">Log of the failed task' in airflow.get(link).text

    corpus.store.write("junk.wav", wav("junk"))
    clear = {"dry_run": False, "dag_run_id": run, "task_ids": ["plan"], "include_downstream": True}
    airflow.api("POST", "dags/bad/clearTaskInstances", clear)
    assert airflow.finish("bad", run)["publish"] == "success"
    assert history.read_version(open_store(folder / "bad-dataset")).accepted == 3
    assert not any((folder / "bad-dataset").glob("work/*"))
    assert "In plan" not in airflow.get("/speech-etl/dags/bad").text


@pytest.mark.parametrize(
    ("dag", "name", "value"),
    [
        ("marked", "date", "2024-02-30"),
        ("marked", "date", "../../elsewhere"),
        ("form", "partition", "../elsewhere"),
        ("form", "train", "yes"),
        ("form", "epochs", 0),
        ("form", "epochs", "3 train.command=ls"),
        ("form", "learning_rate", 0),
        ("form", "preset", "huge"),
    ],
)
def test_a_wrong_value_makes_no_run(airflow, dag, name, value):
    before = airflow.runs(dag)
    body = {"logical_date": None, "conf": {name: value}}
    answer = airflow.session.post(f"{airflow.url}/api/v2/dags/{dag}/dagRuns", json=body, timeout=120)
    assert answer.status_code == 400
    assert f"param {name}" in answer.text
    assert airflow.runs(dag) == before


def test_the_form_confirms_repairs_and_overrides_but_cannot_redirect(airflow, folder):
    corpus, store = Corpus(folder / "form", 4, split="train"), open_store(folder / "form-dataset")
    corpus.build(store.root, partition="first")
    corpus.remove("u000", "u001")
    store.delete(history.read_version(store).shards[0].path)

    run = airflow.trigger("form", dataset=str(folder / "elsewhere"), retrain=True)
    states = airflow.finish("form", run, "failed")
    assert (states["manifest"], states["train"]) == ("failed", "skipped")
    assert "This DAG has no param 'dataset'" in airflow.failure("form", run, "manifest")
    assert not (folder / "elsewhere").exists()
    assert "or trigger a new run." in airflow.get("/speech-etl/dags/form").text

    run = airflow.trigger("form", partition="first", confirm_removal=True, repair=True, train=True, epochs=3)
    assert airflow.finish("form", run)["train"] == "success"
    version = history.read_version(store)
    assert (version.number, version.accepted, list(version.partitions)) == (2, 2, ["first"])
    assert not find_damage(store, version)
    job = airflow.result("form", run, "choose_version")
    assert job == {"version": 2, "again": False, "overrides": ["train.epochs=3"]}

    airflow.finish("form", airflow.trigger("form", partition="first", retrain=True, epochs=3))
    first, second = list_models(store)
    assert (first.version, first.recipe) == (second.version, second.recipe)


@pytest.fixture(scope="module")
def keyed(airflow, folder, account):
    """A run with a connection's credentials, whose storage refuses the first try of its first task."""
    extra = json.dumps({"keyfile_dict": json.dumps(account.key)})
    airflow.api(
        "POST", "connections", {"connection_id": "storage", "conn_type": "google_cloud_platform", "extra": extra}
    )
    Corpus(folder / "keyed", 3, split="train")
    refusals = iter([403])
    account.fault = lambda method, path: next(refusals, None) if "/keyed/" in path else None
    run = airflow.trigger("keyed")
    airflow.finish("keyed", run)
    return run


def test_a_storage_fault_is_retried(airflow, keyed):
    retried = {task["task_id"] for task in airflow.tasks("keyed", keyed) if task["try_number"] > 1}
    assert retried - {"publish"} == {"manifest"}  # another test clears `publish`
    message = airflow.failure("keyed", keyed, "manifest")
    assert message.startswith("Could not list gs://keyed/dataset/")
    assert message.endswith("then clear the task.")


def test_a_connections_key_reaches_storage_and_nothing_else(airflow, folder, account, keyed):
    assert "25.0%" in airflow.get("/speech-etl/dags/keyed").text  # the trainer's WER, as the API server read it
    with_token = {has_token for path, has_token in account.seen if "/b/keyed/" in path}
    assert with_token == {True}

    assert "builder@example.invalid" in airflow.log("keyed", keyed, "train")  # the trainer printed its key
    with closing(sqlite3.connect(folder.parent / "airflow/airflow.db")) as database:
        texts = ["\n".join(database.iterdump()).encode()]
    texts += [path.read_bytes() for path in folder.parent.rglob("*.log")]
    store = open_store("gs://keyed")
    texts += [store.read(path) for path in store.paths("")]
    for secret in (account.token, account.key["private_key"].splitlines()[5]):
        assert not any(secret.encode() in text for text in texts)


def test_a_wrong_connection_is_named_without_its_secret(airflow, account, tmp_path):
    def shown(**extra):
        body = {"connection_id": "changing", "conn_type": "google_cloud_platform", "extra": json.dumps(extra)}
        airflow.api("POST", "connections", body)
        text = airflow.get("/speech-etl/dags/miskeyed").text
        airflow.session.delete(f"{airflow.url}/api/v2/connections/changing", timeout=120).raise_for_status()
        assert "hush" not in text
        return text

    (tmp_path / "key.json").write_text(json.dumps(account.key))
    assert "Airflow has no such connection" in airflow.get("/speech-etl/dags/miskeyed").text
    assert "No version has been published" in shown(key_path=str(tmp_path / "key.json"))
    assert "key_path does not give" in shown(key_path=str(tmp_path / "absent.json"))
    assert "keyfile_dict does not give" in shown(keyfile_dict="{hush")
    assert "is not a service account" in shown(keyfile_dict=account.key | {"private_key": "hush-hush"})
    assert "sets impersonation_chain" in shown(impersonation_chain="other@example.invalid")


def test_a_new_version_is_one_asset_event_that_starts_other_dags(airflow, keyed):
    (event,) = airflow.events("keyed")
    assert event["uri"] == "gs://keyed/dataset"
    assert event["extra"]["splits"] == {"train": {"records": 3, "hours": pytest.approx(1.5 / 3600)}}
    assert (event["extra"]["version"], event["extra"]["changes"]["added"]["utterances"]) == (1, 3)
    airflow.finish("consumer", *wait_for(lambda: airflow.runs("consumer"), "the consumer's run", pause=1))

    clear = {"dry_run": False, "only_failed": False, "dag_run_id": keyed, "task_ids": ["publish"]}
    airflow.api("POST", "dags/keyed/clearTaskInstances", clear)
    assert airflow.finish("keyed", keyed)["publish"] == "skipped"
    assert len(airflow.events("keyed")) == len(airflow.runs("consumer")) == 1


def test_parsing_again_makes_no_new_dag_version(airflow):
    def parsed():
        return airflow.api("GET", "dags/late")["last_parsed_time"]

    before = parsed()
    airflow.api("PUT", f"parseDagFile/{airflow.api('GET', 'dags/late')['file_token']}")
    wait_for(lambda: parsed() != before, "the next parse", 120, pause=1)
    assert airflow.api("GET", "dags/late/dagVersions")["total_entries"] == 1


def test_each_long_recording_is_cut_by_a_task_of_its_own(airflow, folder):
    (folder / "calls").mkdir()
    for name in ("one", "two"):
        (folder / f"calls/{name}.wav").write_bytes(wav(name, 12))
    run = airflow.trigger("calls")
    assert airflow.finish("calls", run)["publish"] == "success"
    assert [task["state"] for task in airflow.tasks("calls", run) if task["task_id"] == "cut"] == ["success"] * 2
    assert {row["cut_from"] for row in index_rows(folder / "calls-dataset")} == {"one", "two"}
    assert not any((folder / "calls-dataset").glob("work/*"))
