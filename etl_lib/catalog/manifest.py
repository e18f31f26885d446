"""A partition's stored manifest: its listing as CSV."""

from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from etl_lib.arrow import equals
from etl_lib.catalog.files import DataFile, write_checked
from etl_lib.schema.kept import free_names, stored_name
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import MANIFEST_COLUMNS, ROWS
from etl_lib.storage import Store
from etl_lib.text.cells import to_csv


def write_manifest(store: Store, kept: Sequence[str], read: Callable[[list[str]], Iterable[pa.Table]]) -> DataFile:
    """Write a partition's CSV. `read` gives the rows, with at least the columns that it is asked for."""
    header, columns = [*MANIFEST_COLUMNS, *free_names(kept, MANIFEST_COLUMNS)], [*ROWS.names, *map(stored_name, kept)]
    # What was left out of a recording is no utterance, and must not become one if the manifest serves as a source.
    tables = (rows.select(columns).filter(~equals(rows["source_reason"], Reason.LEFT_OUT)) for rows in read(columns))
    return write_checked(store, "manifests", ".csv", to_csv(header, tables))
