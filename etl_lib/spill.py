"""Tables that may be too large for memory: keeping them, sorting them and querying them in the temporary folder."""

import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from etl_lib.errors import StorageError
from etl_lib.threads import usable_cores

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

PIECE_ROWS = 2**15
_SPOOL_MEMORY_BYTES = 2**23
_ARROW_SORT_ROWS = 100_000
_ARROW_SORT_BYTES = 2**26
_DATABASE_MEMORY = "256MB"
_DATABASE_THREADS = 4


class Spool:
    """A list of tables, which moves to an unnamed temporary file once it is large. Threads may share one."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_MEMORY_BYTES)  # noqa: SIM115
        self._spans: list[tuple[int, int]] = []
        self._lock = threading.Lock()

    def append(self, table: pa.Table) -> None:
        with self._lock, _temporary_faults(OSError):
            start = self._file.seek(self._spans[-1][1] if self._spans else 0)
            with pa.ipc.new_stream(pa.PythonFile(self._file, "w"), table.schema) as writer:
                writer.write_table(table)
            self._file.flush()
            self._spans.append((start, self._file.tell()))

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, place: int) -> pa.Table:
        start, end = self._spans[place]
        content = pa.allocate_buffer(end - start)
        # Read, not mapped: the pages of a mapped file count as the process's memory.
        with self._lock, _temporary_faults(OSError):
            self._file.seek(start)
            self._file.readinto(content)
        return pa.ipc.open_stream(content).read_all()

    def __iter__(self) -> Iterator[pa.Table]:
        return (self[place] for place in range(len(self)))

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, closing tries the failed write again
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def sort_tables(tables: Iterable[pa.Table], keys: Sequence[str]) -> Iterator[pa.Table]:
    """The rows of tables of one schema, in ascending order and in pieces. Rows with equal keys keep their order."""
    with Spool() as spool:
        rows = size = 0
        for table in filter(len, tables):
            spool.append(table)
            rows, size = rows + len(table), size + table.nbytes
        if rows > _ARROW_SORT_ROWS or size > _ARROW_SORT_BYTES:
            yield from _sort_on_disk(spool, keys)
        elif rows:
            whole = pa.concat_tables(spool).sort_by([(key, "ascending") for key in keys])
            yield from (whole.slice(start, PIECE_ROWS) for start in range(0, rows, PIECE_ROWS))


@contextmanager
def database() -> Iterator[tuple["DuckDBPyConnection", Path]]:
    """A DuckDB connection that keeps to a memory limit, and the temporary folder that it spills to."""
    import duckdb  # a small dataset never pays for the import

    with _temporary_faults(OSError):
        scratch = tempfile.TemporaryDirectory(prefix="speech-etl-")
    config: dict = {
        "memory_limit": _DATABASE_MEMORY,
        "temp_directory": f"{scratch.name}/spill",
        "threads": min(_DATABASE_THREADS, usable_cores()),
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    with scratch, _temporary_faults(duckdb.IOException), duckdb.connect(config=config) as connection:
        connection.execute("SET enable_progress_bar = false")
        try:
            yield connection, Path(scratch.name)
        except duckdb.OutOfMemoryException as error:
            if "max_temp_directory_size" not in str(error):  # DuckDB's word for a disk that is nearly full
                raise
            raise _no_room("it is nearly full") from error


def _sort_on_disk(spool: Spool, keys: Sequence[str]) -> Iterator[pa.Table]:
    # Columns go by number, since DuckDB ignores the case of names. The last is the row's place, which settles ties.
    schema = spool[0].schema
    names = [f"c{place}" for place in range(len(schema))]
    numbered = pa.schema([*zip(names, schema.types, strict=True), ("place", pa.int64())])

    def batches() -> Iterator[pa.RecordBatch]:
        start = 0
        for table in spool:
            places = pa.array(np.arange(start, start := start + len(table)))
            yield from pa.table([*table.columns, places], schema=numbered).to_batches()

    order = ", ".join(names[schema.names.index(key)] for key in keys)
    with database() as (connection, _), _temporary_faults(OSError):
        # As a bare stream: given the reader itself, DuckDB scans it with Arrow, which reads far ahead.
        connection.register("unsorted", pa.RecordBatchReader.from_batches(numbered, batches()).__arrow_c_stream__())
        result = connection.sql(f"SELECT * EXCLUDE (place) FROM unsorted ORDER BY {order}, place")
        for batch in filter(len, result.to_arrow_reader(PIECE_ROWS)):
            yield pa.table(batch.columns, names=schema.names).cast(schema)


@contextmanager
def _temporary_faults(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise _no_room(getattr(error, "strerror", None) or str(error).partition("\n")[0]) from error


def _no_room(cause: str) -> StorageError:
    return StorageError(
        f"Could not use the temporary folder: {cause.rstrip('.')}. "
        "Make room there, or set TMPDIR to a writable folder with more room."
    )
