"""Works out what a run has to tell the people of `dag.notify`."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context

from etl_lib.errors import UsageError, quoting_no_data
from etl_lib.settings.dag import Event, Recipient
from speech_etl_airflow.corpus import CorpusFile
from speech_etl_airflow.delivery import Message, PassingFault, deliver
from speech_etl_airflow.form import owned_day
from speech_etl_airflow.links import UNMAPPED, log_url, report_url, run_url, with_server
from speech_etl_airflow.outcomes import KEY, Note, failing_at_once, read_note, skip

if TYPE_CHECKING:
    from etl_lib.storage import Store

_REMINDER = timedelta(days=30)  # how long a warning that every delivery brings goes untold


@dataclass(frozen=True)
class Alert:
    """An alert holds no transcript. A warning's own message may quote words, so only its name and count are sent."""

    event: Event
    title: str
    text: str
    report: str | None = None
    failed_task: tuple[str, int] | None = None  # its id and its map index
    memos: tuple[str, ...] = ()  # the keys of the asset's state that keep this alert from being sent again


class NotifyOperator(BaseOperator):
    """Tells of the `watched` tasks, once they have all ended. With `checks_silence`, also of a silent source.

    It is a teardown task, which is the one kind whose failure does not fail its run.
    """

    def __init__(self, *, corpus: CorpusFile, watched: list[str], checks_silence: bool, **options: Any) -> None:
        # No credentials before the task: a wrong connection for storage is among the things to tell of.
        super().__init__(pre_execute=_nothing, **options)
        self.as_teardown()
        self.corpus, self.watched, self.checks_silence = corpus, watched, checks_silence

    def execute(self, context: Context) -> None:
        alerts = list(self._of_tasks(context))
        if self.checks_silence and not alerts:
            alerts = list(self._of_silence(context))
        if not alerts:
            raise skip("There was nothing to tell.", quiet=True)
        problems = self._send(context, alerts)
        for memo in {memo for alert, _ in problems for memo in alert.memos}:
            context["asset_state_store"][self.corpus.asset].delete(memo)
        if problems:
            with failing_at_once("Check the connection, and clear this task."), quoting_no_data():
                raise UsageError(" ".join(dict.fromkeys(problems.values())))

    def _send(self, context: Context, alerts: list[Alert]) -> dict[tuple[Alert, Recipient], str]:
        """Return why some did not arrive. Airflow's own retry would send again those that did."""
        settings, problems = self.corpus.dag, dict[tuple[Alert, Recipient], str]()
        due = [
            (alert, recipient) for alert in alerts for recipient in settings.notify if alert.event in recipient.events
        ]
        for pause in (0, *[settings.retry_seconds] * settings.retries):
            time.sleep(pause if due else 0)
            trying, due = due, []
            for alert, recipient in trying:
                try:
                    deliver(self._message(context, alert), recipient)
                    problems.pop((alert, recipient), None)
                except UsageError as error:  # the other recipients must still hear of it
                    problems[alert, recipient] = f"{recipient.connection} was not told: {error}."
                    self.log.warning("%s", problems[alert, recipient])
                    if isinstance(error, PassingFault):
                        due.append((alert, recipient))
        return problems

    def _message(self, context: Context, alert: Alert) -> Message:
        run, day = context["run_id"], context["params"].get("date") or owned_day(context["dag_run"])
        return Message(
            self.dag_id,
            run,
            alert.event,
            subject=f"{self.dag_id}{f', run of {day}' * self.corpus.dated}: {alert.title}",
            text=alert.text,
            link=with_server(report_url(self.dag_id, alert.report)),
            run_link=with_server(run_url(self.dag_id, run)),
            log_link=with_server(log_url(self.dag_id, run, *alert.failed_task)) if alert.failed_task else None,
        )

    def _of_tasks(self, context: Context) -> Iterator[Alert]:
        task: Any = context["ti"]
        states = task.get_task_states(self.dag_id, task_ids=self.watched, run_ids=[context["run_id"]])
        failed = set[str]()
        for key, state in states.get(context["run_id"], {}).items():
            # Airflow gives a mapped task's state under NAME_INDEX.
            name, _, index = (key, None, UNMAPPED) if key in self.watched else key.rpartition("_")
            if state == "success" and name == "train":
                notes = (_note_of(task, name), _note_of(task, "compare"))
                yield Alert("model", "a model is trained", " ".join(note.text for note in notes if note))
            elif state == "success" and name in ("publish", "recheck"):
                if note := _note_of(task, name, int(index)):
                    yield from self._of_warnings(context, note)
            elif state == "failed" and (name == "recheck" or name not in failed):  # one for all of a step's tasks
                failed.add(name)
                yield _of_failure(name, int(index), _note_of(task, name, int(index)))

    def _of_warnings(self, context: Context, note: Note) -> Iterator[Alert]:
        """Tell of a version's new warnings, unless they are only more of what has been told."""
        state, now, news = context["asset_state_store"][self.corpus.asset], datetime.now(UTC), {}
        for check, gained in note.new_warnings.items():
            if is_news(state.get(memo := f"speech_etl.warned.{self.dag_id}.{check}"), gained, now):
                state.set(memo, {"gained": gained, "time": now.isoformat()})
                news[check] = memo
        if news:
            title = f"version {note.version} has a new warning ({', '.join(news)})"
            yield Alert("warning", title, note.text, note.report, memos=tuple(news.values()))

    def _of_silence(self, context: Context) -> Iterator[Alert]:
        """Tell of a silent source, and again each time that the silence has lasted as long once more."""
        if not (days := self.corpus.dag.silent_days) or context["dag_run"].run_type != "scheduled":
            return
        from etl_lib.storage import open_store
        from speech_etl_airflow.credentials import use_connection

        use_connection(self.corpus.dag.connection, context)
        with failing_at_once():
            now, last = datetime.now(UTC), _last_arrival(open_store(self.corpus.dataset), self.corpus)
        state, note = context["asset_state_store"][self.corpus.asset], f"speech_etl.silence.{self.dag_id}"
        told = datetime.fromisoformat(str(noted)) if (noted := state.get(note)) else None
        if not (last or told):  # the silence of a source that never had data counts from its first run
            state.set(note, now.isoformat())
        elif now - max(filter(None, (last, told))) > timedelta(days):
            state.set(note, now.isoformat())
            since = f"since {last:%Y-%m-%d %H:%M} UTC" if last else "yet"
            text = f"No new data has come from {self.corpus.source} {since}; dag.silent_days is {days:g}."
            yield Alert("silent", "the source is silent", text, memos=(note,))


def _note_of(task: Any, name: str, index: int = UNMAPPED) -> Note | None:
    return read_note(task.xcom_pull(task_ids=name, key=KEY, map_indexes=index))


def is_news(told: Any, gained: int, now: datetime) -> bool:
    """Tell whether a warning is worth an alert: it is untold, far worse than when it was told, or due a reminder."""
    return not told or gained > 2 * told["gained"] or now - datetime.fromisoformat(told["time"]) > _REMINDER


def _of_failure(name: str, index: int, note: Note | None) -> Alert:
    if note and note.failed and note.report:
        text = f"{note.text} Nothing was published."
        return Alert("stopped", "a check stopped the run", text, note.report, (name, index))
    text = note.text if note and note.failed else "Its log has the cause."
    return Alert("failed", f"the task {name} failed", text, failed_task=(name, index))


def _nothing(context: Context) -> None:
    pass


def _last_arrival(store: Store, corpus: CorpusFile) -> datetime | None:
    """Return when a build of this corpus last added or changed an utterance. Other corpora may share the dataset."""
    from etl_lib.catalog import history

    name = corpus.dag.partition
    own = (re.escape(f"{name}-") if name else "") + r"\d{4}-\d\d-\d\d" if corpus.dated else re.escape(name or "main")
    for head in history.heads(store, history.version_numbers(store)[::-1]):
        has_news = head.changes.added.utterances or head.changes.changed.utterances
        if has_news and head.cause and head.cause.partition and re.fullmatch(own, head.cause.partition):
            return head.created
    return None
