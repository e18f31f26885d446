"""Rules: filters over a row's columns that reject it or warn of it. `exclude.where` is one, and `rules.*` are others.

A rule must have an answer for every row that would be published. A row that it has none for stops the run.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, among, cleared, equals, flags, join, texts, with_columns
from etl_lib.catalog.version import Contents, Snapshot
from etl_lib.checks.exclusions import is_among
from etl_lib.checks.findings import WORST, Marks
from etl_lib.checks.rejecting import is_accepted, reject, set_verdicts
from etl_lib.checks.review import Review, Row
from etl_lib.checks.tally import count_rejects
from etl_lib.columns.table import PublicColumns
from etl_lib.errors import DataError, UsageError
from etl_lib.schema.findings import Finding
from etl_lib.schema.kept import stored_name
from etl_lib.schema.rejects import ASKED_FOR, Reason
from etl_lib.schema.rows import VERDICT
from etl_lib.settings.exclude import EXCLUDE_KEYS, ExcludeSettings
from etl_lib.wording import shorten

if TYPE_CHECKING:
    from etl_lib.filters import Filter

_EXCLUDE = "exclude.where"
_OPTIONAL = ("speaker", "language", "subset")


def standing_rule(
    where: str | None, public: PublicColumns, key: str = _EXCLUDE, any_column: bool = True
) -> "Filter | None":
    """Parse a rule. A column that it reads may have left the dataset since it was set, and is then null."""
    if not where:
        return None
    from etl_lib.filters import parse_filter  # DuckDB is slow to import

    try:
        rule = parse_filter(where, public.schema, any_column)
    except UsageError as error:
        raise UsageError(f"{key}: {error}") from None
    if key == _EXCLUDE and "findings" in rule.columns:
        raise UsageError(f"{key} cannot read findings, since an excluded utterance has none. Use rules.NAME.where.")
    return rule


def check_rules(draft: Contents, base: Snapshot, kept: Sequence[str]) -> None:
    """Raise UsageError unless each new rule is a condition on the table, as far as its columns are known."""

    def wheres(version: Contents) -> dict[str, str | None]:
        named = {f"rules.{name}.where": rule.where for name, rule in version.settings.rules.items()}
        return named | {_EXCLUDE: version.settings.exclude.where}

    may_gain_columns = any(function.outputs is None for function in draft.functions.values())
    for key, where in wheres(draft).items() - wheres(base).items():
        standing_rule(where, PublicColumns(draft, kept), key, any_column=may_gain_columns)
    # A column that the source has lost must not pass for one of a function that has had no rows.
    if any(function.outputs is None for name, function in base.functions.items() if name in draft.functions):
        for key, name in unknown_in_rules(draft, kept):
            if PublicColumns(base).spelling(name) and name not in base.added_columns:
                raise DataError(f"{key} reads {name}, which the source no longer has. Restore it, or change the rule.")


def unknown_in_rules(version: Contents, kept: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the key of each named rule that reads a column which the table lacks, and that column."""
    public = PublicColumns(version, kept)
    for name, settings in version.settings.rules.items():
        rule = standing_rule(settings.where, public, key := f"rules.{name}.where")
        yield from ((key, column) for column in sorted(rule.columns if rule else ()) if not public.spelling(column))


class Rules:
    """This applies a run's rules to its parts. `own` are always the kept columns of the part's partition."""

    def __init__(self, version: Contents, kept: Sequence[str], lapsing: ExcludeSettings) -> None:
        """`kept` are all the dataset's kept columns, and `lapsing` the exclusions that the run gives up unconfirmed."""
        self._settings, self._public, self._lapsing = version.settings, PublicColumns(version, kept), lapsing

    @cached_property
    def _exclusion(self) -> "Filter | None":
        return standing_rule(self._settings.exclude.where, self._public)

    @cached_property
    def _named(self) -> "dict[str, Filter]":
        rules = self._settings.rules
        parsed = {name: standing_rule(rules[name].where, self._public, f"rules.{name}.where") for name in sorted(rules)}
        return {name: rule for name, rule in parsed.items() if rule}

    @property
    def read_findings(self) -> bool:
        return any("findings" in rule.columns for rule in self._named.values())

    def exclude(self, rows: pa.Table, own: Sequence[str]) -> pa.Table:
        """Reject what `exclude.where` is known to match so far, whatever else is wrong with it."""
        if not (rule := self._exclusion):
            return rows
        chosen = flags(rule.answers(self._public.cells(rows, rule.columns, own))) & ~among(rows["reason"], ASKED_FOR)
        return reject(cleared(rows, chosen, VERDICT), chosen, Reason.EXCLUDED, "exclude.where matches it.")

    def judge(self, rows: pa.Table, own: Sequence[str], final: bool) -> pa.Table:
        """Apply the rules that read no findings. The `final` time, also find the rows that may not be published.

        They are first applied before tokenising, so that the vocabulary learns nothing of their rejects.
        """
        rows = self.exclude(rows, own)
        rules = {name: rule for name, rule in self._named.items() if "findings" not in rule.columns}
        if not final:
            return self._apply(rows, own, {name: rule for name, rule in rules.items() if self._rejects(name)}, False)
        if self._exclusion:
            rows = self._stop_unanswered(rows, own, _EXCLUDE, self._exclusion)
        return self._judge_lapsing(self._apply(rows, own, rules, True), own)

    def judge_findings(self, rows: pa.Table, own: Sequence[str], findings: pa.Array) -> pa.Table:
        rules = {name: rule for name, rule in self._named.items() if "findings" in rule.columns}
        return self._apply(with_columns(rows, findings=findings), own, rules, True).drop_columns("findings")

    def foresee(self, rows: pa.Table, own: Sequence[str]) -> pa.Table:
        """Do what the final `judge` does, as far as that needs nothing to be computed."""
        columns = {column for rule in (self._exclusion, *self._named.values()) if rule for column in rule.columns}
        return self.judge(rows, own, final=not any(map(self._public.is_computed, columns)))

    def _rejects(self, name: str) -> bool:
        return self._settings.rules[name].action == "reject"

    def _apply(self, rows: pa.Table, own: Sequence[str], rules: "dict[str, Filter]", final: bool) -> pa.Table:
        for name, rule in rules.items():
            cells = self._public.cells(rows, rule.columns, own)
            chosen = flags(rule.answers(cells)) & is_accepted(rows)
            if self._rejects(name):
                details = (f"rules.{name} matches it: {found}." for found in describe_cells(cells, chosen))
                rows = _set(rows, chosen, name, details)
            else:
                others = pc.replace_substring(rows["warned"], f",{name},", "")
                rows = with_columns(rows, warned=pc.if_else(chosen, join(others, f",{name},"), others))
        for name, rule in rules.items() if final else ():
            rows = self._stop_unanswered(rows, own, f"rules.{name}", rule)
        return rows

    def _stop_unanswered(self, rows: pa.Table, own: Sequence[str], key: str, rule: "Filter") -> pa.Table:
        cells = self._public.cells(rows, rule.columns, own)
        # A speaker, language or subset that no row states is a column that the source lacks, or has renamed.
        unstated = [name for name in _OPTIONAL if name in rule.columns and equals(cells[name], "").all()]
        cells = with_columns(cells, **dict.fromkeys(unstated, pa.nulls(len(cells), TEXT)))
        unknown = flags(rule.answers(cells).is_null()) & is_accepted(rows)
        if key != _EXCLUDE and unknown.any():
            # It passes over a row that a function is not meant for, unless another of the row's cells is null too.
            left_out = np.array([self._public.is_not_meant(rows, name) for name in rule.columns], bool)
            nulls = np.array([flags(cells[name].is_null()) for name in rule.columns], bool)
            unknown &= ~(left_out.any(0) & (left_out == nulls).all(0))
        absent = {name for name in rule.columns if name in unstated or self._public.stored(name) == stored_name(name)}
        details = (f"{key} cannot be answered for it: {found}." for found in describe_cells(cells, unknown, absent))
        return _set(rows, unknown, Reason.UNANSWERED_RULE, details)

    def _judge_lapsing(self, rows: pa.Table, own: Sequence[str]) -> pa.Table:
        chosen, old = is_among(rows, self._lapsing), {key: getattr(self._lapsing, key) for key in EXCLUDE_KEYS}
        with suppress(UsageError):  # a rule that can no longer be used has to be replaced
            if rule := standing_rule(self._lapsing.where, self._public):
                chosen |= rule.mask(self._public.cells(rows, rule.columns, own))
        values = (
            f"exclude.{key}={value if key == 'where' else ','.join(value)}" for key, value in old.items() if value
        )
        detail = f"it is excluded by {shorten(' and '.join(values), 400)}, and not by the new value."
        return reject(rows, chosen, Reason.READMITTED, detail)


def _set(rows: pa.Table, chosen: np.ndarray, reason: str, details: Iterator[str]) -> pa.Table:
    positions = chosen.nonzero()[0]
    return set_verdicts(rows, positions, pa.repeat(pa.scalar(reason, TEXT), len(positions)), texts(details))


def describe_cells(cells: pa.Table, chosen: np.ndarray, absent: Collection[str] = ()) -> Iterator[str]:
    """Say what a rule found in each chosen row. A null in an `absent` column is one that its partition lacks."""

    def spelled(name: str, value: object) -> str:
        if value is None:
            return f"its partition has no column {name}" if name in absent else f"its {name} is null"
        shown = f"{value:.6g}" if isinstance(value, float) else shorten(repr(value), 40)
        return f"its {name} is {'empty' if value == '' else shown}"

    for batch in cells.filter(chosen).to_batches(4096):
        for row in batch.to_pylist():
            yield ", and ".join(spelled(*cell) for cell in row.items() if cell[0]) or "the rule reads no column"


def rule_marks(review: Review, name: str) -> Marks:
    """Return the rows that a rule warns of, or has rejected."""
    rule = review.draft.settings.rules[name]
    if rule.action == "reject":
        return Marks(name, f"listed where reason = '{name}'", str, "{0[detail]}".format, columns=["detail"])
    where = shorten(rule.where, 200)

    def message(how_many: str) -> str:
        return f"The rule {name} ({where}) matches {how_many}. Look at them, and correct or exclude them."

    def describe(_: Row) -> str:
        return f"it matches {where}"

    return Marks(name, f"rows where contains(warned, ',{name},')", message, describe, by_part=True)


def warning_rules(review: Review) -> Iterator[Marks]:
    rules = review.draft.settings.rules
    return (rule_marks(review, name) for name in sorted(rules) if rules[name].action == "warn")


def too_many_matched(review: Review) -> Iterator[Finding]:
    """Fail each rule that matches more than its `max_share` of a partition, without the rows that were excluded."""
    for name, rule in review.draft.settings.rules.items():
        if rule.max_share is None:
            continue
        marks = rule_marks(review, name)
        for partition, count in review.sql(f"select partition, count(*) from {marks.rows} group by all order by all"):
            if count / (listed := _unexcluded(review.draft, partition)) > rule.max_share:
                message = (
                    f"The rule {name} matches {count:,} of the {listed:,} utterances of partition {partition} "
                    f"({count / listed:.0%}; rules.{name}.max_share is {rule.max_share:g}). Correct the data or the "
                    "rule, or raise that setting."
                )
                query = f"select part, row from {marks.rows} and partition = ? order by part, row limit {WORST}"
                examples = review.examples(query, partition, columns=marks.columns)
                worst = tuple(f"{shorten(row['id'])}: {marks.detail(row)}" for row in examples)
                yield Finding(check=name, severity="failure", message=message, worst=worst)


def _unexcluded(draft: Snapshot, name: str) -> int:
    partition = draft.partitions[name]
    rejects = count_rejects(partition.parts)
    return partition.listed - sum(rejects.get(reason, 0) for reason in ASKED_FOR)
