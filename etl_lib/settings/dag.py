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
    dataset: str = Field(min_length=1)
    # The lengths stand apart, since pydantic takes a tenth of a second to compile a counted repeat of \w.
    id: str | None = Field(None, pattern=r"^[\w.-]+$", max_length=200)
    partition: str | None = Field(None, pattern=PARTITION_NAME, max_length=LONGEST_PARTITION_NAME)
    schedule: str | None = None
    start_date: date | None = None
    train: bool = True
    connection: str | None = None
    workers: int | None = Field(None, ge=1)
    units_per_task: int = Field(16, ge=1)
    retries: int = Field(2, ge=0)
    retry_seconds: float = Field(30, ge=0, le=24 * 3600)
    keep_versions: int | None = Field(None, ge=1)
    retention_days: int | None = Field(None, ge=1, le=36500)
    notify: Annotated[tuple[Recipient, ...], BeforeValidator(_as_recipients)] = ()
    silent_days: float = Field(3, ge=0, le=36500)
