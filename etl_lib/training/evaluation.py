"""The evaluate command: several models' errors on the same utterances, each set against the first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from etl_lib.catalog.history import open_version
from etl_lib.loader.table import known_columns
from etl_lib.storage import Store
from etl_lib.training.hypotheses import Answers, Exam, answers_of, cautions
from etl_lib.training.novelty import leading_rate
from etl_lib.training.rates import (
    Errors,
    Rate,
    confusions,
    count_errors,
    difference,
    resampled_groups,
    rows_by_value,
    verdict,
)
from etl_lib.wording import plural, some

_LISTED = 20  # of the commonest errors, and of the utterances that got worse


def evaluate(store: Store, names: Sequence[str], number: int | None, split: str, by: str | None) -> dict[str, Any]:
    """What `evaluate --json` prints."""
    exam = Exam(store, version := open_version(store, number), split)
    by = known_columns(version, by)[by] if by is not None else None
    slices = rows_by_value(exam.rows.table([by])[by].to_pylist()) if by else {}
    leading, (resampled, groups) = leading_rate(version), resampled_groups(exam.speakers)
    results, warnings, first = [], [], None
    for name in names:
        answers = answers_of(exam, name)
        texts = [answers.texts.get(key, "") for key in exam.keys]
        errors, missing = (
            count_errors(exam.references, texts),
            [key[1] for key in exam.keys if key not in answers.texts],
        )
        result: dict[str, Any] = {"name": name, **errors.rates(), **_greedy(exam, answers)}
        result["by"] = {value: errors.rates(rows) | {"utterances": len(rows)} for value, rows in slices.items()}
        result["errors"] = [
            {"reference": said, "hypothesis": heard, "count": count}
            for (said, heard), count in confusions(exam.references, texts, leading).most_common(_LISTED)
        ]
        result |= {"missing": missing, "unknown": answers.unknown, "trained_on": answers.trained_on}
        if first:
            (wer, interval), (cer, cer_interval) = (difference(first[0], errors, r, groups) for r in ("wer", "cer"))
            result["difference"] = {"wer": wer, "interval": interval, "cer": cer, "cer_interval": cer_interval}
            result["difference"]["verdict"] = verdict(interval if leading == "wer" else cer_interval)
            result |= _worse(exam, leading, first, (errors, texts))
        first = first or (errors, texts)
        results.append(result)
        warnings += [*_unmatched(exam, answers, missing), *cautions(exam, answers)]
    exam_size = {"utterances": len(exam.keys), "words": sum(len(each.split()) for each in exam.references)}
    about = {"dataset": store.root, "version": version.number, "split": split, **exam_size, "leading": leading}
    return about | {"by": by, "resampled": resampled, "results": results, "warnings": list(dict.fromkeys(warnings))}


def _greedy(exam: Exam, answers: Answers) -> dict[str, float]:
    if answers.greedy is None:
        return {}
    errors = count_errors(exam.references, [answers.greedy.get(key, "") for key in exam.keys])
    return {f"greedy_{name}": value for name, value in errors.rates().items()}


def _worse(exam: Exam, rate: Rate, first: tuple[Errors, list[str]], other: tuple[Errors, list[str]]) -> dict[str, Any]:
    more = other[0].edits[rate] - first[0].edits[rate]
    worst = [
        {"id": exam.keys[row][1], "partition": exam.keys[row][0], "reference": exam.references[row]}
        | {"first": first[1][row], "hypothesis": other[1][row], "more_errors": int(more[row])}
        for row in np.argsort(-more, kind="stable")[:_LISTED]
        if more[row] > 0
    ]
    return {"got_better": int((more < 0).sum()), "got_worse": int((more > 0).sum()), "worse": worst}


def _unmatched(exam: Exam, answers: Answers, missing: list[str]) -> list[str]:
    found = []
    if missing:
        count = f"{len(missing):,} of the {plural(len(exam.keys), 'utterance')}"
        found.append(f"{answers.name} is missing {count}, so all their words count as errors: {some(missing)}.")
    if answers.unknown:
        count = plural(len(answers.unknown), "unknown id")
        found.append(f"{answers.name} has {count}, not in {exam.split} and so not scored: {some(answers.unknown)}.")
    return found
