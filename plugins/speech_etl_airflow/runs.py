"""Lists a DAG's runs, each with its date and its outcome in words.

This reads Airflow's database, so only the page uses it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime

from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import ColumnElement, Text, cast, or_, select
from sqlalchemy.orm import Session

from speech_etl_airflow.form import owned_day
from speech_etl_airflow.links import REPORT_PATH, log_url, run_url
from speech_etl_airflow.outcomes import KEY, Note, read_note

_FAILING = ("failed", "up_for_retry")
_UNFINISHED = ("queued", "running")


@dataclass(frozen=True)
class Remark:
    text: str
    is_failure: bool = False
    link: str | None = None  # to the failed task's log, or to the run that is waited for
    report: str | None = None


@dataclass(frozen=True)
class RecentRun:
    number: int  # its row in Airflow's database
    url: str
    kind: str
    day: date | str  # the one that it owns, if the source is dated
    started: datetime
    state: str
    remarks: list[Remark]
    is_amiss: bool  # it failed, or was asked by hand for a date that has no data


def recent_runs(dag_id: str, count: int, before: int | None = None) -> list[RecentRun]:
    """Return the DAG's last `count` runs, or those before the one with this number. The newest is first."""
    return _runs(dag_id, count, *([DagRun.id < before] if before else []))


def run_of_report(dag_id: str, report: str) -> RecentRun | None:
    """Return the run that wrote a report. There is none if it came from the command line, or has been cleared since."""
    noted = select(XComModel.dag_run_id).filter_by(dag_id=dag_id, key=KEY)
    return next(iter(_runs(dag_id, 1, DagRun.id.in_(noted.where(cast(XComModel.value, Text).contains(report))))), None)


def _runs(dag_id: str, count: int, *conditions: ColumnElement[bool]) -> list[RecentRun]:
    with create_session() as session:
        runs = select(DagRun).where(DagRun.dag_id == dag_id, *conditions).order_by(DagRun.id.desc()).limit(count)
        return [_describe(session, run) for run in session.scalars(runs).all()]


def _describe(session: Session, run: DagRun) -> RecentRun:
    own = {"dag_id": run.dag_id, "run_id": run.run_id}
    stored = select(XComModel.task_id, XComModel.map_index, XComModel.value).filter_by(key=KEY, **own)
    rows = session.execute(stored.order_by(XComModel.timestamp))
    notes = {(task, index): note for task, index, value in rows if (note := read_note(value))}
    wanted = or_(TaskInstance.state.in_(_FAILING), TaskInstance.task_id == "recheck")
    tasks = session.scalars(select(TaskInstance).filter_by(**own).where(wanted)).all()
    failed = [(task.task_id, task.map_index) for task in tasks if task.state in _FAILING]
    rechecks = (task for task in tasks if task.task_id == "recheck")
    days = {(task.task_id, task.map_index): f"For {task.rendered_map_index}: " for task in rechecks}

    def remarks() -> Iterator[Remark]:
        for task in dict.fromkeys([*notes, *failed]):
            note, day = notes.get(task), days.get(task, "")
            if task in failed:
                told = f"{note.text} {note.remedy or ''}" if note and note.failed else "Its log says why it failed."
                yield Remark(f"{day}In {task[0]}: {told}", True, log_url(run.dag_id, run.run_id, *task), _report(note))
            elif note and note.waits_for and _is_unfinished(session, run.dag_id, note.waits_for):
                yield Remark("Training is left to a run that has not ended.", link=run_url(run.dag_id, note.waits_for))
            elif note and not (note.quiet or note.failed):  # a task that has been cleared keeps its note for a while
                yield Remark(day + note.text, report=_report(note))

    has_no_data = run.run_type == "manual" and any(note.no_data for note in notes.values())
    return RecentRun(
        number=run.id,
        url=run_url(run.dag_id, run.run_id),
        kind=run.run_type,
        day=(run.conf or {}).get("date") or owned_day(run),
        started=run.queued_at or run.run_after,
        state=run.state,
        remarks=list({remark.text: remark for remark in remarks()}.values()),  # a step's tasks often fail alike
        is_amiss=run.state == "failed" or has_no_data,
    )


def _report(note: Note | None) -> str | None:
    return note.report if note and note.report and REPORT_PATH.fullmatch(note.report) else None


def _is_unfinished(session: Session, dag_id: str, run_id: str) -> bool:
    return session.scalar(select(DagRun.state).filter_by(dag_id=dag_id, run_id=run_id)) in _UNFINISHED
