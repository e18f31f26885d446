"""The public table as Parquet, with `audio` as Hugging Face datasets has it."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from etl_lib.toolkit.exports.manifests import any_channel, any_segment
from etl_lib.toolkit.exports.split import Layout, SplitExport

_PARTS = (
    "Some utterances are a segment or one channel of their file, and `datasets` would decode all of it. "
    "Cut each by the columns start, end and channel."
)


def _write(split: SplitExport) -> list[str]:
    rows = split.rows
    paths = rows["audio"].cast(pa.string())
    audio = pa.chunked_array(
        pa.StructArray.from_arrays([pa.nulls(len(chunk), pa.binary()), chunk], ["bytes", "path"])
        for chunk in paths.chunks
    )
    # Decoding a whole recording for one segment's transcript would train on the wrong sound, with no error.
    whole_files = not (any_segment(split.all_rows) or any_channel(split.all_rows))
    feature = {"_type": "Audio", "sampling_rate": split.version.settings.features.sample_rate, "decode": whole_files}
    table = rows.set_column(rows.schema.get_field_index("audio"), "audio", audio)
    sink = pa.BufferOutputStream()
    metadata = {"huggingface": json.dumps({"info": {"features": {"audio": feature}}})}
    pq.write_table(table.replace_schema_metadata(metadata), sink, row_group_size=2**16)
    split.target.write(f"{split.name}.parquet", memoryview(sink.getvalue()).cast("B"))
    split.advance(len(rows))
    return [] if whole_files else [_PARTS]


PARQUET = Layout(r"SPLIT\.parquet", _write)
