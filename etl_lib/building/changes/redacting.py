"""`text.redact`: taking words out of a source's rows before anything of them is stored."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from etl_lib.arrow import TEXT, codes, equals, flags, same, values_of, with_columns, with_rows
from etl_lib.catalog.version import Contents, Draft
from etl_lib.checks.rules import standing_rule
from etl_lib.columns.index import read_part
from etl_lib.columns.table import PublicColumns
from etl_lib.columns.text import NORMALISING
from etl_lib.schema.added import added_in
from etl_lib.schema.kept import kept_in
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import ROWS
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store
from etl_lib.text.patterns import redactor
from etl_lib.text.subwords import WORD_START, as_pieces, without_pieces
from etl_lib.text.tokenizers import is_learnt

if TYPE_CHECKING:
    from etl_lib.filters import Filter

Rules = Sequence[tuple[str, str]]


def redacted(rows: pa.Table, rules: Rules) -> pa.Table:
    """Apply the rules, whatever the case, to each column that can hold a transcript's words."""
    if not rules:
        return rows
    rewrite, columns = redactor(rules), {}
    own = (name for name in ("raw_text", "source_detail", "given_text") if name in rows.column_names)
    for name in (*own, *kept_in(rows), *(name for name in added_in(rows) if rows[name].type == TEXT)):
        which, values = codes(rows[name])
        columns[name] = pa.array([value and rewrite(value) for value in values], TEXT).take(which)
    return with_columns(rows, pa.table(columns))


def redacted_listing(rows: pa.Table, partition: str, settings: DatasetSettings, rules: Rules) -> pa.Table:
    """Redact rows, and reject those that `exclude.where` matches only by what is taken out."""
    after = redacted(rows, rules)
    rule = standing_rule(settings.exclude.where, PublicColumns(Contents(number=0))) if rules else None
    if not rule:
        return after
    changed = (~same(rows, after, "raw_text", *kept_in(rows)) & equals(rows["source_reason"], "")).nonzero()[0]
    was, now = (_answers(rule, table.take(changed), partition, settings) for table in (rows, after))
    for reason, detail, chosen in (
        (Reason.EXCLUDED, "exclude.where matches what text.redact takes out of it.", flags(was) & ~flags(now)),
        (
            Reason.UNANSWERED_RULE,
            "exclude.where reads what text.redact takes out of it.",
            flags(was.is_null()) & equals(now, False),
        ),
    ):
        verdicts = with_columns(after.select(["id"]).take(changed[chosen]), source_reason=reason, source_detail=detail)
        after = with_rows(after, changed[chosen], verdicts)
    return after


def _answers(rule: "Filter", rows: pa.Table, partition: str, settings: DatasetSettings) -> pa.ChunkedArray:
    """Evaluate the rule on the source's columns and the normalised text. No other column is known yet."""
    text = NORMALISING.compute(with_columns(rows, given_text=""), Contents(number=0, settings=settings))
    known = with_columns(rows.select([*ROWS.names, *kept_in(rows)]), text, partition=partition)
    return rule.answers(PublicColumns(Contents(number=0)).cells(known, rule.columns))


def without_redacted_pieces(store: Store, draft: Draft) -> Draft:
    """Take the redacted words out of the learnt subword vocabulary. No transcript has them, so no record changes."""
    rewrite, state = redactor(draft.settings.text.redact), draft.tokenizer_state
    words = {piece: piece.removeprefix(WORD_START) for piece in state.vocabulary if is_learnt(draft.tokenizer)}
    pieces = frozenset(piece for piece, word in words.items() if len(word) > 1 and rewrite(word) != word)
    for part in draft.parts if pieces else ():
        spoken = as_pieces(values_of(read_part(store, part, ["text"])["text"]))
        pieces = frozenset(piece for piece in pieces if piece not in spoken)
    return draft.with_tokenizer(without_pieces(state, pieces)) if pieces else draft
