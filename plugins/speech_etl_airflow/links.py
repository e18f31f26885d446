"""Makes addresses of the datasets page, reports, runs and logs, and the button that leads from a task to its report."""

import re
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from airflow.sdk import BaseOperatorLink
from airflow.sdk.configuration import conf

PREFIX = "/speech-etl"
TAB = "speech-dataset"
UNMAPPED = -1  # Airflow's map index for a task that is not mapped
REPORT_PATH = re.compile(r"reports/(?:stopped/)?[0-9][0-9A-Za-z.-]{0,200}\.html")


def airflow_path(path: str) -> str:
    """Prefix the path, since Airflow may be served below a path of its own."""
    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/") + path


def with_server(path: str) -> str:
    """Return the whole address, for use outside Airflow. Without `base_url`, only the server's own port is known."""
    host = conf.get("api", "host")
    own = f"http://{'localhost' if host == '0.0.0.0' or ':' in host else host}:{conf.get('api', 'port')}"
    return urljoin(conf.get("api", "base_url", fallback="") or own, path)


def dataset_url(dag_id: str) -> str:
    return airflow_path(f"{PREFIX}/dags/{quote(dag_id)}")


def dag_url(dag_id: str) -> str:
    return airflow_path(f"/dags/{quote(dag_id)}")


def tab_url(dag_id: str) -> str:
    return f"{dag_url(dag_id)}/plugin/{TAB}"


def report_url(dag_id: str, report: str | None) -> str:
    """Return the page that shows the report under links to its run. With no report, return the Dataset tab."""
    return f"{dataset_url(dag_id)}/view/{report}" if report else tab_url(dag_id)


def run_url(dag_id: str, run_id: str) -> str:
    return f"{dag_url(dag_id)}/runs/{quote(run_id, safe='')}"


def log_url(dag_id: str, run_id: str, task_id: str, index: int) -> str:
    return f"{run_url(dag_id, run_id)}/tasks/{quote(task_id)}" + (f"/mapped/{index}" if index != UNMAPPED else "")


class ReportLink(BaseOperatorLink):
    """Gives a task's Report button its address, when the task ends.

    A task that has no report of its own leads to the page that lists them all.
    """

    name = "Report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return report_url(ti_key.dag_id, operator.report)
