"""Defines the datasets page. A request names a DAG, never a URI: the dataset is the one that the DAG publishes."""

import re
import secrets
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode, urljoin

import jinja2
from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import AccessView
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
from speech_etl_airflow.form import DATES_IN_UTC
from speech_etl_airflow.links import PREFIX, REPORT_PATH, airflow_path, dag_url, dataset_url, report_url, tab_url
from speech_etl_airflow.overview import overview
from speech_etl_airflow.runs import recent_runs, run_of_report

Asset = dict[str, Any]
Number = Annotated[int | None, Query(ge=1, lt=2**31)]

_VERSIONS_IN_LIST, _VERSIONS_ON_PAGE, _RECENT_RUNS, _OLDER_RUNS = 10, 100, 8, 60
# A line of the import error that `check_corpora` raises, and the file that it begins with.
_PROBLEM = re.compile(r"^(?:\S+UsageError: )?((/.*?\.ya?ml)[:, ].*)", re.MULTILINE | re.IGNORECASE)
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
# A report comes from storage, so whoever can write there must not get to run a script as an Airflow user.
_REPORT_POLICY = f"sandbox; {_PAGE_POLICY}; media-src data:"

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("speech_etl_airflow"), autoescape=True, undefined=jinja2.StrictUndefined
)
_templates.globals |= {url.__name__: url for url in (dag_url, dataset_url, report_url, tab_url)}
_templates.globals["dates_in_utc"] = DATES_IN_UTC
_templates.filters["shell_word"] = shlex.quote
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
    manager, problems = get_auth_manager(), _problems()
    assets = _assets(manager.get_authorized_dag_ids(user=user, method="GET"))
    cards = list(ordered_map(lambda dag_id: _card(dag_id, assets[dag_id], _VERSIONS_IN_LIST, 1), assets, 8))
    # A file that has never given a DAG has no permissions of its own, so its fault is shown as Airflow shows it.
    may_see = manager.is_authorized_view(access_view=AccessView.IMPORT_ERRORS, user=user)
    without_dag = problems.keys() - {asset.get("file") for asset in assets.values()} if may_see else ()
    broken = {Path(file).name: problems[file] for file in sorted(without_dag)}
    return _page(cards, "No speech-etl DAG that you may read has been parsed yet.", broken=broken)


@app.get("/dags/{dag_id}", dependencies=_may_read_dag)
def dataset(dag_id: str, before: Number = None, before_run: Number = None) -> HTMLResponse:
    if not (asset := _assets([dag_id]).get(dag_id)):  # Airflow shows the tab on every DAG
        return _page([], "This DAG publishes no speech dataset.", 404)
    runs = _OLDER_RUNS if before_run else _RECENT_RUNS
    card = _card(dag_id, asset, _VERSIONS_ON_PAGE, runs, before, before_run)
    return _page([card], is_tab=True, is_paged=before or before_run)


@app.get("/dags/{dag_id}/view/reports/{name:path}", dependencies=_may_read_dag)
def framed_report(dag_id: str, name: str) -> HTMLResponse:
    """Show a report under links to the Dataset tab, its run and its failed task. The report itself knows of no DAG."""
    if not REPORT_PATH.fullmatch(path := f"reports/{name}"):
        return _page([], "There is no such report.", 404)
    content = _templates.get_template("report.html").render(dag_id=dag_id, report=path, run=run_of_report(dag_id, path))
    return _html(content, f"{_PAGE_POLICY}; frame-src 'self'")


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


def _problems() -> dict[str, str]:
    """Return what is wrong with each broken corpus file, by its path."""
    ours = select(ParseImportError.stacktrace).where(ParseImportError.stacktrace.contains("check_corpora"))
    with create_session() as session:
        lines = _PROBLEM.findall("\n".join(filter(None, session.scalars(ours))))
    return {file: " ".join(dict.fromkeys(line for line, named in lines if named == file)) for _, file in lines}


def _assets(dag_ids: Collection[str]) -> dict[str, Asset]:
    """Return, for each of these DAGs that is ours, the `extra` of the asset that it publishes.

    Any DAG may carry the tag.

    One whose corpus file has a fault keeps its last asset, with the fault under `problem`.
    """
    tagged = select(DagModel.dag_id, DagModel.is_stale).join(DagTag).where(DagTag.name == TAG)
    assets, problems = {}, _problems()
    with create_session() as session:
        for dag_id, is_stale in sorted(row for row in session.execute(tagged) if row.dag_id in dag_ids):
            stored = SerializedDagModel.get(dag_id, session=session)
            task = stored.dag.task_dict.get("publish") if stored else None
            for outlet in task.outlets if task else ():
                if {"dataset", "connection"} <= set(getattr(outlet, "extra", ())):
                    problem = problems.get(outlet.extra.get("file"))
                    if problem or not is_stale:
                        assets[dag_id] = outlet.extra | {"problem": problem}
    return assets


def _store(asset: Asset) -> Store:
    store = open_store(asset["dataset"])
    if isinstance(store, RemoteStore):
        store.key = storage_credentials(asset["connection"]).get(store.root.partition("://")[0])
    return store


def _card(
    dag_id: str, asset: Asset, versions: int, runs: int, before: int | None = None, before_run: int | None = None
) -> dict[str, Any]:
    found = recent_runs(dag_id, runs + 1, before_run)
    card = {"dag_id": dag_id, "problem": asset["problem"], "dated": asset.get("dated")}
    card |= {"runs": found[:runs], "older_runs": len(found) > runs}
    try:
        return card | {"error": None, "dataset": overview(_store(asset), versions, before)}
    except SpeechEtlError as error:
        return card | {"error": str(error), "dataset": None}


def _page(cards: list[dict[str, Any]], otherwise: str | None = None, status: int = 200, **more: Any) -> HTMLResponse:
    nonce = secrets.token_urlsafe()
    content = _templates.get_template("datasets.html").render(cards=cards, otherwise=otherwise, nonce=nonce, **more)
    return _html(content, f"{_PAGE_POLICY}; script-src 'nonce-{nonce}'", status)


def _html(content: str | bytes, policy: str, status: int = 200) -> HTMLResponse:
    headers = {"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return HTMLResponse(content, status, headers)
