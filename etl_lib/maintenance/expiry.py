"""Freeing the files that no kept version needs, and clearing what else tells of their utterances."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial

from etl_lib.catalog import history
from etl_lib.catalog.leases import Busy, Lease, hold, live_leases, remove_lapsed
from etl_lib.catalog.version import Version
from etl_lib.errors import StorageError
from etl_lib.maintenance.own_files import unneeded_data
from etl_lib.maintenance.remains import clear_remains, outdated_reports
from etl_lib.storage import Store
from etl_lib.storage.folder import FolderStore, is_full
from etl_lib.threads import ordered_map


@dataclass(frozen=True)
class Expiry:
    kept: list[int]
    pinned: list[int]  # those of the kept that a training job reads
    expired: list[int]  # by this call
    files: dict[str, int]  # sizes, by path
    lacks_room: bool = False  # whether the disk was too full to clear the expired versions' warnings and models


def expire(
    store: Store, keep: int | None, older_than: timedelta, dry_run: bool = False, overdue: Collection[int] = ()
) -> Expiry:
    """Expire all versions but the last `keep`, those younger than `older_than`, and those being trained on.

    `overdue` versions expire however new they are, unless they are current or being trained on.
    """

    def plan() -> Expiry:
        give_way_to_writers(store)
        return _choose(store, keep, older_than, overdue)

    history.read_version(store)
    if dry_run:
        return plan()
    expiry = None
    try:
        with hold(store, "expire") as lease:
            expiry = plan()
            for number in expiry.expired:  # first, so that a half-deleted version is never offered to a reader
                history.mark_expired(store, number)
            list(ordered_map(lambda path: lease.held_store.delete(path), expiry.files, store.parallel_requests))
            clear_remains(lease, expiry.kept)
    except StorageError as error:
        if not (isinstance(store, FolderStore) and is_full(error)):
            raise
        expiry = expiry or plan()
        _free_without_lease(store, expiry)
        expiry = replace(expiry, lacks_room=not _succeeds_unless_full(partial(_clear_afterwards, store, expiry)))
    remove_lapsed(store)
    return expiry


def stored_bytes(store: Store, version: Version, keep: int) -> dict[str, int]:
    """Count the bytes of one version, of the dataset, and of what `expire` would free once no build is running."""
    return {
        "version_bytes": sum(file.size for file in version.files),
        "bytes": sum(store.files()["size"].to_pylist()),
        "expirable_bytes": sum(_choose(store, keep, timedelta(0)).files.values()),
    }


def give_way_to_writers(store: Store, own: Lease | None = None) -> None:
    writers = live_leases(store, "write", "forget")
    if own:
        writers.pop(own.path, None)
    if writers:
        minutes = (max(terms.until for terms in writers.values()) - time.time()) // 60 + 1
        raise Busy(
            f"A build, rollback or forget holds a lease on {store.root}, so nothing can be deleted now. "
            "Try again when it has finished. If it was killed under Airflow or on another machine, its lease lapses "
            f"within {minutes:.0f} min."
        )


def _choose(store: Store, keep: int | None, older_than: timedelta, overdue: Collection[int] = ()) -> Expiry:
    pinned = {terms.version for terms in live_leases(store, "train").values()}
    numbers = sorted(set(history.version_numbers(store)) - (expired := history.expired_numbers(store)))
    newest, since = numbers[-keep:] if keep else numbers, datetime.now(UTC) - older_than
    heads = [head for head in history.heads(store, numbers) if not head.shortened]  # that one has only lost its mark
    wanted = {*newest, *(head.number for head in heads if head.created > since)}.difference(overdue)
    chosen = [head.number for head in heads if head.number in wanted or head.number in (*pinned, numbers[-1])]
    kept: list[int] = []

    def noted(version: Version) -> Version:
        kept.append(version.number)
        return version

    data = unneeded_data(store, map(noted, history.readable(store, chosen)))
    expiring = sorted(set(numbers) - set(kept))
    reports = outdated_reports(store, {*expired, *expiring})
    return Expiry(kept, [number for number in kept if number in pinned], expiring, data | reports)


def _clear_afterwards(store: Store, expiry: Expiry) -> None:
    """Clear what expired versions leave behind. That writes files, so on a full disk it follows the deletions."""
    with hold(store, "expire") as lease:
        _check_still_right(store, expiry)
        clear_remains(lease, expiry.kept)


def _free_without_lease(store: FolderStore, expiry: Expiry) -> None:
    """Delete files on a full disk, where no lease can be written, and so nobody waits for this to finish.

    Each file is hidden first, and deleted only if no other work is seen after that. Work that began earlier is seen,
    and gets the file back. Work that begins later finds the file missing, and so cannot come to depend on it.
    """
    unmarked = list(expiry.expired)

    def mark() -> None:
        while unmarked:
            _check_still_right(store, expiry)
            history.mark_expired(store, unmarked[0])
            del unmarked[0]

    def delete(path: str) -> None:
        with store.deleting(path):
            _check_still_right(store, expiry)

    # Marking a version expired may need room, so first delete the files that no version names.
    named = {file.path for version in history.readable(store, expiry.expired) for file in version.files}
    postponed = []
    for path in sorted(expiry.files, key=named.__contains__):
        _succeeds_unless_full(mark)
        if not _succeeds_unless_full(partial(delete, path)):  # the hidden name did not fit in its folder's blocks
            postponed.append(path)
    for path in postponed:
        delete(path)
    mark()


def _succeeds_unless_full(action: Callable[[], None]) -> bool:
    try:
        action()
    except StorageError as error:
        if not is_full(error):
            raise
        return False
    return True


def _check_still_right(store: Store, expiry: Expiry) -> None:
    give_way_to_writers(store)  # before looking for a new version: a writer publishes, and only then lets go
    pinned = {terms.version for terms in live_leases(store, "train").values()}
    if pinned.intersection(expiry.expired) or store.size(history.version_path(max(expiry.kept) + 1)) is not None:
        raise Busy(f"Expire stopped, since other work on {store.root} began meanwhile. Run it again.")
