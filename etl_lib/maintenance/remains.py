"""Clearing what tells of expired versions' utterances beside their data: reports, warnings, and what models keep."""

from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise

from etl_lib.catalog import history
from etl_lib.catalog.forgotten import Forgotten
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
    """See to each expired version that still names a report. It stops naming one last, so this can be cut short."""
    from etl_lib.maintenance.forgetting.mentions import (
        without_details,  # `show` needs this module, and none of what that imports
    )

    store = lease.store
    expired = history.expired_numbers(store).intersection(history.version_numbers(store))
    numbers = [head.number for head in history.heads(store, sorted(expired)) if head.report]
    if numbers:
        left = {name for version in history.readable(store, kept) for name in version.partitions}
        if any(version.partitions.keys() - left for version in history.readable(store, numbers)):
            _clean_models(lease, kept, left)
    for version in history.readable(store, numbers):
        history.replace_version(lease.held_store, without_details(version))
    _delete_old_notes(lease, expired, numbers)


def _delete_old_notes(lease: Lease, expired: Collection[int], rewritten: Collection[int]) -> None:
    """Delete the notes that expired versions no longer name. More than two files show a run that was cut short."""
    notes = defaultdict(list)
    for path in reports_and_notes(lease.store):
        if (match := NOTES.fullmatch(path)) and int(match[1]) in expired:
            notes[int(match[1])].append(path)
    numbers = [number for number, paths in notes.items() if number in rewritten or len(paths) > 2]
    for version in history.readable(lease.store, numbers):
        for path in set(notes[version.number]).difference(history.notes_of(lease.store, version.number)):
            lease.held_store.delete(path)


def _clean_models(lease: Lease, kept: Collection[int], left: set[str]) -> None:
    """Clean the models that may have learnt from other partitions than those that are `left` in the kept versions."""
    from etl_lib.maintenance.forgetting.hypotheses import cleaned_hypotheses
    from etl_lib.maintenance.forgetting.learnt import find_models, learn_again

    store = lease.store
    outdated = {name: own for name, own in find_models(store).items() if not own or own.partitions.keys() - left}
    for path, content in cleaned_hypotheses(store, outdated, kept, Forgotten()):
        lease.held_store.write(path, content)
    learn_again(lease, outdated, history.read_version(store))
