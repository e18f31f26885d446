"""What every layout gives: one row an utterance, with no audio read."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from etl_lib.corpora.account import Account

TEXT = pa.large_string()  # ten million transcripts pass the 2 GB that a plain string column holds

# No cell is null: each column has a value for "unknown".
ROWS = pa.schema(
    [
        ("id", TEXT),
        ("audio", TEXT),  # an absolute path or URI
        ("size", pa.int64()),  # of the audio file, from the tree; -1 if it is absent
        ("stamp", pa.int64()),  # its mtime in nanoseconds or GCS generation; 0 if it is absent
        ("start", pa.float64()),  # of the segment, in seconds
        ("end", pa.float64()),  # -1 is the file's end
        ("channel", pa.int32()),  # -1 mixes all channels down
        ("raw_text", TEXT),
        ("speaker", TEXT),
        ("subset", TEXT),  # the corpus's own name for the part, such as train-clean-100
        ("language", TEXT),  # the row's own locale, such as tr; empty if the corpus states none
        ("own_split", TEXT),  # the corpus's own split; empty leaves it to the split rule
        ("origin", TEXT),  # where the row stands, for messages: "train.tsv line 412"
        ("source_reason", TEXT),  # why the row cannot be used, where that shows with no audio read
        ("source_detail", TEXT),  # the cause and the remedy, without the origin
    ]
)

# The product's own columns in the table that users see. A kept column can have any name but these.
PUBLIC_COLUMNS = (
    *("id", "partition", "split", "subset", "speaker", "language", "text", "raw_text"),
    *("audio", "start", "end", "channel", "seconds", "frames", "tokens", "source_rate", "clipped", "bandwidth"),
    "findings",
)
# The header of a partition's stored manifest, before its kept columns.
MANIFEST_COLUMNS = tuple({"raw_text": "text", "own_split": "split"}.get(name, name) for name in ROWS.names)


@dataclass(frozen=True)
class Corpus:
    layout: str
    root: str  # the source's folder
    language: str | None  # the locale of most rows, if they state one
    rows: Iterator[pa.Table]  # pieces of schema ROWS and the kept columns, sorted by id; they can be read once
    columns: tuple[str, ...] = ()  # the names of the kept columns
    account: Account = field(default_factory=Account, compare=False)
