"""Calling the user's function on one batch: making its inputs, and holding its result to the rules."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from etl_lib.arrow import equals
from etl_lib.catalog.version import Contents
from etl_lib.columns import flac_files
from etl_lib.columns.statics import read_static
from etl_lib.columns.table import PublicColumns
from etl_lib.columns.user import CELL, code
from etl_lib.columns.user.results import as_columns, check_names
from etl_lib.errors import DataError, SpeechEtlError, UsageError
from etl_lib.settings import FunctionSettings
from etl_lib.storage import Store
from etl_lib.storage.archives import Archives
from etl_lib.text.patterns import redactor
from etl_lib.threads import ordered_map
from etl_lib.wording import some

Batch = dict[str, Any]

_made: dict[tuple[str, str], Callable[[Batch], Any]] = {}  # the last one, by its run and name, for that run's next task


class Caller:
    def __init__(
        self,
        name: str,
        given: FunctionSettings,
        version: Contents,
        public: PublicColumns,
        store: Store,
        archives: Archives,
        threads: int,
    ) -> None:
        self._name, self._given, self._version, self._public = name, given, version, public
        self._store, self._archives, self._threads = store, archives, threads
        self._redact = redactor(version.settings.text.redact)

    def __call__(self, unit: pa.Table) -> pa.Table:
        """Return the batch's results, under the names that the function gave them."""
        function, batch, ids = self._function(), self._batch(unit), unit["id"].to_pylist()
        with self._users_code(f"on {some(ids, 40)}"):
            result = function(batch)
        try:
            columns = as_columns(result, len(ids), self._redact)
        except ValueError as problem:
            raise self._failure(f"on {some(ids, 40)}: {problem}. Correct the function.") from None
        check_names(self._name, columns.column_names, self._version, self._public)
        return columns

    def _function(self) -> Callable[[Batch], Any]:
        """Load it on first use, so that a task whose units all have receipts loads no model."""
        if (key := (self._version.commit, self._name)) not in _made:
            _made.clear()  # or two models would share one GPU's memory
            if not self._given.revision and code.revision_of(self._name, self._given) != self._revision:
                raise UsageError(
                    f"The code or the options of the function {self._name} changed during the run. Run again."
                )
            with self._users_code("as it was loaded"):
                found, options = code.load(self._name, self._given), self._given.options
                _made[key] = found(**options) if isinstance(found, type) else partial(found, **options)
        return _made[key]

    @property
    def _revision(self) -> str:
        return self._version.functions[self._name].revision

    @contextmanager
    def _users_code(self, when: str) -> Iterator[None]:
        """What it prints goes to stderr, since stdout may be a command's JSON."""
        try:
            with redirect_stdout(sys.stderr):
                yield
        except (Exception, SystemExit) as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("etl_lib.", "contextlib")):
                frames = frames.tb_next
            if isinstance(error, SpeechEtlError) and not frames:
                raise
            shown = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
            raise self._failure(f"{when}:\n{shown}") from None

    def _failure(self, cause: str) -> DataError:
        return DataError(
            f"The function {self._name} failed {cause}\nNothing was published. Its finished batches are kept for the "
            "next run, unless its revision changes.",
            summary=f"The function {self._name} failed. The log has its traceback.",
        )

    def _batch(self, unit: pa.Table) -> Batch:
        cells = {name.removeprefix(CELL): unit[name].to_pylist() for name in unit.column_names if name.startswith(CELL)}
        batch: Batch = {"id": unit["id"].to_pylist()} | cells
        features = self._version.settings.features
        if "audio" in self._given.inputs:
            batch |= {"audio": self._samples(unit), "sample_rate": features.sample_rate}
        if "features" in self._given.inputs:
            from etl_lib.audio.dynamics import finish_each

            statics = read_static(self._store, unit, features.analysis)
            batch["features"] = [np.array(feat) for feat in finish_each(statics, features)]
        return batch

    def _samples(self, unit: pa.Table) -> list[np.ndarray]:
        """Decode the batch, a share in each thread."""
        size = -(-len(unit) // self._threads)
        shares = (unit.slice(start, size) for start in range(0, len(unit), size))
        return [samples for share in ordered_map(self._decoded, shares, self._threads) for samples in share]

    def _decoded(self, rows: pa.Table) -> list[np.ndarray]:
        from etl_lib.audio import flac
        from etl_lib.audio.decode import AudioFault
        from etl_lib.columns.clips import read_samples

        if not equals(rows["flac_file"], "").any():
            arrays = [np.empty(count, np.float32) for count in rows["flac_samples"].to_pylist()]
            if all(map(flac.decode_into, map(bytes, flac_files.read_flacs(self._store, rows)), arrays)):
                return arrays
        clips = read_samples(rows, self._version.settings, self._archives)
        if lost := [rows["id"][row].as_py() for row, clip in enumerate(clips) if isinstance(clip, AudioFault)]:
            raise DataError(
                f"The function {self._name} needs the audio of {some(lost)}, which has changed or gone since it was "
                "listed. Restore it, or first build its partition without the function. With shards.audio=true a "
                "function needs no source."
            )
        return [clip for clip in clips if isinstance(clip, np.ndarray)]
