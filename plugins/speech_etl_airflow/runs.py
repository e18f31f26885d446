"""Lists a DAG's recent runs, each with its outcome in words.

This reads Airflow's database, so only the page uses it.
"""

from dataclasses import dataclass
from datetime import datetime

from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select

from speech_etl_airflow.links import REPORT_PATH
from speech_etl_airflow.outcomes import KEY, read_note


@dataclass(frozen=True)
class RecentRun:
    run_id: str
    kind: str
    started: datetime
    state: str
    outcome: str
    is_amiss: bool  # it failed, or was asked by hand for a date that has no data
    report: str | None


def recent_runs(dag_id: str, count: int) -> list[RecentRun]:
    """Return the DAG's last `count` runs, newest first."""
    with create_session() as session:
        columns = DagRun.run_id, DagRun.run_type, DagRun.queued_at, DagRun.run_after, DagRun.state
        runs = session.execute(select(*columns).where(DagRun.dag_id == dag_id).order_by(DagRun.id.desc()).limit(count))
        found = []
        for run_id, kind, queued, due, state in runs.all():
            own = select(XComModel.task_id, XComModel.value).filter_by(dag_id=dag_id, run_id=run_id, key=KEY)
            stored = session.execute(own.order_by(XComModel.timestamp))
            notes = [(task, note) for task, value in stored if (note := read_note(value))]
            failed = select(TaskInstance.task_id).filter_by(dag_id=dag_id, run_id=run_id, state="failed").distinct()
            told = {task for task, note in notes if note.failed}
            words = [f"In {task}: {note.text}" if note.failed else note.text for task, note in notes if not note.quiet]
            words += [f"{task} failed; its log has the cause." for task in session.scalars(failed) if task not in told]
            is_amiss = state == "failed" or (kind == "manual" and any(note.no_data for _, note in notes))
            report = next(
                (note.report for _, note in notes if note.report and REPORT_PATH.fullmatch(note.report)), None
            )
            found.append(
                RecentRun(run_id, kind, queued or due, state, " ".join(dict.fromkeys(words)), is_amiss, report)
            )
    return found
