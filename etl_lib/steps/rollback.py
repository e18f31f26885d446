"""Making an earlier version current again, as a new version."""

from etl_lib.catalog import history
from etl_lib.catalog.diff import COLUMNS, compare
from etl_lib.catalog.files import unique_name
from etl_lib.catalog.index import read_index
from etl_lib.catalog.leases import hold
from etl_lib.catalog.verify import find_damage
from etl_lib.catalog.version import Changes, Version
from etl_lib.errors import DataError, UsageError
from etl_lib.report.page import write_report
from etl_lib.steps.publish import commit_checked
from etl_lib.storage import Store


def rollback(store: Store, number: int) -> Version:
    """Tokenizers and split rules stay the newest, so that no id changes its meaning and no utterance its split."""
    history.open_version(store, number)
    with hold(store, "write") as lease:
        target = history.open_version(store, number)  # again: it may have expired while the lease waited
        if damage := find_damage(store, target):
            raise DataError("\n".join([*damage.values(), f"Version {number} is not whole, so nothing was published."]))
        index = read_index(store, target)
        while True:
            history.mend(store, traces := history.find_traces(store))
            last = traces.last
            current = history.newest_sound(store, last)
            if last == number:
                raise UsageError(f"Version {number} is the current one. Name an earlier one.")
            try:
                changes = compare(read_index(store, current, COLUMNS), index).changes
            except DataError:  # a damaged index is a reason to roll back, and must not prevent it
                changes = Changes()
            newest = {"tokenizers": current.tokenizers, "split_rules": current.split_rules, "changes": changes}
            version = target.next(last + 1, unique_name(), f"rollback to {number}", **newest)
            version = version.model_copy(update={"report": write_report(store, version, index)})
            if commit_checked(lease, version, current.files):
                return version


def no_longer_excluded(store: Store, published: Version) -> dict[str, list[str]]:
    """The names that the version before excluded and this one does not, by the key in `exclude` that held them."""
    before, after = history.newest_sound(store, published.number - 1).settings.exclude, published.settings.exclude
    return {key: sorted(back) for key, names in before if (back := set(names) - set(getattr(after, key)))}
