"""Lhotse's manifests: recordings with supervisions, and a cut for each utterance."""

import gzip
from pathlib import PurePosixPath

import xxhash

from etl_lib.export import audio
from etl_lib.export.manifests import Row, json_lines, other_fields, pages, with_language
from etl_lib.export.split import Layout, SplitExport

_WRITTEN = ("id", "seconds", "text", "speaker", "language")
# A supervision's own attributes, which would hide a custom field of the same name.
_LHOTSES = (
    *("duration", "recording_id", "custom", "alignment", "map", "trim", "transform_text", "transform_alignment"),
    *("with_alignment", "with_offset", "perturb_speed", "perturb_tempo", "perturb_volume", "reverb_rir", "narrowband"),
    *("to_dict", "from_dict", "with_custom", "load_custom", "has_custom", "drop_custom"),
)


def _write(split: SplitExport) -> list[str]:
    split = with_language(audio.with_audio_files(split))
    recordings = _recordings(split)
    # Lhotse's ids must be unique, also where manifests are combined. Ours are so only within a partition.
    qualify = len(split.all_rows["id"].unique()) < len(split.all_rows)
    chunks: dict[str, list[bytes]] = {
        "recordings": [_packed(list(recordings.values()))],
        "supervisions": [],
        "cuts": [],
    }
    for page in pages(split.rows):
        supervisions = [_supervision(row, recordings[row["audio"]], qualify) for row in page]
        cuts = [
            _cut(supervision, recordings[row["audio"]]) for row, supervision in zip(page, supervisions, strict=True)
        ]
        chunks["supervisions"].append(_packed(supervisions))
        chunks["cuts"].append(_packed(cuts))
        split.advance(len(page))
    for kind, content in chunks.items():
        split.target.write(f"{kind}_{split.name}.jsonl.gz", *content)
    return ["Some ids are in several partitions, so all are written as partition/id."] if qualify else []


def _packed(objects: list[Row]) -> bytes:
    return gzip.compress(json_lines(objects), compresslevel=5, mtime=0)


def _recordings(split: SplitExport) -> dict[str, Row]:
    ends: dict[str, float] = {}
    for page in pages(split.rows.select(["audio", "start", "seconds"])):
        for row in page:
            ends[row["audio"]] = max(ends.get(row["audio"], 0), row["start"] + row["seconds"])
    return {uri: _recording(uri, header, ends[uri]) for uri, header in audio.read_headers(ends).items()}


def _recording(uri: str, header: audio.Header, last_end: float) -> Row:
    rate, channels = header.rate, list(range(header.channels))
    samples = round(max(header.seconds or 0, last_end) * rate)
    return {
        "id": f"{PurePosixPath(uri).stem}-{xxhash.xxh3_64_hexdigest(uri.encode())}",
        "sources": [{"type": "url" if "://" in uri else "file", "channels": channels, "source": uri}],
        "sampling_rate": rate,
        "num_samples": samples,
        "duration": samples / rate,
        "channel_ids": channels,
    }


def _supervision(row: Row, recording: Row, qualify: bool) -> Row:
    every, rate = recording["channel_ids"], recording["sampling_rate"]
    return {
        "id": f"{row['partition']}/{row['id']}" if qualify else row["id"],
        "recording_id": recording["id"],
        "start": round(row["start"] * rate) / rate,
        "duration": row["seconds"],
        "channel": every if row["channel"] < 0 and len(every) > 1 else max(row["channel"], 0),
        **{name: row[name] for name in ("text", "speaker", "language", "gender") if row.get(name)},
        "custom": other_fields(row, _WRITTEN, _LHOTSES),
    }


def _cut(supervision: Row, recording: Row) -> Row:
    return {
        **{name: supervision[name] for name in ("id", "start", "duration", "channel")},
        "supervisions": [supervision | {"start": 0}],
        "recording": recording,
        "type": "MultiCut" if isinstance(supervision["channel"], list) else "MonoCut",
    }


LHOTSE = Layout(rf"(recordings|supervisions|cuts)_SPLIT\.jsonl\.gz|{audio.FILES}", _write, folders=("", audio.FOLDER))
