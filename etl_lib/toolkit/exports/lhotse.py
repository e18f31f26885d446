"""Lhotse's manifests: recordings with supervisions, and a cut for each utterance."""

import gzip
from pathlib import PurePosixPath

import xxhash

from etl_lib.audio.faults import AudioFault
from etl_lib.audio.streams import open_stream
from etl_lib.errors import DataError
from etl_lib.storage import locate
from etl_lib.threads import ordered_map
from etl_lib.toolkit.exports import audio
from etl_lib.toolkit.exports.manifests import Row, json_lines, other_fields, pages
from etl_lib.toolkit.exports.split import Layout, SplitExport

_WRITTEN = ("seconds", "text", "speaker", "language")
_FILES_AT_ONCE = 16


def _write(split: SplitExport) -> list[str]:
    split = audio.with_audio_files(split)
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
        cuts = [_cut(each, recordings[row["audio"]]) for row, each in zip(page, supervisions, strict=True)]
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
    threads = _FILES_AT_ONCE if any("://" in uri for uri in ends) else 1
    return dict(zip(ends, ordered_map(lambda uri: _recording(uri, ends[uri]), ends, threads), strict=True))


def _recording(uri: str, last_end: float) -> Row:
    """Lhotse needs a file's channels and whole length, which only its header has."""
    store, name = locate(uri)
    try:
        with store.open(name) as file, store.faults("read", name, AudioFault), open_stream(file, True) as stream:
            rate, channels, stated = stream.rate, list(range(stream.channels)), stream.seconds
    except (FileNotFoundError, AudioFault) as problem:
        cause = problem.detail if isinstance(problem, AudioFault) else "The file is gone."
        raise DataError(f"{uri}: {cause} Lhotse's manifests need its header. Restore it, or build again.") from None
    samples = round(max(stated or 0, last_end) * rate)
    return {
        "id": f"{PurePosixPath(name).stem}-{xxhash.xxh3_64_hexdigest(uri.encode())}",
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
        "text": row["text"],
        **{name: row[name] for name in ("speaker", "language", "gender") if row.get(name)},
        "custom": other_fields(row, ("id", *_WRITTEN), ("duration", "recording_id", "custom", "alignment")),
    }


def _cut(supervision: Row, recording: Row) -> Row:
    return {
        **{name: supervision[name] for name in ("id", "start", "duration", "channel")},
        "supervisions": [supervision | {"start": 0}],
        "recording": recording,
        "type": "MultiCut" if isinstance(supervision["channel"], list) else "MonoCut",
    }


LHOTSE = Layout(rf"(recordings|supervisions|cuts)_SPLIT\.jsonl\.gz|{audio.FILES}", _write, folders=("", audio.FOLDER))
