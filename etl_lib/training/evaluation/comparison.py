"""Scoring a new model and the best earlier one on the same utterances."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from etl_lib.catalog.history import open_version
from etl_lib.catalog.leases import hold
from etl_lib.errors import DataError, UsageError
from etl_lib.storage import Store
from etl_lib.training.evaluation import verdicts
from etl_lib.training.evaluation.hypotheses import Answers, Exam, answers_of, cautions
from etl_lib.training.evaluation.rates import (
    Errors,
    Rate,
    count_errors,
    difference,
    resampled_groups,
    rows_by_value,
    verdict,
)
from etl_lib.training.evaluation.verdicts import Slice, Verdict
from etl_lib.training.jobs.novelty import leading_rate
from etl_lib.training.model import backend
from etl_lib.training.model.models import Model, list_models

_RIVALS = 3  # of the earlier models that no verdict has ranked
_SLICES, _FEWEST_IN_A_SLICE = 5, 5


def compare(store: Store, model: Model) -> Verdict:
    """Reach and store the verdict on a model. One that cannot be compared is no error: the verdict says why."""
    earlier = [each for each in list_models(store) if each.created < model.created]
    with hold(store, "train", version=model.version):
        try:
            fields = _compare(store, model, earlier) if earlier else {"verdict": "first model"}
        except (DataError, UsageError) as error:
            fields = {"verdict": "not compared", "notes": [error.summary]}
        found = Verdict(model=model.name, version=model.version, **fields)
        store.write(verdicts.path_of(model.name), verdicts.encode(found))
    return found


def _compare(store: Store, model: Model, earlier: list[Model]) -> dict[str, Any]:
    version = open_version(store, model.version)
    held_out = sorted(name for name, each in version.splits.items() if each.records and name != "train")
    if not (split := next((name for kind in ("test", "dev", "") for name in held_out if name.startswith(kind)), None)):
        return {"verdict": "not compared", "notes": ["The dataset has no split but train."]}
    exam, rate = Exam(store, version, split), leading_rate(version)
    new, rivals, notes = answers_of(exam, model.name, backend.is_installed()), [], []
    for each in _contenders(store, earlier, split, rate):
        try:
            rivals.append(answers_of(exam, each.name, backend.is_installed()))
        except (DataError, UsageError):
            notes.append(f"{each.name} could not be scored; `speech-etl evaluate` says why.")

    def on_shared(rival: Answers) -> tuple[np.ndarray, Errors, Errors]:
        """Only a built-in model can be asked about an utterance that came after it. A new model must answer all."""
        rows = np.flatnonzero(exam.answered(rival) & exam.unlearnt(rival, new))
        return rows, count_errors(*exam.sides(rival.texts, rows)), count_errors(*exam.sides(new.texts, rows))

    scored = [(rival, *on_shared(rival)) for rival in rivals]
    if not (most := max((len(rows) for _, rows, _, _ in scored), default=0)):
        notes += ["No earlier model answers an utterance that neither model was trained on."] if rivals else []
        return {"verdict": "not compared", "notes": notes}
    # A model that answers only a few utterances could win by luck, and would then stand for all before it.
    scored = [each for each in scored if 2 * len(each[1]) >= most]
    best, rows, before, after = min(scored, key=lambda each: each[2].rate(rate) - each[3].rate(rate))
    if left_out := len(exam.keys) - len(best.texts):
        notes.append(
            f"{left_out:,} of the split's utterances are left out, since {best.name} has no hypothesis for them."
        )
    if missing := sum(exam.keys[row] not in new.texts for row in rows):
        notes.append(f"{model.name} has no hypothesis for {missing:,} of them, so all their words count as errors.")
    if new.unknown:
        notes.append(f"{len(new.unknown):,} of the ids that {model.name} gives are not in the split.")
    interval = difference(before, after, rate, resampled_groups([exam.speakers[row] for row in rows])[1])[1]
    slices = sorted(_slices(exam, rows, before, after, rate), key=lambda each: -abs(each.new - each.earlier))
    return {
        **{"verdict": verdict(interval), "against": best.name, "split": split, "utterances": len(rows), "rate": rate},
        **{"earlier": before.rate(rate), "new": after.rate(rate), "interval": interval, "slices": slices[:_SLICES]},
        "notes": [*notes, *cautions(exam, new, rows), *cautions(exam, best, rows)],
    }


def _contenders(store: Store, earlier: list[Model], split: str, rate: Rate) -> list[Model]:
    """The winner of the last comparison, which stands for all before it, and the likeliest of the models since."""
    ranked = {name: each for name, each in verdicts.read_verdicts(store).items() if each.against}
    last = max((place for place, model in enumerate(earlier) if model.name in ranked), default=-1)
    winner = [model for model in earlier if last >= 0 and model.name == ranked[earlier[last].name].best]
    since = earlier[last + 1 if winner else 0 :][::-1]  # of equals, the newest
    since.sort(key=lambda model: model.metrics.get(split, {}).get(rate, np.inf))
    return [*winner, *since[:_RIVALS]]


def _slices(exam: Exam, rows: np.ndarray, before: Errors, after: Errors, rate: Rate) -> Iterator[Slice]:
    table = exam.rows.table([*exam.version.columns, "partition", "language", "subset", "speaker"]).take(rows)
    seen = {np.arange(len(rows)).tobytes()}  # two columns may part the rows alike
    for column in table.column_names:
        for value, own in rows_by_value(table[column].to_pylist()).items():
            earlier, new = before.rate(rate, own), after.rate(rate, own)
            if value and len(own) >= _FEWEST_IN_A_SLICE and new != earlier and own.tobytes() not in seen:
                seen.add(own.tobytes())
                yield Slice(column=column, value=value, utterances=len(own), earlier=earlier, new=new)
