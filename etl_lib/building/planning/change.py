"""What a run changes, apart from the version that it started from, so that it can be laid on a later one."""

from typing import Self

from etl_lib.building.planning.carry import outdates_every_part
from etl_lib.catalog.version import FORMAT, Contents, Draft, Partition, Snapshot, Version


class Change(Contents, frozen=True):
    """Its `partitions` are only those that it alters, its `packs` those that it has extracted, and it has no shards."""

    removed: frozenset[str]  # partitions

    @classmethod
    def between(cls, base: Snapshot, draft: Draft) -> Self:
        altered = {
            name: partition
            for name, partition in draft.partitions.items()
            if _state(partition) != _state(base.partitions.get(name))
        }
        return cls.of(
            draft,
            partitions=altered,
            removed=frozenset(base.partitions.keys() - draft.partitions.keys()),
            split_rules={name: draft.split_rules[name] for name in altered},
            splits={name: split.model_copy(update={"shards": ()}) for name, split in draft.splits.items()},
            models={name: model for name, model in draft.models.items() if model != base.models.get(name)},
            tokenizers={key: state for key, state in draft.tokenizers.items() if key == draft.tokenizer},
        )

    def onto(self, base: Version) -> Draft:
        """Make the draft that follows `base`. Its figures and findings are still those of the last review."""
        others = {name: partition for name, partition in base.partitions.items() if name not in self.removed}
        longer = {
            key: state
            for key, state in self.tokenizers.items()
            if key not in base.tokenizers or len(state.vocabulary) >= len(base.tokenizers[key].vocabulary)
        }
        partitions = dict(sorted((others | self.partitions).items()))
        return Draft.of(
            self,
            number=max(self.number, base.number + 1),
            partitions=partitions,
            dropped=tuple(sorted({*base.dropped, *self.dropped} - partitions.keys())),
            split_rules=base.split_rules | self.split_rules,
            tokenizers=base.tokenizers | longer,
            models=base.models | self.models,
        )

    def fits(self, base: Version, current: Version) -> bool:
        """Tell whether this change, planned on `base`, is right for `current` too, which a rival has published."""
        touched, ours, theirs = {*self.partitions, *self.removed}, self.tokenizer_state, current.tokenizer_state
        return (
            current.format == FORMAT
            and current.settings == self.settings
            and (current.functions, current.annotations) == (self.functions, base.annotations)
            and current.forgotten == self.forgotten
            and not outdates_every_part(current, self)
            and all(_state(base.partitions.get(name)) == _state(current.partitions.get(name)) for name in touched)
            and all(current.split_rules.get(name, rule) == rule for name, rule in self.split_rules.items())
            and ours.model == theirs.model
            and all(mine == other for mine, other in zip(ours.vocabulary, theirs.vocabulary, strict=False))
        )


def _state(partition: Partition | None) -> object:
    """Return what identifies a partition's state. Its keys files are left out, since any run may merge those."""
    return partition and (
        partition.source,
        partition.settings,
        partition.manifest,
        partition.notices,
        [part.id for part in partition.parts],
    )
