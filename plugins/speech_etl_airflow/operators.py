"""Defines an operator for each task of a build.

They pass references; the work is in `etl_lib.building`, imported when a task runs.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, BaseSensorOperator, Context
from airflow.sdk.exceptions import AirflowSensorTimeout, AirflowSkipException

from etl_lib.errors import DataError, Stopped, UsageError, quoting_no_data
from etl_lib.wording import megabytes, plural
from speech_etl_airflow.corpus import CorpusFile
from speech_etl_airflow.events import announce
from speech_etl_airflow.form import request_for, run_day, run_request
from speech_etl_airflow.links import ReportLink
from speech_etl_airflow.outcomes import CLEAR_RUN, CLEAR_TASK, failing_at_once, say, skip
from speech_etl_airflow.retention import is_overdue, oldest_partition, refuse
from speech_etl_airflow.workers import share_of_cores

if TYPE_CHECKING:
    from etl_lib.building.runtime.run import Outcome, Run

log = logging.getLogger(__name__)


def shares(run: Run) -> list[dict[str, Any]]:
    """Return what the next step is mapped over."""
    return [
        {
            "number": number,
            "label": f"{run.partition}, {number + 1} of {len(run.tasks)}: {size:,} utterances",
            "alone": len(run.tasks) == 1,
        }
        for number, size in enumerate(run.tasks)
    ]


def _pass_to_next(context: Context, run: Run) -> list[dict[str, Any]]:
    """Airflow maps only over a return value, so the run's reference goes under the XCom key `run`."""
    context["ti"].xcom_push("run", run.model_dump(mode="json"))
    return shares(run)


def _as_run(reference: dict[str, Any]) -> Run:
    from etl_lib.building.runtime.run import Run

    return Run.model_validate(reference)


class SourceReadySensor(BaseSensorOperator):
    """Waits for the marker that `source.ready` names. Between polls it holds no worker."""

    def __init__(self, *, corpus: CorpusFile, **options: Any) -> None:
        timeout = corpus.settings.source.ready_timeout_hours * 3600
        # An executor can take five seconds to report that a poll has ended, and Airflow fails one that starts sooner.
        super().__init__(mode="reschedule", timeout=timeout, poke_interval=min(60, max(15, timeout / 20)), **options)
        self.corpus = corpus

    def poke(self, context: Context) -> bool:
        from etl_lib.building.runtime.request import is_ready

        with failing_at_once(), quoting_no_data():
            source, marker = run_request(self.corpus, context).source, self.corpus.settings.source.ready
            ready = is_overdue(self.corpus, run_day(context)) or is_ready(source, marker)
        log.info("%s %s %s.", source, "has its" if ready else "is still without", marker)
        say(f"Waiting for {marker} in {source}.", quiet=ready)
        return ready

    def execute(self, context: Context) -> None:
        try:
            super().execute(context)
        except AirflowSensorTimeout:
            settings = self.corpus.settings.source
            remedy = "When the day's data is complete, clear this task with its downstream tasks."
            with failing_at_once(remedy), quoting_no_data():
                raise DataError(
                    f"{run_request(self.corpus, context).source} has no {settings.ready} after "
                    f"{settings.ready_timeout_hours:g} hours (source.ready_timeout_hours)."
                ) from None


class _ReportingOperator(BaseOperator):
    """Serves the tasks that may write a report: a version's, or that of a run that a check stopped."""

    operator_extra_links = (ReportLink(),)
    report: str | None = None
    remedy = CLEAR_TASK

    def __init__(self, *, corpus: CorpusFile, **options: Any) -> None:
        super().__init__(**options)
        self.corpus = corpus

    @contextmanager
    def working(self) -> Iterator[None]:
        with failing_at_once(self.remedy):
            try:
                yield
            except Stopped as stopped:
                self.report = stopped.report
                raise

    def conclude(self, context: Context, partition: str, outcome: Outcome, no_data: bool = False) -> None:
        """Note the outcome.

        Airflow makes an asset event whenever a task with an outlet succeeds, so one with no news is skipped.
        """
        from etl_lib.catalog.history import read_base, readable
        from etl_lib.storage import open_store

        store = open_store(self.corpus.dataset)
        version = read_base(store, outcome.version)
        self.report = version.report
        context["ti"].xcom_push("outcome", outcome.model_dump())
        if not outcome.published:
            text = f"Partition {partition} {'has no data' if no_data else 'has not changed'}, so nothing was published."
            log.info("%s", text)
            raise skip(text, quiet=no_data)  # manifest has said so
        log.info("Published version %d of %s.", version.number, store.root)
        counts = ", ".join(f"{tally.utterances:,} {kind}" for kind, tally in version.changes if tally.utterances)
        earlier = readable(store, [version.number - 1])
        had = {finding.check: finding.utterances or 0 for before in earlier for finding in before.findings}
        new = (finding for finding in version.findings if finding.new)
        gained = {finding.check: max((finding.utterances or 0) - had.get(finding.check, 0), 0) for finding in new}
        warnings = [check + (f" ({plural(count, 'utterance')})" if count else "") for check, count in gained.items()]
        text = f"Published version {version.number}: {counts or 'the same utterances'}."
        text += f" New warnings: {', '.join(warnings)}." if warnings else ""
        say(text, version=version.number, new_warnings=gained, report=version.report)
        announce(context, self.corpus.asset, store, version, partition)


class RecordingsOperator(_ReportingOperator):
    """Finds the recordings that have to be cut. It first trains a listener on them, if they need one."""

    def execute(self, context: Context) -> list[dict[str, Any]]:
        from etl_lib.building.steps.cut import share_recordings
        from etl_lib.catalog.files import unique_name

        with self.working():
            if is_overdue(self.corpus, run_day(context)):  # the manifest task says so
                return []
            return _pass_to_next(context, share_recordings(run_request(self.corpus, context), unique_name()))


class ManifestOperator(_ReportingOperator):
    def execute(self, context: Context) -> list[dict[str, Any]]:
        from etl_lib.building.runtime.scratch import tidy
        from etl_lib.building.steps.manifest import manifest
        from etl_lib.catalog.files import unique_name
        from etl_lib.storage import open_store

        try:
            with self.working():
                request = run_request(self.corpus, context)
                if is_overdue(self.corpus, run_day(context)):
                    return _pass_to_next(context, refuse(request))
                run = manifest(request, unique_name())
        finally:  # only now, since the lease of the run that did the cutting has kept its receipts
            if cutting := self.corpus.settings.source.cuts and context["ti"].xcom_pull("recordings", key="run"):
                tidy(open_store(cutting["dataset"]), cutting["id"])
        if run.idle == "no_data":
            say(f"There is no data for {run.partition}: nothing lies at {request.source}.", no_data=True)
        return _pass_to_next(context, run)


class UnitsOperator(BaseOperator):
    """Runs one mapped task of cut, extract, judge, shard or validate, whichever its task id names."""

    template_fields = ("reference",)

    def __init__(self, *, reference: Any, share: dict[str, Any], workers: int | None, **options: Any) -> None:
        super().__init__(**options)
        self.reference, self.share, self.workers = reference, share, workers

    def execute(self, context: Context) -> None:
        with failing_at_once(CLEAR_RUN), share_of_cores(self.workers, self.share.get("alone", False)) as workers:
            self.work(_as_run(self.reference), self.share["number"], workers)

    def work(self, run: Run, task: int, workers: int) -> None:
        from etl_lib.building.build import run_task

        run_task(self.task_id, run, task, workers)


class ComputeOperator(UnitsOperator):
    """Runs one mapped task of a function: the listener, or one of the corpus file's."""

    def __init__(self, *, corpus: CorpusFile, **options: Any) -> None:
        super().__init__(**options)
        self.corpus = corpus

    def work(self, run: Run, task: int, workers: int) -> None:
        from etl_lib.building.steps.compute import compute

        compute(run, task, workers, self.corpus.settings.functions)


class _ContinuingOperator(_ReportingOperator):
    """Serves the tasks that go on with the run of an earlier one."""

    template_fields = ("reference",)
    remedy = CLEAR_RUN

    def __init__(self, *, reference: Any, **options: Any) -> None:
        super().__init__(**options)
        self.reference = reference


class PartsOperator(_ContinuingOperator):
    def execute(self, context: Context) -> list[dict[str, Any]]:
        from etl_lib.building.steps.judge import share_parts

        with self.working():
            return _pass_to_next(context, share_parts(_as_run(self.reference)))


class ShareRowsOperator(_ContinuingOperator):
    """Finds the rows that a function has to compute. For the listener it first trains one, if that would help."""

    def __init__(self, *, function: str, **options: Any) -> None:
        super().__init__(**options)
        self.function = function

    def execute(self, context: Context) -> list[dict[str, Any]]:
        from etl_lib.building.steps.compute import share_rows

        with self.working():
            run = share_rows(_as_run(self.reference), self.function, self.corpus.settings.functions)
            return _pass_to_next(context, run)


class PlanOperator(_ContinuingOperator):
    """A failure of the data ends its run. If the task is then cleared, it builds afresh, up to `publish`."""

    remedy = CLEAR_TASK

    def execute(self, context: Context) -> list[dict[str, Any]]:
        from etl_lib.building.build import prepare
        from etl_lib.building.runtime.scratch import has_ended, tidy
        from etl_lib.building.steps.plan import plan
        from etl_lib.catalog.files import unique_name
        from etl_lib.storage import open_store

        run = _as_run(self.reference)
        with self.working():
            run_id = unique_name() if has_ended(run) else run.id
            try:
                if run_id == run.id:
                    return _pass_to_next(context, plan(run))
                request = run_request(self.corpus, context)
                if is_overdue(self.corpus, run_day(context)):
                    return _pass_to_next(context, refuse(request))
                log.info("Reading the source and the settings again. This task does every step before publish.")
                with share_of_cores(self.corpus.dag.workers, alone=True) as workers:
                    run = prepare(request, run_id, workers)
                return _pass_to_next(context, run.but(tasks=()))
            except (DataError, UsageError):
                tidy(open_store(run.dataset), run_id)
                raise


class PublishOperator(_ContinuingOperator):
    def execute(self, context: Context) -> None:
        from etl_lib.building.build import finish
        from etl_lib.building.runtime.request import of_functions

        run = _as_run(self.reference)
        assert run.partition, "a DAG's run lists a source"
        with self.working(), share_of_cores(self.corpus.dag.workers, alone=True) as workers:
            outcome = finish(run, workers, of_functions(self.corpus.overrides))
            self.conclude(context, run.partition, outcome, run.idle == "no_data")


class LookBackOperator(BaseOperator):
    """In a scheduled run, finds which of the `source.lookback_days` dates before its own have changed."""

    def __init__(self, *, corpus: CorpusFile, **options: Any) -> None:
        super().__init__(**options)
        self.corpus = corpus

    def execute(self, context: Context) -> list[str]:
        if context["dag_run"].run_type != "scheduled":
            raise AirflowSkipException("Only a scheduled run looks back.")
        today, first = run_day(context), self.corpus.dag.start_date or date.min
        earlier = (today - timedelta(back) for back in range(self.corpus.settings.source.lookback_days, 0, -1))
        with failing_at_once():
            # The days of a weekly or monthly pattern share one partition.
            days = {request_for(self.corpus, day).partition: day for day in earlier if day >= first}
            days = {name: day for name, day in days.items() if not is_overdue(self.corpus, day)}
            passed_over = {request_for(self.corpus, today).partition, *self._dropped()}
            return [str(day) for name, day in days.items() if name not in passed_over and self._has_changed(day)]

    def _dropped(self) -> tuple[str, ...]:
        from etl_lib.catalog import history
        from etl_lib.storage import open_store

        return history.newest_sound(store := open_store(self.corpus.dataset), history.latest_number(store)).dropped

    def _has_changed(self, day: date) -> bool:
        from etl_lib.building.changes.survey import source_surveyor, survey
        from etl_lib.building.runtime.request import is_ready
        from etl_lib.storage import open_store

        request, marker = request_for(self.corpus, day), self.corpus.settings.source.ready
        if not is_ready(request.source, marker):
            log.info("%s is still without %s.", request.source, marker)
            return False
        try:
            return survey(open_store(request.dataset), source_surveyor(request), lambda found: not found.idle)
        except (DataError, UsageError):
            return True  # its own task will say what is wrong, and hold back no other date


class RecheckOperator(_ReportingOperator):
    """Builds one earlier date whose data came late, in one task."""

    def __init__(self, *, day: str, **options: Any) -> None:
        super().__init__(**options)
        self.day = day

    def execute(self, context: Context) -> None:
        from etl_lib.building.build import run_build

        with self.working(), share_of_cores(self.corpus.dag.workers) as workers:
            request = request_for(self.corpus, day := date.fromisoformat(self.day))
            if is_overdue(self.corpus, day):  # the task has been cleared since
                refuse(request)
                raise AirflowSkipException(f"{request.partition} is past dag.retention_days.")
            self.conclude(context, request.partition, run_build(request, workers))


class ExpireOperator(BaseOperator):
    """Frees what the last `dag.keep_versions` versions do not need. While other work runs, it leaves that to later."""

    def __init__(self, *, corpus: CorpusFile, keep: int | None, **options: Any) -> None:
        super().__init__(**options)
        self.corpus, self.keep = corpus, keep

    def execute(self, context: Context) -> None:
        from etl_lib.catalog.history import latest_number
        from etl_lib.catalog.leases import Busy
        from etl_lib.maintenance.expiry import expire
        from etl_lib.maintenance.retention import erase_overdue
        from etl_lib.storage import open_store

        with failing_at_once():
            if not latest_number(store := open_store(self.corpus.dataset)):
                raise skip("The dataset has no version yet.", quiet=True)
            try:
                oldest = oldest_partition(self.corpus)
                expiry = erase_overdue(store, oldest, self.keep) if oldest else expire(store, self.keep, timedelta(0))
            except Busy:
                raise skip("Another run is at work on the dataset, so expiry is left to a later one.") from None
        text = f"Expired {plural(len(expiry.expired), 'version')}, and freed {megabytes(sum(expiry.files.values()))}."
        log.info("%s", text)
        say(text, quiet=not expiry.expired)
