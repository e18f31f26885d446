"""What a run changes, apart from the version that it started from, so that it can be laid on a later one."""

from typing import Self

from pydantic import BaseModel

from etl_lib.building.planning.carry import outdates_every_part
from etl_lib.catalog.version import FORMAT, Partition, Version


class Change(BaseModel, frozen=True):
    draft: Version  # with only the partitions that it altered and the packs that it extracted, and no shards
    removed: frozenset[str]  # partitions

    @classmethod
    def between(cls, base: Version, draft: Version) -> Self:
        altered = {
            name: each for name, each in draft.partitions.items() if _state(each) != _state(base.partitions.get(name))
        }
        own = draft.but(
            partitions=altered,
            split_rules={name: draft.split_rules[name] for name in altered},
            splits={name: split.model_copy(update={"shards": ()}) for name, split in draft.splits.items()},
            listener=None if draft.listener == base.listener else draft.listener,
            tokenizers={key: state for key, state in draft.tokenizers.items() if key == draft.tokenizer},
        )
        return cls(draft=own, removed=frozenset(base.partitions.keys() - draft.partitions.keys()))

    def onto(self, base: Version) -> Version:
        """The draft that follows `base`. Its figures and findings are still those of the last review."""
        others = {name: each for name, each in base.partitions.items() if name not in self.removed}
        longer = {
            key: state
            for key, state in self.draft.tokenizers.items()
            if key not in base.tokenizers or len(state.vocabulary) > len(base.tokenizers[key].vocabulary)
        }
        partitions = dict(sorted((others | self.draft.partitions).items()))
        return self.draft.but(
            number=max(self.draft.number, base.number + 1),
            partitions=partitions,
            dropped=tuple(sorted({*base.dropped, *self.draft.dropped} - partitions.keys())),
            split_rules=base.split_rules | self.draft.split_rules,
            tokenizers=base.tokenizers | longer,
            listener=self.draft.listener or base.listener,
        )

    def fits(self, base: Version, current: Version) -> bool:
        """Whether this change, planned on `base`, is right for `current` too, which rivals have published since."""
        draft, touched = self.draft, {*self.draft.partitions, *self.removed}
        ours, theirs = draft.tokenizer_state, current.tokenizer_state
        return (
            current.format == FORMAT
            and current.settings == draft.settings
            and current.forgotten == draft.forgotten
            and not outdates_every_part(current, draft)
            and all(_state(base.partitions.get(name)) == _state(current.partitions.get(name)) for name in touched)
            and all(current.split_rules.get(name, rule) == rule for name, rule in draft.split_rules.items())
            and ours.model == theirs.model
            and all(mine == other for mine, other in zip(ours.vocabulary, theirs.vocabulary, strict=False))
        )


def _state(partition: Partition | None) -> object:
    """All of it but where its keys lie, which any run's merge may alter."""
    return partition and (
        partition.source,
        partition.settings,
        partition.manifest,
        partition.notices,
        [each.id for each in partition.parts],
    )
