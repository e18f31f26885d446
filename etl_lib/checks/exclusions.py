"""Which rows `exclude.*` and the exclude command name, and the two ways in which an exclusion could lapse unseen."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from etl_lib.arrow import TEXT, among, equals, with_columns
from etl_lib.columns.table import PublicColumns
from etl_lib.errors import UsageError
from etl_lib.schema.findings import Finding
from etl_lib.schema.kept import stored_name
from etl_lib.schema.rejects import Reason
from etl_lib.settings import DatasetSettings
from etl_lib.settings.exclude import ExcludeSettings
from etl_lib.unicode_forms import all_forms
from etl_lib.wording import plural, shorten

if TYPE_CHECKING:
    from etl_lib.filters import Filter

_OPTIONAL = ("speaker", "language", "subset")


def check_rule(where: str | None, kept: Sequence[str]) -> None:
    """Raise UsageError unless a new rule is a condition on the table of a dataset that has these kept columns."""
    standing_rule(where, kept, any_column=False)


def standing_rule(where: str | None, kept: Sequence[str], any_column: bool = True) -> Filter | None:
    """Parse a rule. A column that it reads may have left the dataset since it was set, and is then null."""
    if not where:
        return None
    from etl_lib.filters import parse_filter

    try:
        rule = parse_filter(where, PublicColumns(kept).schema, any_column)
    except UsageError as error:
        raise UsageError(f"exclude.where: {error}") from None
    if "findings" in rule.columns:
        raise UsageError(
            "exclude.where cannot read findings, since an excluded utterance has none. "
            "Give `speech-etl exclude --from` what `show --findings` prints."
        )
    return rule


def cells_for(rule: Filter, rows: pa.Table, kept: Sequence[str], own: Sequence[str]) -> pa.Table:
    """Return what the rule reads of a part. Its dataset has the `kept` columns, and its partition those in `own`."""
    public, empty = PublicColumns(kept), pa.repeat(pa.scalar("", TEXT), len(rows))
    unstored = {name: empty for name in map(stored_name, own) if name not in rows.column_names}
    rows = with_columns(rows, pa.table(unstored))
    # The ids give the table its length, should the rule read no column.
    return pa.table({"": rows["id"]} | {name: public.known_cells(rows, name) for name in rule.columns})


def without_unstated(cells: pa.Table) -> pa.Table | None:
    """Put nulls for a speaker, language or subset that no row states. Return None if there is no such column."""
    unstated = [name for name in _OPTIONAL if name in cells.column_names and equals(cells[name], "").all()]
    return with_columns(cells, **dict.fromkeys(unstated, pa.nulls(len(cells), TEXT))) if unstated else None


def needs_work(rule: Filter, kept: Sequence[str]) -> bool:
    """Tell whether it reads a computed column."""
    return any(map(PublicColumns(kept).is_computed, rule.columns))


def is_excluded(rows: pa.Table, settings: DatasetSettings) -> np.ndarray:
    return is_named(rows, settings) | is_taken_out(rows, settings)


def is_named(rows: pa.Table, settings: DatasetSettings) -> np.ndarray:
    """Tell whether `exclude.ids` or `exclude.speakers` names each row."""
    return is_among(rows, settings.exclude)


def is_among(rows: pa.Table, exclude: ExcludeSettings) -> np.ndarray:
    return among(rows["id"], all_forms(exclude.ids)) | among(rows["speaker"], all_forms(exclude.speakers))


def is_taken_out(rows: pa.Table, settings: DatasetSettings) -> np.ndarray:
    """Tell whether the exclude command has named each row of a part."""
    found, listed = np.zeros(len(rows), bool), settings.exclude.by_command
    for column in ("id", "speaker") if len(rows) else ():
        if names := listed.names(f"{column}s", rows["partition"][0].as_py()):
            found |= among(rows[column], all_forms(names))
    return found


def describe_cells(cells: pa.Table, positions: np.ndarray) -> list[str]:
    """Say what the rule found in each of these rows."""

    def spelled(name: str, value: object) -> str:
        if value is None:
            return f"its partition has no column {name}"
        return f"its {name} is {'empty' if value == '' else shorten(repr(value), 40)}"

    rows = cells.take(positions).to_pylist()
    found = (", and ".join(spelled(*cell) for cell in row.items() if cell[0]) for row in rows)
    return [f"exclude.where cannot be answered for it: {cause or 'the rule is null'}." for cause in found]


def failures(rejects: Mapping[str, int], settings: DatasetSettings) -> Iterator[Finding]:
    if count := rejects.get(Reason.UNANSWERED_RULE):
        message = (
            f"exclude.where ({shorten(settings.exclude.where or '', 200)}) cannot be answered for "
            f"{plural(count, 'utterance')}: a column that it reads is missing or empty, or holds what cannot be read "
            "as a number, a date, or true or false. Correct the source, or say what such rows mean: "
            "`age is null or age < 18` excludes them, and `age is not null and age < 18` keeps the empty ones."
        )
        yield Finding(check=Reason.UNANSWERED_RULE, severity="failure", message=message)
    if count := rejects.get(Reason.READMITTED):
        message = (
            f"A new value of exclude.* replaces an earlier one, and so would let in {plural(count, 'utterance')} that "
            "it excludes. To keep them out, put the old value in the new one too. To let them in, build with "
            "--confirm-removal, or trigger the DAG with confirm_removal."
        )
        yield Finding(check=Reason.READMITTED, severity="failure", message=message)
