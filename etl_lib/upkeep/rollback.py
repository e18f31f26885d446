"""Making an earlier version current again, as a new version."""

from typing import Any

from etl_lib.catalog import history
from etl_lib.catalog.files import unique_name
from etl_lib.catalog.forgotten import UNFINISHED, read_forgotten
from etl_lib.catalog.verify import find_damage
from etl_lib.catalog.version import Changes, Version
from etl_lib.checks.findings import with_news
from etl_lib.checks.review import open_review
from etl_lib.checks.tally import tally
from etl_lib.checks.warnings import find_warnings
from etl_lib.errors import DataError, UsageError
from etl_lib.repack.upgrade import with_keys
from etl_lib.report.evidence import Evidence, gather_evidence
from etl_lib.report.figures import Figures, gather
from etl_lib.report.page import write_report
from etl_lib.runtime.commit import commit_checked
from etl_lib.runtime.leases import hold
from etl_lib.storage import Store
from etl_lib.upkeep.sourceless import with_exclusions


def rollback(store: Store, number: int) -> Version:
    """Tokenizers and split rules stay the newest, so that no id changes its meaning and no utterance its split.

    So does the exclude command's list.
    """
    history.open_version(store, number)
    with hold(store, "write") as lease:
        target = history.open_version(store, number)  # again: it may have expired while the lease waited
        if damage := find_damage(store, target):
            raise DataError("\n".join([*damage.values(), f"Version {number} is not whole, so nothing was published."]))
        while True:
            history.mend(store, traces := history.find_traces(store))
            if traces.last == number:
                raise UsageError(f"Version {number} is the current one. Name an earlier one.")
            current = history.newest_sound(store, traces.last)
            newest: dict[str, Any] = {"tokenizers": current.tokenizers, "split_rules": current.split_rules}
            if not read_forgotten(store, traces.forgotten, current).finished:
                raise UsageError(f"{UNFINISHED} Until then a rollback could bring back what it erases.")
            newest["forgotten"] = current.forgotten
            newest["settings"] = target.settings.excluding(current.settings.exclude.by_command)
            header = traces.last + 1, unique_name(), f"rollback to {number}"
            if newest["settings"] == target.settings:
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
            stale = [each.model_copy(update={"new": False}) for each in version.findings]
            version = version.but(changes=changes, findings=with_news(stale, current))
            figures = figures.model_copy(update={"evidence": _evidence(store, version)})
            version = version.but(report=write_report(store, version, current, figures))
            if commit_checked(lease, version, current.files):
                return version


def _review(store: Store, version: Version, before: Version) -> tuple[Changes, Figures]:
    with open_review(store, version, before) as review:
        tally(review)
        return review.draft.changes, gather(review)


def _evidence(store: Store, version: Version) -> dict[str, list[Evidence]]:
    """The findings stay those of the earlier version. Its checks run again only to find their rows."""
    if not version.findings:
        return {}
    with open_review(store, version, version) as review:
        find_warnings(review)
        review.draft = version
        return gather_evidence(review)


def no_longer_excluded(store: Store, published: Version) -> dict[str, list[str]]:
    """The names that the version before excluded and this one does not, by the key in `exclude` that held them."""
    before, after = history.newest_sound(store, published.number - 1).settings.exclude, published.settings.exclude
    still = {key: {*getattr(after, key), *getattr(after.by_command, key).get("", ())} for key in ("ids", "speakers")}
    return {key: sorted(back) for key in still if (back := set(getattr(before, key)) - still[key])}


def rule_given_up(store: Store, published: Version) -> str | None:
    """The `exclude.where` of the version before, if this one has another."""
    rule = history.newest_sound(store, published.number - 1).settings.exclude.where
    return rule if rule != published.settings.exclude.where else None
