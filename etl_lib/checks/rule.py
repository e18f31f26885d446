"""`exclude.where`: a standing rule that rejects by any column of the table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.catalog.columns import equals
from etl_lib.catalog.index import AUDIO, WORDS, table_schema
from etl_lib.corpora.corpus import PUBLIC_COLUMNS, TEXT
from etl_lib.corpora.kept import spellings, stored_name
from etl_lib.errors import UsageError

if TYPE_CHECKING:
    from etl_lib.filters import Filter


def standing_rule(where: str | None, kept: Sequence[str]) -> Filter | None:
    """Raises UsageError unless it is a condition on the table of a dataset that has these kept columns."""
    if not where:
        return None
    from etl_lib.filters import parse_filter

    try:
        rule = parse_filter(where, table_schema(tuple(spellings(kept).values())))
    except UsageError as error:
        raise UsageError(f"exclude.where: {error}") from None
    if "findings" in rule.columns:
        raise UsageError(
            "exclude.where cannot read findings, since an excluded utterance has none. "
            "Give `speech-etl exclude --from` what `show --findings` prints."
        )
    return rule


def matches(rule: Filter, rows: pa.Table, own: Sequence[str]) -> np.ndarray:
    """For a part of a partition that has the kept columns `own`.

    What is not known of a row is null, or `seconds < 1` would pass a missing file off as an exclusion.
    """
    has, cells = set(map(stored_name, own)), {"_": rows["id"]}
    for name in rule.columns:
        if name in AUDIO.names or name in WORDS.names:
            nothing = "" if name == "text" else 0
            cells[name] = pc.if_else(equals(rows[name if name in WORDS.names else "frames"], nothing), None, rows[name])
        elif (stored := name if name in PUBLIC_COLUMNS else stored_name(name)) in rows.column_names:
            cells[name] = rows[stored]
        else:
            cells[name] = pa.repeat(pa.scalar("" if stored in has else None, TEXT), len(rows))
    return np.asarray(rule.mask(pa.table(cells)), bool)
