"""`exclude.*`, and the exclude command's list."""

from typing import Self

from pydantic import BaseModel, Field

from etl_lib.settings.base import Names, Section

EXCLUDE_KEYS = ("ids", "speakers", "where")

ByPartition = dict[str, tuple[str, ...]]


class Excluded(BaseModel, frozen=True):
    """This is the exclude command's list. The names are by partition, and those under "" are for every partition."""

    ids: ByPartition = {}
    speakers: ByPartition = {}
    # Names that are listed for every partition, under each partition for which that was undone.
    undone_ids: ByPartition = {}
    undone_speakers: ByPartition = {}

    def names(self, kind: str, partition: str) -> set[str]:
        """Return the `ids` or `speakers` that are excluded in a partition."""
        listed, undone = getattr(self, kind), getattr(self, f"undone_{kind}")
        return {*listed.get("", ())}.difference(undone.get(partition, ())).union(listed.get(partition, ()))


class ExcludeSettings(Section):
    ids: Names = ()
    """Reject the utterances with these ids, in every partition."""

    speakers: Names = ()
    """Reject these speakers' utterances, in every partition."""

    where: str | None = None
    """Reject the rows that pass this [filter](filters.md), in this build and all later ones."""

    # No key sets these two, and no summary shows them. The list is here since it acts on rows as `ids` does.
    by_command: Excluded = Field(Excluded(), exclude_if=lambda listed: listed == Excluded())
    # For each key that keeps something out, the settings files that have given its present value; see replacing.py.
    given_by: dict[str, tuple[str, ...]] = Field({}, exclude_if=lambda givers: not givers)

    def entries(self, kind: str) -> set[tuple[str, str]]:
        """Return the `ids` or `speakers` of all lists, each with the place in which it stands there."""
        lists = {field: names for field, names in self.by_command if field.endswith(kind)}
        listed = {(f"{field} {key}", name) for field in lists for key, names in lists[field].items() for name in names}
        return listed | {("the settings", name) for name in getattr(self, kind)}

    def and_also(self, older: Self) -> Self:
        """Return these, and what the settings of an older version exclude. The command's list stays as it is."""
        lists = {kind: tuple(dict.fromkeys((*getattr(self, kind), *getattr(older, kind)))) for kind in EXCLUDE_KEYS[:2]}
        where = self.where or older.where
        if where and older.where and older.where not in where:
            ends = ("\n" * ("--" in rule) for rule in (where, older.where))  # a comment would swallow the bracket
            where = "({2}{0}) or ({3}{1})".format(*ends, where, older.where)
        return self.model_copy(update=lists | {"where": where})
