"""The user's own functions, on the mechanism of ours. docs/reference/functions.md is their manual.

Their inputs can be any columns, and a build may lack their code. So each row has a stamp, a hash of all that its
results came from, and those hold while that is the same.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, equals, flags, join, values_of, with_columns, with_rows
from etl_lib.catalog.version import Contents, Model, Part, Snapshot
from etl_lib.columns import flac_files, statics
from etl_lib.columns.features import FEATURES
from etl_lib.columns.function import Function, JudgedDraft, MappedFunction, Work
from etl_lib.columns.index import with_added
from etl_lib.columns.registry import FUNCTIONS
from etl_lib.columns.table import PublicColumns
from etl_lib.errors import UsageError
from etl_lib.schema.added import FROM_TRANSCRIPT, NOT_MEANT, TRANSCRIPT, TYPES, result_column, stamp_column
from etl_lib.schema.hashes import hash_names
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.settings import FunctionSettings
from etl_lib.settings.functions import SIGNALS
from etl_lib.storage import Store
from etl_lib.storage.archives import Archives

if TYPE_CHECKING:
    from etl_lib.filters import Filter

PREFIX = "functions."  # sets the name of one of them apart from those of ours
PENDING = "pending"  # a part's tally of the rows that wait for a build which has the function's settings
CELL = "cell:"  # starts the name of an input from the table, in a unit


class UsersFunction(MappedFunction):
    unit_columns = ("id", "stamp of inputs")
    units_in_one = 16  # each is only a batch, and a task may have a model to load
    is_thread_safe = False  # the user's code need not be

    def __init__(
        self, name: str, version: Contents, kept: Iterable[str] | None = None, given: FunctionSettings | None = None
    ) -> None:
        """Without the `given` settings it cannot be called. `kept` is as for `PublicColumns`."""
        self.name, self.own_name = PREFIX + name, name
        self.stored, self.given = version.functions[name], given
        self.activity, self.inputs = f"Computing {name}", self.stored.inputs
        self.outputs = pa.schema(
            [(result_column(column), TYPES[kind]) for column, kind in (self.stored.outputs or {}).items()]
        )
        self._version, self._kept, self._stamp = version, kept, stamp_column(name)

    @cached_property
    def _public(self) -> PublicColumns:
        return PublicColumns(self._version, self._kept)

    @cached_property
    def _where(self) -> "Filter | None":
        if not self.stored.where:
            return None
        from etl_lib.filters import parse_filter  # DuckDB is slow to import

        try:
            return parse_filter(self.stored.where, self._public.schema, any_column=True)
        except UsageError as error:
            raise UsageError(f"{self.name}.where: {error}") from None

    @cached_property
    def _cell_inputs(self) -> dict[str, str]:
        """Return the table's spelling of each input that is a column."""
        return {name: self._public.spelling(name) or name for name in self.inputs if name not in SIGNALS}

    @property
    def where_columns(self) -> set[str]:
        return set(self._where.columns if self._where else ())

    @property
    def columns_read(self) -> set[str]:
        return {*self._cell_inputs.values(), *self.where_columns}

    def recipe(self, version: Contents) -> tuple[object, ...]:
        return self.stored.revision, self.stored.inputs, self.stored.where

    def runs_in(self, version: Contents) -> bool:
        return True

    def tally(self, rows: pa.Table, accepted: np.ndarray) -> dict[str, int]:
        waiting = accepted & flags(rows[self._stamp].is_null()) if self._stamp in rows.column_names else accepted
        return {PENDING: int(waiting.sum())} if waiting.any() else {}

    def has_work(self, version: Snapshot) -> bool:
        return bool(self.given) and any(self.name in part.tallies for part in version.parts)

    def compare(self, rows: pa.Table, own: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the stamps that the rows' inputs give now, whether the stored ones equal those, and whom it is for."""
        cells = self._public.cells(rows, self.columns_read, own)
        features = self._version.settings.explicit().features
        rounded = () if self._version.settings.shards.features else ("of samples rounded to 16 bits",)
        signals = {"audio": features.sample_rate, "features": (features, FEATURES.recipe(self._version)[0], *rounded)}
        shared = self.stored.revision, [(name, signals.get(name)) for name in sorted(self.inputs)]
        # A null is told from every text, and 3 is the same input whether it is stored as a whole number or not.
        texts = [pc.fill_null(join(cells[name], "\1"), "\0") for _, name in sorted(self._cell_inputs.items())]
        if not signals.keys().isdisjoint(self.inputs):
            texts.append(pa.array((samples.hex() for samples in values_of(rows["samples_hash"])), TEXT))
        stamps = hash_names(
            values_of(join(pc.utf8_slice_codeunits(rows["id"], 0, 0), repr(shared), *texts))
        ) | np.uint64(1)
        holds = (
            equals(rows[self._stamp], pa.array(stamps))
            if self._stamp in rows.column_names
            else np.zeros(len(rows), bool)
        )
        return stamps, holds, self._where.mask(cells) if self._where else np.ones(len(rows), bool)

    def is_overtaken(self, rows: pa.Table, own: Sequence[str]) -> bool:
        """Tell whether it has yet to compute a row that it has had its turn for, since that row now has a text."""
        if FROM_TRANSCRIPT.isdisjoint(self.columns_read) or TRANSCRIPT in (self.stored.outputs or ()):
            return False
        _, holds, is_meant = self.compare(rows, own)
        return bool((is_meant & ~holds & flags(rows[self._stamp].is_valid()) & equals(rows["reason"], "")).any())

    def prepare(self, judged: JudgedDraft) -> tuple[Model | None, Iterable[pa.Table]]:
        return None, (self._pending(judged, part, number) for number, part in enumerate(judged.opened) if self.given)

    def _pending(self, judged: JudgedDraft, part: Part, number: int) -> pa.Table:
        """Return a part's rows to compute. A unit is one batch, so that a fault loses no other's results."""
        assert self.given, "only a function that can be called has tasks"
        located = {"audio": (*FINGERPRINT, "source_rate", *flac_files.COLUMNS), "features": statics.COLUMNS}
        passed = list(
            dict.fromkeys(["id", "id_hash", *(column for name in self.inputs for column in located.get(name, ()))])
        )
        needed = {*passed, *self._public.needed_for(self.columns_read), self._stamp}
        rows = judged.read(part, sorted(needed | {"partition", "split", "reason", "samples_hash"}))
        own = judged.draft.partitions[rows["partition"][0].as_py()].columns
        stamps, holds, is_meant = self.compare(rows, own)
        cells = self._public.cells(rows, self._cell_inputs.values(), own)
        inputs = {CELL + name: cells[column] for name, column in self._cell_inputs.items()}
        rows = with_columns(rows.select([*passed, "part", "row"]), **inputs, **{self.unit_columns[1]: stamps}).filter(
            equals(rows["reason"], "") & is_meant & ~holds
        )
        if "flac_file" in passed:
            rows = flac_files.located(rows, judged.base)
        if "audio" in self.inputs:
            judged.archives.unpack(values_of(rows["audio"].filter(equals(rows["flac_file"], ""))))
        # In the order of the packs and the shards, or of the files if it is those that are decoded.
        is_from_files = "audio" in self.inputs and not self._version.settings.shards.has_audio
        rows = rows.sort_by([(name, "ascending") for name in (("audio", "start") if is_from_files else ("id_hash",))])
        return with_columns(rows, unit=(number << 32) + np.arange(len(rows)) // self.given.rows_at_once)

    @contextmanager
    def worker(self, store: Store, version: Contents, archives: Archives, threads: int) -> Iterator[Work]:
        from etl_lib.columns.user.calling import Caller

        assert self.given, "only a function that can be called has tasks"
        yield Caller(self.own_name, self.given, version, self._public, store, archives, threads)

    def settle(self, rows: pa.Table, results: pa.Table | None, own: Sequence[str]) -> pa.Table:
        """Give a part's rows their new results, and nulls in the place of those that no longer hold."""
        stamps, holds, is_meant = self.compare(rows, own)
        left_out = ~is_meant & equals(rows["reason"], "")  # a reject's cells may not be known, so its results stay
        holds &= ~left_out
        names = self.outputs.names
        stored = (
            with_added(
                rows.select([name for name in names if name in rows.column_names]), self._version, names, len(rows)
            )
            if holds.any()
            else None
        )
        outputs = (
            pa.table({name: pc.if_else(holds, stored[name], None) for name in names})
            if stored
            else self.uncomputed(len(rows))
        )
        if results is not None:
            positions = np.asarray(results["row"])
            outputs = with_rows(
                outputs, positions, with_added(results, self._version, names, len(results)).select(names)
            )
            holds[positions] = True
        stamps = pa.array(np.where(left_out, np.uint64(NOT_MEANT), stamps), mask=~holds & ~left_out)
        return with_columns(rows, outputs, **{self._stamp: stamps})


def users_functions(
    version: Contents, kept: Iterable[str] | None = None, given: Mapping[str, FunctionSettings] | None = None
) -> dict[str, UsersFunction]:
    return {name: UsersFunction(name, version, kept, (given or {}).get(name)) for name in version.functions}


def functions_of(version: Contents) -> list[Function]:
    """Return the product's functions and the user's."""
    return [*FUNCTIONS, *users_functions(version).values()]
