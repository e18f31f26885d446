"""The two steps of each mapped function: one shares out the rows that it has to compute, and the other computes them.

Each function sees the results of those before it. The plan step takes in those of the last.
"""

from collections.abc import Sequence

import pyarrow as pa
from pydantic import BaseModel

from etl_lib.arrow import digest
from etl_lib.building.planning.change import Change
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import Scratch, working
from etl_lib.building.runtime.tasks import Tasks, read_results, run_units, write_results, write_tasks
from etl_lib.building.steps.judge import judged_draft
from etl_lib.building.steps.manifest import Listed
from etl_lib.building.steps.revising import revised
from etl_lib.catalog.receipts import Finished
from etl_lib.catalog.version import Draft, Part, Version
from etl_lib.checks.rejects import judge_results
from etl_lib.columns.function import JudgedDraft
from etl_lib.columns.index import addressed, read_part
from etl_lib.columns.registry import MAPPED_FUNCTIONS
from etl_lib.progress import track


class Shared(BaseModel, frozen=True):
    """What the first step leaves for the second."""

    change: Change  # with the function's model, and none of its new results
    tasks: Tasks


def share_rows(run: Run, name: str) -> Run:
    """Return the run with this function's tasks."""
    if name not in run.functions:
        return run.but(tasks=())
    with working(run) as scratch:
        store, listed = scratch.store, scratch.read_json("listed", Listed)
        base = listed.base(store, run)
        draft = computed_draft(scratch, listed, base, run.functions[: run.functions.index(name)])

        def read(part: Part, columns: Sequence[str]) -> pa.Table:
            return addressed(read_part(store, part, columns), part)

        opened = list(filter(scratch.holds, draft.parts))
        model, rows = MAPPED_FUNCTIONS[name].prepare(JudgedDraft(store, draft, opened, read))
        tasks = write_tasks(scratch, _step(name), rows, ["id_hash"], listed.request.units_per_task)
        draft = draft.but(models=draft.models | {name: model}) if model else draft
        scratch.write_json(_step(name), Shared(change=Change.between(base, draft), tasks=tasks))
    return run.but(function=name, tasks=tasks.sizes)


def compute(run: Run, task: int, workers: int) -> None:
    assert run.function, "share_rows gives a run its tasks"
    function, step = MAPPED_FUNCTIONS[run.function], _step(run.function)
    with working(run) as scratch, track(function.activity, run.tasks[task], "utterances") as advance:
        change = scratch.read_json(step, Shared).change
        dependencies = function.name, function.recipe(change), change.models.get(function.name)
        with function.worker(scratch.store, change) as work:
            finished = run_units(
                scratch,
                step,
                task,
                inputs=lambda unit: digest(unit.select(function.unit_columns), *dependencies),
                work=lambda unit: Finished([], work(unit)),
                threads=workers,
                advance=advance,
            )
        write_results(scratch, step, task, finished)


def computed_draft(scratch: Scratch, listed: Listed, base: Version, done: Sequence[str]) -> Draft:
    """Return the draft with the results of the functions that are `done`, and the rejects that follow from those."""
    if not done:
        return judged_draft(scratch, listed, base)
    function, shared = MAPPED_FUNCTIONS[done[-1]], scratch.read_json(_step(done[-1]), Shared)
    draft = shared.change.onto(base)

    def merge(part: Part, rows: pa.Table) -> pa.Table:
        results = read_results(scratch, _step(function.name), shared.tasks, part.id)
        return judge_results(function.merge(rows, results.rows, draft), draft.settings) if results else rows

    return revised(scratch, draft, [part for part in draft.parts if part.id in shared.tasks.of_part], merge)


def _step(name: str) -> str:
    return f"function-{name}"
