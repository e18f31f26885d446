"""Annotations: what people have said of utterances, by id. They hold while the samples do.

A partition's are one table, sorted by id. Each row also says what the utterance was when it was annotated.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, blank, equals, flags, with_columns
from etl_lib.catalog.files import write_checked
from etl_lib.catalog.forgotten import LISTING_COLUMNS
from etl_lib.catalog.parquet import read_table, to_parquet
from etl_lib.catalog.version import Annotations
from etl_lib.columns.index import INDEX
from etl_lib.errors import DataError
from etl_lib.schema.added import NOTE, note_column
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import ANNOTATION, GIVEN
from etl_lib.storage import Store

SUBJECT = (*LISTING_COLUMNS, "samples_hash")  # the columns of the index by which `forget` knows an utterance
SCHEMA = pa.schema([INDEX.field(name) for name in (*SUBJECT, "given_text", "decision")])  # and then the notes

_UNDECODED = bytes(16)


def read_annotations(store: Store, annotations: Annotations | None) -> pa.Table:
    if not annotations:
        return SCHEMA.empty_table()
    try:
        return read_table(store, annotations.files[0])
    except DataError:
        return read_table(store, annotations.files[1])


def write_annotations(store: Store, rows: pa.Table, columns: Iterable[str]) -> Annotations | None:
    """Store the rows that say something, with the notes that have a value. `columns` gives those their spelling."""
    used = [
        name for name in columns if note_column(name) in rows.column_names and _filled(rows, note_column(name)).any()
    ]
    notes = list(map(note_column, used))
    says = np.logical_or.reduce([_filled(rows, name) for name in ("given_text", "decision", *notes)])
    if not says.any():
        return None
    content = to_parquet(rows.select([*SCHEMA.names, *notes]).filter(says).sort_by("id"))
    first, second = (write_checked(store, "annotations", ".parquet", [content]) for _ in range(2))
    return Annotations(files=(first, second), columns=tuple(used))


def _filled(rows: pa.Table, column: str) -> np.ndarray:
    return flags(pc.not_equal(rows[column], ""))


def lapses(rows: pa.Table, said: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Tell, for rows beside their annotations, which have other audio now, and which another text to correct."""
    is_known = ~equals(rows["samples_hash"], _UNDECODED) & flags(pc.not_equal(said["samples_hash"], _UNDECODED))
    other_audio = is_known & ~equals(rows["samples_hash"], said["samples_hash"])
    return other_audio, _filled(said, "given_text") & ~equals(rows["raw_text"], said["raw_text"])


def with_annotations(rows: pa.Table, annotations: pa.Table) -> pa.Table:
    """Give a part's rows their GIVEN columns and their notes, from the annotations that still hold."""
    old_notes = [name for name in rows.column_names if name.startswith(NOTE)]
    rows = with_columns(rows.drop_columns(old_notes), blank(GIVEN, len(rows)))
    if not len(annotations):
        return rows
    ids = pc.if_else(equals(rows["source_reason"], Reason.DUPLICATE_ID), None, rows["id"])
    said = annotations.take(pc.index_in(ids, annotations["id"]))
    other_audio, other_text = lapses(rows, said)
    cells = {name: pc.if_else(other_audio, None, said[name]) for name in said.column_names[len(SUBJECT) :]}
    corrected = pc.fill_null(pc.if_else(other_text, "", cells.pop("given_text")), "")
    return with_columns(
        rows,
        given_text=corrected,
        given_by=pc.if_else(pc.equal(corrected, ""), "", ANNOTATION).cast(TEXT),
        decision=pc.fill_null(cells.pop("decision"), ""),
        lapsed=pa.array(np.where(other_audio, "audio", np.where(other_text, "text", "")), TEXT),
        **cells,
    )


def changed_ids(before: pa.Table, after: pa.Table) -> set[str]:
    """Return the ids whose annotations differ between two tables."""

    def entries(rows: pa.Table) -> set[tuple[str, frozenset]]:
        return {(row["id"], frozenset(cell for cell in row.items() if cell[1])) for row in rows.to_pylist()}

    return {name for name, _ in entries(before) ^ entries(after)}
