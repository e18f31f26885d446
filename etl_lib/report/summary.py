"""Versions as programs see them: the JSON of `show`, `build`, `log` and `diff`."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from etl_lib.catalog import history
from etl_lib.catalog.version import Changes, Snapshot
from etl_lib.errors import DataError
from etl_lib.report import diff
from etl_lib.storage import Store


def summarize(store: Store, version: Snapshot, recordings_of: Collection[str] | None = None) -> dict[str, Any]:
    """The `recordings` are read from the index, for these partitions or for all."""
    recordings = list[dict[str, Any]]()
    if any(partition.settings.cuts for partition in version.partitions.values()):
        from etl_lib.report.recordings import accounts  # `show` has to start quickly

        with suppress(DataError):  # `verify` names a damaged index
            recordings += (account.model_dump() for account in accounts(store, version, recordings_of))
    return {
        "dataset": store.root,
        "version": version.number or None,
        "created": version.created.isoformat(timespec="seconds") if version.number else None,
        "listed": version.listed,
        "accepted": version.accepted,
        "rejected": version.rejected,
        "rejects": version.rejects,
        "vocabulary": list(version.vocabulary),
        "splits": {
            name: {
                "records": split.records,
                "hours": split.seconds / 3600,
                "speakers": split.speakers,
                "shards": [store.uri(shard.path) for shard in split.shards],
            }
            for name, split in version.splits.items()
        },
        "text_from": {
            name: {"records": count, "hours": seconds / 3600} for name, (count, seconds) in version.texts.items()
        },
        "functions": {name: list(function.outputs or ()) for name, function in version.functions.items()},
        "partitions": {
            name: {
                "source": partition.source,
                "layout": partition.layout,
                "listed": partition.listed,
                "rejected": partition.rejected,
                "manifest": store.uri(partition.manifest.path),
                "split_by": "corpus" if partition.own_splits else version.split_rules[name].by,
                "split_why": "the corpus has its own" if partition.own_splits else version.split_rules[name].why,
            }
            for name, partition in version.partitions.items()
        },
        "recordings": recordings,
        "settings": version.settings.explicit().model_dump(mode="json"),
        "changes": summarize_changes(version.changes),
        "findings": [finding.model_dump(mode="json") for finding in version.findings],
        "expected": version.expected,
        "skipped": [skipped.model_dump(mode="json") for skipped in version.skipped],
        "green": version.green,
        "report": version.report and store.uri(version.report),
    }


def summarize_changes(changes: Changes) -> dict[str, dict[str, float]]:
    return {
        name: {"utterances": tally.utterances, "hours": tally.seconds / 3600, "speakers": tally.speakers}
        for name, tally in changes
    }


def summarize_history(store: Store, limit: int | None = None) -> list[dict[str, Any]]:
    """Return the versions, or the last `limit` of them, newest first."""
    numbers, expired = history.version_numbers(store), history.expired_numbers(store)
    versions = list(history.heads(store, numbers[::-1][:limit])) or [history.read_version(store).head]
    return [
        {
            "version": version.number,
            "created": version.created.isoformat(timespec="seconds"),
            "action": version.action,
            "accepted": version.accepted,
            "rejected": version.rejected,
            "hours": version.seconds / 3600,
            "changes": summarize_changes(version.changes),
            "expired": version.shortened or version.number in expired,
            "altered": version.altered and version.altered.isoformat(timespec="seconds"),
        }
        for version in versions
    ]


def summarize_difference(store: Store, old: int | None, new: int | None) -> dict[str, Any]:
    """Compare version `old`, by default the one before, with `new`, by default the current one."""
    after = history.open_version(store, new)
    old = old or after.number - 1
    before = history.open_version(store, old) if old else history.read_base(store, 0)
    difference = diff.compare(store, before, after)
    return {
        "old": before.number,
        "new": after.number,
        "settings": diff.changed_settings(before.settings, after.settings) if old else {},
        **{
            kind: tally | {"keys": getattr(difference, kind).select(["partition", "id"]).to_pylist()}
            for kind, tally in summarize_changes(difference.changes).items()
        },
    }
