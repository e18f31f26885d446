"""Filters: one SQL condition on the rows of a table.

DuckDB parses a filter and evaluates it, but never runs the user's text. The parsed tree is written out again from a
few kinds of expression, none of which can read a file, depend on the time, or grow without bound. That
holds whatever functions DuckDB gains. The rewriting is also where text that meets a number is read as one.
"""

import logging
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.errors import UsageError
from etl_lib.filters.tree import Refusal, UnknownColumn, parse_condition
from etl_lib.filters.values import NUMBER, TEXT, TIME, TRUTH, Value, cast
from etl_lib.filters.writer import Writer, alias

log = logging.getLogger(__name__)

MOST_SECONDS = 30  # and as many again for each million rows
_CONFINED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "512MB",
    "threads": 1,
}

_SPELLINGS = {NUMBER: "a number, such as 1250.5", TIME: "a date, such as 2026-01-31", TRUTH: "true or false"}


@dataclass(frozen=True)
class Filter:
    text: str
    schema: pa.Schema
    columns: tuple[str, ...]  # those that it reads
    sql: str
    readings: Mapping[str, set[str]]  # by column of text, the other kinds that its cells are read as

    def mask(self, table: pa.Table) -> np.ndarray:
        """Tell whether each row passes; one whose answer is null does not. `table` needs only `columns`."""
        return np.asarray(pc.fill_null(self.answers(table, warn=True), False), bool)

    def answers(self, table: pa.Table, warn: bool = False) -> pa.ChunkedArray:
        """Return true, false or null for each row."""
        seconds = MOST_SECONDS * (1 + len(table) / 1e6)
        with _connect(self.text, self.schema) as connection:
            timer = threading.Timer(seconds, connection.interrupt)
            timer.start()
            try:
                if warn:
                    self._warn_of_unread_cells(connection, table)
                # A column of nulls gives the table its rows even if the filter reads no column.
                rows = {alias(name, self.schema): table[name] for name in self.columns} | {"_": pa.nulls(len(table))}
                connection.register("rows", pa.table(rows).__arrow_c_stream__())
                return pa.table(connection.sql(f"SELECT {self.sql} FROM rows").to_arrow_table()).column(0)
            except duckdb.InterruptException:
                raise Refusal(f"it takes more than {seconds:.0f} s") from None
            finally:
                timer.cancel()
                timer.join()

    def _warn_of_unread_cells(self, connection: duckdb.DuckDBPyConnection, table: pa.Table) -> None:
        """Warn of cells that the filter cannot read.

        A spreadsheet's 0,75 or 31.01.2026 is null to a filter, which would otherwise lose those rows in silence.
        """
        for name, kind in ((name, kind) for name, kinds in self.readings.items() for kind in sorted(kinds)):
            connection.register("cells", pa.table({"c": table[name]}).__arrow_c_stream__())
            query = f"SELECT count(*), min(c) FROM cells WHERE c <> '' AND {cast(kind, 'c', lenient=True)} IS NULL"
            ((count, example),) = connection.execute(query).fetchall()
            if count:
                message = "The filter reads %s as %s. %s of its cells cannot be read so, and count as null: %.40r."
                log.warning(message, name, _SPELLINGS[kind], f"{count:,}", example)


def parse_filter(text: str, schema: pa.Schema, any_column: bool = False) -> Filter:
    """Parse a filter. Raises UsageError unless `text` is a condition on the columns of `schema`.

    With `any_column`, a name that the schema lacks is taken for a column of text.
    """
    with _connect(text, schema) as connection:
        node = parse_condition(connection, text)
        while True:
            try:
                (first := Writer(schema)).write(node)
                break
            except UnknownColumn as unknown:
                if not any_column:
                    raise
                schema = schema.append(pa.field(unknown.name, pa.large_string()))
        condition = (writer := Writer(schema, first.readings)).write(node)
        if node["type"] == "COLUMN_REF" and condition.kind == TEXT:  # a flag, such as `verified`
            condition = Value(f"CAST(nullif({condition.sql}, '') AS {TRUTH})", TRUTH)
        if condition.kind != TRUTH:
            raise Refusal("it gives a value, not true or false")
    parsed = Filter(text, schema, tuple(writer.columns), condition.sql, dict(writer.readings))
    parsed.mask(schema.empty_table())  # DuckDB checks the types
    return parsed


@contextmanager
def _connect(text: object, schema: pa.Schema) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a connection for each use, since none survives a fork. What goes wrong with it becomes a UsageError."""
    try:
        with duckdb.connect(config=_CONFINED) as connection:
            connection.execute("SET enable_progress_bar = false")  # in a notebook it would print one
            connection.execute("SET TimeZone = 'UTC'")
            yield connection
    except (Refusal, duckdb.Error) as problem:
        cause = re.sub(r"^[\w ]+ Error: | when casting from source column \w+", "", str(problem).partition("\n")[0])
        shown = f"{text[:200]}..." if isinstance(text, str) and len(text) > 200 else text
        raise UsageError(
            f"The filter {shown!r} cannot be used: {cause[:600].rstrip('.')}. Give one SQL condition, such as "
            f"\"seconds < 20 and speaker <> 'ann'\". The columns are {', '.join(schema.names)}."
        ) from None
