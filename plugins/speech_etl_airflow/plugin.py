"""Defines the Airflow plugin.

Every Airflow process loads this, so the page is imported only when it is first asked for.
"""

from typing import Any

from airflow.plugins_manager import AirflowPlugin

from speech_etl_airflow.links import PREFIX, TAB, airflow_path

VIEWS = [
    {
        "name": "Speech datasets",
        "href": airflow_path(f"{PREFIX}/"),
        "destination": "nav",
        "category": "browse",
        "url_route": "speech-datasets",
    },
    {
        "name": "Dataset",
        "href": airflow_path(f"{PREFIX}/dags/{{DAG_ID}}"),
        "destination": "dag",
        "url_route": TAB,
    },
]


async def page(scope: Any, receive: Any, send: Any) -> None:
    from speech_etl_airflow.page import app

    await app(scope, receive, send)


APPS = [{"name": "Speech datasets", "url_prefix": PREFIX, "app": page}]


class SpeechEtlPlugin(AirflowPlugin):
    name = "speech_etl"
    fastapi_apps = APPS
    external_views = VIEWS
