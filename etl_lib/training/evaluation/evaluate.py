"""The evaluate command: several models' errors on the same utterances, each set against the first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from etl_lib.catalog.history import open_version
from etl_lib.errors import UsageError
from etl_lib.loader.table import known_columns
from etl_lib.storage import Store
from etl_lib.training.evaluation.hypotheses import Answers, Exam, answers_of, cautions
from etl_lib.training.evaluation.rates import (
    RATES,
    Rate,
    confusions,
    count_errors,
    difference,
    resampled_groups,
    rows_by_value,
    verdict,
)
from etl_lib.training.jobs.novelty import leading_rate
from etl_lib.wording import plural, some

_LISTED = 20  # of the commonest errors, and of the utterances that got worse


def evaluate(store: Store, names: Sequence[str], number: int | None, split: str, by: str | None) -> dict[str, Any]:
    """What `evaluate --json` prints."""
    exam = Exam(store, version := open_version(store, number), split)
    by = known_columns(version, by)[by] if by is not None else None
    first, *others = everyone = [answers_of(exam, name) for name in names]
    rows, leading = _fair_rows(exam, everyone), leading_rate(version)
    slices = rows_by_value(exam.rows.table([by])[by].take(rows).to_pylist()) if by else {}
    results = [_result(exam, answers, rows, slices, leading) for answers in everyone]
    for result, other in zip(results[1:], others, strict=True):
        result |= _against(exam, first, other, leading)
    warnings = [
        warning
        for answers in everyone
        for warning in (*_unmatched(exam, answers, is_compared=bool(others)), *cautions(exam, answers, rows))
    ]
    words = sum(len(exam.references[row].split()) for row in rows)
    return {
        **{"dataset": store.root, "version": version.number, "split": split, "leading": leading, "by": by},
        **{"utterances": len(rows), "words": words, "left_out": len(exam.keys) - len(rows)},
        "resampled": resampled_groups([exam.speakers[row] for row in rows])[0],
        **{"results": results, "warnings": list(dict.fromkeys(warnings))},
    }


def _fair_rows(exam: Exam, models: Sequence[Answers]) -> np.ndarray:
    """The rows that these are scored on. One that a model lacks, or has learnt by heart, would favour some of them.

    A model by itself must answer every row. What was learnt stays if the split is train, or nothing else is left.
    """
    usable = exam.answered(*models) if len(models) > 1 else np.ones(len(exam.keys), bool)
    if not usable.any():
        raise UsageError(
            f"{some([model.name for model in models])} have no utterance of {exam.split} in common, so they cannot be "
            "compared. Run them on the same utterances, or give a --version whose utterances they all have."
        )
    unlearnt = usable & exam.unlearnt(*models)
    return np.flatnonzero(unlearnt if unlearnt.any() and exam.split != "train" else usable)


def _result(
    exam: Exam, answers: Answers, rows: np.ndarray, slices: dict[str, np.ndarray], leading: Rate
) -> dict[str, Any]:
    errors = count_errors(*(sides := exam.sides(answers.texts, rows)))
    greedy = {} if answers.greedy is None else count_errors(*exam.sides(answers.greedy, rows)).rates()
    return {
        **{"name": answers.name, **errors.rates(), **{f"greedy_{name}": value for name, value in greedy.items()}},
        "by": {value: errors.rates(own) | {"utterances": len(own)} for value, own in slices.items()},
        "errors": [
            {"reference": said, "hypothesis": heard, "count": count}
            for (said, heard), count in confusions(*sides, leading).most_common(_LISTED)
        ],
        **{"missing": _missing(exam, answers), "unknown": answers.unknown, "trained_on": answers.trained_on},
    }


def _against(exam: Exam, first: Answers, other: Answers, leading: Rate) -> dict[str, Any]:
    """On the rows that these two share, so that a third model changes no verdict."""
    rows = _fair_rows(exam, [first, other])
    before, after = (count_errors(*exam.sides(answers.texts, rows)) for answers in (first, other))
    _, groups = resampled_groups([exam.speakers[row] for row in rows])
    (wer, interval), (cer, cer_interval) = (difference(before, after, rate, groups) for rate in RATES)
    more, worst = after.edits[leading] - before.edits[leading], []
    for place in np.argsort(-more, kind="stable")[: min(_LISTED, (more > 0).sum())]:
        partition, name = key = exam.keys[rows[place]]
        texts = {"reference": exam.references[rows[place]], "first": first.texts[key], "hypothesis": other.texts[key]}
        worst.append({"id": name, "partition": partition, **texts, "more_errors": int(more[place])})
    return {
        "difference": {
            **{"utterances": len(rows), "wer": wer, "interval": interval, "cer": cer, "cer_interval": cer_interval},
            "verdict": verdict(interval if leading == "wer" else cer_interval),
        },
        **{"got_better": int((more < 0).sum()), "got_worse": int((more > 0).sum()), "worse": worst},
    }


def _missing(exam: Exam, answers: Answers) -> list[str]:
    return [key[1] for key in exam.keys if key not in answers.texts]


def _unmatched(exam: Exam, answers: Answers, is_compared: bool) -> list[str]:
    found = []
    if missing := _missing(exam, answers):
        count = f"{len(missing):,} of the {plural(len(exam.keys), 'utterance')}"
        effect = "those are left out for every model" if is_compared else "all their words count as errors"
        found.append(f"{answers.name} is missing {count}, so {effect}: {some(missing)}.")
    if answers.unknown:
        count = plural(len(answers.unknown), "unknown id")
        found.append(f"{answers.name} has {count}, not in {exam.split} and so not scored: {some(answers.unknown)}.")
    return found
