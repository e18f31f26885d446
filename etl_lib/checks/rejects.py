"""Which utterances of a part are accepted, and why each of the others is not. It needs no audio and no other part."""

from typing import Any

import numpy as np
import pyarrow as pa

from etl_lib.arrow import TEXT, blank, cleared, equals, values_of, with_columns
from etl_lib.checks.exclusions import is_named, is_taken_out
from etl_lib.checks.mismatch import reject_mismatched
from etl_lib.checks.rejecting import is_accepted, reject, set_verdicts
from etl_lib.columns.text import TOKENISING
from etl_lib.schema.added import typed_text
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import UNLABELLED, VERDICT
from etl_lib.settings import DatasetSettings
from etl_lib.text.normalize import is_spreadsheet_error, unknown_characters
from etl_lib.wording import shorten


def judge_tokens(rows: pa.Table, settings: DatasetSettings) -> pa.Table:
    """Give the verdicts that need the number of tokens."""
    return _reject_too_short(_reject_empty(rows, equals(rows["tokens"], 0)), settings.checks.stride)


def judge_results(rows: pa.Table, settings: DatasetSettings) -> pa.Table:
    """Give the verdicts that follow from the results of mapped functions."""
    return reject_mismatched(rows, settings)


def judge_audio(rows: pa.Table, settings: DatasetSettings) -> pa.Table:
    """Give the verdicts that need no transcript. The first reason that applies is the one given."""
    limit = settings.checks.max_seconds
    rows = with_columns(rows, blank(VERDICT, len(rows)))
    rows = reject(rows, is_named(rows, settings), Reason.EXCLUDED, "exclude.ids or exclude.speakers names it.")
    rows = reject(
        rows, is_taken_out(rows, settings), Reason.EXCLUDED, "`speech-etl exclude` took it out; see its --undo."
    )
    rows = reject(rows, equals(rows["decision"], "exclude"), Reason.EXCLUDED, "an annotation says to exclude it.")
    rows = reject(rows, equals(rows["source_reason"], Reason.LEFT_OUT), Reason.LEFT_OUT, _describe_left_out)
    for reason, detail in (("source_reason", "source_detail"), ("audio_reason", "audio_detail")):
        positions = (is_accepted(rows) & ~equals(rows[reason], "")).nonzero()[0]
        rows = set_verdicts(rows, positions, rows[reason].take(positions), rows[detail].take(positions))
    return reject(
        rows,
        np.asarray(rows["seconds"]) > limit,
        Reason.TOO_LONG,
        lambda row: (
            f"it lasts {row['seconds']:.1f} s, past {limit:g} s. Set source.cut_seconds, or raise checks.max_seconds."
        ),
    )


def _describe_left_out(row: dict[str, Any]) -> str:
    if not row["raw_text"]:
        return f"no text was found for {row['end'] - row['start']:.1f} s of sound. If it is speech, add it to the text."
    return f"its text was not found in the audio beyond doubt: “{shorten(row['raw_text'], 300)}”"


def _reject_empty(rows: pa.Table, empty: np.ndarray) -> pa.Table:
    def detail(row: dict[str, Any]) -> str:
        if is_spreadsheet_error(typed := row["given_text"] or row["raw_text"]):
            return f"{typed.strip()[:60]} is a spreadsheet's error value. Restore the transcript, in a cell of text."
        return f"nothing is left of the transcript {typed[:60]!r}. Transcribe it or remove the row."

    return reject(rows, empty & ~_is_unlabelled(rows), Reason.EMPTY_TEXT, detail)


def _is_unlabelled(rows: pa.Table) -> np.ndarray:
    return equals(rows["split"], UNLABELLED) & equals(typed_text(rows), "")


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
