"""Giving rows a reject. A row keeps the first that it is given."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, equals, with_rows
from etl_lib.schema.rows import VERDICT


def is_accepted(rows: pa.Table) -> np.ndarray:
    return equals(rows["reason"], "")


def reject(rows: pa.Table, mask: np.ndarray, reason: str, detail: str | Callable[[dict[str, Any]], str]) -> pa.Table:
    positions = (mask & is_accepted(rows)).nonzero()[0]
    if isinstance(detail, str):
        details = [detail] * len(positions)
    else:
        details = [detail(row) for batch in rows.take(positions).to_batches(4096) for row in batch.to_pylist()]
    return set_verdicts(rows, positions, pa.repeat(pa.scalar(reason, TEXT), len(positions)), pa.array(details, TEXT))


def set_verdicts(rows: pa.Table, positions: np.ndarray, reasons: Any, details: Any) -> pa.Table:
    origins, ids = rows["origin"].take(positions), rows["id"].take(positions)
    opening, closing, nothing = (pa.scalar(text, TEXT) for text in (" (", "): ", ""))
    placed = pc.binary_join_element_wise(origins, opening, ids, closing, details, nothing)
    return with_rows(
        rows, positions, pa.table([reasons, pc.if_else(pc.equal(origins, ""), details, placed)], VERDICT.names)
    )
