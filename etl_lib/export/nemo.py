"""NeMo's manifests: JSON Lines with `audio_filepath`, `duration`, `text` and, for a segment, `offset`."""

import pyarrow.compute as pc

from etl_lib.export import audio
from etl_lib.export.manifests import (
    Row,
    any_channel,
    is_segment,
    json_lines,
    other_fields,
    pages,
    with_language,
)
from etl_lib.export.split import Layout, SplitExport

# The fields by which NeMo's loaders choose a line's audio, text or language, or skip the line.
_NEMOS = (
    *("audio_filepath", "audio_filename", "audio_file", "duration", "offset", "channel_selector", "shard_id"),
    *("sampling_rate", "sample_rate", "orig_sample_rate", "_skipme"),
    *("text_filepath", "normalized_text", "token_labels", "lang"),
    *(f"{kind}_{ending}" for kind in ("video", "feature", "rttm") for ending in ("file", "filename", "filepath")),
)
_CHANNELS = (
    "Some utterances are one channel of their file. Give NeMo use_lhotse=true and channel_selector=channel_selector, "
    "which names the field with each line's channel."
)
_MIXED = (
    "Others mix a file's channels, and NeMo cannot do both in one manifest. Export those apart, with "
    "--where 'channel < 0', or build with shards.audio and export again."
)


def _entry(row: Row, mono_files: set[str]) -> Row:
    entry = {"audio_filepath": row["audio"], "duration": row["seconds"], "text": row["text"]}
    if is_segment(row):
        entry["offset"] = row["start"]
    if row["channel"] >= 0:
        entry["channel"] = entry["channel_selector"] = row["channel"]
    elif row["audio"] in mono_files:
        entry["channel_selector"] = 0
    if row["language"]:
        entry["lang"] = row["language"]
    return entry | other_fields(row, ("seconds", "text"), _NEMOS)


def _write(split: SplitExport) -> list[str]:
    selects_channels = not split.version.settings.shards.has_audio and any_channel(split.all_rows)
    split, chunks = with_language(audio.with_audio_files(split)), []
    # Once NeMo is told to take the channel from a field, it refuses a line without it. So mono files get one too.
    others = split.rows["audio"].filter(pc.less(split.rows["channel"], 0)).unique() if selects_channels else ()
    headers = audio.read_headers(list(map(str, others)))
    mono_files = {uri for uri, header in headers.items() if header.channels == 1}
    for page in pages(split.rows):
        chunks.append(json_lines([_entry(row, mono_files) for row in page]))
        split.advance(len(page))
    split.target.write(f"{split.name}.jsonl", *chunks)
    return [_CHANNELS] * selects_channels + [_MIXED] * (len(mono_files) < len(headers))


NEMO = Layout(rf"SPLIT\.jsonl|{audio.FILES}", _write, folders=("", audio.FOLDER))
