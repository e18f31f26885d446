"""Records how a task ended, under one XCom key, for the Dataset tab and the alerts."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from pydantic import BaseModel, ValidationError

from etl_lib.errors import DataError, SpeechEtlError, Stopped, StorageError, UsageError
from etl_lib.wording import shorten

KEY = "said"

CLEAR_TASK = "Once that is put right, clear this task with its downstream tasks, or trigger a new run."
CLEAR_RUN = (
    "Once that is put right, clear the whole run, or trigger a new one. "
    "Cleared alone, this task would work from the source and the settings as they were."
)

_LONGEST_CAUSE = 600  # characters
# The messages of these checks hold only counts, places and settings. Any other may name a speaker or an utterance.
_SENT_WHOLE = ("max_rejected", "max_removed", "empty_train")
_CAUSES = {
    "max_mismatched": "Too many new transcripts do not fit their audio (checks.max_mismatched).",
    "unanswered_rule": "exclude.where, or another rule, cannot be answered for some utterances.",
    "readmitted": "A new value of exclude.* would let in utterances that the old one excludes.",
}


class Note(BaseModel, frozen=True):
    """What one task has to tell. It quotes no transcript, speaker or id."""

    text: str
    quiet: bool = False  # whether the Dataset tab leaves it out
    failed: bool = False
    remedy: str | None = None  # what to do in Airflow after the failure
    waits_for: str | None = None  # the run to which this one has left training
    no_data: bool = False  # whether the run's date has no data
    version: int | None = None  # the one that the task published
    new_warnings: dict[str, int] = {}  # that version's, each with the number of utterances that it has gained
    report: str | None = None  # the path of the version's report, or of the stopped run's


def say(text: str, **fields: Any) -> None:
    """Leave the running task's note."""
    with suppress(RuntimeError):  # outside a task, as in the triggerer
        get_current_context()["ti"].xcom_push(KEY, Note(text=text, **fields).model_dump(exclude_defaults=True))


def read_note(value: object) -> Note | None:
    """Return the note that an XCom holds, if it holds one."""
    try:
        return Note.model_validate(value)
    except ValidationError:
        return None


def skip(text: str, quiet: bool = False) -> AirflowSkipException:
    say(text, quiet=quiet)
    return AirflowSkipException(text)


def cause(error: SpeechEtlError) -> str:
    """Say what went wrong, without quoting the data. The task's log has the whole message."""
    if not isinstance(error, Stopped):
        return shorten(error.summary, _LONGEST_CAUSE)
    causes = (
        message if check in _SENT_WHOLE else _CAUSES.get(check, f"The check {check} failed.")
        for check, message in error.failures
    )
    return shorten(" ".join(causes), _LONGEST_CAUSE)


@contextmanager
def failing_at_once(remedy: str = CLEAR_TASK) -> Iterator[None]:
    """Note why the task failed. Bad data and wrong settings get no retry, since it would end the same way."""
    try:
        yield
    except SpeechEtlError as error:
        if isinstance(error, StorageError):
            remedy = "If the retries fail too, check the storage and this worker's access to it, then clear the task."
        say(cause(error), failed=True, remedy=remedy, report=error.report if isinstance(error, Stopped) else None)
        if isinstance(error, DataError | UsageError):
            raise AirflowFailException(f"{error}\n{remedy}") from None
        if isinstance(error, StorageError):
            # Drop its chain of causes, which Airflow would print after the message.
            raise StorageError(f"{error} {remedy}") from None
        raise
