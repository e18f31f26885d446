"""The training task: by itself, and under a real scheduler and triggerer with a real Kubernetes API server."""

import asyncio
import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import Mock
from urllib.parse import quote

import psutil
import pytest

from etl_lib.catalog.leases import live_leases
from etl_lib.cli.demo import prepare
from etl_lib.errors import UsageError
from etl_lib.settings import TrainSettings, from_mapping
from etl_lib.storage import open_store
from etl_lib.training.jobs import run
from etl_lib.training.jobs.contract import JobError
from tests.dags.stack import Airflow, parse_seldom
from tests.servers import free_port, wait_for
from tests.training.test_launchers import KUBERNETES, VERTEX
from tests.training.test_run import REPORT, is_alive, pins

DAGS = """
from airflow.sdk import DAG
from etl_lib.settings import from_mapping
from speech_etl_airflow.training import TrainOperator

for name, settings in {settings!r}.items():
    with DAG(name) as globals()[name]:
        job = dict(version=1, again=False, overrides=[])
        TrainOperator(task_id="train", dataset={dataset!r}, job=job, settings=from_mapping(dict(train=settings), name))
"""


@pytest.fixture
def sdk(tmp_path, monkeypatch):
    """Airflow's exceptions, imported with a home of this test's."""
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "home"))
    return pytest.importorskip("airflow.sdk.exceptions", reason="Airflow is not installed")


def task(dataset, settings, overrides=(), again=False):
    from speech_etl_airflow.training import TrainOperator

    chosen = from_mapping({"train": settings.model_dump(exclude_defaults=True), "features.dim": 13}, "corpus.yaml")
    job = {"version": 1, "again": again, "overrides": list(overrides)}
    return TrainOperator(task_id="train", dataset=dataset, job=job, settings=chosen)


def first_event(deferral):
    """Of the trigger as the triggerer would make it, from what was stored."""
    trigger = type(deferral.trigger)(**json.loads(json.dumps(deferral.trigger.serialize()[1])))
    return asyncio.run(anext(trigger.run())).payload


def test_the_task_trains_then_skips_and_takes_the_forms_overrides(sdk, dataset, own_trainer):
    settings = own_trainer(REPORT + "output.write('train.json', os.environ['SPEECH_ETL_TRAIN'].encode())", epochs=9)
    result = task(dataset, settings, ["train.epochs=3"]).execute({})
    assert result == {"model": result["model"], "version": 1, "metrics": {"test": {"wer": 0.25, "cer": 0.125}}}
    assert json.loads(Path(result["model"], "train.json").read_text()) == {"epochs": 3}
    with pytest.raises(sdk.AirflowSkipException, match="already been trained on"):
        task(dataset, settings, ["train.epochs=3"]).execute({})
    assert task(dataset, settings, ["train.epochs=3"], again=True).execute({})["model"] != result["model"]


@pytest.mark.parametrize(
    "override",
    [
        "train.command=id",
        "train.image=x",
        "train.start_from=/x",
        "train={command: id}",
        "dag.dataset=x",
        "train.seed=x",
    ],
)
def test_a_wrong_form_value_fails_at_once(sdk, dataset, own_trainer, override):
    with pytest.raises(sdk.AirflowFailException, match="The trigger form"):
        task(dataset, own_trainer(), [override]).execute({})
    assert own_trainer.runs() == 0


def test_a_failed_job_is_left_to_airflows_retries(sdk, dataset, own_trainer):
    with pytest.raises(JobError, match="lost a GPU"):
        task(dataset, own_trainer("sys.exit('lost a GPU')")).execute({})


def test_a_long_wait_renews_the_pin_and_a_cancelled_job_that_was_joined_is_replaced(
    sdk, vertex, corpus, bucket, own_trainer, monkeypatch
):
    monkeypatch.setattr(run, "REPIN_SECONDS", 0.2)
    corpus.build(dataset := f"{bucket}/dataset")
    operator = task(dataset, own_trainer(**VERTEX))

    def deferred(method, *arguments, **options):
        with pytest.raises(sdk.TaskDeferred) as raised:
            method({"ti": Mock()}, *arguments, **options)
        return raised.value

    started = deferred(operator.execute)
    (before,) = live_leases(open_store(dataset), "train").values()
    deferred(operator.execute_complete, first_event(started), **started.kwargs)
    (after,) = live_leases(open_store(dataset), "train").values()
    assert after.until > before.until

    cleared = deferred(operator.execute)
    asyncio.run(started.trigger.on_kill())
    with pytest.raises(JobError, match="cancelled"):
        operator.execute_complete({}, first_event(started), **started.kwargs)
    replaced = deferred(operator.execute_complete, first_event(cleared), **cleared.kwargs)
    vertex.run(*vertex.live())
    assert operator.execute_complete({}, first_event(replaced), **replaced.kwargs)["version"] == 1
    assert (len(vertex.jobs), pins(dataset)) == (2, set())


def test_vertex_takes_its_credentials_from_a_connection(sdk, dataset, monkeypatch):
    pytest.importorskip("airflow.providers.google", reason="Airflow's Google provider is not installed")
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import rsa

    from speech_etl_airflow.training_trigger import open_training

    private = rsa.generate_private_key(65537, 2048)
    key = {
        "type": "service_account",
        "project_id": "speech",
        "client_email": "trainer@speech.example",
        "token_uri": "http://127.0.0.1:9/token",
        "private_key": private.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode(),
    }
    connection = {"conn_type": "google_cloud_platform", "extra": {"keyfile_dict": json.dumps(key)}}
    monkeypatch.setenv("AIRFLOW_CONN_GOOGLE", json.dumps(connection))
    training = open_training(dataset, TrainSettings(**VERTEX, connection="google"))  # which sends nothing yet
    assert training.remote._session.credentials.service_account_email == "trainer@speech.example"
    with pytest.raises(UsageError, match=r"train\.connection is 'absent'"):
        open_training(dataset, TrainSettings(**VERTEX, connection="absent"))


def test_loading_the_operator_imports_nothing_heavy(sdk):
    code = "import sys, speech_etl_airflow.training; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"keras", "tensorflow", "numba", "kubernetes", "airflow.providers.google.common"} & set(loaded)


def hand_over_trigger(path, back=False):
    """To a second triggerer that is alive, as Airflow does when the first has missed its heartbeats."""
    with closing(sqlite3.connect(path, timeout=60)) as database, database:
        alive = "INSERT INTO job (job_type, state, latest_heartbeat) VALUES ('TriggererJob', 'running', '2999-01-01')"
        database.execute("UPDATE trigger SET triggerer_id = ?", [None if back else database.execute(alive).lastrowid])


@contextmanager
def slow_triggerer(ui):
    """Suspend the process that runs the triggers. Its parent, which writes to the database, goes on."""
    (triggerer,) = (child for child in psutil.Process(ui.pid).children() if "triggerer" in " ".join(child.cmdline()))
    (runner,) = triggerer.children()
    runner.suspend()
    try:
        yield
    finally:
        runner.resume()


def test_under_a_scheduler_a_remote_job_outlives_a_moved_trigger_and_clearing_cancels(
    sdk, cluster, dataset, own_trainer, tmp_path
):
    pytest.importorskip("airflow.providers.cncf.kubernetes", reason="Airflow's Kubernetes provider is not installed")
    home, port = tmp_path / "ui", free_port()
    environment = prepare(home)
    parse_seldom(home)
    (home / "dags/sample.yaml").write_text("dag: {source: a, dataset: b}")
    settings = {
        "remote": own_trainer(REPORT, **KUBERNETES, connection="cluster").model_dump(exclude_defaults=True),
        "local": own_trainer("time.sleep(300)").model_dump(exclude_defaults=True),
    }
    (home / "dags/training.py").write_text(DAGS.format(settings=settings, dataset=dataset))
    command = [sys.executable, Path(__file__).parents[2] / "scripts/ui.py", home, "--port", str(port)]
    only_the_connection = os.environ | {"KUBECONFIG": str(tmp_path / "absent")}
    with subprocess.Popen(command, env=only_the_connection, stdout=subprocess.PIPE, text=True) as ui:
        try:
            password = re.search(r"password (\S+)\n", ui.stdout.readline())[1]
            airflow = Airflow(f"http://127.0.0.1:{port}", password, environment, home / "airflow/logs")
            extra = json.dumps({"kube_config_path": str(cluster.kubeconfig)})
            airflow.api("POST", "connections", {"connection_id": "cluster", "conn_type": "kubernetes", "extra": extra})
            wait_for(lambda: {"remote", "local"} <= airflow.dag_ids(), "the DAGs", 180, pause=1)
            runs = {dag: airflow.trigger(dag) for dag in settings}

            def clear(dag):
                body = {"dry_run": False, "only_failed": False, "dag_run_id": runs[dag]}
                airflow.api("POST", f"dags/{dag}/clearTaskInstances", body)

            (process,) = wait_for(own_trainer.pids, "the local job", 120)
            clear("local")
            wait_for(lambda: ": queued" in airflow.log("remote", runs["remote"], "train"), "the trigger", 120, pause=1)
            assert (airflow.states("remote", runs["remote"]), pins(dataset)) == ({"train": "deferred"}, {1})
            (first,) = (job.metadata.name for job in cluster.live())
            hand_over_trigger(home / "airflow/airflow.db")
            wait_for(
                lambda: "The job goes on" in airflow.log("remote", runs["remote"], "train"), "on_kill", 120, pause=1
            )
            assert [job.metadata.name for job in cluster.live()] == [first]
            hand_over_trigger(home / "airflow/airflow.db", back=True)

            def since_the_move():
                return airflow.log("remote", runs["remote"], "train").rpartition("The job goes on")[2]

            wait_for(lambda: ": queued" in since_the_move(), "the trigger's return", 120, pause=1)
            with slow_triggerer(ui):  # the worst order: the new try waits for the old job before that is cancelled
                clear("remote")
                wait_for(lambda: "Joining job" in airflow.log("remote", runs["remote"], "train"), "the new try", 120)
                wait_for(lambda: airflow.states("remote", runs["remote"]) == {"train": "deferred"}, "its deferral")
            wait_for(lambda: not is_alive(process), "the local job to end")
            wait_for(lambda: [job for job in cluster.live() if job.metadata.name != first], "a second job", 120)
            (second,) = cluster.live()
            # Airflow fails a task whose trigger fires before the executor has reported that the task deferred.
            watching = re.compile(rf"Job {second.metadata.name} on .*: queued")
            wait_for(
                lambda: watching.search(airflow.log("remote", runs["remote"], "train")), "its trigger", 120, pause=1
            )
            cluster.run(second)
            airflow.finish("remote", runs["remote"], seconds=120)
            path = f"dags/remote/dagRuns/{quote(runs['remote'])}/taskInstances/train/xcomEntries/return_value"
            assert airflow.api("GET", path)["value"]["metrics"] == {"test": {"wer": 0.25, "cer": 0.125}}
        finally:
            ui.terminate()
