"""Which utterances of a part are accepted, and why each of the others is not. It needs no audio and no other part."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.catalog.columns import among, blank, cleared, equals, values_of, with_columns, with_rows
from etl_lib.catalog.forgotten import FORGOTTEN
from etl_lib.catalog.index import VERDICT
from etl_lib.catalog.version import Version
from etl_lib.checks.rule import matches, standing_rule
from etl_lib.corpora.corpus import TEXT
from etl_lib.derived.words import needs_words, with_text, with_tokens
from etl_lib.planning.carry import is_named, is_taken_out
from etl_lib.settings import DatasetSettings
from etl_lib.text.normalize import is_spreadsheet_error, unknown_characters
from etl_lib.text.state import TokenizerState


def screen(rows: pa.Table, settings: DatasetSettings) -> pa.Table:
    """The rows with their normalised text, and the verdicts that need no tokenizer."""
    return _reject_bad_text(with_text(judge_audio(rows, settings), settings.text), settings)


def judge_tokens(screened: pa.Table, settings: DatasetSettings, tokenizer: TokenizerState) -> pa.Table:
    """The rows with every verdict but `leaked`."""
    rows = with_tokens(screened, tokenizer)
    return _reject_too_short(_reject_empty(rows, equals(rows["tokens"], 0)), settings.checks.stride)


def judge_by_rule(rows: pa.Table, draft: Version, kept: Sequence[str], counted: bool) -> pa.Table:
    """Reject what `exclude.where` matches, whatever else is wrong with it. `kept` are all the dataset's kept columns.

    That is done before tokenising, so that the vocabulary learns nothing of those rows; and again once tokens are
    `counted`, if the rule reads them.
    """
    rule = standing_rule(draft.settings.exclude.where, kept)
    if not rule or (counted and "tokens" not in rule.columns):
        return rows
    own = draft.partitions[rows["partition"][0].as_py()].columns
    chosen = matches(rule, rows, own) & ~among(rows["reason"], ["excluded", FORGOTTEN])
    return _reject(cleared(rows, chosen, VERDICT), chosen, "excluded", "exclude.where matches it.")


def judge_audio(rows: pa.Table, settings: DatasetSettings) -> pa.Table:
    """The verdicts that need no transcript. The first reason that applies is the one given."""
    limit = settings.checks.max_seconds
    rows = with_columns(rows, blank(VERDICT, len(rows)))
    rows = _reject(rows, is_named(rows, settings), "excluded", "exclude.ids or exclude.speakers names it.")
    rows = _reject(rows, is_taken_out(rows, settings), "excluded", "`speech-etl exclude` took it out; see its --undo.")
    for reason, detail in (("source_reason", "source_detail"), ("audio_reason", "audio_detail")):
        positions = (_is_open(rows) & ~equals(rows[reason], "")).nonzero()[0]
        rows = _set_verdicts(rows, positions, rows[reason].take(positions), rows[detail].take(positions))
    return _reject(
        rows,
        np.asarray(rows["seconds"]) > limit,
        "too_long",
        lambda row: f"it lasts {row['seconds']:.1f} s, past {limit:g} s. Segment it, or raise checks.max_seconds.",
    )


def _is_open(rows: pa.Table) -> np.ndarray:
    return equals(rows["reason"], "")


def _reject(rows: pa.Table, mask: np.ndarray, reason: str, detail: str | Callable[[dict[str, Any]], str]) -> pa.Table:
    positions = (mask & _is_open(rows)).nonzero()[0]
    if isinstance(detail, str):
        details = [detail] * len(positions)
    else:
        details = [detail(row) for batch in rows.take(positions).to_batches(4096) for row in batch.to_pylist()]
    return _set_verdicts(rows, positions, pa.repeat(pa.scalar(reason, TEXT), len(positions)), pa.array(details, TEXT))


def _set_verdicts(rows: pa.Table, positions: np.ndarray, reasons: Any, details: Any) -> pa.Table:
    origins, ids = rows["origin"].take(positions), rows["id"].take(positions)
    opening, closing, nothing = (pa.scalar(each, TEXT) for each in (" (", "): ", ""))
    placed = pc.binary_join_element_wise(origins, opening, ids, closing, details, nothing)
    return with_rows(
        rows, positions, pa.table([reasons, pc.if_else(pc.equal(origins, ""), details, placed)], VERDICT.names)
    )


def _reject_empty(rows: pa.Table, empty: np.ndarray) -> pa.Table:
    def detail(row: dict[str, Any]) -> str:
        if is_spreadsheet_error(typed := row["raw_text"]):
            return f"{typed.strip()[:60]} is a spreadsheet's error value. Restore the transcript, in a cell of text."
        return f"nothing is left of the transcript {typed[:60]!r}. Transcribe it or remove the row."

    return _reject(rows, empty, "empty_text", detail)


def _reject_bad_text(rows: pa.Table, settings: DatasetSettings) -> pa.Table:
    rows = _reject_empty(rows, equals(rows["text"], ""))
    if not settings.text.alphabet:
        return rows
    unknown = needs_words(rows)
    unknown[unknown] = [
        bool(unknown_characters(text, settings.text)) for text in values_of(rows["text"].filter(unknown))
    ]
    return _reject(
        rows,
        unknown,
        "unknown_character",
        lambda row: (
            f"text.alphabet lacks {unknown_characters(row['text'], settings.text)!r}. "
            "Add to the alphabet, or give a rule in text.replace."
        ),
    )


def _reject_too_short(rows: pa.Table, stride: int) -> pa.Table:
    """In `train` only: dropping hard held-out clips would flatter the error rates."""
    outputs = -(-np.asarray(rows["frames"]) // stride)
    return _reject(
        rows,
        equals(rows["split"], "train") & (outputs < np.asarray(rows["tokens"]) + np.asarray(rows["repeats"])),
        "too_short",
        lambda row: (
            f"CTC needs {row['tokens'] + row['repeats']} outputs for its transcript, but {row['seconds']:.2f} s give "
            f"{-(-row['frames'] // stride)} at checks.stride {stride}. Check that the text belongs to this audio."
        ),
    )


def judge_leaks(rows: pa.Table, positions: np.ndarray, twins: Mapping[bytes, str]) -> pa.Table:
    """Judge the training rows at `positions` again. `twins` names a held-out utterance for each hash of samples."""
    chosen = np.isin(np.arange(len(rows)), positions)
    return _reject(
        cleared(rows, chosen, VERDICT),
        chosen & among(rows["samples_hash"], twins),
        "leaked",
        lambda row: f"its audio is that of {twins[row['samples_hash']]}. Remove one.",
    )
