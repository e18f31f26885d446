"""Receipts let a later run skip a unit of work that an earlier one finished."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from etl_lib.arrow import with_columns
from etl_lib.catalog.files import DataFile, is_intact
from etl_lib.catalog.parquet import from_parquet, to_parquet
from etl_lib.storage import Store


@dataclass(frozen=True)
class Finished:
    """What units of work made: files, and a row for each utterance."""

    files: list[DataFile]
    rows: pa.Table

    def to_bytes(self) -> memoryview:
        return to_parquet(
            self.rows.replace_schema_metadata({"files": "\n".join(map(DataFile.model_dump_json, self.files))})
        )

    @staticmethod
    def from_bytes(content: bytes) -> "Finished":
        rows = from_parquet(content)
        files = [DataFile.model_validate_json(line) for line in rows.schema.metadata[b"files"].splitlines()]
        return Finished(files, rows.replace_schema_metadata())

    @staticmethod
    def join(units: list["Finished"]) -> "Finished":
        return Finished(
            [file for unit in units for file in unit.files],
            pa.concat_tables([unit.rows for unit in units], promote_options="permissive"),
        )


def receipt_path(inputs: str) -> str:
    return f"receipts/{inputs}.parquet"


def once(
    store: Store, inputs: str, work: Callable[[], Finished], lasts: Callable[[Finished], bool] = lambda _: True
) -> Finished:
    """Do a unit's work, unless a receipt for the same `inputs` names files that are still whole.

    The rows gain the columns `receipt` and `reused`. A result for which `lasts` is false gets no receipt.
    """
    path = receipt_path(inputs)
    finished = _read_receipt(store, path)
    reused = finished is not None
    if finished is None:
        finished = work()
        if lasts(finished):
            store.write(path, finished.to_bytes())
    notes = pa.table({"receipt": pa.repeat(path, len(finished.rows)), "reused": pa.repeat(reused, len(finished.rows))})
    return Finished(finished.files, with_columns(finished.rows, notes))


def _read_receipt(store: Store, path: str) -> Finished | None:
    with suppress(OSError, ValueError, KeyError, TypeError):  # absent or damaged; a StorageError is none of these
        finished = Finished.from_bytes(store.read(path))
        if all(is_intact(store, file) for file in finished.files):
            return finished
    return None
