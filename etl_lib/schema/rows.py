"""The columns that a source gives each utterance, and those that a build adds beside its functions' outputs."""

import pyarrow as pa

from etl_lib.arrow import TEXT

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
        ("subset", TEXT),  # the corpus's own name for the subset, such as train-clean-100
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

# The columns that say which samples a row stands for. While they stay the same, its audio is not decoded again.
FINGERPRINT = ("audio", "size", "stamp", "start", "end", "channel")
# Worked out whenever the row's part is planned. `reason` is empty for an accepted utterance.
VERDICT = pa.schema([("reason", TEXT), ("detail", TEXT)])
# Where the record lies, framing included. `block` is empty for a reject.
LOCATION = pa.schema([("block", TEXT), ("offset", pa.int64()), ("length", pa.int64())])
# The version number of the run that first brought these samples under this id. It tells deliveries apart.
ARRIVAL = pa.field("arrival", pa.int32())
UNLABELLED = "unlabelled"
