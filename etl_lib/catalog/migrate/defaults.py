"""Stored settings that were only an earlier release's default. A build takes today's default in their place."""

from etl_lib.catalog import history
from etl_lib.catalog.version import Version
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store

# Among the `revisions` of a version whose settings were laid over today's defaults.
TODAYS_DEFAULTS = {"defaults": 2}


def chosen_settings(store: Store, base: Version) -> DatasetSettings:
    """Turn `checks.listen` on if it is off only by the old default: that is, if no earlier version had it on."""
    settings = base.settings
    if settings.checks.listen or not _has_old_defaults(base):
        return settings
    earlier = history.readable(store, [number for number in history.version_numbers(store) if number < base.number])
    if any(version.settings.checks.listen and _has_old_defaults(version) for version in earlier):
        return settings
    return settings.model_copy(update={"checks": settings.checks.model_copy(update={"listen": True})})


def _has_old_defaults(version: Version) -> bool:
    return "defaults" not in version.revisions
