"""Where a partition's rows are cut into parts.

The ids themselves choose the cuts, by their hashes. So an edit leaves the other parts as they were, and no version has
to store an id to know where a part begins.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import equals

PART_ROWS = 100_000  # the most; the least is a third of that, and the mean about half


def cut_into_parts(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the same rows, which are sorted by `id` and have an `id_hash`, a part at a time."""
    waiting: pa.Table | None = None
    for table in tables:
        waiting = table if waiting is None else pa.concat_tables([waiting, table])
        while cut := _first_cut(waiting):
            yield waiting[:cut]
            waiting = waiting[cut:]
    if waiting is not None and len(waiting):
        yield waiting


def _first_cut(rows: pa.Table) -> int | None:
    """Return None if there is none yet. Rows that share an id stay together."""
    least = PART_ROWS // 3
    if len(rows) <= least:
        return None
    chosen = (np.asarray(rows["id_hash"])[least:] >> 24) % (PART_ROWS // 6) == 0
    chosen[PART_ROWS - least :] = True
    chosen &= ~equals(rows["id"][least:], rows["id"][least - 1 : -1])
    return least + int(chosen.argmax()) if chosen.any() else None


class Cursor:
    """Hands out rows that are sorted by id, up to one id after another, holding few of them at a time."""

    def __init__(self, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
        self._tables, self._waiting = iter(tables), schema.empty_table()

    def through(self, last: str | None) -> Iterator[pa.Table]:
        """Yield the rows not yet given whose ids are at most `last`; for None, all of them."""
        while True:
            rows = self._waiting
            count = len(rows) if last is None else int(np.sum(pc.less_equal(rows["id"], last).to_numpy()))
            self._waiting = rows[count:]
            yield rows[:count]
            if len(self._waiting) or (count and rows["id"][-1].as_py() == last):
                return
            if (following := next(self._tables, None)) is None:
                return
            self._waiting = following
