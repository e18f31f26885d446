"""`dag.*`: what Airflow needs to know of a corpus. The command line ignores it, so one file serves both."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from etl_lib.settings.base import Names, Section, split_commas

PARTITION_NAME, LONGEST_PARTITION_NAME = r"^\w[\w.=-]*$", 100


Event = Literal["stopped", "failed", "warning", "silent", "model"]


def is_partition_name(name: str) -> bool:
    return len(name) <= LONGEST_PARTITION_NAME and bool(re.fullmatch(PARTITION_NAME, name))


class Recipient(Section):
    connection: str = Field(min_length=1)
    to: Names = ()  # mail addresses, or a Slack channel
    events: Annotated[tuple[Event, ...], BeforeValidator(split_commas)] = get_args(Event)


def _as_recipients(value: Any) -> Any:
    """Accept one recipient or several, each a connection's id or a mapping."""
    listed = [value] if isinstance(value, Mapping) else split_commas(value)
    if not isinstance(listed, list | tuple):
        return listed
    return [{"connection": recipient} if isinstance(recipient, str) else recipient for recipient in listed]


class DagSettings(Section):
    source: str = Field(min_length=1)
    """Give the corpus: a folder, a manifest or a bucket's URI. If data arrives by date, put a [date
    pattern](datasets.md#dates) in it. A relative path starts from the corpus file's folder.
    """

    dataset: str = Field(min_length=1)
    """Give the dataset: a folder or a bucket's URI that every worker, and the API server, can reach."""

    # The lengths stand apart, since pydantic takes a tenth of a second to compile a counted repeat of \w.
    id: str | None = Field(None, pattern=r"^[\w.-]+$", max_length=200)
    """Name the DAG. By default it is `speech_etl_` followed by the name of the corpus file."""

    partition: str | None = Field(None, pattern=PARTITION_NAME, max_length=LONGEST_PARTITION_NAME)
    """Name the partition to build, by default `main` or the date. With a date pattern the name is a prefix, as in
    `NAME-2026-03-01`. Corpora that share a dataset each need their own.
    """

    schedule: str | None = None
    """Give a cron expression, or a preset such as `"@daily"`, in UTC. A backfill needs one."""

    start_date: date | None = None
    """No run is scheduled, and none looks back, before this day. Missed dates are not caught up."""

    train: bool = True
    """Runs train a model, unless the trigger form says otherwise."""

    connection: str | None = None
    """Name the Airflow connection that has the [credentials](airflow.md#credentials) for `gs://` or `s3://`."""

    workers: int | None = Field(None, ge=1)
    """Give the number of threads in one task. By default the worker's cores, within its container's quota, are divided
    among the speech-etl tasks that are running there when the task starts.
    """

    units_per_task: int = Field(16, ge=1)
    """One mapped task does this many units of work. A unit is about 1,000 utterances or 48 MB of audio to decode, or
    one shard to write.
    """

    retries: int = Field(2, ge=0)
    """A task is tried this many more times after a passing fault, such as a storage error, a lost worker or a webhook
    that answers 500.
    """

    retry_seconds: float = Field(30, ge=0, le=24 * 3600)
    """Airflow waits this long before each retry."""

    keep_versions: int | None = Field(None, ge=1)
    """After a run that succeeds, all but this many versions [expire](erasing.md#freeing-space). By default all are
    kept.
    """

    retention_days: int | None = Field(None, ge=1, le=36500)
    """With a date pattern, older dates are [removed and erased](erasing.md#a-retention-period), and are not built."""

    notify: Annotated[tuple[Recipient, ...], BeforeValidator(_as_recipients)] = ()
    """List the connections through which [alerts](airflow.md#alerts) are sent."""

    silent_days: float = Field(3, ge=0, le=36500)
    """An alert is sent when the source has brought nothing new for this long. 0 turns that alert off."""
