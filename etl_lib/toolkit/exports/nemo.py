"""NeMo's manifests: JSON Lines with `audio_filepath`, `duration`, `text` and, for a segment, `offset`."""

from etl_lib.toolkit.exports import audio
from etl_lib.toolkit.exports.manifests import Row, any_channel, is_segment, json_lines, other_fields, pages
from etl_lib.toolkit.exports.split import Layout, SplitExport

_NEMOS = ("audio_filepath", "audio_filename", "duration", "offset", "text_filepath", "normalized_text", "token_labels")


def _entry(row: Row) -> Row:
    entry = {"audio_filepath": row["audio"], "duration": row["seconds"], "text": row["text"]}
    if is_segment(row):
        entry["offset"] = row["start"]
    if row["channel"] >= 0:
        entry["channel"] = row["channel"]
    return entry | other_fields(row, ("seconds", "text"), _NEMOS)


def _write(split: SplitExport) -> list[str]:
    split, chunks = audio.with_audio_files(split), []
    for page in pages(split.rows):
        chunks.append(json_lines(list(map(_entry, page))))
        split.advance(len(page))
    split.target.write(f"{split.name}.jsonl", *chunks)
    note = "Some utterances are one channel of their file, given as `channel`. Set NeMo's channel_selector to match."
    return [note] if any_channel(split.rows) else []


NEMO = Layout(rf"SPLIT\.jsonl|{audio.FILES}", _write, folders=("", audio.FOLDER))
