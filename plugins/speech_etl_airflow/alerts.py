"""Works out what a run has to tell the people of `dag.notify`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin

from airflow.sdk import BaseOperator, Context
from airflow.sdk.configuration import conf

from etl_lib.errors import UsageError, quoting_no_data
from etl_lib.settings.dag import Event
from speech_etl_airflow.corpus import CorpusFile
from speech_etl_airflow.delivery import Message, deliver
from speech_etl_airflow.links import dataset_url
from speech_etl_airflow.outcomes import KEY, Note, failing_at_once, read_note, skip

if TYPE_CHECKING:
    from etl_lib.storage import Store

_UNMAPPED = -1  # Airflow's map index for a task that is not mapped


@dataclass(frozen=True)
class Alert:
    """An alert holds no transcript. A warning's own message may quote words, so only its name and count are sent."""

    event: Event
    title: str
    text: str
    report: str | None = None


class NotifyOperator(BaseOperator):
    """Tells of the `watched` tasks, once they have all ended. With `checks_silence`, also of a silent source."""

    def __init__(self, *, corpus: CorpusFile, watched: list[str], checks_silence: bool, **options: Any) -> None:
        # No credentials before the task: a wrong connection for storage is among the things to tell of.
        super().__init__(trigger_rule="all_done", pre_execute=_nothing, **options)
        self.corpus, self.watched, self.checks_silence = corpus, watched, checks_silence

    def execute(self, context: Context) -> None:
        alerts = list(self._of_tasks(context))
        if self.checks_silence and not alerts:
            alerts = list(self._of_silence(context))
        if not alerts:
            raise skip("There was nothing to tell.", quiet=True)
        base, problems = conf.get("api", "base_url", fallback="") or "http://localhost:8080", []
        for alert in alerts:
            link = urljoin(base, dataset_url(self.dag_id, alert.report))
            subject = f"{self.dag_id}: {alert.title}"
            message = Message(self.dag_id, context["run_id"], alert.event, subject, alert.text, link)
            for recipient in self.corpus.dag.notify:
                try:
                    if alert.event in recipient.events:
                        deliver(message, recipient)
                except UsageError as error:  # the other recipients must still hear of it
                    problems.append(f"{recipient.connection} was not told: {error}.")
        if problems:
            with failing_at_once(), quoting_no_data():
                raise UsageError(f"{' '.join(dict.fromkeys(problems))} Check the connection, and clear this task.")

    def _of_tasks(self, context: Context) -> Iterator[Alert]:
        task: Any = context["ti"]
        states = task.get_task_states(self.dag_id, task_ids=self.watched, run_ids=[context["run_id"]])
        failed = set[str]()
        for key, state in states.get(context["run_id"], {}).items():
            # Airflow gives a mapped task's state under NAME_INDEX.
            name, _, index = (key, None, _UNMAPPED) if key in self.watched else key.rpartition("_")
            if state == "success" and name == "train":
                notes = (_note_of(task, name), _note_of(task, "compare"))
                yield Alert("model", "a model is trained", " ".join(note.text for note in notes if note))
            elif state == "success" and name in ("publish", "recheck"):
                if (note := _note_of(task, name, int(index))) and note.warnings:
                    yield Alert("warning", f"version {note.version} has a new warning", note.text, note.report)
            elif state == "failed" and (name == "recheck" or name not in failed):  # one for all of a step's tasks
                failed.add(name)
                yield _of_failure(name, _note_of(task, name, int(index)))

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
            yield Alert("silent", "the source is silent", text)


def _note_of(task: Any, name: str, index: int = _UNMAPPED) -> Note | None:
    return read_note(task.xcom_pull(task_ids=name, key=KEY, map_indexes=index))


def _of_failure(name: str, note: Note | None) -> Alert:
    if not (note and note.failed):
        return Alert("failed", f"the task {name} failed", "Its log has the cause.")
    if note.report:
        return Alert("stopped", "a check stopped the run", f"{note.text} Nothing was published.", note.report)
    return Alert("failed", f"the task {name} failed", note.text)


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
