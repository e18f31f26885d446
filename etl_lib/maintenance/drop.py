"""The drop command: a version without some partitions."""

from collections.abc import Collection

from etl_lib.catalog import history
from etl_lib.catalog.commit import commit_checked
from etl_lib.catalog.forgotten import Forgotten
from etl_lib.catalog.leases import hold
from etl_lib.catalog.version import Cause, Command, Version
from etl_lib.columns.parts import with_keys
from etl_lib.maintenance.forgetting.erasure import Erasure
from etl_lib.maintenance.forgetting.mentions import reviewed
from etl_lib.maintenance.sourceless import with_exclusions
from etl_lib.storage import Store


def drop(store: Store, names: Collection[str], command: Command = "drop") -> Version:
    """Publish the version. It shares no file with those partitions, so expiring the earlier ones erases them."""
    first, *others = sorted(names)
    action = f"{command} {first}" + (f" and {len(others):,} more" if others else "")
    with hold(store, "write") as lease:
        while True:
            base = history.read_version(store, history.stored_numbers(store).last)
            left = {name: partition for name, partition in base.partitions.items() if name not in names}
            annotations = {name: said for name, said in base.annotations.items() if name not in names}
            if (left, annotations) == (base.partitions, base.annotations):  # a rival has dropped them
                return base
            dropped = tuple(sorted({*base.dropped, *base.partitions.keys() - left.keys()}))
            header = base.number + 1, Cause(command=command), action
            draft = base.next(*header, partitions=left, dropped=dropped, annotations=annotations)
            draft = with_exclusions(store, base, draft).next(*header)
            # Packs and files of keys can hold several partitions. Those are written again with only what is in use.
            erasure = Erasure(store, Forgotten())
            erasure.scan(draft)
            version = reviewed(store, erasure.erase(draft), with_keys(store, base), base)
            if commit_checked(lease, version, base.files):
                return Version.of(version)
