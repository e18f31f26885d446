"""The DAG under a real scheduler: real speech, dates, and when it trains."""

from datetime import timedelta

import pytest

import etl_lib
from etl_lib.catalog import history
from etl_lib.storage import open_store
from etl_lib.training.model.models import list_models
from tests.columns.taught import assert_taught, bare_speech
from tests.corpus import records
from tests.dags.corpora import LAST_END, delivery, partitions
from tests.histories.commands import succeed
from tests.servers import wait_for

pytestmark = pytest.mark.xdist_group("airflow")


def test_from_real_speech_to_a_trained_model(data, airflow):
    run = airflow.trigger("digits", logical_date=None)
    states = airflow.finish("digits", run)
    assert {task: state for task, state in states.items() if state != "success"} == {"listen": "skipped"}
    tasks = airflow.tasks("digits", run)
    for step in ("extract", "shard", "validate"):
        assert sorted(task["map_index"] for task in tasks if task["task_id"] == step) == [0, 1]
    labels = sorted(task["rendered_map_index"] for task in tasks if task["task_id"] == "extract")
    assert [label.partition(":")[0] for label in labels] == ["main, 1 of 2", "main, 2 of 2"]
    assert sum(int(label.split()[-2].replace(",", "")) for label in labels) == 3000
    assert "Extracting: " in airflow.log("digits", run, "extract")
    splits = [record[0] for record in records("gs://scheduler/digits")]
    assert [splits.count(name) for name in ("train", "dev", "test")] == [2520, 180, 300]
    (model,) = list_models(open_store("gs://scheduler/digits"))
    assert model.metrics["test"]["wer"] <= 0.1

    xcoms = airflow.api("GET", f"dags/digits/dagRuns/{run}/taskInstances/~/xcomEntries")["xcom_entries"]
    assert {"manifest", "plan", "publish", "train"} <= {xcom["task_id"] for xcom in xcoms}
    for xcom in xcoms:
        path = "taskInstances/{task_id}/xcomEntries/{key}?map_index={map_index}".format(**xcom)
        assert len(str(airflow.api("GET", f"dags/digits/dagRuns/{run}/{path}")["value"])) < 600

    states = airflow.finish("digits", airflow.trigger("digits"))
    assert [states[task] for task in ("extract", "shard", "validate", "publish", "train")] == ["skipped"] * 5
    assert history.latest_number(open_store("gs://scheduler/digits")) == 1
    assert list_models(open_store("gs://scheduler/digits")) == [model]
    assert len(airflow.events("digits")) == 1
    (event,) = airflow.events("digits", of_models=True)
    assert (event["uri"], event["extra"]["verdict"]) == ("gs://scheduler/digits/models", "first model")


def test_a_backfill_ends_in_one_training_run_on_the_final_version(airflow, folder):
    days = ["2024-03-01", "2024-03-02", "2024-03-04"]
    for day in days:
        delivery(folder / "backfill", day)
    dates = ["--from-date", days[0], "--to-date", f"{days[-1]}T23:59:59"]
    airflow.cli("backfill", "create", "--dag-id", "backfill", *dates, "--max-active-runs", "3")
    airflow.unpause("backfill")
    # Unpausing starts a scheduled run too, which may be the one to train.
    wait_for(lambda: airflow.runs("backfill", "scheduled"), "the scheduled run", pause=1)
    runs = airflow.runs("backfill")
    trained = [airflow.finish("backfill", run)["train"] for run in runs]
    assert len(runs) == 5
    assert "Partition 2024-03-03 has no data" in airflow.log("backfill", runs[2], "publish")
    assert partitions(folder / "backfill-dataset") == days
    assert trained.count("success") == 1
    assert [model.version for model in list_models(open_store(folder / "backfill-dataset"))] == [3]
    events = [event["extra"] for event in airflow.events("backfill")]
    assert sorted((event["version"], event["accepted"]) for event in events) == [(1, 2), (2, 4), (3, 6)]
    assert sorted(event["partition"] for event in events) == days


def test_a_backfill_whose_last_run_fails_still_trains_once_as_it_was_asked(airflow, folder):
    delivery(folder / "failing", "2024-03-01")
    delivery(folder / "failing", "2024-03-02").add("junk", audio=b"junk", split="train")
    # A cancelled backfill leaves tasks that never finish, and must not be waited for.
    airflow.api("PUT", f"backfills/{airflow.backfill('failing', '2024-04-01', '2024-04-02', at_once=1)}/cancel")
    airflow.unpause("failing")
    airflow.finish("failing", *wait_for(lambda: airflow.runs("failing", "scheduled"), "the scheduled run", pause=1))

    airflow.backfill("failing", "2024-03-01", "2024-03-02", at_once=1, epochs=2)
    first, last = airflow.runs("failing", "backfill")[:2]
    assert airflow.finish("failing", first)["train"] == "skipped"
    assert f"Run {last} has yet to publish" in airflow.log("failing", first, "choose_version")
    states = airflow.finish("failing", last, "failed")
    assert (states["plan"], states["train"]) == ("failed", "success")
    assert [model.version for model in list_models(open_store(folder / "failing-dataset"))] == [1]
    assert airflow.result("failing", last, "choose_version")["overrides"] == ["train.epochs=2"]
    page = airflow.get("/speech-etl/dags/failing").text
    assert ("Training was left to a later run." in page, "yet to publish" in page) == (True, False)
    assert page.count('class="day"') == 5
    assert airflow.get("/speech-etl/dags/failing?before_run=1").text.count('class="day"') == 0


def test_a_backfill_with_one_date_for_all_its_runs_is_refused(airflow):
    airflow.backfill("misdated", "2024-03-03", "2024-03-03", at_once=1, date="2024-03-01")
    airflow.unpause("misdated")
    (run,) = airflow.runs("misdated", "backfill")
    airflow.finish("misdated", run, "failed")
    assert "Every run of this backfill would build 2024-03-01" in airflow.failure("misdated", run, "manifest")


def test_a_scheduled_run_owns_the_day_just_ended_and_looks_back(airflow, folder):
    too_old, built, bad, late, dropped, own = (str(LAST_END.date() - timedelta(back)) for back in range(6, 0, -1))
    deliveries = {day: delivery(folder / "late", day) for day in (too_old, built, bad, late, dropped, own)}
    deliveries[bad].add("junk", audio=b"junk", split="train")
    pattern = f"{folder}/late/{{date:%Y-%m-%d}}"

    for day in (built, dropped):
        etl_lib.build(pattern, folder / "late-dataset", date=day, config=folder / "late.yaml")
    succeed("drop", folder / "late-dataset", "--partition", dropped, "--yes")

    airflow.unpause("late")
    (run,) = wait_for(lambda: airflow.runs("late"), "the scheduled run", pause=1)
    assert airflow.finish("late", run, "failed")["publish"] == "success"
    rechecks = [task for task in airflow.tasks("late", run) if task["task_id"] == "recheck"]
    assert {task["rendered_map_index"]: task["state"] for task in rechecks} == {bad: "failed", late: "success"}
    assert partitions(folder / "late-dataset") == [built, late, own]
    events = [(event["source_task_id"], event["extra"]["partition"]) for event in airflow.events("late")]
    assert events == [("publish", own), ("recheck", late)]


def test_a_run_waits_for_its_marker_without_a_worker_and_then_fails(airflow, folder):
    coming, _never = delivery(folder / "marked", "2024-03-01"), delivery(folder / "marked", "2024-03-02")
    patient, hopeless = airflow.trigger("marked", date="2024-03-01"), airflow.trigger("marked", "2024-03-02T05:00:00Z")
    wait_for(
        lambda: airflow.states("marked", patient)["wait_for_source"] == "up_for_reschedule", "the sensor", 180, 0.3
    )
    coming.store.write("_SUCCESS")
    airflow.finish("marked", patient)
    assert airflow.finish("marked", hopeless, "failed")["wait_for_source"] == "failed"
    assert "2024-03-02 has no _SUCCESS after 0.004 hours" in airflow.failure("marked", hopeless, "wait_for_source")
    assert partitions(folder / "marked-dataset") == ["2024-03-01"]


def test_bare_audio_arrives_is_labelled_and_filtered_and_a_model_is_trained(data, airflow, folder):
    pytest.importorskip("transformers", reason="transformers is not installed")
    bare_speech(folder / "teacher/2024-03-01", data)
    run = airflow.trigger("teacher", date="2024-03-01")
    assert airflow.finish("teacher", run)["train"] == "success"
    assert [task["queue"] for task in airflow.tasks("teacher", run) if task["task_id"] == "compute_teacher"] == ["gpu"]
    assert_taught(dataset := folder / "teacher-dataset")
    assert len(list_models(open_store(dataset))) == 1
