"""What every layout gives: one row an utterance, with no audio read."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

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


@dataclass(frozen=True)
class Corpus:
    layout: str
    root: str  # the source's folder
    language: str | None  # the locale of most rows, if they state one
    rows: Iterator[pa.Table]  # pieces of schema ROWS, sorted by id; they can be read once
