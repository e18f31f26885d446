"""Record files to checked columns."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from etl_lib.errors import DataError
from etl_lib.records import columns as codec
from etl_lib.records.framing import damage_at, framed_size, read_records
from etl_lib.toolkit.schema import SUFFIX, Schema, StoredSchema, read_schema
from etl_lib.toolkit.spool import Spool, StoredColumn, conform, infer

_CHUNK_BYTES = 2**21


def read_columns(uris: Sequence[str], schema: Schema | None) -> dict[str, StoredColumn]:
    """Return the columns of `schema`; without one, of the files' own; and failing that, all that the records have."""
    stored = {uri: own for uri in uris if (own := read_schema(uri))}
    schema = schema or _common_schema(stored)
    spools = {name: Spool(name) for name in schema or ()}
    firsts, rows = [], 0  # each file's first row
    try:
        for uri in uris:
            firsts.append(rows)
            size = 0
            for chunk in _chunks(uri):
                _add(spools, rows, chunk, schema)
                rows, size = rows + len(chunk), size + sum(map(framed_size, chunk))
            if uri in stored and (rows - firsts[-1], size) != (stored[uri].records, stored[uri].size):
                raise DataError(
                    f"{uri} holds {rows - firsts[-1]:,} records in {size:,} bytes, but was written with "
                    f"{stored[uri].records:,} in {stored[uri].size:,}. Write it again or, if it was replaced on "
                    f"purpose, remove its {SUFFIX}."
                )
        if not spools:
            raise DataError(f"No record in {uris[0]}{' or the other files' * (len(uris) > 1)} has any feature.")
        found = {name: spools[name].finish(rows) for name in schema or sorted(spools)}
        return {
            name: conform(name, schema[name] if schema else infer(values), values) for name, values in found.items()
        }
    except codec.BadRow as fault:
        file = bisect_right(firsts, fault.row) - 1
        raise _damage(uris[file], fault.row - firsts[file], fault) from None


def _common_schema(stored: dict[str, StoredSchema]) -> Schema | None:
    if not stored:
        return None
    (first, ours), *others = ((uri, own.columns) for uri, own in stored.items())
    for uri, theirs in others:
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                raise DataError(
                    f"Column {name!r} is {ours.get(name, 'absent')} in {first}, but {theirs.get(name, 'absent')} in "
                    f"{uri}. Narrow the pattern, or give a schema that fits both."
                )
    return ours


def _chunks(uri: str) -> Iterator[list[memoryview]]:
    chunk, size = [], 0
    for payload in read_records(uri):
        chunk.append(payload)
        if (size := size + len(payload) + 16) >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _add(spools: dict[str, Spool], first_row: int, chunk: list[memoryview], schema: Schema | None) -> None:
    try:
        for name, values in codec.decode(chunk, schema).items():
            if name not in spools:
                spools[name] = Spool(name)
            spools[name].add(first_row, values)
    except codec.BadRow as fault:
        raise codec.BadRow(first_row + fault.row, str(fault)) from None


def _damage(uri: str, row: int, problem: object) -> DataError:
    """Make the error for a damaged record.

    Reading the file again for its offset is cheaper than keeping every record's.
    """
    offset = sum(framed_size(payload) for _, payload in zip(range(row), read_records(uri), strict=False))
    return damage_at(uri, row + 1, offset, problem)
