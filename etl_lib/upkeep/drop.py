"""The drop command: a version without some partitions."""

from collections.abc import Collection

from etl_lib.catalog.version import Version
from etl_lib.runtime.run import Outcome
from etl_lib.storage import Store
from etl_lib.upkeep.sourceless import publish_edit


def drop(store: Store, names: Collection[str]) -> Outcome:
    def without(base: Version) -> Version:
        left = {name: each for name, each in base.partitions.items() if name not in names}
        return base.but(partitions=left, dropped=tuple(sorted({*base.dropped, *base.partitions.keys() - left.keys()})))

    first, *others = sorted(names)
    return publish_edit(store, f"drop {first}" + (f" and {len(others):,} more" if others else ""), without)
