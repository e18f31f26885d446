"""The table that users see and filter: which columns it has, and where the index keeps each."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, equals, with_columns
from etl_lib.catalog.version import Contents, Snapshot
from etl_lib.columns.index import INDEX
from etl_lib.columns.registry import FUNCTIONS, MAKERS
from etl_lib.schema import added
from etl_lib.schema.kept import free_names, spellings, stored_name
from etl_lib.schema.rows import PUBLIC_COLUMNS, UNLABELLED


class PublicColumns:
    """The product's own columns come first, then those kept from the sources, and then the added ones."""

    def __init__(self, version: Contents, kept: Iterable[str] | None = None) -> None:
        """`kept` are the sources' columns, which only a whole version knows."""
        spelled = spellings(version.columns if kept is None and isinstance(version, Snapshot) else kept or ())
        # A dataset may have kept a column before a release computed one of that name. The user's stays.
        computed = (name for function in FUNCTIONS for name in function.public if stored_name(name) not in spelled)
        own = {
            name: INDEX.field(name) if name in INDEX.names else pa.field(name, TEXT)
            for name in (*PUBLIC_COLUMNS, *computed)
        }
        names = free_names(list(spelled.values()), own)
        self._fields = own | {name: pa.field(stored, TEXT) for name, stored in zip(names, spelled, strict=True)}
        self._fields |= version.added_columns
        self._version = version
        self.schema = pa.schema([(name, field.type) for name, field in self._fields.items()])

    def stored(self, name: str) -> str:
        """Return the index's name for a column of the table."""
        return self._field(name).name

    def _field(self, name: str) -> pa.Field:
        return self._fields.get(name) or pa.field(stored_name(name), TEXT)

    def spelling(self, name: str) -> str | None:
        """Return the table's name for a column that is given in any case, or None if it has no such column."""
        return next((known for known in self._fields if known.casefold() == name.casefold()), None)

    def is_computed(self, name: str) -> bool:
        may_be_gained = any(function.outputs is None for function in self._version.functions.values())
        is_added = name in self._version.added_columns or (may_be_gained and name not in self._fields)
        return self.stored(name) in MAKERS or is_added

    def cells(self, rows: pa.Table, names: Iterable[str], own: Sequence[str] = ()) -> pa.Table:
        """Return these columns of a part, whose partition has the kept columns `own`. What is not known is null.

        Otherwise `seconds < 1` would match every missing file. A first column with no name gives the table its length.
        """
        unstored = {name: "" for name in map(stored_name, own) if name not in rows.column_names}
        names, rows = list(names), with_columns(rows, **unstored)
        rows = added.as_shown(rows) if added.SHOWN.keys() & set(names) else rows
        return pa.table({"": rows["id"]} | {name: _known(rows, self._field(name)) for name in names})

    def needed_for(self, names: Iterable[str]) -> set[str]:
        """Return the columns of the index that `cells` reads for these."""
        stored = {making for name in map(self.stored, names) for making in added.SHOWN.get(name, [name])}
        return stored | {output for name in stored & MAKERS.keys() for output in MAKERS[name].outputs.names}

    def is_not_meant(self, rows: pa.Table, name: str) -> np.ndarray:
        """Tell for which rows a column is null because its function's `where` leaves the row out."""
        found = np.zeros(len(rows), bool)
        for own, function in self._version.functions.items():
            # Until a function has had a row, any unknown column may be one of its own.
            is_its_own = name not in self._fields if function.outputs is None else name in function.outputs
            if is_its_own and added.stamp_column(own) in rows.column_names:
                found |= equals(rows[added.stamp_column(own)], pa.scalar(added.NOT_MEANT, pa.uint64()))
        return found


def _known(rows: pa.Table, field: pa.Field) -> pa.ChunkedArray:
    if field.name not in rows.column_names or rows[field.name].null_count == len(rows):
        return pa.chunked_array([pa.nulls(len(rows), field.type)])
    cells = rows[field.name].cast(field.type, safe=False)
    if field.name not in MAKERS:
        return cells
    # An unlabelled row is known to have no text and no tokens.
    is_textless = (
        field.name in ("text", "tokens") and "split" in rows.column_names and equals(rows["split"], UNLABELLED)
    )
    return pc.if_else(MAKERS[field.name].is_missing(rows) & ~np.asarray(is_textless), None, cells)
