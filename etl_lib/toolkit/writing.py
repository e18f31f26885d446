"""Named columns to a TFRecord file."""

import gzip
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from etl_lib.errors import DataError, UsageError
from etl_lib.records import columns as codec
from etl_lib.records.framing import MAX_RECORD_BYTES
from etl_lib.records.wire_arrays import BINARY, buffers_of, offsets_of
from etl_lib.storage import Bytes, locate
from etl_lib.toolkit.cells import convert
from etl_lib.toolkit.files import Path
from etl_lib.toolkit.schema import SUFFIX, Schema, StoredSchema

_CHUNK_BYTES = 2**20  # of values encoded at once; more only falls out of the processor's cache


def write_records(uri: Path, columns: Mapping[str, Any], *, sequence_example: bool = False) -> Schema:
    """Write one record for each row of `columns` to the file at `uri`, and their schema beside it, which is returned.

    With `sequence_example`, ragged columns become feature lists and the others their context.
    """
    if not hasattr(columns, "items") or not (named := dict(columns.items())):
        raise UsageError("columns must map at least one name to an array or a list.")
    if wrong := [name for name in named if not (isinstance(name, str) and name and name.isprintable())]:
        raise UsageError(f"A column is named {wrong[0]!r}. Give each a name in printable text.")
    schema, table = {}, {}
    for name, data in named.items():
        column, values = convert(name, data)
        schema[name] = column
        table[name] = values._replace(step=column._size) if sequence_example and column._ragged else values
    first, *others = table
    for name in others:
        if (rows := len(table[name].counts)) != (expected := len(table[first].counts)):
            raise DataError(f"Column {name!r} has {rows:,} rows, but {first!r} has {expected:,}. Give all the same.")
    write_table(uri, schema, table)
    return schema


def write_table(uri: Path, schema: Schema, table: Mapping[str, codec.Values]) -> int:
    """Write the table as records, and return the file's size."""
    chunks: list[Bytes] = list(_encode(table))
    rows = len(next(iter(table.values())).counts)
    stored = StoredSchema(records=rows, size=sum(map(len, chunks)), columns=schema)
    store, name = locate(uri)
    if name.endswith(".gz"):
        chunks = [gzip.compress(b"".join(chunks), 6, mtime=0)]
    store.write(name, *chunks)
    store.write(name + SUFFIX, stored.model_dump_json(indent=1, exclude_none=True).encode())
    return sum(map(len, chunks))


def cut_evenly(sizes: np.ndarray, limit: int) -> list[tuple[int, int]]:
    """Cut the items into runs of neighbours whose sizes add up to about `limit`."""
    starts = np.flatnonzero(np.diff(offsets_of(sizes)[:-1] // limit, prepend=-1))
    return list(pairwise([*starts.tolist(), len(sizes)]))


def _encode(table: Mapping[str, codec.Values]) -> Iterator[memoryview]:
    offsets = {name: offsets_of(values.counts) for name, values in table.items()}
    weights = {
        name: np.diff(buffers_of(flat)[1][offsets[name]]) + 2 * counts if flat.type == BINARY else 4 * counts
        for name, (flat, counts, _) in table.items()
    }

    for start, end in cut_evenly(np.sum([*weights.values()], axis=0) + 8, _CHUNK_BYTES):
        chunk = {
            name: codec.Values(flat[offsets[name][start] : offsets[name][end]], counts[start:end], step)
            for name, (flat, counts, step) in table.items()
        }
        payloads = codec.encode(chunk)
        if (sizes := np.diff(buffers_of(payloads)[1])).max() > MAX_RECORD_BYTES:
            row = start + int(sizes.argmax())
            _, heaviest = max((weight[row], name) for name, weight in weights.items())
            raise DataError(
                f"Column {heaviest!r}, row {row}: it makes a record of more than the limit of "
                f"{MAX_RECORD_BYTES:,} bytes. Cut it into several rows."
            )
        yield codec.frame(payloads)
