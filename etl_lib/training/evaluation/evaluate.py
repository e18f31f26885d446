"""Runs `evaluate`: counts several models' errors on the same utterances, and compares each with the first."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from etl_lib.catalog.history import open_version
from etl_lib.errors import UsageError
from etl_lib.loader.table import known_columns
from etl_lib.sources.cells import numbers
from etl_lib.storage import Store
from etl_lib.training.evaluation.hypotheses import Hypotheses, References, hypotheses_of, training_warnings
from etl_lib.training.evaluation.rates import (
    RATES,
    Rate,
    confusions,
    count_errors,
    difference,
    resampled_groups,
    rows_by_range,
    rows_by_value,
    verdict,
)
from etl_lib.training.jobs.novelty import leading_rate
from etl_lib.wording import plural, some

_LISTED = 20  # of the commonest errors, and of the utterances that got worse


def evaluate(
    store: Store, names: Sequence[str], number: int | None, split: str, by: str | None, where: str | None = None
) -> dict[str, Any]:
    """Return what `evaluate --json` prints."""
    references = References(store, version := open_version(store, number), split, where)
    by = known_columns(version, by)[by] if by is not None else None
    first, *others = everyone = [hypotheses_of(references, name) for name in names]
    rows, leading = _fair_rows(references, everyone), leading_rate(version)
    slices, in_ranges = _slices(references, by, rows) if by else ({}, False)
    results = [_result(references, hypotheses, rows, slices, leading) for hypotheses in everyone]
    for result, other in zip(results[1:], others, strict=True):
        result |= _against(references, first, other, leading)
    warnings = [
        warning
        for hypotheses in everyone
        for warning in (
            *_unmatched(references, hypotheses, is_compared=bool(others)),
            *training_warnings(references, hypotheses, rows),
        )
    ]
    words = sum(len(references.texts[row].split()) for row in rows)
    return {
        **{"dataset": store.root, "version": version.number, "split": split, "leading": leading, "by": by},
        **{"in_ranges": in_ranges, "where": where},
        **{"utterances": len(rows), "words": words, "left_out": int(references.chosen.sum()) - len(rows)},
        "resampled": resampled_groups([references.speakers[row] for row in rows])[0],
        **{"results": results, "warnings": list(dict.fromkeys(warnings))},
    }


def _slices(references: References, by: str, rows: np.ndarray) -> tuple[dict[str, np.ndarray], bool]:
    """Return the places among `rows` of each group, and whether the groups are ranges of numbers."""
    column, values = references.rows.table([by])[by].take(rows), None
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        values = np.array(column.to_pylist(), float)
    elif by in references.version.columns and pa.types.is_large_string(column.type):
        # A kept column is text. Whole numbers there may be names, such as a book's, so only fractions make a measure.
        cells = column.fill_null("")
        if np.isfinite(typed := numbers(cells, 0)).all() and (typed % 1).any():
            values = numbers(cells, np.nan)
    ranges = None if values is None else rows_by_range(values)
    return ranges or rows_by_value(column.to_pylist()), bool(ranges)


def _fair_rows(references: References, models: Sequence[Hypotheses]) -> np.ndarray:
    """Return the rows that these are scored on.

    One that a model lacks, or has learnt by heart, would favour some of them. A model by itself must answer every row.
    What was learnt stays if the split is train, or nothing else is left.
    """
    usable = references.chosen & references.covered(*models) if len(models) > 1 else references.chosen
    if not usable.any():
        raise UsageError(
            f"{some([model.name for model in models])} have no utterance of {references.split} in common, "
            "so they cannot be compared. Run them on the same utterances, "
            "or give a --version whose utterances they all have."
        )
    unseen = usable & references.unseen(*models)
    return np.flatnonzero(unseen if unseen.any() and references.split != "train" else usable)


def _result(
    references: References, hypotheses: Hypotheses, rows: np.ndarray, slices: dict[str, np.ndarray], leading: Rate
) -> dict[str, Any]:
    errors = count_errors(*(sides := references.sides(hypotheses.texts, rows)))
    greedy = {} if hypotheses.greedy is None else count_errors(*references.sides(hypotheses.greedy, rows)).rates()
    return {
        **{"name": hypotheses.name, **errors.rates(), **{f"greedy_{name}": value for name, value in greedy.items()}},
        "by": {value: errors.rates(own) | {"utterances": len(own)} for value, own in slices.items()},
        "errors": [
            {"reference": said, "hypothesis": heard, "count": count}
            for (said, heard), count in confusions(*sides, leading).most_common(_LISTED)
        ],
        "missing": _missing(references, hypotheses),
        "unknown": hypotheses.unknown,
        "trained_on": hypotheses.trained_on,
    }


def _against(references: References, first: Hypotheses, other: Hypotheses, leading: Rate) -> dict[str, Any]:
    """Compare two models on the rows that they share, so that a third model changes no verdict."""
    rows = _fair_rows(references, [first, other])
    before, after = (count_errors(*references.sides(hypotheses.texts, rows)) for hypotheses in (first, other))
    _, groups = resampled_groups([references.speakers[row] for row in rows])
    (wer, interval), (cer, cer_interval) = (difference(before, after, rate, groups) for rate in RATES)
    more, worst = after.edits[leading] - before.edits[leading], []
    for place in np.argsort(-more, kind="stable")[: min(_LISTED, (more > 0).sum())]:
        partition, name = key = references.keys[rows[place]]
        texts = {"reference": references.texts[rows[place]], "first": first.texts[key], "hypothesis": other.texts[key]}
        worst.append({"id": name, "partition": partition, **texts, "more_errors": int(more[place])})
    return {
        "difference": {
            **{"utterances": len(rows), "wer": wer, "interval": interval, "cer": cer, "cer_interval": cer_interval},
            "verdict": verdict(interval if leading == "wer" else cer_interval),
        },
        **{"got_better": int((more < 0).sum()), "got_worse": int((more > 0).sum()), "worse": worst},
    }


def _missing(references: References, hypotheses: Hypotheses) -> list[str]:
    return [key[1] for key in compress(references.keys, references.chosen) if key not in hypotheses.texts]


def _unmatched(references: References, hypotheses: Hypotheses, is_compared: bool) -> list[str]:
    found = []
    if missing := _missing(references, hypotheses):
        count = f"{len(missing):,} of the {plural(int(references.chosen.sum()), 'utterance')}"
        effect = "those are left out for every model" if is_compared else "all their words count as errors"
        found.append(f"{hypotheses.name} is missing {count}, so {effect}: {some(missing)}.")
    if hypotheses.unknown:
        count = plural(len(hypotheses.unknown), "unknown id")
        found.append(
            f"{hypotheses.name} has {count}, not in {references.split} and so not scored: {some(hypotheses.unknown)}."
        )
    return found
