"""The public table as Parquet, with `audio` as Hugging Face datasets has it."""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from etl_lib.export.audio import FILES, FOLDER, stored_audio, with_unpacked_audio
from etl_lib.export.manifests import any_channel, any_segment
from etl_lib.export.split import Layout, SplitExport
from etl_lib.schema.kept import free_names

_CARD = ".huggingface.yaml"
_SEGMENTS = (
    "Some utterances are a segment or one channel of their file, and `datasets` would decode all of it. "
    "Cut each by the columns start, end and channel, or build with shards.audio and export again."
)


def _write(split: SplitExport) -> list[str]:
    settings = split.version.settings
    split = split if settings.shards.has_audio else with_unpacked_audio(split)
    # Decoding a whole recording for one segment's transcript would train on the wrong sound, with no error.
    whole_files = settings.shards.has_audio or not (any_segment(split.all_rows) or any_channel(split.all_rows))
    feature = {"_type": "Audio", "sampling_rate": settings.features.sample_rate, "decode": whole_files}
    metadata = {"huggingface": json.dumps({"info": {"features": {"audio": feature}}})}
    tables = (_with_audio(rows, contents).replace_schema_metadata(metadata) for rows, contents in _pieces(split))
    split.target.write_stream(f"{split.name}.parquet", _parquet_chunks(tables))
    return _write_card(split) + ([] if whole_files else [_SEGMENTS])


def _write_card(split: SplitExport) -> list[str]:
    """Name each split's file. `datasets` would else guess: it pools dev-clean with dev-other, and skips `holdout`."""
    ours = sorted(split.all_rows["split"].unique().to_pylist())
    usual = {} if "validation" in ours else {"dev": "validation"}
    # It allows no hyphen in a name, and reserves `all`.
    theirs = dict(
        zip(ours, free_names([usual.get(name, re.sub(r"\W", "_", name)) for name in ours], ["all"]), strict=True)
    )
    files = [{"split": theirs[name], "path": f"{name}.parquet"} for name in ours]
    split.target.write(_CARD, yaml.safe_dump({"configs": [{"config_name": "default", "data_files": files}]}).encode())
    renamed = ", ".join(f"{name} is {theirs[name]}" for name in ours if theirs[name] != name)
    return [f"In `datasets`, {renamed}."] if renamed else []


def _pieces(split: SplitExport) -> Iterator[tuple[pa.Table, pa.Array]]:
    """Yield some rows at a time, and their audio's bytes if the dataset holds them."""
    if split.version.settings.shards.has_audio:
        yield from ((rows, pa.array(map(bytes, flacs), pa.binary())) for rows, flacs in stored_audio(split))
        return
    for start in range(0, len(split.rows), 2**16):
        rows = split.rows.slice(start, 2**16)
        yield rows, pa.nulls(len(rows), pa.binary())
        split.advance(len(rows))


def _with_audio(rows: pa.Table, contents: pa.Array) -> pa.Table:
    audio = pa.StructArray.from_arrays([contents, rows["audio"].cast(pa.string()).combine_chunks()], ["bytes", "path"])
    return rows.set_column(rows.schema.get_field_index("audio"), "audio", audio)


def _parquet_chunks(tables: Iterator[pa.Table]) -> Iterator[bytes]:
    """Yield one file, a row group at a time. The writer counts its own position, so its sink can be emptied."""
    sink, first = io.BytesIO(), next(tables)
    with pq.ParquetWriter(sink, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            yield sink.getvalue()
            sink.truncate(sink.seek(0))
    yield sink.getvalue()


PARQUET = Layout(rf"SPLIT\.parquet|{re.escape(_CARD)}|{FILES}", _write, folders=("", FOLDER))
