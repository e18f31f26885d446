"""Which rows `exclude.*` and the exclude command name, and the two ways in which an exclusion could lapse unseen."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, equals
from etl_lib.columns.index import AUDIO, WORDS, table_schema
from etl_lib.errors import UsageError
from etl_lib.schema.findings import Finding
from etl_lib.schema.kept import spellings, stored_name
from etl_lib.schema.rows import PUBLIC_COLUMNS
from etl_lib.settings import DatasetSettings
from etl_lib.settings.exclude import EXCLUDE_KEYS
from etl_lib.wording import plural, shorten

if TYPE_CHECKING:
    from etl_lib.filters import Filter

# Verdicts that no version has: a run with such a row is stopped, by the failure of the same name.
UNANSWERED, READMITTED = STOPPING = "unanswered_rule", "readmitted"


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


def cells_for(rule: Filter, rows: pa.Table, own: Sequence[str]) -> pa.Table:
    """What the rule reads of a part of a partition that has the kept columns `own`.

    What is not known of a row is null, or `seconds < 1` would pass a missing file off as an exclusion.
    """
    has, cells = set(map(stored_name, own)), {"": rows["id"]}  # the ids give the table its length
    for name in rule.columns:
        if name not in PUBLIC_COLUMNS:
            absent = pa.repeat(pa.scalar("" if stored_name(name) in has else None, TEXT), len(rows))
            cells[name] = rows[stored_name(name)] if stored_name(name) in rows.column_names else absent
        elif name in AUDIO.names or name in WORDS.names:
            nothing = "" if name == "text" else 0
            cells[name] = pc.if_else(equals(rows[name if name in WORDS.names else "frames"], nothing), None, rows[name])
        else:
            cells[name] = rows[name]
    return pa.table(cells)


def needs_work(rule: Filter) -> bool:
    """Whether it reads a column that only decoding or normalising gives."""
    return any(name in PUBLIC_COLUMNS and name in (*AUDIO.names, *WORDS.names) for name in rule.columns)


def describe_cells(cells: pa.Table, positions: np.ndarray) -> list[str]:
    """For each of these rows, what the rule found there."""

    def spelled(name: str, value: object) -> str:
        if value is None:
            return f"its partition has no column {name}"
        return f"its {name} is {'empty' if value == '' else shorten(repr(value), 40)}"

    rows = cells.take(positions).to_pylist()
    found = (", and ".join(spelled(*cell) for cell in row.items() if cell[0]) for row in rows)
    return [f"exclude.where cannot be answered for it: {cause or 'the rule is null'}." for cause in found]


def failures(rejects: Mapping[str, int], settings: DatasetSettings, before: DatasetSettings) -> Iterator[Finding]:
    if count := rejects.get(UNANSWERED):
        message = (
            f"exclude.where ({shorten(settings.exclude.where or '', 200)}) cannot be answered for "
            f"{plural(count, 'utterance')}: a column that it reads is missing or empty, or holds what cannot be read "
            "as a number, a date, or true or false. Correct the source, or say what such rows mean: "
            "`age is null or age < 18` excludes them, and `age is not null and age < 18` keeps the empty ones."
        )
        yield Finding(check=UNANSWERED, severity="failure", message=message)
    if count := rejects.get(READMITTED):
        old = {key: getattr(before.exclude, key) for key in EXCLUDE_KEYS}
        was = (
            f"exclude.{key}={shorten(value if key == 'where' else ','.join(value), 200)}"
            for key, value in old.items()
            if value and value != getattr(settings.exclude, key)
        )
        message = (
            f"A new value replaces {' and '.join(was)}, and so would let in {plural(count, 'utterance')} that it "
            "excludes. To keep them out, put the old value in the new one too. To let them in, build with "
            "--confirm-removal, or trigger the DAG with confirm_removal."
        )
        yield Finding(check=READMITTED, severity="failure", message=message)
