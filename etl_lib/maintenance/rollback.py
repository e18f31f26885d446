"""Making an earlier version current again, as a new version."""

from typing import Any

from etl_lib.building.planning.carry import is_misjudged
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
from etl_lib.maintenance.sourceless import with_exclusions
from etl_lib.report.evidence import Evidence, gather_evidence
from etl_lib.report.figures import Figures, gather
from etl_lib.report.page import write_report
from etl_lib.storage import Store


def rollback(store: Store, number: int) -> Version:
    """Tokenizers and split rules stay the newest, so that no id changes its meaning and no utterance its split.

    What the current version excludes or redacts stays out too.
    """
    history.open_version(store, number)
    with hold(store, "write") as lease:
        target = history.open_version(store, number)  # again: it may have expired while the lease waited
        if damage := find_damage(store, target):
            raise DataError("\n".join([*damage.values(), f"Version {number} is not whole, so nothing was published."]))
        while True:
            history.mend(store, known_numbers := history.stored_numbers(store))
            if known_numbers.last == number:
                raise UsageError(f"Version {number} is the current one. Name an earlier one.")
            current = history.newest_sound(store, known_numbers.last)
            newest: dict[str, Any] = {"tokenizers": current.tokenizers, "split_rules": current.split_rules}
            if not read_forgotten(store, known_numbers.forgotten, current).finished:
                raise UsageError(f"{UNFINISHED} Until then a rollback could bring back what it erases.")
            newest["forgotten"] = current.forgotten
            newest["settings"] = target.settings.keeping_out(current.settings)
            header = known_numbers.last + 1, Cause(command="rollback"), f"rollback to {number}"
            if newest["settings"] == target.settings and not is_misjudged(target):
                version = (target := with_keys(store, target)).next(*header, **newest)
            else:
                stored = history.read_version(store, number)  # as the steps will read it
                version = with_exclusions(store, stored, stored.next(*header, **newest))
                newest["tokenizers"] = current.tokenizers | {version.tokenizer: version.tokenizer_state}
                version = version.next(*header, **newest)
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


def _review(store: Store, version: Draft, before: Snapshot) -> tuple[Changes, Figures]:
    with open_review(store, version, before) as review:
        tally(review)
        return review.draft.changes, gather(review)


def _evidence(store: Store, version: Draft) -> dict[str, list[Evidence]]:
    """The findings stay those of the earlier version. Its checks run again only to find their rows."""
    if not version.findings:
        return {}
    with open_review(store, version, version) as review:
        find_warnings(review)
        review.draft = version
        return gather_evidence(review)
