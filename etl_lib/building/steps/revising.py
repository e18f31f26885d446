"""Changing the rows of a draft's parts, after the judge step."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from etl_lib.arrow import with_columns
from etl_lib.building.planning.carry import reopen
from etl_lib.building.planning.placement import without_stale_locations
from etl_lib.building.runtime.scratch import Scratch
from etl_lib.catalog.version import Draft, Part
from etl_lib.columns.index import read_part


def revised(
    scratch: Scratch, draft: Draft, parts: Iterable[Part], revise: Callable[[Part, pa.Table], pa.Table]
) -> Draft:
    """Return the draft with other rows in these parts. Those that were closed are opened."""
    new = {}
    for part in parts:
        rows = read_part(scratch.store, part)
        if not scratch.holds(part):
            rows = with_columns(reopen(rows), pa.table({"fresh": np.zeros(len(rows), bool)}))
        new[part.id] = scratch.write_part(without_stale_locations(revise(part, rows)), draft)
    return draft.with_parts(new)
