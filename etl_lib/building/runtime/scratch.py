"""A run's scratch files, through which its steps pass everything but the small reference."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
from pydantic import BaseModel

from etl_lib.building.runtime.run import Run
from etl_lib.catalog.files import DataFile, describe, unique_name
from etl_lib.catalog.leases import Lease, hold, release_all
from etl_lib.catalog.parquet import from_parquet, to_parquet
from etl_lib.catalog.version import Contents, Part
from etl_lib.columns.parts import make_part
from etl_lib.errors import DataError, StorageError
from etl_lib.storage import Bytes, Store, open_store
from etl_lib.storage.archives import Archives
from etl_lib.threads import ordered_map

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Scratch:
    store: Store
    attempt: str
    lease: Lease
    archives: Archives  # the source's, as the run's first step has left them

    def write(self, name: str, content: Bytes) -> DataFile:
        self.store.write(path := f"work/{self.attempt}-{name}", content)
        return describe(path, content)

    def read(self, name: str) -> bytes:
        try:
            return self.store.read(f"work/{self.attempt}-{name}")
        except FileNotFoundError:
            raise DataError(
                f"This run's {name} file is gone: the run has ended or expired, or an earlier step did not finish. "
                "Start again from the manifest step; finished units are reused."
            ) from None

    def write_json(self, name: str, value: BaseModel) -> None:
        self.write(f"{name}.json", value.model_dump_json().encode())

    def read_json(self, name: str, kind: type[Model]) -> Model:
        return kind.model_validate_json(self.read(f"{name}.json"))

    def write_table(self, name: str, rows: pa.Table) -> DataFile:
        return self.write(f"{name}.parquet", to_parquet(rows))

    def read_table(self, name: str) -> pa.Table:
        return from_parquet(self.read(f"{name}.parquet"))

    def write_part(self, rows: pa.Table, draft: Contents) -> Part:
        """Store a part that is still being planned. It is read like any other."""
        return make_part(rows, draft, lambda _, content: self.write(f"{unique_name()}.parquet", content))

    def holds(self, part: Part) -> bool:
        return part.index.path.startswith("work/")


@contextmanager
def working(run: Run) -> Iterator[Scratch]:
    """Give a step access to the dataset, under a lease that outlasts the step."""
    store = open_store(run.dataset)
    with hold(store, "write", run.id, linger=True) as lease:
        yield Scratch(store, run.attempt, lease, Archives(store, run.id))


@contextmanager
def unpacking(store: Store, run_id: str) -> Iterator[Archives]:
    """Give a run's first step its archives. They take a lease only once they write, so an idle run needs none."""
    with ExitStack() as held:
        archives = Archives(store, run_id, lambda: held.enter_context(hold(store, "write", run_id, linger=True)))
        try:
            yield archives
        except BaseException:
            if archives.has_written:  # a retry is a new run, and could not use what this one has unpacked
                tidy(store, run_id)
            raise


def has_ended(run: Run) -> bool:
    """Tell whether a run that had work to do has lost its scratch files, and so cannot go on."""
    return not run.idle and open_store(run.dataset).size(f"work/{run.attempt}-listed.json") is None


def tidy(store: Store, run_id: str) -> None:
    """Remove an ended run's scratch files and leases. What this misses, `expire` frees."""
    with suppress(StorageError):
        own = [path for path in store.paths("work") if path.startswith(f"work/{run_id}")]
        list(ordered_map(store.delete, own, store.parallel_requests))
    release_all(store, "write", run_id)
