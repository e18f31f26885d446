"""A retention period: dropping the dated partitions that are past it, and erasing all that holds them.

`oldest` is the name of the oldest partition to keep. Only earlier dates of the same series are past it.
"""

import re
from datetime import timedelta

from etl_lib.building.runtime.request import is_earlier_date
from etl_lib.catalog import history
from etl_lib.catalog.forgotten import is_unfinished
from etl_lib.catalog.version import Version
from etl_lib.maintenance.drop import drop
from etl_lib.maintenance.expiry import Expiry, expire
from etl_lib.maintenance.forgetting.forget import forget
from etl_lib.maintenance.forgetting.named import Asked
from etl_lib.maintenance.forgetting.vocabulary import learnt_pieces
from etl_lib.storage import Store

_DATED = re.compile(r".*\d{4}-\d\d-\d\d")


def drop_overdue(store: Store, oldest: str) -> list[str]:
    """Publish a version without the partitions that are past the period, if there are any. Return their names."""
    names = _overdue_partitions(history.read_version(store), oldest) if history.latest_number(store) else []
    if names:
        drop(store, names, "retire")
    return names


def overdue_versions(store: Store, oldest: str) -> list[int]:
    """Return the versions that still hold such a partition. An expired one that names a report is only half erased."""
    expired, heads = history.expired_numbers(store), history.heads(store, history.version_numbers(store))
    numbers = [head.number for head in heads if head.report or head.number not in expired]
    return [version.number for version in history.readable(store, numbers) if _overdue_partitions(version, oldest)]


def erase_overdue(store: Store, oldest: str, keep: int | None = None) -> Expiry:
    """Expire those versions, and all but the last `keep`. Then erase the learnt subwords that only they had."""
    expiry = expire(store, keep, timedelta(0), overdue=(overdue := overdue_versions(store, oldest)))
    if is_unfinished(store) or (overdue and learnt_pieces(history.read_version(store))):
        forget(store, Asked(subwords=True), lambda plan: None)
    return expiry


def _overdue_partitions(version: Version, oldest: str) -> list[str]:
    """Count a date that was never published too, if it has annotations: they hold its ids, speakers and words."""
    dated = [name for name, partition in version.partitions.items() if partition.dated]
    dated += [name for name in version.annotations if name not in version.partitions and _DATED.fullmatch(name)]
    return sorted(name for name in dated if is_earlier_date(name, oldest))
