"""The two steps of each mapped function: one shares out the rows that it has to compute, and the other computes them.

The user's functions come first, and each sees the results of those before it. The step that follows a function takes in
its results. The functions' settings are always given by the caller, and never read from the dataset.
"""

from collections.abc import Mapping, Sequence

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
from etl_lib.catalog.version import Contents, Model, Part, Version
from etl_lib.checks.rejects import judge_results
from etl_lib.columns.function import JudgedDraft, MappedFunction
from etl_lib.columns.index import addressed, read_part
from etl_lib.columns.registry import MAPPED_FUNCTIONS
from etl_lib.columns.user import PREFIX, UsersFunction, users_functions
from etl_lib.columns.user.order import lacking, ready
from etl_lib.columns.user.results import as_stored, common_outputs, kinds_of
from etl_lib.errors import UsageError
from etl_lib.progress import track
from etl_lib.schema.added import TRANSCRIPT
from etl_lib.settings import FunctionSettings
from etl_lib.storage.archives import Archives
from etl_lib.wording import some

Given = Mapping[str, FunctionSettings]  # by the user's name for each


class Shared(BaseModel, frozen=True):
    """What the first step leaves for the second."""

    change: Change  # with none of the function's new results
    models: dict[str, Model]  # all the draft's, where the change has only those that are new
    tasks: Tasks
    characters: set[str]  # those that the vocabulary lacks


class Outputs(BaseModel, frozen=True):
    """The columns that one task of a user's function has given, each with its kind."""

    kinds: dict[str, str]


class Progress:
    """This is a run's draft, with the results of the functions that have been computed so far."""

    def __init__(self, scratch: Scratch, run: Run, listed: Listed, base: Version) -> None:
        self._scratch, self._listed = scratch, listed
        self.done, self.characters = list(run.done), set[str]()
        if not run.function:
            self.draft = judged_draft(scratch, listed, base)
            return
        shared = scratch.read_json(_step(run.function), Shared)
        self.draft, self.characters = shared.change.onto(base), shared.characters
        if run.function in MAPPED_FUNCTIONS:
            self._merge(MAPPED_FUNCTIONS[run.function], shared.tasks)
        else:
            self._settle(run.function.removeprefix(PREFIX), shared.tasks)

    def callable_next(self, given: Given) -> list[str]:
        """Name the user's functions that can be called now. Those that cannot be called are seen to on the way."""
        while len(self.done) < len(self.draft.functions):
            kept = self._listed.columns
            names = ready(users_functions(self.draft, kept, given), self.draft, kept, self.done)
            if names[0] in given:
                return names
            self._settle(names[0], Tasks())
        return []

    def _merge(self, function: MappedFunction, tasks: Tasks) -> None:
        def merge(part: Part, rows: pa.Table) -> pa.Table:
            results = read_results(self._scratch, _step(function.name), tasks, part.id)
            return (
                judge_results(function.merge(rows, results.rows, self.draft), self.draft.settings) if results else rows
            )

        parts = [part for part in self.draft.parts if part.id in tasks.of_part]
        self.draft = revised(self._scratch, self.draft, parts, merge)

    def _settle(self, name: str, tasks: Tasks) -> None:
        """Give every opened part the results of one of the user's functions, and judge its rows again."""
        scratch, step, stored = self._scratch, _step(PREFIX + name), self.draft.functions[name]
        found = (scratch.read_json(f"{step}-{task}-outputs", Outputs).kinds for task in range(len(tasks.sizes)))
        stored = stored.model_copy(update={"outputs": common_outputs(name, [*filter(None, [stored.outputs]), *found])})
        draft = self.draft.but(functions=self.draft.functions | {name: stored})
        earlier = [UsersFunction(own, draft, self._listed.columns) for own in self.done]
        self.done.append(name)
        function, parts = UsersFunction(name, draft, self._listed.columns), {}
        judge = self._listed.judge(scratch.store, draft, self.done)
        for partition in draft.partitions.values():
            for part in filter(scratch.holds, partition.parts):
                results = read_results(scratch, step, tasks, part.id)
                rows = read_part(scratch.store, part)
                rows = function.settle(rows, as_stored(results.rows) if results else None, partition.columns)
                rows = judge.judge(rows, partition)
                for other in earlier if TRANSCRIPT in (stored.outputs or ()) else ():
                    if other.is_overtaken(rows, partition.columns):
                        raise UsageError(
                            f"The function {other.own_name} reads the text or the split, which {name} changes. List "
                            f"it after {name}, in one settings file. The results of {name} are kept for that run."
                        )
                parts[part.id] = scratch.write_part(rows, draft)
        self.draft, self.characters = draft.with_parts(parts), self.characters | judge.characters


def share_rows(run: Run, name: str | None, given: Given) -> Run:
    """Return the run with the tasks of one of its `functions`: the one that is named, or else the next that can run."""
    if not run.functions or name not in (None, *run.functions):
        return run.but(tasks=())
    with working(run) as scratch:
        store, listed = scratch.store, scratch.read_json("listed", Listed)
        progress = Progress(scratch, run, listed, base := listed.base(store, run))
        waiting = {own: given[own] for own in given if PREFIX + own in run.functions and name not in MAPPED_FUNCTIONS}
        able = [PREFIX + own for own in progress.callable_next(waiting)]
        draft, name = progress.draft, name or next(iter(able), run.functions[0])
        function = _function(name, draft, listed, given)
        if isinstance(function, UsersFunction) and name not in able:
            absent = some(lacking(function, draft, listed.columns, progress.done))
            raise UsageError(f"{name} reads {absent}. In the corpus file, list it after the function that gives that.")

        def read(part: Part, columns: Sequence[str]) -> pa.Table:
            return addressed(read_part(store, part, columns), part)

        archives = Archives(store, run.id, before_writing=lambda: None)  # the step holds its lease already
        opened = list(filter(scratch.holds, draft.parts))
        model, rows = function.prepare(JudgedDraft(store, draft, base, opened, archives, read))
        per_task = listed.request.units_per_task
        tasks = write_tasks(scratch, _step(name), rows, ["id_hash"], per_task and per_task * function.units_in_one)
        draft = draft.but(models=draft.models | {name: model}) if model else draft
        shared = Shared(
            change=Change.between(base, draft), models=draft.models, tasks=tasks, characters=progress.characters
        )
        scratch.write_json(_step(name), shared)
    others = tuple(other for other in run.functions if other != name)
    return run.but(functions=others, function=name, done=tuple(progress.done), tasks=tasks.sizes)


def compute(run: Run, task: int, workers: int, given: Given) -> None:
    assert run.function, "share_rows gives a run its tasks"
    with working(run) as scratch:
        shared = scratch.read_json(step := _step(run.function), Shared)
        change = shared.change.but(models=shared.models)
        function = _function(run.function, change, scratch.read_json("listed", Listed), given)
        # A result may hold words, and those are redacted before its receipt is written.
        model, redact = change.models.get(function.name), change.settings.text.redact
        dependencies = function.name, function.recipe(change), model, redact
        with (
            track(function.activity, run.tasks[task], "utterances") as advance,
            function.worker(scratch.store, change, scratch.archives, workers) as work,
        ):
            units = run_units(
                scratch,
                step,
                task,
                inputs=lambda unit: digest(unit.select(function.unit_columns), *dependencies),
                work=lambda unit: Finished([], work(unit)),
                threads=workers if function.is_thread_safe else 1,
                advance=advance,
            )
        if isinstance(function, UsersFunction):
            kinds = common_outputs(function.own_name, (kinds_of(unit.rows.schema) for unit in units))
            scratch.write_json(f"{step}-{task}-outputs", Outputs(kinds=kinds or {}))
        write_results(scratch, step, task, Finished.join(units))


def _function(name: str, version: Contents, listed: Listed, given: Given) -> MappedFunction:
    if name in MAPPED_FUNCTIONS:
        return MAPPED_FUNCTIONS[name]
    if (own := name.removeprefix(PREFIX)) not in given:
        raise UsageError(f"The settings no longer have {name}, which this run began with. Start a new run.")
    return UsersFunction(own, version, listed.columns, given[own])


def _step(name: str) -> str:
    return f"function-{name.replace('.', '-')}"
