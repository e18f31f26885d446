"""Scores a new model and the best earlier one on the same utterances."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from etl_lib.catalog.history import open_version
from etl_lib.catalog.leases import hold
from etl_lib.errors import DataError, UsageError
from etl_lib.schema.rows import UNLABELLED
from etl_lib.storage import Store
from etl_lib.training.evaluation import verdicts
from etl_lib.training.evaluation.hypotheses import (
    Hypotheses,
    NoHypotheses,
    References,
    hypotheses_of,
    training_warnings,
)
from etl_lib.training.evaluation.rates import (
    NULL,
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
from etl_lib.training.model.models import Model, find_model, list_models

_RIVALS = 3  # of the earlier models that no verdict has ranked
_SLICES, _FEWEST_IN_A_SLICE = 5, 5


class _Score(NamedTuple):
    """Holds an earlier model's errors and the new one's, on the same rows."""

    rival: Hypotheses
    rows: np.ndarray
    before: Errors
    after: Errors


def verdict_on(store: Store, uri: str) -> Verdict:
    """Return the stored verdict on one of the dataset's models, or reach one if it has none."""
    if not (model := find_model(store, name := uri.rpartition("/")[2])):
        raise UsageError(f"The model {name} has been deleted. Train again.")
    return verdicts.read_verdicts(store, {name}).get(name) or compare(store, model)


def compare(store: Store, model: Model) -> Verdict:
    """Reach and store the verdict on a model. One that cannot be compared is no error: the verdict says why."""
    earlier = [other for other in list_models(store) if other.created < model.created]
    with hold(store, "train", version=model.version):
        try:
            fields = _compare(store, model, earlier) if earlier else {"verdict": "first model"}
        except NoHypotheses as error:
            fields = {"verdict": "not compared", "notes": [str(error)]}
        except (DataError, UsageError):
            fields = {"verdict": "not compared", "notes": [_unscored(model)]}
        found = Verdict(model=model.name, version=model.version, **fields)
        store.write(verdicts.path_of(model.name), verdicts.encode(found))
    return found


def _compare(store: Store, model: Model, earlier: list[Model]) -> dict[str, Any]:
    version = open_version(store, model.version)
    held_out = sorted(
        name for name, split in version.splits.items() if split.records and name not in ("train", UNLABELLED)
    )
    if not (split := next((name for kind in ("test", "dev", "") for name in held_out if name.startswith(kind)), None)):
        return {"verdict": "not compared", "notes": ["The dataset has no split but train."]}
    references, rate = References(store, version, split), leading_rate(version)
    new, rivals, notes = hypotheses_of(references, model.name, backend.is_installed()), [], []
    for contender in _contenders(store, earlier, split, rate):
        try:
            rivals.append(hypotheses_of(references, contender.name, backend.is_installed()))
        except (DataError, UsageError):
            notes.append(_unscored(contender))

    def on_shared(rival: Hypotheses) -> _Score:
        """Score both on the rows that the rival has and neither was trained on. The new model must answer all."""
        rows = np.flatnonzero(references.covered(rival) & references.unseen(rival, new))
        before, after = (count_errors(*references.sides(own.texts, rows)) for own in (rival, new))
        return _Score(rival, rows, before, after)

    scored = [on_shared(rival) for rival in rivals]
    if not (most := max((len(score.rows) for score in scored), default=0)):
        notes += ["No earlier model answers an utterance that neither model was trained on."] if rivals else []
        return {"verdict": "not compared", "notes": notes}
    # A model that answers only a few utterances could win by luck, and would then stand for all before it.
    scored = [score for score in scored if 2 * len(score.rows) >= most]
    best, rows, before, after = min(scored, key=lambda score: score.before.rate(rate) - score.after.rate(rate))
    if left_out := len(references.keys) - len(best.texts):
        notes.append(
            f"{left_out:,} of the split's utterances are left out, since {best.name} has no hypothesis for them."
        )
    if missing := sum(references.keys[row] not in new.texts for row in rows):
        notes.append(f"{model.name} has no hypothesis for {missing:,} of them, so all their words count as errors.")
    if new.unknown:
        notes.append(f"{len(new.unknown):,} of the ids that {model.name} gives are not in the split.")
    interval = difference(before, after, rate, resampled_groups([references.speakers[row] for row in rows])[1])[1]
    slices = sorted(_slices(references, rows, before, after, rate), key=lambda piece: -abs(piece.new - piece.earlier))
    return {
        **{"verdict": verdict(interval), "against": best.name, "split": split, "utterances": len(rows), "rate": rate},
        **{"earlier": before.rate(rate), "new": after.rate(rate), "interval": interval, "slices": slices[:_SLICES]},
        "notes": [*notes, *training_warnings(references, new, rows), *training_warnings(references, best, rows)],
    }


def _unscored(model: Model) -> str:
    """Leave the error's own message out of the verdict, since it may quote an utterance."""
    return f"{model.name} could not be scored; `speech-etl evaluate` says why."


def _contenders(store: Store, earlier: list[Model], split: str, rate: Rate) -> list[Model]:
    """Return the winner of the last comparison, which stands for all before it, and the likeliest models since."""
    ranked = {name: stored for name, stored in verdicts.read_verdicts(store).items() if stored.against}
    winner, since = [], earlier
    if places := [place for place, model in enumerate(earlier) if model.name in ranked]:
        best = ranked[earlier[places[-1]].name].best
        if winner := [model for model in earlier if model.name == best]:
            since = earlier[places[-1] + 1 :]
    since = since[::-1]  # so that of equals the newest comes first
    since.sort(key=lambda model: model.metrics.get(split, {}).get(rate, np.inf))
    return [*winner, *since[:_RIVALS]]


def _slices(references: References, rows: np.ndarray, before: Errors, after: Errors, rate: Rate) -> Iterator[Slice]:
    columns = [*references.version.columns, "partition", "language", "subset", "speaker"]
    table = references.rows.table(columns).take(rows)
    seen = {np.arange(len(rows)).tobytes()}  # two columns may divide the rows alike
    for column in table.column_names:
        for value, own in rows_by_value(table[column].to_pylist()).items():
            earlier, new = before.rate(rate, own), after.rate(rate, own)
            is_slice = value not in ("", NULL) and len(own) >= _FEWEST_IN_A_SLICE
            if is_slice and new != earlier and own.tobytes() not in seen:
                seen.add(own.tobytes())
                yield Slice(column=column, value=value, utterances=len(own), earlier=earlier, new=new)
