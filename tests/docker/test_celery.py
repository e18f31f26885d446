"""The compose stack without Docker: the Airflow image's installation, and each service's command and settings."""

import os
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
import requests
import yaml

import etl_lib
from etl_lib.catalog import history
from etl_lib.storage import open_store
from etl_lib.training.model.models import list_models
from tests.corpus import Corpus, records
from tests.dags.corpora import DAILY, IDLE_TRAINER
from tests.dags.stack import Airflow
from tests.docker import images
from tests.docker.cluster import Cluster, kill, program
from tests.faults import Proxy
from tests.servers import is_listening, wait_for

pytestmark = pytest.mark.xdist_group("docker")

SOURCE, DATASET = "gs://cluster/drops/{date:%Y-%m-%d}", "gs://cluster/dataset"
DAYS = ["2024-03-01", "2024-03-02"]


@pytest.fixture(scope="module")
def dags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dags")
    for name in ("speech_etl_corpora.py", "speech_etl_check.py"):
        (folder / name).write_bytes((images.ROOT / "dags" / name).read_bytes())
    daily = {"source": SOURCE, "dataset": DATASET, "schedule": DAILY, "retries": 3, "retry_seconds": 1}
    files = {
        "drops": {"dag": daily, "source": {"lookback_days": 0}, "train": IDLE_TRAINER},
        "shared": {"dag": {"source": "gs://cluster/shared", "dataset": "gs://cluster/shared-dataset"}},
    }
    for name, content in files.items():
        content["dag"]["id"] = name
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(content))
    return folder


@pytest.fixture(scope="module")
def stack(services, emulator, dags, tmp_path_factory):
    for name in ("initdb", "postgres", "redis-server"):
        program(name)
    requests.post(f"{emulator}/storage/v1/b", json={"name": "cluster"}, timeout=10)
    image, folder = images.build("airflow", tmp_path_factory.mktemp("opt")), tmp_path_factory.mktemp("machines")
    with ExitStack() as proxies, Cluster(services, image, folder, dags) as cluster:
        cluster.start_databases()
        assert cluster.start("setup").wait(600) == 0, cluster.log("setup")
        for name in ("api-server", "dag-processor", "scheduler", "triggerer"):
            cluster.start(name)
        workers = {}
        for name in ("first", "second"):  # each reaches storage through a proxy of its own, which tells them apart
            proxy = proxies.enter_context(Proxy(emulator))
            proxies.callback(proxy.shutdown)
            hostname = ["--celery-hostname", name]
            workers[proxy] = cluster.start("worker", name, hostname, STORAGE_EMULATOR_HOST=proxy.url)
        cluster.wait_for(lambda: is_listening(cluster.port), "the API server")
        password = services["setup"]["environment"]["ADMIN_PASSWORD"]
        airflow = Airflow(f"http://127.0.0.1:{cluster.port}", password, None, folder)
        cluster.wait_for(lambda: airflow.dag_ids() == {"drops", "shared"}, "the DAGs")
        cluster.wait_for(lambda: all(" ready." in cluster.log(name) for name in ("first", "second")), "the workers")
        yield SimpleNamespace(airflow=airflow, workers=workers, cluster=cluster)


def test_every_service_is_healthy_and_listens_on_loopback_only(stack):
    def healthy():
        health = stack.airflow.api("GET", "monitor/health")
        return {health[name]["status"] for name in ("metadatabase", "scheduler", "triggerer", "dag_processor")}

    stack.cluster.wait_for(lambda: healthy() == {"healthy"}, "the services")
    ours = {child.pid for child in psutil.Process(os.getpid()).children(recursive=True)}
    sockets = [each for each in psutil.net_connections("tcp") if each.status == "LISTEN" and each.pid in ours]
    assert {each.laddr.ip for each in sockets} - {"::1"} == {"127.0.0.1"}  # an earlier test's MinIO has both


def test_a_backfill_survives_a_killed_worker_and_equals_a_one_machine_build(stack, tmp_path):
    for day in DAYS:
        Corpus(f"gs://cluster/drops/{day}").add(*(f"{day}-{n}" for n in range(6)), speaker=lambda n: f"speaker{n}")
    airflow, victim, first_read = stack.airflow, [], threading.Lock()

    def die_on_reading_audio(proxy):
        def fault(method, path):
            if ".wav" in path and first_read.acquire(blocking=False):
                victim.append(proxy)
                kill(stack.workers[proxy])

        return fault

    for proxy in stack.workers:
        proxy.fault = die_on_reading_audio(proxy)
    airflow.backfill("drops", DAYS[0], DAYS[-1], at_once=2)
    airflow.unpause("drops")
    wait_for(lambda: airflow.runs("drops", "scheduled"), "the scheduled run", pause=1)
    runs = airflow.runs("drops")
    trained = [airflow.finish("drops", run)["train"] for run in runs]

    assert [worker.poll() is None for worker in stack.workers.values()] == [
        each not in victim for each in stack.workers
    ]
    assert len(victim) == 1
    assert "extract" in {
        each["task_id"] for run in runs for each in airflow.tasks("drops", run) if each["try_number"] > 1
    }
    for day in DAYS:
        etl_lib.build(SOURCE, tmp_path / "alone", date=day)
    assert len(records(DATASET)) == 12
    assert records(DATASET) == records(tmp_path / "alone")
    assert trained.count("success") == 1
    assert [model.version for model in list_models(open_store(DATASET))] == [2]


def test_the_page_follows_each_dags_permissions(stack):
    airflow = stack.airflow
    Corpus("gs://cluster/shared", 2, split="train").build("gs://cluster/shared-dataset")
    report = history.read_version(open_store("gs://cluster/shared-dataset")).report
    user = {"username": "reader", "email": "reader@example.invalid", "first_name": "Test", "last_name": "Reader"}
    for path, body in {
        "roles": {"name": "reader", "actions": [{"action": {"name": "can_read"}, "resource": {"name": "DAG:drops"}}]},
        "users": user | {"password": airflow.password, "roles": [{"name": "reader"}]},
    }.items():
        answer = airflow.session.post(f"{airflow.url}/auth/fab/v1/{path}", json=body, timeout=120)
        assert answer.ok, answer.text
    reader = airflow.log_in("reader", airflow.password)

    def get(path):
        return reader.get(f"{airflow.url}/speech-etl/{path}", timeout=120)

    assert 'id="drops"' in get("").text
    assert "shared" not in get("").text
    assert get("dags/drops").status_code == 200
    for path in ("dags/shared", f"dags/shared/{report}", "dags/shared?dag_id=drops"):
        assert (get(path).status_code, airflow.get(f"/speech-etl/{path}").status_code) == (403, 200)
