"""Which utterances of a part are accepted, and why each of the others is not. It needs no audio and no other part."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from etl_lib.arrow import TEXT, among, blank, cleared, equals, flags, values_of, with_columns
from etl_lib.catalog.version import Contents
from etl_lib.checks.exclusions import (
    cells_for,
    describe_cells,
    is_among,
    is_named,
    is_taken_out,
    needs_work,
    standing_rule,
    without_unstated,
)
from etl_lib.checks.mismatch import reject_mismatched
from etl_lib.checks.rejecting import is_accepted, reject, set_verdicts
from etl_lib.columns.text import TOKENISING
from etl_lib.errors import UsageError
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import VERDICT
from etl_lib.settings import DatasetSettings
from etl_lib.settings.exclude import EXCLUDE_KEYS, ExcludeSettings
from etl_lib.text.normalize import is_spreadsheet_error, unknown_characters
from etl_lib.wording import shorten


def judge_tokens(rows: pa.Table, settings: DatasetSettings) -> pa.Table:
    """Give the verdicts that need the number of tokens."""
    return _reject_too_short(_reject_empty(rows, equals(rows["tokens"], 0)), settings.checks.stride)


def judge_results(rows: pa.Table, settings: DatasetSettings) -> pa.Table:
    """Give the verdicts that follow from the results of mapped functions."""
    return reject_mismatched(rows, settings)


@dataclass(frozen=True)
class Exclusions:
    """A run's `exclude.where`, and what its settings would cease to exclude."""

    draft: Contents
    kept: Sequence[str]  # all the dataset's kept columns
    lapsing: ExcludeSettings  # the old values that the run replaces, unconfirmed

    def judge(self, rows: pa.Table, own: Sequence[str], final: bool) -> pa.Table:
        """Reject what the rule matches, whatever else is wrong with it. `own` are its partition's kept columns.

        That is done before tokenising, so that the vocabulary learns nothing of those rows. The `final` time, when all
        columns are known, it also finds the rows that may not be published as things stand.
        """
        if rule := standing_rule(self.draft.settings.exclude.where, self.kept):
            answers = rule.answers(cells := cells_for(rule, rows, self.kept, own))
            chosen = flags(answers) & ~among(rows["reason"], [Reason.EXCLUDED, Reason.FORGOTTEN])
            rows = reject(cleared(rows, chosen, VERDICT), chosen, Reason.EXCLUDED, "exclude.where matches it.")
            if final:
                if (stated := without_unstated(cells)) is not None:
                    answers = rule.answers(cells := stated)
                unknown = (flags(answers.is_null()) & is_accepted(rows)).nonzero()[0]
                reasons = pa.repeat(pa.scalar(Reason.UNANSWERED_RULE, TEXT), len(unknown))
                rows = set_verdicts(rows, unknown, reasons, pa.array(describe_cells(cells, unknown), TEXT))
        return self._judge_lapsing(rows, own) if final else rows

    def foresee(self, rows: pa.Table, own: Sequence[str]) -> pa.Table:
        """Do what the final `judge` does, as far as that needs nothing to be decoded or normalised."""
        rule = standing_rule(self.draft.settings.exclude.where, self.kept)
        return self.judge(rows, own, final=not (rule and needs_work(rule, self.kept)))

    def _judge_lapsing(self, rows: pa.Table, own: Sequence[str]) -> pa.Table:
        chosen, old = is_among(rows, self.lapsing), {key: getattr(self.lapsing, key) for key in EXCLUDE_KEYS}
        with suppress(UsageError):  # a rule that can no longer be used has to be replaced
            if rule := standing_rule(self.lapsing.where, self.kept):
                chosen |= rule.mask(cells_for(rule, rows, self.kept, own))
        values = (
            f"exclude.{key}={value if key == 'where' else ','.join(value)}" for key, value in old.items() if value
        )
        detail = f"it is excluded by {shorten(' and '.join(values), 400)}, and not by the new value."
        return reject(rows, chosen, Reason.READMITTED, detail)


def judge_audio(rows: pa.Table, settings: DatasetSettings) -> pa.Table:
    """Give the verdicts that need no transcript. The first reason that applies is the one given."""
    limit = settings.checks.max_seconds
    rows = with_columns(rows, blank(VERDICT, len(rows)))
    rows = reject(rows, is_named(rows, settings), Reason.EXCLUDED, "exclude.ids or exclude.speakers names it.")
    rows = reject(
        rows, is_taken_out(rows, settings), Reason.EXCLUDED, "`speech-etl exclude` took it out; see its --undo."
    )
    for reason, detail in (("source_reason", "source_detail"), ("audio_reason", "audio_detail")):
        positions = (is_accepted(rows) & ~equals(rows[reason], "")).nonzero()[0]
        rows = set_verdicts(rows, positions, rows[reason].take(positions), rows[detail].take(positions))
    return reject(
        rows,
        np.asarray(rows["seconds"]) > limit,
        Reason.TOO_LONG,
        lambda row: f"it lasts {row['seconds']:.1f} s, past {limit:g} s. Segment it, or raise checks.max_seconds.",
    )


def _reject_empty(rows: pa.Table, empty: np.ndarray) -> pa.Table:
    def detail(row: dict[str, Any]) -> str:
        if is_spreadsheet_error(typed := row["raw_text"]):
            return f"{typed.strip()[:60]} is a spreadsheet's error value. Restore the transcript, in a cell of text."
        return f"nothing is left of the transcript {typed[:60]!r}. Transcribe it or remove the row."

    return reject(rows, empty, Reason.EMPTY_TEXT, detail)


def judge_text(rows: pa.Table, settings: DatasetSettings) -> pa.Table:
    """Give the verdicts that need the normalised text."""
    rows = _reject_empty(rows, equals(rows["text"], ""))
    if not settings.text.alphabet:
        return rows
    unknown = TOKENISING.pending(rows)
    unknown[unknown] = [
        bool(unknown_characters(text, settings.text)) for text in values_of(rows["text"].filter(unknown))
    ]
    return reject(
        rows,
        unknown,
        Reason.UNKNOWN_CHARACTER,
        lambda row: (
            f"text.alphabet lacks {unknown_characters(row['text'], settings.text)!r}. "
            "Add to the alphabet, or give a rule in text.replace."
        ),
    )


def _reject_too_short(rows: pa.Table, stride: int) -> pa.Table:
    """Reject in `train` only: to leave out hard held-out clips would flatter the error rates."""
    outputs = -(-np.asarray(rows["frames"]) // stride)
    return reject(
        rows,
        equals(rows["split"], "train") & (outputs < np.asarray(rows["tokens"]) + np.asarray(rows["repeats"])),
        Reason.TOO_SHORT,
        lambda row: (
            f"CTC needs {row['tokens'] + row['repeats']} outputs for its transcript, but {row['seconds']:.2f} s give "
            f"{-(-row['frames'] // stride)} at checks.stride {stride}. Check that the text belongs to this audio."
        ),
    )


def judge_leaks(rows: pa.Table, leaks: pa.Table) -> pa.Table:
    """Judge again the training rows that `leaks` gives by their `row`. Each with a `detail` is rejected."""
    rows, leaks = cleared(rows, np.isin(np.arange(len(rows)), leaks["row"]), VERDICT), leaks.drop_null()
    reasons = pa.repeat(pa.scalar(Reason.LEAKED, TEXT), len(leaks))
    return set_verdicts(rows, np.asarray(leaks["row"]), reasons, leaks["detail"])
