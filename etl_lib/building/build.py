"""A whole build in one process, as the command line and the DAG's recheck task run it: each step in turn."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from datetime import date as Date
from importlib import import_module
from typing import Any

import pyarrow as pa

from etl_lib.building.runtime.dates import parse_day
from etl_lib.building.runtime.request import BaseRequest, Request, make_request
from etl_lib.building.runtime.run import Outcome, Run
from etl_lib.building.runtime.scratch import tidy
from etl_lib.building.steps.compute import Given, compute, share_rows
from etl_lib.building.steps.judge import share_parts
from etl_lib.building.steps.manifest import manifest
from etl_lib.building.steps.plan import plan
from etl_lib.building.steps.publish import publish
from etl_lib.catalog import history
from etl_lib.catalog.leases import local_run_id
from etl_lib.errors import UsageError
from etl_lib.report.summary import summarize
from etl_lib.settings import Override, from_mapping, read_overrides, resolve
from etl_lib.sources.in_memory import table_as_source
from etl_lib.storage import open_store
from etl_lib.threads import usable_cores


def build(
    source: str | os.PathLike[str] | pa.Table,
    dataset: str | os.PathLike[str],
    *,
    settings: Mapping[str, Any] | None = None,
    config: str | os.PathLike[str] | None = None,
    partition: str | None = None,
    date: Date | str | None = None,
    workers: int | None = None,
    confirm_removal: bool = False,
    repair: bool = False,
) -> dict[str, Any]:
    """Bring a partition of `dataset` up to date with `source`, and return what `speech-etl build --json` prints.

    The source is a path, or a table: anything that `pyarrow.table` accepts.
    """
    overrides = read_overrides(config) + from_mapping(settings or {}, "settings")
    day = parse_day(date) if isinstance(date, str) else date
    options = {"confirm_removal": confirm_removal, "repair": repair}
    dataset, is_path = os.fspath(dataset), isinstance(source, str | os.PathLike)
    with nullcontext(os.fspath(source)) if is_path else table_as_source(source, dataset, partition or "main") as uri:
        return report_build(make_request(uri, dataset, overrides, partition, day, **options), workers)


def report_build(request: Request, workers: int | None = None) -> dict[str, Any]:
    store, outcome = open_store(request.dataset), run_build(request, workers)
    summary = summarize(store, history.read_base(store, outcome.version), recordings_of=[request.partition])
    return summary | outcome.model_dump(exclude={"version"})


def run_build(request: Request, workers: int | None = None) -> Outcome:
    if workers is not None and workers < 1:
        raise UsageError(f"The number of workers is {workers}, but must be at least 1.")
    run_id = local_run_id()
    try:
        return finish(prepare(request, run_id, workers), workers, request.of_functions)
    except BaseException:
        tidy(open_store(request.dataset), run_id)
        raise


def prepare(request: Request, run_id: str, workers: int | None) -> Run:
    """Run every step before publish."""
    run = manifest(request.model_copy(update={"units_per_task": None}), run_id, workers or usable_cores())
    return carry_out(run, workers, resolve(request.of_functions).functions)


def carry_out(run: Run, workers: int | None = None, given: Given | None = None) -> Run:
    """Run the steps between manifest and publish."""
    if run.idle:
        return run
    workers = workers or usable_cores()
    _map("extract", run, workers)
    _map("judge", run := share_parts(run), workers)
    while run.functions:
        for task in range(len((run := share_rows(run, None, given or {})).tasks)):
            compute(run, task, workers, given or {})
    for task in range(len((run := plan(run)).tasks)):
        import_module("etl_lib.building.steps.validate").shard_and_validate(run, task, workers)
    return run


def _map(step: str, run: Run, workers: int) -> None:
    for task in range(len(run.tasks)):
        run_task(step, run, task, workers)


def run_task(step: str, run: Run, task: int, workers: int) -> None:
    """Run one task of a mapped step. Import the step only now, so that a refresh with no change does not."""
    getattr(import_module(f"etl_lib.building.steps.{step}"), step)(run, task, workers)


def finish(run: Run, workers: int | None = None, of_functions: Sequence[Override] = ()) -> Outcome:
    """Publish a validated run. If it has to start over, it does so in this process, with these `functions.*`."""

    def start_over(stored: BaseRequest) -> Run:
        request = Request.model_validate(dict(stored)).without_code()
        return prepare(request.model_copy(update={"overrides": (*request.overrides, *of_functions)}), run.id, workers)

    return publish(run, start_over)
