"""A function computes some columns of the index from others. docs/architecture.md shows how to add one.

A row keeps a function's results while its id, the function's inputs, its settings and its revision stay the same. The
build finds the rows that lack results, computes them, and carries them from version to version. The three kinds of
function differ only in where they run.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import blank, equals, flags, with_rows
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.version import Contents, Draft, Model, Part, Snapshot
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store
from etl_lib.storage.archives import Archives

if TYPE_CHECKING:
    from etl_lib.audio.decode import Clip

Work = Callable[[pa.Table], pa.Table]  # from a unit to its results
Cells = dict[str, Any]  # one row's values, by column


class Function(ABC):
    name: str
    revision = 1  # raise it when a release corrects the results: the next build computes them all again
    inputs: tuple[str, ...]
    outputs: pa.Schema
    public: tuple[str, ...] = ()  # the outputs that users see in the table, and can filter by
    # A row's outputs are null until they are computed. If `marker` names one, they are empty text and zeros instead,
    # and the marker column is empty or zero only in the rows that are not computed yet.
    marker: str | None = None
    file_column: str | None = None  # the output that names a data file. If that is damaged, the row is computed again
    keys: pa.Schema = pa.schema([])  # what checks across the whole dataset need of the results; see keys.py

    def depends_on(self, settings: DatasetSettings) -> object:
        """Return the settings that shape the results."""
        return ()

    def is_enabled(self, settings: DatasetSettings) -> bool:
        return True

    def is_outdated(self, rows: pa.Table, before: DatasetSettings, now: DatasetSettings) -> np.ndarray:
        """Tell which rows to compute again, though nothing that they depend on has changed."""
        return np.zeros(len(rows), bool)

    def merge(self, rows: pa.Table, results: pa.Table, version: Contents) -> pa.Table:
        """Give a part's rows their new results. Each result has the position of its `row`."""
        return with_rows(rows, np.asarray(results["row"]), results.select(self.outputs.names))

    def make_keys(self, rows: pa.Table) -> Mapping[str, Any]:
        return {name: rows[name] for name in self.keys.names}

    def tally(self, rows: pa.Table, accepted: np.ndarray) -> dict[str, int]:
        """Count what the version file should say of the results of a part's accepted rows."""
        return {}

    def recipe(self, version: Contents) -> tuple[object, ...]:
        """Return all that a version's results depend on, beside each row's inputs."""
        return version.revisions.get(self.name), self.depends_on(version.settings)

    def runs_in(self, version: Contents) -> bool:
        """Tell whether it is enabled and among the version's revisions, which only a build with a source extends."""
        return self.name in version.revisions and self.is_enabled(version.settings)

    def uncomputed(self, count: int) -> pa.Table:
        if self.marker:
            return blank(self.outputs, count)
        return pa.table([pa.nulls(count, field.type) for field in self.outputs], schema=self.outputs)

    def is_missing(self, rows: pa.Table) -> np.ndarray:
        if self.marker:
            return equals(rows[self.marker], self.uncomputed(1)[self.marker][0])
        return flags(pc.is_null(rows[self.outputs.names[0]]))

    def cleared(self, rows: pa.Table, chosen: np.ndarray) -> pa.Table:
        positions = chosen.nonzero()[0]
        return with_rows(rows, positions, self.uncomputed(len(positions)))


class AudioFunction(Function):
    """Runs on each clip as it is decoded, in the extract step. All of this kind share one decoding."""

    @abstractmethod
    def compute(self, clip: "Clip", settings: DatasetSettings) -> Cells:
        """Return the row's outputs. What is too large for the index goes under the key `content`, for `write`."""

    def write(self, store: Store, contents: list[Any]) -> tuple[DataFile, list[Cells]]:
        """Store several rows' `content` in one file. Return that, and the outputs that say where each lies."""
        raise NotImplementedError


class RowFunction(Function):
    """Runs in the judge step, on the rows that are not rejected by then. It must be too quick to need receipts."""

    @abstractmethod
    def compute(self, rows: pa.Table, version: Contents) -> pa.Table:
        """Return the outputs for rows that have the `inputs`."""

    def pending(self, rows: pa.Table) -> np.ndarray:
        return equals(rows["reason"], "") & self.is_missing(rows)

    def fill(self, rows: pa.Table, version: Contents) -> pa.Table:
        if not (pending := self.pending(rows)).any():
            return rows
        results = self.compute(rows.select(self.inputs).filter(pending), version)
        return with_rows(rows, pending.nonzero()[0], results.select(self.outputs.names).cast(self.outputs))


@dataclass(frozen=True)
class JudgedDraft:
    """A run's draft, once its opened parts have their audio, their text and their rejects."""

    store: Store
    draft: Draft
    base: Snapshot  # its shards hold the records that the draft's rows have so far
    opened: Sequence[Part]
    archives: Archives
    read: Callable[[Part, Sequence[str]], pa.Table]  # gives these columns, and the `part` and `row` of each row


class MappedFunction(Function):
    """Runs as mapped tasks of its own, after the judge step, with a receipt for each unit of work."""

    activity: str  # for progress bars
    unit_columns: tuple[str, ...]  # those of a unit that its results depend on
    units_in_one = 1  # how many of its units count as one for dag.units_per_task
    is_thread_safe = True  # whether several units may be worked on at once
    model_folder: str | None = None  # where it keeps the .npz files of its model, if it learns one

    def has_work(self, version: Snapshot) -> bool:
        """Tell whether a build would compute something, even if no source had changed."""
        return False

    @abstractmethod
    def prepare(self, judged: JudgedDraft) -> tuple[Model | None, Iterable[pa.Table]]:
        """Return the model for this run, and the rows to compute, each with the number of its `unit`."""

    @abstractmethod
    def worker(self, store: Store, version: Contents, archives: Archives, threads: int) -> AbstractContextManager[Work]:
        """Load what the work needs, and give what turns a unit into its results."""
