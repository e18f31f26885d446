"""Provides the public table: a row for each accepted utterance.

`table()`, `columns=`, filters and exports all read it here.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from etl_lib.catalog.history import reading
from etl_lib.catalog.version import Part, Version
from etl_lib.columns.index import accepted, read_index
from etl_lib.columns.table import PublicColumns
from etl_lib.errors import UsageError
from etl_lib.storage import Store

Names = str | Iterable[str] | None


def as_names(names: Names, argument: str) -> tuple[str, ...]:
    """Return one name or several, each once."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(f"{argument} is {names!r}. Give a name, or a list of names.")
    return tuple(dict.fromkeys(map(str, listed)))


def known_columns(version: Version, columns: Names) -> dict[str, str]:
    """Return the table's spelling of each name, or of all its columns for None.

    Case is ignored, as in filters: partitions may spell a column differently.
    """
    known = {name.casefold(): name for name in PublicColumns(version).schema.names}
    names = tuple(known.values()) if columns is None else as_names(columns, "columns")
    if unknown := [name for name in names if name.casefold() not in known]:
        raise UsageError(f"There is no column {unknown[0]!r}. The columns are {', '.join(known.values())}.")
    return {name: known[name.casefold()] for name in names}


def check_split(store: Store, version: Version, split: str) -> None:
    if split not in tuple(version.splits):
        raise UsageError(f"{store.root} has no split {split!r}. Its splits are {', '.join(version.splits)}.")


def matching_partitions(version: Version, patterns: Names) -> tuple[str, ...]:
    """Return the partitions that any of the patterns match. A pattern that matches none is a mistake."""
    found: set[str] = set()
    for pattern in as_names(patterns, "partitions"):
        if not (matches := [name for name in version.partitions if fnmatchcase(name, pattern)]):
            known = sorted(version.partitions)
            shown = known if len(known) <= 20 else [*known[:10], "...", *known[-10:]]
            noun = "partition that matches" if re.search(r"[*?\[]", pattern) else "partition"
            raise UsageError(f"The dataset has no {noun} {pattern!r}. Its partitions are {', '.join(shown)}.")
        found.update(matches)
    return tuple(sorted(found))


@dataclass(frozen=True)
class Rows:
    """Reads the accepted utterances of a split and of some partitions, sorted by partition and id.

    None stands for all.
    """

    store: Store
    version: Version
    split: str | None = None
    partitions: tuple[str, ...] | None = None  # exact names
    part: Part | None = None  # of the one partition

    def by_part(self) -> Iterator["Rows"]:
        """Yield the same rows in the same order, a part of the index at a time."""
        for name, partition in self.version.partitions.items():
            for part in partition.parts if self.partitions is None or name in self.partitions else ():
                yield replace(self, partitions=(name,), part=part)

    def _narrowed(self) -> Version:
        """Return the version, with no other part than the chosen one in the chosen partition."""
        if self.part is None:
            return self.version
        partitions = self.version.partitions
        own = {name: partitions[name].model_copy(update={"parts": (self.part,)}) for name in self.partitions or ()}
        return self.version.but(partitions=partitions | own)

    def read(self, columns: Sequence[str]) -> pa.Table:
        """Read any columns of the index. Every call gives the same rows."""
        wanted = list(dict.fromkeys([*columns, "reason"]))
        rows = read_index(self.store, self._narrowed(), wanted, partitions=self.partitions, split=self.split)
        return accepted(rows).select(columns)

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Return the same rows, with columns of the public table; by default, all."""
        public = PublicColumns(self.version)
        names = public.schema.names if columns is None else list(columns)
        rows = self.read([public.stored(name) for name in names if name != "findings"])
        if "findings" in names:
            from etl_lib.checks.lists import findings_of  # slow to import, like DuckDB

            with reading(self.store, self.version):
                marked = findings_of(self.store, self.version, self.read(["partition", "id_hash"]))
            rows = rows.add_column(names.index("findings"), "findings", marked)
        return rows.rename_columns(names) if names else rows  # renaming no columns would lose the number of rows

    def passing(self, where: str) -> np.ndarray:
        """Tell whether each row passes a filter."""
        from etl_lib.filters import parse_filter  # DuckDB is slow to import

        parsed = parse_filter(where, PublicColumns(self.version).schema)
        return parsed.mask(self.table(parsed.columns))
