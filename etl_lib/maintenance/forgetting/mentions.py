"""Taking forgotten names and words out of what only mentions them: notes and reports."""

import html
import re
from collections.abc import Collection, Iterable

from etl_lib.arrow import among, counts
from etl_lib.catalog.forgotten import EVERYWHERE, Forgotten, Kind, canonical
from etl_lib.catalog.version import FORMAT, Draft, Snapshot, Version
from etl_lib.checks.review import open_review
from etl_lib.checks.tally import tally
from etl_lib.checks.warnings import find_warnings
from etl_lib.maintenance.forgetting.hypotheses import hypotheses_paths
from etl_lib.maintenance.forgetting.scanning import judged_rows
from etl_lib.maintenance.own_files import model_names, reports_and_notes
from etl_lib.report.figures import gather
from etl_lib.report.page import write_report
from etl_lib.settings.dataset import Excluded
from etl_lib.storage import Store

_KINDS: tuple[Kind, ...] = ("ids", "speakers")
_REMOVED = "Its version has expired, and the details have gone with it."


def _kind(field: str) -> Kind:
    return "ids" if field.endswith("ids") else "speakers"


def _is_forgotten(listed: Forgotten, kind: Kind, partition: str, name: str) -> bool:
    """Tell whether the list covers an exclusion. A speaker's for all partitions needs an entry for all of them."""
    return listed.has(kind, name, partition if partition or kind == "speakers" else None)


def excluded_names(version: Version, listed: Forgotten) -> set[str]:
    """Return the forgotten names that stand in either of its lists of exclusions."""
    exclude = version.settings.exclude
    return {name for kind in _KINDS for _, name in exclude.entries(kind) if listed.has(kind, name)}


def still_in_use(store: Store, kept: Iterable[int], listed: Forgotten, names: Collection[str]) -> set[str]:
    """Return those of the names that a row which stays has as its id or its speaker, or is cut from."""
    found = set[str]()
    for rows, gone in judged_rows(store, kept, listed, ["cut_from"]) if names else ():
        for column in ("id", "speaker", "cut_from"):
            found.update(counts(rows[column].filter(among(rows[column], names) & ~gone)))
    return found


def with_excluded_ids(store: Store, kept: Iterable[int], listed: Forgotten, current: Version) -> Forgotten:
    """Add the forgotten ids that leave the lists of exclusions, so that they stay out whatever their audio."""
    exclude = current.settings.exclude
    entries = [(partition, name) for partition, names in exclude.by_command.ids.items() for name in names]
    entries += [(EVERYWHERE, name) for name in exclude.ids]
    leaving = [(partition, name) for partition, name in entries if _is_forgotten(listed, "ids", partition, name)]
    in_use = still_in_use(store, kept, listed, {name for _, name in leaving})
    return listed.adding(
        ("ids", partition, listed.name_hash(name)) for partition, name in leaving if name not in in_use
    )


def without_names(version: Version, listed: Forgotten, in_use: Collection[str]) -> Version:
    """Return the version with no forgotten name in its notices, nor in its exclusions unless it is still `in_use`."""
    exclude = version.settings.exclude

    def less(kind: Kind, partition: str, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in in_use or not _is_forgotten(listed, kind, partition, name))

    lists = {
        field: {key: left for key, names in own.items() if (left := less(_kind(field), key, names))}
        for field, own in exclude.by_command
    }
    changes: dict[str, object] = {kind: less(kind, EVERYWHERE, getattr(exclude, kind)) for kind in _KINDS}
    exclude = exclude.model_copy(update=changes | {"by_command": Excluded.model_validate(lists)})
    partitions = {
        name: partition.model_copy(update={"notices": listed.redacted(partition.notices)})
        for name, partition in version.partitions.items()
    }
    return version.but(settings=version.settings.model_copy(update={"exclude": exclude}), partitions=partitions)


def without_details(version: Version) -> Version:
    """Remove the warnings' details, the notices and the report. With its rows gone, nothing tells whom they show."""
    findings = tuple(finding.model_copy(update={"message": _REMOVED, "worst": ()}) for finding in version.findings)
    partitions = {name: partition.model_copy(update={"notices": ()}) for name, partition in version.partitions.items()}
    return version.but(format=FORMAT, findings=findings, partitions=partitions, report=None)


def reviewed(store: Store, version: Snapshot, base: Snapshot, previous: Version) -> Draft:
    """Give a version the counts, warnings and report that its rows now give. An old one is its own `base`.

    An old version keeps its record of changes, and gains no warning that it did not have.
    """
    with open_review(store, version, base) as review:
        tally(review)
        find_warnings(review)
        splits = {
            name: split.model_copy(update={"shards": version.splits[name].shards})
            for name, split in review.draft.splits.items()
        }
        review.draft = review.draft.but(splits=splits)
        if base is version:
            was_new = {finding.check: finding.new for finding in version.findings}
            findings = (finding for finding in review.draft.findings if finding.check in was_new)
            own = {name: getattr(version, name) for name in ("changes", "skipped", "memory")}
            review.draft = review.draft.but(
                findings=tuple(finding.model_copy(update={"new": was_new[finding.check]}) for finding in findings),
                **own,
            )
        return review.draft.but(report=write_report(store, review.draft, previous, gather(review)))


def mentioned(store: Store, names: Collection[str]) -> set[str]:
    """Return those of the names that some report, note or hypothesis has, though no row does."""
    if not names:
        return set()
    found, models = set[str](), model_names(store)
    for path in (*reports_and_notes(store), *(path for model in models for path in hypotheses_paths(store, model))):
        text = canonical(html.unescape(re.sub(r"base64,[\w+/=]+", "", store.read(path).decode(errors="replace"))))
        for name in names:
            if (plain := canonical(name)) in text and re.search(rf"(?<!\w){re.escape(plain)}(?!\w)", text):
                found.add(name)
    return found
