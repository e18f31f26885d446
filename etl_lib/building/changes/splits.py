"""A partition's split rule, brought in line with its rows and with the rest of the dataset."""

from collections.abc import Iterable

import pyarrow as pa

from etl_lib.building.planning.carry import is_misjudged
from etl_lib.building.planning.splitting import (
    COLUMNS,
    Grouping,
    SplitConstraints,
    assign_splits,
    extended,
    group,
    mended_splits,
)
from etl_lib.catalog.version import SplitRule, Version
from etl_lib.checks.leaks import find_places
from etl_lib.checks.review import open_review
from etl_lib.columns.index import scan_index
from etl_lib.storage import Store


class Splitter:
    """Gives one partition's rows their splits. It replaces that partition's entry in `rules`, which has all of them."""

    def __init__(self, store: Store, base: Version, rules: dict[str, SplitRule], name: str, dated: bool) -> None:
        self._store, self._base, self._rules, self._name, self._dated = store, base, rules, name, dated
        self._mended: dict[int, str] = {}
        self._grouping: Grouping | None = None
        if is_misjudged(base) and name in base.partitions:
            stored = scan_index(store, base, [*COLUMNS, "split"], partitions=[name])
            grouping = group(stored, rules[name], base.partitions[name].root)
            self._mended = mended_splits(grouping)
            self._extend(grouping)

    def learn(self, listing: Iterable[pa.Table], root: str, is_cut: bool) -> None:
        """Take in all of the partition's rows, as its source has them now."""
        before = self._rules[self._name]
        self._extend(group(listing, before, root))
        if is_cut and self._rules[self._name].shared != before.shared:  # those speakers' pieces now go by recording
            self._extend(group(listing, self._rules[self._name], root))

    def splits(self, rows: pa.Table) -> pa.ChunkedArray:
        """Return each row's split. A stored row keeps its own, unless an earlier release gave it."""
        return assign_splits(rows, self._rules[self._name], self._grouping) if self._grouping else rows["split"]

    def _extend(self, grouping: Grouping) -> None:
        base, places = self._base, []
        if self._may_be_elsewhere(grouping) and all(part.keys for part in base.parts):
            with open_review(self._store, base, base) as review:
                places = find_places(review, self._name, grouping.groups, itself=not is_misjudged(base))
        found = {name: split for name, split, _ in places}
        kept = {name: split for name, split in self._mended.items() if split != "train" or name not in found}
        others = [name for name in base.partitions if name != self._name]
        around = SplitConstraints(
            splits=found | kept,
            settled=frozenset({*kept, *(name for name, _, is_settled in places if is_settled)}),
            shared=frozenset(speaker for name in others for speaker in self._rules[name].shared or ()),
            may_fill=not self._dated and not {"train"} < {split for name in others for split in self._filled_by(name)},
            is_new=self._name not in base.split_rules,
        )
        self._rules[self._name], self._grouping = extended(self._rules[self._name], grouping, around), grouping

    def _filled_by(self, name: str) -> set[str]:
        """Return the splits in which another partition has utterances, unless it has yet to be mended itself."""
        partition = self._base.partitions[name]
        if is_misjudged(self._base) and not partition.own_splits and self._rules[name].shared is None:
            return set()
        return {split for part in partition.parts for split, (records, _) in part.splits.items() if records}

    def _may_be_elsewhere(self, grouping: Grouping) -> bool:
        """Tell whether a group may be in another split than the rule draws. If not, no keys need be read."""
        if not len(drawn := grouping.drawn):
            return False
        if len(drawn) < len(grouping.groups) or not all(drawn["is_speaker"].to_pylist()):
            return True
        shares = self._rules[self._name].shares
        return any(part.any_own_split for part in self._base.parts) or any(
            rule.shares != shares or rule.shared or rule.placed or not rule.keeps_speakers_whole
            for name, rule in self._rules.items()
            if name != self._name
        )
