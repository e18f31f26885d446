"""The table that users see and filter: which columns it has, and where the index keeps each."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT
from etl_lib.columns.index import INDEX
from etl_lib.columns.registry import FUNCTIONS, MAKERS
from etl_lib.schema.kept import spellings, stored_name
from etl_lib.schema.rows import PUBLIC_COLUMNS


class PublicColumns:
    """The product's own columns come first, and then those that were kept from the sources."""

    def __init__(self, kept: Iterable[str]) -> None:
        spelled = spellings(kept)
        # A dataset may have kept a column before a release computed one of that name. The user's stays.
        computed = (name for function in FUNCTIONS for name in function.public if stored_name(name) not in spelled)
        self._own = dict.fromkeys((*PUBLIC_COLUMNS, *computed))
        own = (INDEX.field(name) if name in INDEX.names else (name, TEXT) for name in self._own)
        self.schema = pa.schema([*own, *((name, TEXT) for name in spelled.values())])

    def stored(self, name: str) -> str:
        """Return the index's name for a column of the table."""
        return name if name in self._own else stored_name(name)

    def is_computed(self, name: str) -> bool:
        return self.stored(name) in MAKERS

    def known_cells(self, rows: pa.Table, name: str) -> pa.ChunkedArray:
        """Return a column, with nulls where it was never computed. Else `seconds < 1` would match a missing file."""
        if (stored := self.stored(name)) not in rows.column_names:
            return pa.chunked_array([pa.nulls(len(rows), INDEX.field(stored).type if stored in INDEX.names else TEXT)])
        return pc.if_else(MAKERS[stored].is_missing(rows), None, rows[stored]) if stored in MAKERS else rows[stored]

    def needed_for(self, names: Iterable[str]) -> set[str]:
        """Return the columns of the index that `known_cells` reads for these."""
        stored = set(map(self.stored, names))
        return stored | {output for name in stored & MAKERS.keys() for output in MAKERS[name].outputs.names}
