"""Makes addresses of the datasets page and of reports, and the button that leads there from a task."""

import re
from typing import Any
from urllib.parse import quote, urlsplit

from airflow.sdk import BaseOperatorLink
from airflow.sdk.configuration import conf

PREFIX = "/speech-etl"
REPORT_PATH = re.compile(r"reports/(?:stopped/)?[0-9][0-9A-Za-z.-]{0,200}\.html")


def airflow_path(path: str) -> str:
    """Prefix the path, since Airflow may be served below a path of its own."""
    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/") + path


def dataset_url(dag_id: str, report: str | None = None) -> str:
    return airflow_path(f"{PREFIX}/dags/{quote(dag_id)}") + (f"/{report}" if report else "")


class ReportLink(BaseOperatorLink):
    """Gives a task's Report button its address, when the task ends.

    A task that has no report of its own leads to the page that lists them all.
    """

    name = "Report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return dataset_url(ti_key.dag_id, operator.report)
