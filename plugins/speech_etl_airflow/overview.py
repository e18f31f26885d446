"""Gathers what the datasets page shows of one dataset."""

from dataclasses import dataclass

from etl_lib.catalog import history
from etl_lib.catalog.version import Head
from etl_lib.storage import Store
from etl_lib.training.evaluation.verdicts import Verdict, read_verdicts
from etl_lib.training.model.models import Model, list_models
from speech_etl_airflow.links import REPORT_PATH

_STOPPED_RUNS = 5


@dataclass(frozen=True)
class Overview:
    uri: str
    versions: list[Head]  # newest first, as are the models and the stopped runs
    expired: set[int]
    older: bool  # whether there are versions before these
    models: list[Model]
    verdicts: dict[str, Verdict]  # by the model's name
    stopped: list[str]  # the reports of runs that a check stopped

    @property
    def most_seconds(self) -> float:
        return max(row.seconds for row in self.versions)

    @property
    def chart(self) -> list[tuple[float, float, Head]]:
        """Return each version's time and hours, oldest first, as percentages of the chart's width and height."""
        first, last = min(row.created for row in self.versions), max(row.created for row in self.versions)
        span, height = (last - first).total_seconds() or 1, self.most_seconds or 1
        return [
            (2 + 92 * (row.created - first).total_seconds() / span, 100 - 92 * row.seconds / height, row)
            for row in reversed(self.versions)
        ]


def overview(store: Store, count: int, before: int | None = None) -> Overview:
    """Return the last `count` versions before `before`, and the models trained on them."""
    numbers = [number for number in history.version_numbers(store) if before is None or number < before]
    shown, expired = numbers[: -count - 1 : -1], history.expired_numbers(store)
    versions = [
        head if REPORT_PATH.fullmatch(head.report or "") else head.model_copy(update={"report": None})
        for head in history.heads(store, shown)
    ]
    models = [model for model in reversed(list_models(store)) if model.version in shown]
    verdicts = read_verdicts(store, {model.name for model in models}) if models else {}
    stopped = [path for path in reversed(store.paths("reports/stopped")) if REPORT_PATH.fullmatch(path)]
    return Overview(store.root, versions, expired, len(numbers) > count, models, verdicts, stopped[:_STOPPED_RUNS])
