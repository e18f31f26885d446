"""A real Airflow on loopback, driven through its REST API."""

import json
import secrets
import subprocess
import sys
from base64 import urlsafe_b64encode
from urllib.parse import quote

import requests

from tests.servers import wait_for

AIRFLOW = [sys.executable, "-m", "airflow"]
PARSE_SECONDS = 3600  # parsing the DAG files every 30 seconds, the default, takes a third of a core
_SCHEDULER_IMPORTS = """
import sys

__all__ = []
if "scheduler" in sys.argv:
    import gcsfs.core, pandas, s3fs, scipy.linalg
    import etl_lib.building.build, etl_lib.building.steps.extract, etl_lib.building.steps.validate
    import etl_lib.training.jobs.run
    from numba.core.registry import cpu_target

    cpu_target.target_context.refresh()  # Numba would import most of itself at a kernel's first call
"""


def parse_seldom(home):
    """Give `make ui`'s folder an airflow.cfg. With one there, Airflow makes up no keys, so it holds them too."""
    key = urlsafe_b64encode(secrets.token_bytes(32)).decode()
    (home / "airflow").mkdir(exist_ok=True)
    (home / "airflow/airflow.cfg").write_text(
        # On a busy machine a parse can outlast Airflow's time limits, and the next one comes too late for the tests.
        f"[dag_processor]\nmin_file_process_interval = {PARSE_SECONDS}\ndag_file_processor_timeout = 180\n"
        # A DAG that a parse no longer finds goes stale, however soon after the last parse that comes.
        "stale_dag_threshold = 0\n[scheduler]\nparsing_cleanup_interval = 10\n"
        f"[core]\ndagbag_import_timeout = 180\nfernet_key = {key}\n"
        f"[api]\nsecret_key = {key}\n[api_auth]\njwt_secret = {secrets.token_hex(64)}\n"
    )


def import_once(home):
    """Have the scheduler import what the tasks need, which is most of a small task's work. They are forked from it.

    The demo and the Celery stack run their tasks without this.
    """
    (home / "airflow/config").mkdir()
    (home / "airflow/config/airflow_local_settings.py").write_text(_SCHEDULER_IMPORTS)


class Airflow:
    """`logs` holds the folders in which its workers keep task logs, at any depth."""

    def __init__(self, url, password, environment, logs):
        self.url, self.password, self.environment, self.logs = url, password, environment, logs
        self.session = self.log_in("admin", password)

    def log_in(self, user, password):
        session = requests.Session()
        # The server closes an idle connection after five seconds, perhaps just as it is used again.
        session.headers["Connection"] = "close"
        answer = session.post(f"{self.url}/auth/token", json={"username": user, "password": password}, timeout=120)
        assert answer.ok, answer.text
        session.headers["Authorization"] = f"Bearer {answer.json()['access_token']}"
        return session

    def cli(self, *arguments):
        done = subprocess.run([*AIRFLOW, *arguments], env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def api(self, method, path, body=None):
        response = self.session.request(method, f"{self.url}/api/v2/{path}", json=body, timeout=120)
        assert response.ok, response.text
        return response.json()

    def get(self, path):
        return self.session.get(f"{self.url}{path}", timeout=120)

    def dag_ids(self):
        return {dag["dag_id"] for dag in self.api("GET", "dags")["dags"]}

    def unpause(self, dag):
        self.api("PATCH", f"dags/{dag}", {"is_paused": False})

    def trigger(self, dag, logical_date=None, **params):
        self.unpause(dag)
        return self.api("POST", f"dags/{dag}/dagRuns", {"logical_date": logical_date, "conf": params})["dag_run_id"]

    def backfill(self, dag, first, last, at_once, **params):
        """Returns the backfill's id."""
        dates = {"from_date": f"{first}T00:00:00Z", "to_date": f"{last}T23:59:59Z"}
        body = {"dag_id": dag, "max_active_runs": at_once, "dag_run_conf": params, **dates}
        return self.api("POST", "backfills", body)["id"]

    def runs(self, dag, kind=None):
        """Run ids, in the order of their dates."""
        runs = self.api("GET", f"dags/{dag}/dagRuns?order_by=run_after")["dag_runs"]
        return [run["dag_run_id"] for run in runs if kind in (None, run["run_type"])]

    def tasks(self, dag, run):
        return self.api("GET", f"dags/{dag}/dagRuns/{quote(run)}/taskInstances")["task_instances"]

    def states(self, dag, run):
        return {task["task_id"]: task["state"] for task in self.tasks(dag, run)}

    def finish(self, dag, run, expected="success", seconds=600):
        """Wait for a run, check how it ended, and return each task's state."""

        def ended():
            state = self.api("GET", f"dags/{dag}/dagRuns/{quote(run)}")["state"]
            return state in ("success", "failed") and state

        state, states = wait_for(ended, f"{dag} {run}", seconds, pause=1), self.states(dag, run)
        failures = [f"{task}: {self.failure(dag, run, task)}" for task in states if states[task] == "failed"]
        assert state == expected, "\n".join([str(states), *failures])
        return states

    def result(self, dag, run, task):
        path = f"dags/{dag}/dagRuns/{quote(run)}/taskInstances/{task}/xcomEntries/return_value"
        return self.api("GET", path)["value"]

    def events(self, dag, of_models=False):
        """The asset events that a DAG's tasks have made for versions, or for models, oldest first."""
        events = self.api("GET", f"assets/events?source_dag_id={dag}&order_by=timestamp")["asset_events"]
        return [event for event in events if event["uri"].endswith("/models") == of_models]

    def report_link(self, dag, run, task):
        path = f"dags/{dag}/dagRuns/{quote(run)}/taskInstances/{task}/links"
        return wait_for(lambda: self.api("GET", path)["extra_links"]["Report"], "the link", pause=0.5)

    def log(self, dag, run, task):
        files = self.logs.glob(f"**/dag_id={dag}/run_id={run}/task_id={task}/**/*.log")
        return "".join(path.read_text() for path in sorted(files))

    def failure(self, dag, run, task):
        """The last message of the last error in a task's log: what the UI shows at its end."""
        errors = [line for line in self.log(dag, run, task).splitlines() if '"error_detail"' in line]
        return json.loads(errors[-1])["error_detail"][-1]["exc_value"] if errors else ""
