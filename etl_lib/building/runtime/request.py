"""What a build is asked to do, and which partition and source that means."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from typing import Self

from pydantic import BaseModel

from etl_lib.building.runtime.dates import fill, first_day, is_dated, parse_day
from etl_lib.errors import UsageError
from etl_lib.settings import Override
from etl_lib.settings.dag import is_partition_name
from etl_lib.storage import absolute, locate, open_store


class BaseRequest(BaseModel, frozen=True):
    """A run that only changes what a dataset leaves out is asked no more than this. It lists no source."""

    dataset: str
    source: str | None = None
    partition: str | None = None
    dated: bool = False
    confirm_removal: bool = False
    repair: bool = False
    units_per_task: int | None = None  # None puts all of a step's units in one task

    def without_code(self) -> Self:
        return self


class Request(BaseRequest, frozen=True):
    source: str
    partition: str
    overrides: tuple[Override, ...] = ()

    @property
    def of_functions(self) -> tuple[Override, ...]:
        return of_functions(self.overrides)

    def without_code(self) -> Self:
        """Leave out the functions' settings. Whoever can write to a dataset must not choose what its builds import."""
        others = tuple(override for override in self.overrides if override not in self.of_functions)
        return self.model_copy(update={"overrides": others})

    @property
    def corpus(self) -> str:
        """Name what all the dates of one source have in common."""
        return without_date(self.partition) if self.dated else self.partition


def of_functions(overrides: Iterable[Override]) -> tuple[Override, ...]:
    return tuple(override for override in overrides if override.key.startswith("functions."))


def without_date(partition: str) -> str:
    return partition[: -len("YYYY-MM-DD")]


def is_earlier_date(partition: str, other: str) -> bool:
    """Tell whether two dated partitions are of one series, and the first is the older."""
    return without_date(partition) == without_date(other) and partition < other


def make_request(
    source: str,
    dataset: str,
    overrides: Sequence[Override] = (),
    partition: str | None = None,
    day: date | None = None,
    **options: bool | int | None,
) -> Request:
    """With a date pattern in `source`, the partition is named for `day`: by default today, in UTC."""
    if partition is not None and not is_partition_name(partition):
        raise UsageError(f"{partition!r} cannot name a partition. Use up to 100 letters, digits and _ . = -")
    if dated := is_dated(source):
        if partition and re.fullmatch(r"\d{4}-\d\d-\d\d", partition) and day in (None, parse_day(partition)):
            day, partition = parse_day(partition), None
        day = first_day(source, day or datetime.now(UTC).date())
        source, partition = fill(source, day), f"{partition}-{day}" if partition else str(day)
    elif day:
        raise UsageError(f"A date was given, but {source} has no pattern such as {{date:%Y-%m-%d}} to put it in.")
    source, dataset = absolute(source), absolute(dataset)
    if source == dataset:
        raise UsageError(f"The source and the dataset are both {source}. Give the dataset a folder of its own.")
    fields = {"source": source, "dataset": dataset, "partition": partition or "main", "overrides": overrides}
    return Request.model_validate(fields | {"dated": dated} | options)


def is_ready(source: str, marker: str | None) -> bool:
    """Tell whether the marker lies in the source's folder, or beside a source that is a file."""
    if marker is None:
        return True
    store = open_store(source)
    return (store if store.size("") is None else locate(source)[0]).size(marker) is not None
