"""Defines the speech-etl DAG for Airflow.

A DAG file calls `corpus_dags`, and gets one DAG for each corpus YAML file.
"""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import (
    DAG,
    BaseOperator,
    CronDataIntervalTimetable,
    TaskGroup,
    TriggerRule,
    XComArg,
    get_parsing_context,
)
from airflow.sdk.definitions.mappedoperator import MappedOperator

from etl_lib.errors import UsageError
from etl_lib.settings.functions import in_running_order
from speech_etl_airflow import operators
from speech_etl_airflow.alerts import NotifyOperator
from speech_etl_airflow.choosing import ChooseVersionOperator
from speech_etl_airflow.comparing import CompareOperator
from speech_etl_airflow.corpus import TAG, CorpusFile, corpus_paths
from speech_etl_airflow.credentials import use_connection
from speech_etl_airflow.form import form
from speech_etl_airflow.retention import RetireOperator
from speech_etl_airflow.training import TrainOperator

__all__ = ["check_corpora", "corpus_dags"]

log = logging.getLogger(__name__)

RUNBOOK = """
Keeps a speech dataset equal to its source, and trains on it when it has changed.

    source    {corpus.source}
    dataset   {corpus.dataset}
    settings  {corpus.path.name}

The **Dataset** tab says how each recent run ended and why, and shows the versions, reports and models.

A run takes five steps. Open one in the graph to see its tasks.

| Step | Task | Does |
|---|---|---|
| **1. Manifest** | `retire` | With `dag.retention_days`, drops and erases the dates past that age |
| | `wait_for_source` | With `source.ready`, waits for that marker |
| | `recordings`, `cut` | With `source.cut_seconds` or `source.retime`, find the long recordings, and cut each |
| | `manifest` | Lists the source, writes the CSV manifest, and finds what changed |
| **2. Features** | `extract` | Decodes new audio into `.npy` packs; skipped when there is none |
| | `parts`, `judge` | Share out the parts of the index that changed, and reject their bad utterances |
| | `rows_for_NAME`, `compute_NAME` | For each of `functions.*`, find the rows whose inputs changed, and call it |
| | `learn`, `listen` | Train the listener if that would help, and check each new transcript against its audio |
| **3. Shards** | `plan` | Applies the checks across the whole dataset, and lays out the shards |
| | `shard` | Writes the changed TFRecord shards |
| **4. Validation** | `validate` | Reads them back and checks them |
| | `publish` | Commits the version and makes its asset event; skipped when nothing changed |
| | `look_back`, `recheck` | In a scheduled run of a dated source, build the earlier dates whose data came late |
| **5. Training** | `choose_version`, `train` | Train on new data, once no other run has yet to publish |
| | `compare` | Scores the new model and the best earlier one on the same split, and makes the model's asset event |
| **Finish** | `expire` | With `dag.keep_versions` or `dag.retention_days`, frees what older versions hold |
| | `notify`, `notify_model` | With `dag.notify`, tell people of the data, and then of the training |

### When a task fails

The last lines of its log give the cause and the remedy. Readers still see the last good version, and the next run
reuses finished work. Storage faults are retried; bad data is not. Clear a task with its downstream tasks.

| The log says | Do |
|---|---|
| Too many utterances were rejected | Open the task's **Report**, correct the data, and clear the task |
| Transcripts do not fit their audio | Play the clips in the task's **Report**, correct them, and clear the task |
| The source has lost utterances | Restore them or, if the removal is real, trigger with **Confirm removal** |
| exclude.where cannot be answered | Correct the cells or the column's name, or say in the rule what such rows mean |
| A function failed | Its traceback is in the log. Correct it, and clear the whole run |
| A file of the dataset is damaged or missing | Trigger with **Repair** |
| The source has no marker | When the data is complete, clear `wait_for_source` with its downstream tasks |
| Could not read, write or list | Restore access to the storage, then clear the task with its downstream tasks |
| The training job failed | Clear `train`: it goes on from its last checkpoint |

### Other dates

For one date of a dated source, trigger with **Date**. For many, choose **Backfill**: it trains once, at the end.

**A date is a day in UTC, but Backfill reads From and To in your time zone.** First set the clock in Airflow's side bar
to UTC. The **Dataset** tab names each run's date as soon as the run is queued.

**A backfill ignores the form's params unless "Override parameters on existing runs" is ticked**, for new runs too.
Without that tick, a backfill with **Train** off still trains.

A date with no data succeeds and publishes nothing. The **Dataset** tab says so, in red for a run by hand.
"""


def corpus_dags(folder: str | Path) -> dict[str, DAG]:
    """Return a DAG for each sound `.yaml` file in `folder`, by DAG id. `check_corpora` reports the others."""
    # Every task parses the file again, and needs only its own DAG.
    dags, problems = _read_corpora(folder, only=get_parsing_context().dag_id)
    if problems and not dags:
        log.error("%s", "\n".join(problems))
    return dags


def check_corpora(folder: str | Path) -> None:
    """Raise what is wrong with any corpus file. Call it from a file with no DAGs: an import error stops them all."""
    if problems := _read_corpora(folder)[1]:
        raise UsageError("\n".join(problems))


def _read_corpora(folder: str | Path, only: str | None = None) -> tuple[dict[str, DAG], list[str]]:
    dags: dict[str, DAG] = {}
    owners: dict[str, Path] = {}
    problems = []
    for path in corpus_paths(folder):
        try:
            corpus = CorpusFile.read(path)
            if (owner := owners.setdefault(corpus.dag_id, path)) != path:
                raise UsageError(f"{path}: {owner.name} has the DAG id {corpus.dag_id} too. Set another dag.id.")
            if only in (None, corpus.dag_id):
                dag = _corpus_dag(corpus)
                dag.validate()
                dags[dag.dag_id] = dag
        except UsageError as error:
            problems.append(str(error))
        except Exception as error:  # whatever Airflow objects to, it must not cost the other corpora their DAGs
            problems.append(f"{path}: Airflow refuses its dag section: {error}")
    return dags, problems


def _corpus_dag(corpus: CorpusFile) -> DAG:
    settings, source, asset = corpus.dag, corpus.settings.source, corpus.asset
    with DAG(
        corpus.dag_id,
        # A plain cron string gives an interval of no length. With this, the run at midnight owns the day just ended.
        schedule=CronDataIntervalTimetable(settings.schedule, "UTC") if settings.schedule else None,
        start_date=datetime.combine(settings.start_date, time(), UTC) if settings.start_date else None,
        catchup=False,
        params=form(corpus),
        default_args={
            "retries": settings.retries,
            "retry_delay": timedelta(seconds=settings.retry_seconds),
            "pre_execute": partial(use_connection, settings.connection),
        },
        doc_md=RUNBOOK.format(corpus=corpus),
        tags={TAG},
        auto_register=False,
    ) as dag:

        def mapped(
            step: str, planner: BaseOperator, kind: Any = operators.UnitsOperator, **options: Any
        ) -> MappedOperator:
            return kind.partial(
                task_id=step,
                reference=XComArg(planner, "run"),
                workers=settings.workers,
                map_index_template="{{ task.share.label }}",
                **options,
            ).expand(share=planner.output)

        # Mapping over nothing skips a task, so what follows a mapped task asks only that nothing failed.
        after_mapped = {"corpus": corpus, "trigger_rule": "none_failed"}
        publishes = {"inlets": [asset], "outlets": [asset]}

        with _group("manifest", "1. Manifest"):
            first: BaseOperator
            if source.cuts:
                first = operators.RecordingsOperator(task_id="recordings", corpus=corpus)
                manifest = operators.ManifestOperator(task_id="manifest", corpus=corpus, trigger_rule="none_failed")
                first >> mapped("cut", first) >> manifest
            else:
                first = manifest = operators.ManifestOperator(task_id="manifest", corpus=corpus)
            if source.ready:
                (sensor := operators.SourceReadySensor(task_id="wait_for_source", corpus=corpus)) >> first
                first = sensor
            retiring = [RetireOperator(task_id="retire", corpus=corpus)] if settings.retention_days else []
            if retiring:  # if it fails on a damaged dataset, a repair must still be able to run
                first.trigger_rule = TriggerRule.ALL_DONE
                retiring >> first

        with _group("features", "2. Features"):
            extract = mapped("extract", manifest)
            parts = operators.PartsOperator(task_id="parts", reference=XComArg(manifest, "run"), **after_mapped)
            judge = mapped("judge", parts)
            manifest >> extract >> parts >> judge
            planner: BaseOperator = manifest
            worked = judge
            for function, planner_id, worker_id, place in _functions(corpus):
                planner = operators.ShareRowsOperator(
                    task_id=planner_id, function=function, reference=XComArg(planner, "run"), **after_mapped
                )
                worked >> planner
                worked = mapped(worker_id, planner, operators.ComputeOperator, corpus=corpus, **place)

        with _group("shards", "3. Shards"):
            plan = operators.PlanOperator(task_id="plan", reference=XComArg(planner, "run"), **after_mapped)
            shard = mapped("shard", plan)

        with _group("validation", "4. Validation"):
            validate = mapped("validate", plan)
            publish = operators.PublishOperator(
                task_id="publish", reference=XComArg(plan, "run"), **after_mapped, **publishes
            )
            publishers: list[BaseOperator | MappedOperator] = [publish]
            if corpus.dated and settings.schedule and source.lookback_days:
                look_back = operators.LookBackOperator(task_id="look_back", corpus=corpus, trigger_rule="all_done")
                recheck = operators.RecheckOperator.partial(
                    task_id="recheck", corpus=corpus, map_index_template="{{ task.day }}", **publishes
                ).expand(day=look_back.output)
                publish >> look_back >> recheck
                publishers.append(recheck)
        building = list(dag.tasks)

        with _group("training", "5. Training"):
            choose = ChooseVersionOperator(
                task_id="choose_version", corpus=corpus, inlets=[asset], trigger_rule="all_done"
            )
            train = TrainOperator(
                task_id="train", dataset=corpus.dataset, job=choose.output, settings=list(corpus.overrides)
            )
            compare = CompareOperator(task_id="compare", corpus=corpus, trained=train.output)

        worked >> plan >> shard >> validate >> publish
        publishers >> choose

        with _group("finish", "Finish"):
            # A run's state is that of its last tasks, and the training branch goes on after a failure.
            done = EmptyOperator(task_id="done", trigger_rule="none_failed")
            [*retiring, *publishers, train, compare] >> done
            later: list[BaseOperator] = [choose, train, compare]
            if settings.keep_versions or settings.retention_days:
                # Do not expire after a failure: the next run reuses that one's finished work.
                expire = operators.ExpireOperator(
                    task_id="expire", corpus=corpus, keep=settings.keep_versions, trigger_rule="none_failed"
                )
                [*publishers, train, compare] >> expire >> done
                later.append(expire)
            if settings.notify:  # twice, so that news of the data does not wait for a training job
                for name, watched in (("notify", building), ("notify_model", later)):
                    names = [task.task_id for task in watched]
                    options: dict[str, Any] = {"watched": names, "checks_silence": watched is building}
                    watched >> NotifyOperator(task_id=name, corpus=corpus, inlets=[asset], **options)
    return dag


def _functions(corpus: CorpusFile) -> Iterator[tuple[str, str, str, dict[str, str]]]:
    """Yield each function that has tasks of its own, the ids of its two tasks, and where the second is to run."""
    functions = corpus.settings.functions
    for name in in_running_order(functions):
        place = {key: value for key in ("queue", "pool") if (value := getattr(functions[name], key))}
        yield f"functions.{name}", f"rows_for_{name}", f"compute_{name}", place
    yield "listening", "learn", "listen", {}


def _group(name: str, label: str) -> TaskGroup:
    """Make a group whose tasks keep their own ids. Its id has a suffix, since no group may share one with a task."""
    return TaskGroup(f"{name}_step", group_display_name=label, prefix_group_id=False)
