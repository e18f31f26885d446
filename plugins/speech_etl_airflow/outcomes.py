"""How a task ended, in words: for its log, and under one XCom key for the Dataset tab and the alerts."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from etl_lib.errors import DataError, SpeechEtlError, StorageError, UsageError
from etl_lib.wording import shorten

KEY = "said"


def say(text: str, **facts: object) -> None:
    """`facts` may hold the task's `report`, the `version` that it published, and whether it `failed`."""
    with suppress(RuntimeError):  # outside a task, as in the triggerer
        get_current_context()["ti"].xcom_push(KEY, {"text": text, **facts})


def skip(text: str, **facts: object) -> AirflowSkipException:
    say(text, **facts)
    return AirflowSkipException(text)


def cause(error: Exception) -> str:
    """The start of its message, without what that quotes or lists of the data. The task's log has the rest."""
    first = str(error).partition("\n")[0]
    first = re.sub(r"(?<!\w)(?:'.*'|\".*\"|“.*”)(?!\w)", "…", first)
    first = re.split(r"(?<=\.) (?=[A-Z`])|(?<=columns)(?::| are )", first)[0]
    return shorten(first.rstrip("."), 300) + "."


@contextmanager
def failing_at_once() -> Iterator[None]:
    """Bad data and wrong settings get no retry: it would end the same way."""
    try:
        yield
    except SpeechEtlError as error:
        report = re.search(r"report is .*/(reports/stopped/[^/]+\.html)$", str(error))
        say(cause(error), failed=True, report=report and report[1])
        if isinstance(error, DataError | UsageError):
            raise AirflowFailException(str(error)) from None
        if isinstance(error, StorageError):
            # Without its chain of causes, which Airflow would print after the message.
            remedy = "If the retries fail too, check the storage and this worker's access to it, then clear the task."
            raise StorageError(f"{error} {remedy}") from None
        raise
