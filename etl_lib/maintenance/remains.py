"""Clearing what expired versions leave beside their data: reports, lists of files, and what models keep."""

from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise

from etl_lib.catalog import history
from etl_lib.catalog.leases import Lease
from etl_lib.maintenance.own_files import NOTES, REPORT, STOPPED_LISTS, STOPPED_REPORT, reports_and_notes, sizes
from etl_lib.storage import Store


def outdated_reports(store: Store, expired: Collection[int]) -> dict[str, int]:
    """Return the size of each report of these versions, and of the runs that were stopped in their time, by path."""
    files = sizes(store, "reports") | sizes(store, "reports/stopped")
    reports = [path for path in files if (match := REPORT.fullmatch(path)) and int(match[1]) in expired]
    stops = {path: int(match[1]) for path in files if (match := STOPPED_REPORT.fullmatch(path))}
    past = {number for number in set(stops.values()) if _is_past(store, number, expired)}
    reports += [path for path, number in stops.items() if number in past]
    if not stops or stops[max(stops)] in past:  # the lists are those of the last one
        reports += [path for path in STOPPED_LISTS if path in files]
    return {path: files[path] for path in reports}


def _is_past(store: Store, wanted: int, expired: Collection[int]) -> bool:
    """Tell whether the report of a stopped run, which wanted this number, may show utterances that no kept version has.

    The report of a run that was stopped a moment ago should outlast the next publication, unless that takes data out.
    """
    if wanted in expired or wanted - 1 not in expired:
        return wanted in expired
    stored = history.version_numbers(store)
    pairs = pairwise(history.readable(store, (number for number in (wanted - 1, wanted) if number in stored)))
    return any(new.changes.removed.utterances or old.partitions.keys() - new.partitions for old, new in pairs)


def clear_remains(lease: Lease, kept: Collection[int]) -> None:
    """Clean the models, and only then rewrite the expired versions that tell which to clean, so this can be cut short.

    The version before a kept one is not shortened: a repair falls back on it, and a new report is compared with it.
    """
    # `show` needs this module, and none of what these import.
    from etl_lib.maintenance.forgetting.learnt import clean_models, find_models
    from etl_lib.maintenance.forgetting.mentions import without_details

    store = lease.store
    expired = history.expired_numbers(store)
    heads = [head for head in history.heads(store, history.version_numbers(store)) if not head.shortened]
    spared = {head.number for head, following in pairwise(heads) if following.number not in expired}
    due = [head.number for head in heads if head.number in expired and (head.report or head.number not in spared)]
    if due:
        models = find_models(store)
        had = {name for version in history.readable(store, due) if version.report for name in version.partitions}
        if gone := had - {name for version in history.readable(store, kept) for name in version.partitions}:
            outdated = {name: own for name, own in models.items() if not own or not gone.isdisjoint(own.languages)}
            clean_models(lease, outdated, kept)
        trained_on = {version.number for version in models.values() if version}
        for version in history.readable(store, due):
            has_model = version.number in trained_on
            left = without_details(version) if version.number in spared else version.shorten(has_model)
            history.replace_version(lease.held_store, left)
    _delete_old_notes(lease, expired)


def _delete_old_notes(lease: Lease, expired: Collection[int]) -> None:
    """Delete the notes that expired versions no longer name."""
    notes = defaultdict(list)
    for path in reports_and_notes(lease.store):
        if (match := NOTES.fullmatch(path)) and int(match[1]) in expired:
            notes[int(match[1])].append(path)
    for version in history.readable(lease.store, notes):
        for path in set(notes[version.number]).difference(history.notes_of(lease.store, version.number)):
            lease.held_store.delete(path)
