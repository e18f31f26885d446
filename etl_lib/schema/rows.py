"""The columns that a source gives each utterance, and those that a build adds beside its functions' outputs."""

import pyarrow as pa

from etl_lib.arrow import TEXT, either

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
# What a row knows of the recording that it was cut from or moved in. All are empty or 0 in any other row.
CUT = pa.schema(
    [
        ("cut_from", TEXT),  # the id of the source's row, if this is only a stretch of that
        ("cut_inputs", TEXT),  # a digest of the recording's rows in the source. While they are the same, so are these
        ("cut_audio", TEXT),  # a hash of the file's samples, and the settings. While they are the same, no cut moves
        ("cut_seconds", pa.float64()),  # the file's length
        ("cut_silent", pa.float64()),  # how much of that is silence, outside its pieces
    ]
)
# To reach a piece of an MP3 takes decoding all before it. So spot checks and reports keep to the first ones.
NEAR_SECONDS = 900

# The product's own columns in the table that users see. A kept column can have any name but these.
PUBLIC_COLUMNS = (
    *("id", "partition", "split", "subset", "speaker", "language", "text", "raw_text"),
    *("audio", "start", "end", "channel", "seconds", "frames", "tokens", "source_rate", "clipped", "bandwidth"),
    *("findings", "text_from"),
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
# What annotations, the user's functions and rules say of the row. All are worked out whenever its part is planned.
GIVEN = pa.schema(
    [
        ("given_text", TEXT),  # a corrected or a machine's transcript, which takes the place of raw_text
        ("given_by", TEXT),  # ANNOTATION, or the function's name
        ("decision", TEXT),  # keep or exclude
        ("lapsed", TEXT),  # audio or text, if that has changed since the row was annotated
        ("warned", TEXT),  # the rules that warn of it, each between commas
    ]
)
SOURCE, ANNOTATION = "source", "annotation"  # the values of text_from that are not a function's name
AUDIO_LAYOUT = "audio"  # its rows need no transcript
UNLABELLED = "unlabelled"


def listed_ids(rows: pa.Table) -> pa.ChunkedArray:
    """Return, for each row, the id of the source's row that it comes from."""
    return either(rows["cut_from"], rows["id"])
