"""From parts to a mapped step's tasks, and from the tasks' results back to the parts.

A unit may hold rows of several parts, so each row carries its `part` and its `row` there.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from etl_lib.arrow import counts, equals, groups, with_columns
from etl_lib.building.runtime.scratch import Scratch
from etl_lib.catalog.receipts import Finished, once
from etl_lib.spill import sort_tables
from etl_lib.threads import ordered_map

MAX_TASKS = 256  # well within Airflow's default limit of 1,024 mapped tasks
_ROWS_IN_PROCESS = 2**17  # a build in one process takes about this many at a time


class Tasks(BaseModel, frozen=True):
    sizes: tuple[int, ...] = ()  # how many utterances each has
    of_part: dict[int, list[int]] = {}  # those that have rows of each part


def write_tasks(
    scratch: Scratch, step: str, tables: Iterable[pa.Table], order: Sequence[str], units_per_task: int | None
) -> Tasks:
    """Share out rows by their `unit`. Within one they are sorted by the columns of `order`."""
    units: set[int] = set()
    sizes: list[int] = []
    of_part, waiting = defaultdict(list), list[pa.Table]()

    def counted() -> Iterator[pa.Table]:
        for rows in tables:
            units.update(counts(rows["unit"]))
            yield rows

    def close_task() -> None:
        rows = pa.concat_tables(waiting)
        scratch.write_table(f"{step}-{len(sizes)}", rows)
        for part in counts(rows["part"]):
            of_part[part].append(len(sizes))
        sizes.append(len(rows))
        waiting.clear()

    last, taken, size = None, 0, 0
    for rows in sort_tables(counted(), ["unit", *order]):
        for piece in groups(unit := np.asarray(rows["unit"])):
            if unit[piece.start] != last:
                most = units_per_task and max(units_per_task, -(-len(units) // MAX_TASKS))
                if taken >= most if most else size >= _ROWS_IN_PROCESS:
                    close_task()
                    taken = size = 0
                last, taken = unit[piece.start], taken + 1
            waiting.append(rows[piece])
            size += piece.stop - piece.start
    if waiting:
        close_task()
    return Tasks(sizes=tuple(sizes), of_part=of_part)


def read_units(scratch: Scratch, step: str, task: int) -> list[pa.Table]:
    rows = scratch.read_table(f"{step}-{task}")
    return [rows[unit] for unit in groups(np.asarray(rows["unit"]))]


def run_units(
    scratch: Scratch,
    step: str,
    task: int,
    inputs: Callable[[pa.Table], str],
    work: Callable[[pa.Table], Finished],
    threads: int,
    advance: Callable[[int], None],
    lasts: Callable[[Finished], bool] = lambda _: True,
) -> list[Finished]:
    """Do each of a task's units, but for those that have a receipt for the same digest of their `inputs`."""

    def run(unit: pa.Table) -> Finished:
        finished = once(scratch.store, inputs(unit), lambda: work(unit), lasts)
        advance(len(unit))
        return Finished(finished.files, with_columns(finished.rows, unit.select(["part", "row"])))

    return list(ordered_map(run, read_units(scratch, step, task), threads))


def write_results(scratch: Scratch, step: str, task: int, finished: Finished, file_column: str | None = None) -> None:
    """Write a file for each part, with its rows and the data files that their `file_column` names."""
    for part in counts(finished.rows["part"]):
        rows = finished.rows.filter(equals(finished.rows["part"], part))
        used = counts(rows[file_column]) if file_column else {}
        files = [file for file in finished.files if file.path in used]
        scratch.write(f"{step}-{task}-{part}.parquet", Finished(files, rows).to_bytes())


def read_results(scratch: Scratch, step: str, tasks: Tasks, part: int) -> Finished | None:
    """Read a step's results for one part. Return None if the step had no row of it."""
    contents = [scratch.read(f"{step}-{task}-{part}.parquet") for task in tasks.of_part.get(part, ())]
    return Finished.join(list(map(Finished.from_bytes, contents))) if contents else None
