"""Defines the datasets page. A request names a DAG, never a URI: the dataset is the one that the DAG publishes."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode, urljoin

import jinja2
from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.core_api.security import GetUserDep, get_user, requires_access_dag
from airflow.configuration import conf
from airflow.models.dag import DagModel, DagTag
from airflow.models.errors import ParseImportError
from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import HTMLResponse, RedirectResponse
from sqlalchemy import select

from etl_lib import wording
from etl_lib.errors import SpeechEtlError
from etl_lib.storage import Store, open_store
from etl_lib.storage.remote import RemoteStore
from etl_lib.threads import ordered_map
from speech_etl_airflow.corpus import TAG
from speech_etl_airflow.credentials import storage_credentials
from speech_etl_airflow.links import PREFIX, REPORT_PATH, airflow_path, dataset_url
from speech_etl_airflow.overview import overview
from speech_etl_airflow.runs import recent_runs

Asset = dict[str, Any]

_VERSIONS_IN_LIST, _VERSIONS_ON_PAGE, _RUNS_ON_PAGE = 10, 100, 8
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
# A report comes from storage, so whoever can write there must not get to run a script as an Airflow user.
_REPORT_POLICY = f"sandbox; {_PAGE_POLICY}; media-src data:"

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("speech_etl_airflow"), autoescape=True, undefined=jinja2.StrictUndefined
)
_templates.globals["dataset_url"] = dataset_url
_templates.filters |= {"duration": wording.duration, "number": "{:,}".format, "percent": "{:.1%}".format}

app = FastAPI(openapi_url=None, dependencies=[Depends(get_user)])
_may_read_dag = [Depends(requires_access_dag("GET"))]


@app.exception_handler(HTTPException)
async def log_in_first(request: Request, error: HTTPException) -> Response:
    """Lead a browser to the login.

    A link from a mail is often opened with no login, or with one that has lapsed. Programs still get the status.
    """
    has_no_login = error.status_code == 401 or "token" in str(error.detail).lower()
    if has_no_login and "text/html" in request.headers.get("Accept", ""):
        path = request.url.path.partition(f"{PREFIX}/")[2]
        back = urljoin(
            conf.get("api", "base_url", fallback="") or str(request.base_url), airflow_path(f"{PREFIX}/{path}")
        )
        return RedirectResponse(airflow_path(f"/api/v2/auth/login?{urlencode({'next': back})}"))
    return await http_exception_handler(request, error)


@app.get("/")
def datasets(user: GetUserDep) -> HTMLResponse:
    assets = _assets(get_auth_manager().get_authorized_dag_ids(user=user, method="GET"))
    cards = list(ordered_map(lambda dag_id: _card(dag_id, assets[dag_id], _VERSIONS_IN_LIST, 1), assets, 8))
    return _page(cards, "No speech-etl DAG that you may read has been parsed yet.")


@app.get("/dags/{dag_id}", dependencies=_may_read_dag)
def dataset(dag_id: str, before: Annotated[int | None, Query(ge=1)] = None) -> HTMLResponse:
    if not (asset := _assets([dag_id]).get(dag_id)):  # Airflow shows the tab on every DAG
        return _page([], "This DAG publishes no speech dataset.", 404)
    return _page([_card(dag_id, asset, _VERSIONS_ON_PAGE, _RUNS_ON_PAGE, before)])


@app.get("/dags/{dag_id}/reports/{name:path}", dependencies=_may_read_dag)
def report(dag_id: str, name: str) -> HTMLResponse:
    path = f"reports/{name}"
    if not REPORT_PATH.fullmatch(path) or not (asset := _assets([dag_id]).get(dag_id)):
        return _page([], "There is no such report.", 404)
    try:
        store = _store(asset)
        if "://" not in store.root and not Path(store.uri(path)).resolve().is_relative_to(Path(store.root).resolve()):
            raise FileNotFoundError  # a link that leads out of the dataset
        return _html(store.read(path), _REPORT_POLICY)
    except FileNotFoundError:
        return _page([], "There is no such report.", 404)
    except SpeechEtlError as error:
        return _page([], str(error), 502)


def _assets(dag_ids: Collection[str]) -> dict[str, Asset]:
    """Return, for each of these DAGs that is ours, the `extra` of the asset that it publishes.

    Any DAG may carry the tag.

    One whose corpus file has a fault keeps its last asset, with the fault under `problem`.
    """
    tagged = select(DagModel.dag_id, DagModel.is_stale).join(DagTag).where(DagTag.name == TAG)
    assets = {}
    with create_session() as session:
        errors = "\n".join(filter(None, session.scalars(select(ParseImportError.stacktrace))))
        for dag_id, is_stale in sorted(row for row in session.execute(tagged) if row.dag_id in dag_ids):
            stored = SerializedDagModel.get(dag_id, session=session)
            task = stored.dag.task_dict.get("publish") if stored else None
            for outlet in task.outlets if task else ():
                if {"dataset", "connection"} <= set(getattr(outlet, "extra", ())):
                    problems = (
                        re.findall(rf"{re.escape(file)}\W.*", errors) if (file := outlet.extra.get("file")) else []
                    )
                    if problems or not is_stale:
                        assets[dag_id] = outlet.extra | {"problem": " ".join(dict.fromkeys(problems)) or None}
    return assets


def _store(asset: Asset) -> Store:
    store = open_store(asset["dataset"])
    if isinstance(store, RemoteStore):
        store.key = storage_credentials(asset["connection"]).get(store.root.partition("://")[0])
    return store


def _card(dag_id: str, asset: Asset, count: int, runs: int, before: int | None = None) -> dict[str, Any]:
    card = {"dag_id": dag_id, "problem": asset["problem"], "runs": recent_runs(dag_id, runs)}
    try:
        return card | {"error": None, "dataset": overview(_store(asset), count, before)}
    except SpeechEtlError as error:
        return card | {"error": str(error), "dataset": None}


def _page(cards: list[dict[str, Any]], otherwise: str | None = None, status: int = 200) -> HTMLResponse:
    content = _templates.get_template("datasets.html").render(cards=cards, otherwise=otherwise)
    return _html(content, _PAGE_POLICY, status)


def _html(content: str | bytes, policy: str, status: int = 200) -> HTMLResponse:
    headers = {"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return HTMLResponse(content, status, headers)
