"""Giving a version the parts and keys that planning needs. It is the same version: no record or pack changes."""

import logging
from collections.abc import Collection, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.catalog.columns import groups
from etl_lib.catalog.files import read_file
from etl_lib.catalog.index import FORMAT_1_NAMES, read_part
from etl_lib.catalog.parquet import open_parquet
from etl_lib.catalog.parts import write_part
from etl_lib.catalog.version import FORMAT, Version
from etl_lib.planning.parts import cut_into_parts
from etl_lib.storage import Store

log = logging.getLogger(__name__)


def with_keys(store: Store, version: Version, damaged: Collection[str] = ()) -> Version:
    """It only adds files, which nothing names until a later version is committed. So it is safe to cut short."""
    if version.format == FORMAT:
        lost = [part for part in version.parts if part.keys and part.keys.path in damaged]
        rewritten = {part.id: write_part(store, read_part(store, part), version) for part in lost}
        return version.with_parts(rewritten) if lost else version
    log.info("Converting the index of version %d to format %d, which older releases refuse.", version.number, FORMAT)
    partitions = dict(version.partitions)
    for name, pieces in groupby(_format_1_rows(store, version), lambda rows: rows["partition"][0].as_py()):
        parts = tuple(write_part(store, rows, version) for rows in cut_into_parts(pieces))
        partitions[name] = partitions[name].model_copy(update={"parts": parts})
    return version.but(format=FORMAT, partitions=partitions)


def _format_1_rows(store: Store, version: Version) -> Iterator[pa.Table]:
    """In order, in pieces that each belong to one partition."""
    for file in {part.index for part in version.parts}:
        for batch in open_parquet(read_file(store, file)).iter_batches(2**15):
            rows = pa.table(batch).rename_columns({old: new for new, old in FORMAT_1_NAMES.items()})
            yield from (rows[piece] for piece in groups(np.asarray(pc.index_in(rows["partition"], rows["partition"]))))
