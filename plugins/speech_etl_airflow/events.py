"""Makes the asset events of a newly published version and of a new model."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, Context
from airflow.sdk.exceptions import AirflowSkipException

if TYPE_CHECKING:
    from etl_lib.catalog.version import Version
    from etl_lib.storage import Store

_CLOCK_MARGIN = timedelta(hours=1)  # a version is dated by a worker's clock, and its event by the API server's


def announce(context: Context, asset: Asset, store: Store, version: Version, partition: str) -> None:
    extra = _figures(store, version) | {"partition": partition}
    announce_once(context, asset, extra, f"Version {version.number}", version.created)


def announce_once(context: Context, asset: Asset, extra: dict[str, Any], name: str, created: datetime) -> None:
    """Give the task's event its figures. A task that was cleared after it had succeeded makes no second event."""
    if context["ti"].try_number > 1:
        earlier = context["inlet_events"][asset].after((created - _CLOCK_MARGIN).isoformat())
        if any(event.extra == extra for event in earlier):
            raise AirflowSkipException(f"{name} already has its asset event.")
    context["outlet_events"][asset].extra = extra


def _figures(store: Store, version: Version) -> dict[str, Any]:
    """Return those of `speech-etl show --json` that stay small, however large the dataset."""
    from etl_lib.report.summary import summarize

    summary = summarize(store, version, recordings_of=())
    names = ("dataset", "version", "created", "listed", "accepted", "rejected", "changes", "report")
    splits = {name: {key: split[key] for key in ("records", "hours")} for name, split in summary["splits"].items()}
    hours = sum(split["hours"] for split in splits.values())
    return {name: summary[name] for name in names} | {"hours": hours, "splits": splits}
