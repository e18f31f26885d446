"""Tables that may be too large for memory: keeping them, sorting them and querying them in the temporary folder."""

import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.errors import StorageError
from etl_lib.threads import usable_cores

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

PIECE_ROWS = 2**15
_SPOOL_MEMORY_BYTES = 2**23
_RUN_BYTES = 2**25  # sorted in memory at a time
_BLOCK_BYTES = 2**18  # a merge holds about one block of every run
_MERGE_BLOCKS = 32  # read at a time, at least
_PLACE = "place in the input"
_DATABASE_MEMORY = "256MB"
_DATABASE_THREADS = 4

Order = list[tuple[str, str]]


class Spool:
    """A spool is a list of tables, which moves to an unnamed temporary file once it is large. Threads may share one."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_MEMORY_BYTES)  # noqa: SIM115
        self._spans: list[tuple[int, int]] = []
        self._lock = threading.Lock()

    def append(self, table: pa.Table) -> int:
        """Add a table, and return its place."""
        content = pa.BufferOutputStream()
        with pa.ipc.new_stream(content, table.schema) as writer:
            writer.write_table(table)
        with self._lock, temporary_faults():
            start = self._file.seek(self._spans[-1][1] if self._spans else 0)
            self._file.write(content.getvalue())
            self._file.flush()
            self._spans.append((start, self._file.tell()))
            return len(self._spans) - 1

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, place: int) -> pa.Table:
        start, end = self._spans[place]
        content = pa.allocate_buffer(end - start)
        # Read, not mapped: the pages of a mapped file count as the process's memory.
        with self._lock, temporary_faults():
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


def pieces_of(rows: Any) -> Iterator[Any]:
    """Slice a table, a column or a NumPy array into pieces of at most PIECE_ROWS rows."""
    return (rows[start : start + PIECE_ROWS] for start in range(0, len(rows), PIECE_ROWS))


def sort_tables(tables: Iterable[pa.Table], keys: Sequence[str]) -> Iterator[pa.Table]:
    """Yield the rows of tables of one schema, in ascending order and in pieces. Rows with equal keys keep their order.

    All of the input is read before the first piece is given. This is a merge of runs that Arrow has sorted: DuckDB's
    sort needs more memory, and runs out of it on rows with long texts.
    """
    for table in _sorted(tables, [(key, "ascending") for key in keys]):
        yield from pieces_of(table)


@contextmanager
def database() -> Iterator[tuple["DuckDBPyConnection", Path]]:
    """Open a DuckDB connection that keeps to a memory limit, and the temporary folder that it spills to."""
    import duckdb  # a small dataset never pays for the import

    pa.default_memory_pool().release_unused()  # DuckDB has an allocator of its own, and could not use it
    with temporary_faults():
        scratch = tempfile.TemporaryDirectory(prefix="speech-etl-")
    config: dict = {
        "memory_limit": _DATABASE_MEMORY,
        "temp_directory": f"{scratch.name}/spill",
        "threads": min(_DATABASE_THREADS, usable_cores()),
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    with scratch, temporary_faults(duckdb.IOException), duckdb.connect(config=config) as connection:
        connection.execute("SET enable_progress_bar = false")
        try:
            yield connection, Path(scratch.name)
        except duckdb.OutOfMemoryException as error:
            if "max_temp_directory_size" not in str(error):  # DuckDB's word for a disk that is nearly full
                raise
            raise _no_room("it is nearly full") from error


def _sorted(tables: Iterable[pa.Table], order: Order) -> Iterator[pa.Table]:
    total_order = [*order, (_PLACE, "ascending")]
    with Spool() as blocks:
        first_rows, rows = [], 0
        for run, is_last in _runs(tables):
            if is_last and not rows:
                yield run.sort_by(order)
                return
            first_rows.append(_write_run(run, order, rows, blocks).select([key for key, _ in total_order]))
            rows += len(run)
            del run  # before the next one is gathered
        if rows:
            yield from _merged(blocks, pa.concat_tables(first_rows), total_order, max(_MERGE_BLOCKS, len(first_rows)))


def _runs(tables: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, bool]]:
    """Yield as many rows at a time as may be sorted in memory, and whether they are the last."""
    gathered: list[pa.Table] = []
    size = 0
    for table in filter(len, tables):
        if size >= _RUN_BYTES:
            yield _drained(gathered), False
            size = 0
        gathered.append(table)
        size += table.nbytes
    if gathered:
        yield _drained(gathered), True


def _drained(tables: list[pa.Table]) -> pa.Table:
    """Return the tables as one. The list is emptied, so that their memory is freed."""
    whole = pa.concat_tables(tables).combine_chunks()
    tables.clear()
    return whole


def _write_run(run: pa.Table, order: Order, first_place: int, blocks: Spool) -> pa.Table:
    """Append the run's rows to `blocks`, sorted and with their places in the input. Returns each block's first row."""
    places = np.array(pc.sort_indices(run, order), np.int64)
    run = run.append_column(_PLACE, pa.array(np.arange(len(run)) + first_place))
    step = max(1, len(run) * _BLOCK_BYTES // run.nbytes)
    for start in range(0, len(run), step):
        blocks.append(run.take(places[start : start + step]))
    return run.take(places[::step])


def _merged(blocks: Spool, first_rows: pa.Table, order: Order, step: int) -> Iterator[pa.Table]:
    """Read the blocks in the order of their first rows, `step` at a time.

    No block that is still unread has a row before the first row of the block that was read last. So the rows before
    that one are final, and the others wait for the next step.
    """
    block_order, waiting = pc.sort_indices(first_rows, order).to_pylist(), []
    for start in range(0, len(block_order), step):
        taken = block_order[start : start + step]
        waiting += [blocks[block] for block in taken]
        rows = _drained(waiting).sort_by(order)
        final = pc.index(rows[_PLACE], first_rows[_PLACE][taken[-1]]).as_py()
        waiting.append(rows.slice(final))
        yield rows.slice(0, final).drop_columns(_PLACE)
    yield waiting[0].drop_columns(_PLACE)


@contextmanager
def temporary_faults(kind: type[Exception] = OSError) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise _no_room(getattr(error, "strerror", None) or str(error).partition("\n")[0]) from error


def _no_room(cause: str) -> StorageError:
    return StorageError(
        f"Could not use the temporary folder: {cause.rstrip('.')}. "
        "Make room there, or set TMPDIR to a writable folder with more room."
    )
