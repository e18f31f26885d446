"""Making an earlier version current again, as a new version."""

import logging
from contextlib import suppress
from typing import Any

from etl_lib.building.planning.carry import is_misjudged
from etl_lib.building.steps.compute import Given
from etl_lib.catalog import history
from etl_lib.catalog.commit import commit_checked
from etl_lib.catalog.forgotten import UNFINISHED, read_forgotten
from etl_lib.catalog.leases import hold
from etl_lib.catalog.verify import find_damage
from etl_lib.catalog.version import Cause, Changes, Draft, Snapshot, Version
from etl_lib.checks.findings import with_news
from etl_lib.checks.review import open_review
from etl_lib.checks.tally import tally
from etl_lib.checks.warnings import find_warnings
from etl_lib.columns.parts import with_keys
from etl_lib.errors import DataError, UsageError
from etl_lib.maintenance.exclude import with_names
from etl_lib.maintenance.names import Name
from etl_lib.maintenance.sourceless import with_exclusions
from etl_lib.report.evidence import Evidence, gather_evidence
from etl_lib.report.figures import Figures, gather
from etl_lib.report.page import write_report
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store
from etl_lib.wording import plural

log = logging.getLogger(__name__)

_RETURNING = (
    "exclude.where now excludes %s whose cells in version %d it does not match. They stay out, on the list that "
    "`speech-etl exclude --list` prints. `exclude --undo` takes them off it."
)


def rollback(store: Store, number: int, given: Given | None = None) -> Version:
    """Publish an earlier version again, with the newest tokenizers and split rules, so that no id or split moves.

    What the current version excludes or redacts stays out too.
    """
    history.open_version(store, number)
    with hold(store, "write") as lease:
        target = history.open_version(store, number)  # again: it may have expired while the lease waited
        damage = find_damage(store, target)
        if target.counts and damage.pop(target.counts.path, None):  # the next run counts again
            target = target.but(counts=None)
        if damage:
            raise DataError("\n".join([*damage.values(), f"Version {number} is not whole, so nothing was published."]))
        while True:
            history.mend(store, known_numbers := history.stored_numbers(store))
            if known_numbers.last == number:
                raise UsageError(f"Version {number} is the current one. Name an earlier one.")
            current = history.newest_sound(store, known_numbers.last)
            if not read_forgotten(store, known_numbers.forgotten, current).finished:
                raise UsageError(f"{UNFINISHED} Until then a rollback could bring back what it erases.")
            settings = target.settings.keeping_out(current.settings)
            version = _as_draft(store, target, current, known_numbers.last + 1, settings, given)
            if returning := _returning(store, version, current):
                log.warning(_RETURNING, plural(len(returning), "utterance"), number)
                settings = settings.excluding(with_names(returning, settings.exclude.by_command))
                version = _as_draft(store, target, current, known_numbers.last + 1, settings, given)
            try:
                changes, figures = _review(store, version, with_keys(store, current))
            except DataError:  # a damaged version is a reason to roll back, and must not prevent it
                changes, figures = _review(store, version, version)
            stale = [finding.model_copy(update={"new": False}) for finding in version.findings]
            version = version.but(changes=changes, findings=with_news(stale, current))
            figures = figures.model_copy(update={"evidence": _evidence(store, version)})
            version = version.but(report=write_report(store, version, current, figures))
            if commit_checked(lease, version, current.files):
                return Version.of(version)


def _as_draft(
    store: Store, target: Version, current: Version, number: int, settings: DatasetSettings, given: Given | None
) -> Draft:
    header = number, Cause(command="rollback"), f"rollback to {target.number}"
    newest: dict[str, Any] = {name: getattr(current, name) for name in ("tokenizers", "split_rules", "forgotten")}
    returning = {name: said for name, said in target.annotations.items() if name in current.dropped}
    newest["annotations"] = returning | current.annotations
    if (settings, newest["annotations"]) == (target.settings, target.annotations) and not is_misjudged(target):
        return with_keys(store, target).next(*header, **newest)
    draft = with_exclusions(store, target, target.next(*header, settings=settings, **newest), given)
    newest["tokenizers"] = current.tokenizers | {draft.tokenizer: draft.tokenizer_state}
    newest["annotations"] = draft.annotations
    return draft.next(*header, settings=settings, **newest)


def _returning(store: Store, draft: Draft, current: Version) -> list[Name]:
    """Find the rows that the current version excludes and the draft accepts, as when consent was withdrawn since."""
    query = "select part, row from replaced semi join rows using (partition, id_hash) where reason = 'excluded'"
    if current.settings.exclude.where:
        with suppress(DataError), open_review(store, draft, with_keys(store, current)) as review:
            return [Name("ids", row["id"], row["partition"]) for row in review.examples(query)]
    return []


def _review(store: Store, version: Draft, before: Snapshot) -> tuple[Changes, Figures]:
    with open_review(store, version, before) as review:
        tally(review)
        return review.draft.changes, gather(review)


def _evidence(store: Store, version: Draft) -> dict[str, list[Evidence]]:
    """Run the checks again, only to find the findings' rows. The findings stay those of the earlier version."""
    if not version.findings:
        return {}
    with open_review(store, version, version) as review:
        find_warnings(review)
        review.draft = version
        return gather_evidence(review)
