"""The columns that the user's functions and annotations add to a part, and the transcript that follows from them."""

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, either, with_columns
from etl_lib.schema.rows import SOURCE

RESULT, STAMP, NOTE = ADDED = "result:", "stamp:", "note:"  # as with kept columns, no user's name can meet one of ours
TRANSCRIPT = "transcript"  # the output that becomes the text of a row that has none
FROM_TRANSCRIPT = frozenset({"text", "raw_text", "text_from", "split"})  # the columns that it changes
# By its name in a version file. A column that has held only nulls is text until it is known to be something else.
TYPES = {"null": TEXT, "text": TEXT, "boolean": pa.bool_(), "integer": pa.int64(), "number": pa.float64()}
# A function's stamp is a hash of all that a row's results came from. It is null while they are yet to be computed.
NOT_MEANT = 0  # the stamp of a row that the function's `where` leaves out
# The columns of the public table that are made from several of the index, and those.
SHOWN = {"raw_text": ("raw_text", "given_text"), "text_from": ("raw_text", "given_by")}


def result_column(name: str) -> str:
    return RESULT + name.casefold()


def stamp_column(function: str) -> str:
    return STAMP + function


def note_column(name: str) -> str:
    return NOTE + name.casefold()


def added_in(rows: pa.Table) -> list[str]:
    return [name for name in rows.column_names if name.startswith(ADDED)]


def typed_text(rows: pa.Table) -> pa.ChunkedArray:
    """Return the transcript that counts, before it is normalised."""
    return either(rows["given_text"], rows["raw_text"])


def as_shown(rows: pa.Table) -> pa.Table:
    """Give the rows those of the SHOWN columns whose makings they have."""
    makers = {
        "raw_text": lambda: typed_text(rows),
        "text_from": lambda: either(
            rows["given_by"], pc.if_else(pc.equal(rows["raw_text"], ""), "", SOURCE).cast(TEXT)
        ),
    }
    return with_columns(rows, **{name: makers[name]() for name in SHOWN if set(SHOWN[name]) <= set(rows.column_names)})
