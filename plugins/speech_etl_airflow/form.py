"""Defines the trigger form, and the request that a run's params and dates make."""

from __future__ import annotations

import logging
from datetime import UTC, date
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context, Param

from etl_lib.building.runtime.dates import parse_day
from etl_lib.errors import UsageError, quoting_no_data
from etl_lib.settings import TrainSettings
from etl_lib.settings.dag import LONGEST_PARTITION_NAME, PARTITION_NAME
from etl_lib.settings.train import FORM_KEYS
from speech_etl_airflow.corpus import CorpusFile

if TYPE_CHECKING:
    from etl_lib.building.runtime.request import Request

log = logging.getLogger(__name__)

DATES_IN_UTC = (
    "A date is a day in UTC, but Backfill reads From and To in your time zone. "
    "First set the clock in Airflow's side bar to UTC, or it may build other days."
)
_TRAINING = {
    "preset": "The size of the built-in model.",
    "epochs": "Passes over the training data.",
    "learning_rate": "The peak learning rate.",
    "batch_frames": "The size of a batch, in frames of audio.",
    "seed": "Seeds the first weights and the order of batches.",
    "min_new_hours": "Train only if this many hours are new since the last model.",
}
_IN_A_BACKFILL = 'In a backfill it counts only with "Override parameters on existing runs" ticked.'
_OVERRIDES = [key.removeprefix("train.") for key in FORM_KEYS]


def form(corpus: CorpusFile) -> dict[str, Param]:
    """Make the params.

    Airflow checks each value against its schema when a run is triggered, and refuses the run if one is wrong.
    """
    if corpus.dated:
        about = f"The date to build. By default the run's logical date or, without one, today. {DATES_IN_UTC}"
        which = {"date": Param(None, about, title="Date", type=["null", "string"], format="date")}
    else:
        about = "The partition to make equal to the source. The others stay as they are."
        name = corpus.dag.partition or "main"
        field = Param(
            name, about, title="Partition", type="string", pattern=PARTITION_NAME, maxLength=LONGEST_PARTITION_NAME
        )
        which = {"partition": field}
    switches = {
        "train": (corpus.dag.train, "Train, unless this data has been trained on with these settings."),
        "retrain": (False, "Train even if this data has been trained on."),
        "confirm_removal": (False, "Accept a loss past checks.max_removed, or of exclusions."),
        "repair": (False, "Check every file of the current version, and replace those damaged or missing."),
    }
    schemas = TrainSettings.model_json_schema()["properties"]
    return {
        **which,
        **{
            name: Param(default, f"{about} {_IN_A_BACKFILL}", title=_title(name), type="boolean")
            for name, (default, about) in switches.items()
        },
        **{name: _override(name, schemas[name]) for name in _OVERRIDES},
    }


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _override(name: str, schema: dict[str, Any]) -> Param:
    """Return the setting's own type and limits, and null for "as the corpus file says"."""
    limits = {key: value for key, value in schema.get("anyOf", [schema])[0].items() if key != "default"}
    limits |= {"type": ["null", limits["type"]], "title": _title(name), "section": "Training overrides"}
    if "enum" in limits:
        limits["enum"] = [*limits["enum"], None]
    return Param(
        None, f"{_TRAINING[name]} Empty leaves train.{name} as the corpus file has it. {_IN_A_BACKFILL}", **limits
    )


def training_overrides(context: Context) -> list[str]:
    return [f"train.{name}={value}" for name in _OVERRIDES if (value := context["params"][name]) is not None]


def run_day(context: Context) -> date:
    """Return the day that the run builds."""
    run = context["dag_run"]
    if chosen := context["params"].get("date"):
        if run.run_type == "backfill":
            raise UsageError(f"Every run of this backfill would build {chosen}. Create it again with Date left empty.")
        return parse_day(chosen)
    return owned_day(run)


def owned_day(run: Any) -> date:
    """Return the day of a run that was given no `date`. One that was triggered by hand may have no logical date."""
    return (run.logical_date or run.run_after).astimezone(UTC).date()


@quoting_no_data()
def run_request(corpus: CorpusFile, context: Context) -> Request:
    """Return what this run was asked to build."""
    # Airflow lets any other key through, and a misspelt one would be ignored without a word.
    params, known = context["params"], form(corpus)
    if unknown := sorted(set(context["dag_run"].conf or ()) - set(known)):
        raise UsageError(
            f"This DAG has no param {unknown[0]!r}. Trigger it again with only {', '.join(known)}. "
            f"Everything else is set in {corpus.path.name}."
        )
    options = {name: params[name] for name in ("confirm_removal", "repair")}
    day = run_day(context)
    if corpus.dated:
        log.info("This run owns the date %s, in UTC.", day)
        context["map_index_template"] = f"{day} (UTC)"  # the only label that a task can put on its run's page
    return request_for(corpus, day, params.get("partition"), **options)


@quoting_no_data()
def request_for(corpus: CorpusFile, day: date, partition: str | None = None, **options: bool) -> Request:
    from etl_lib.building.runtime.request import make_request

    return make_request(
        corpus.source,
        corpus.dataset,
        corpus.overrides,
        partition or corpus.dag.partition,
        day if corpus.dated else None,
        units_per_task=corpus.dag.units_per_task,
        **options,
    )
