"""Applies `dag.retention_days`: says which dates are past it, and defines the task that takes them out."""

from __future__ import annotations

import logging
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context

from etl_lib.wording import plural, some
from speech_etl_airflow.corpus import CorpusFile
from speech_etl_airflow.form import request_for
from speech_etl_airflow.outcomes import failing_at_once, say, skip

if TYPE_CHECKING:
    from etl_lib.building.runtime.request import Request
    from etl_lib.building.runtime.run import Run

log = logging.getLogger(__name__)


def oldest_partition(corpus: CorpusFile) -> str | None:
    """Name the oldest partition to keep. It goes by the clock, so that a run for a future date erases nothing early."""
    days = corpus.dag.retention_days
    return request_for(corpus, datetime.now(UTC).date() - timedelta(days)).partition if days else None


def is_overdue(corpus: CorpusFile, day: date) -> bool:
    return (oldest := oldest_partition(corpus)) is not None and request_for(corpus, day).partition < oldest


def refuse(request: Request) -> Run:
    """Say that a date is past the period, and return a run that builds nothing."""
    from etl_lib.building.runtime.run import Run
    from etl_lib.catalog.files import unique_name
    from etl_lib.catalog.history import latest_number
    from etl_lib.storage import open_store

    text = f"{request.partition} is past dag.retention_days, so it was not built. To have it back, raise that setting."
    log.info("%s", text)
    say(text, no_data=True)
    base = latest_number(open_store(request.dataset))
    return Run(
        dataset=request.dataset,
        partition=request.partition,
        id=(name := unique_name()),
        attempt=name,
        base=base,
        idle="no_data",
    )


class RetireOperator(BaseOperator):
    """Comes first in a run, so that it waits for no source, and that the day's build can be rolled back."""

    def __init__(self, *, corpus: CorpusFile, **options: Any) -> None:
        super().__init__(**options)
        self.corpus = corpus

    def execute(self, context: Context) -> None:
        from etl_lib.catalog.leases import Busy
        from etl_lib.maintenance.retention import drop_overdue, erase_overdue, overdue_versions
        from etl_lib.storage import open_store

        with failing_at_once():
            store, oldest = open_store(self.corpus.dataset), oldest_partition(self.corpus)
            assert oldest, "only a corpus with dag.retention_days has this task"
            dropped = drop_overdue(store, oldest)
            if not (overdue := overdue_versions(store, oldest)):
                raise skip("Nothing is past dag.retention_days.", quiet=True)
            text = f"Dropped {some(dropped)}, past dag.retention_days. " if dropped else ""
            try:
                pinned = set(erase_overdue(store, oldest).pinned).intersection(overdue)
            except Busy:
                text += "Other work holds the dataset, so erasing is left to `expire` or to the next run."
            else:
                text += f"Erased what was past it in {plural(len(overdue) - len(pinned), 'version')}."
                text += f" {plural(len(pinned), 'version')} in use must wait for a later run." if pinned else ""
        log.info("%s", text)
        say(text)
