"""The review page: one file with the suspects and their audio, on which a person decides about each."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from etl_lib.arrow import equals
from etl_lib.audio.decode import AudioFault, Clip, Segment, decode
from etl_lib.catalog.version import Snapshot
from etl_lib.columns.clips import read_clips
from etl_lib.columns.flac_files import read_flacs
from etl_lib.progress import track
from etl_lib.report.evidence import CLIP_RATE, as_data_uri
from etl_lib.report.prose import prose, quoted_root, template
from etl_lib.report.suspects import Suspects, redactor_for
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import ANNOTATION
from etl_lib.storage import Store
from etl_lib.storage.archives import Archives
from etl_lib.threads import ordered_map, usable_cores
from etl_lib.wording import shorten

_MOST_SECONDS = 6 * 3600  # about 90 MB, which a browser still opens quickly
_LONGEST = 3601  # seconds; past any value of checks.max_seconds
_BARS = 160

Sound = dict[str, Any]  # `clip` and `peaks`; or `fault`, which says why there are none


def fitting(suspects: Suspects) -> Suspects:
    """Return as many of the suspects as one page has room for."""
    return suspects._replace(rows=suspects.rows.filter(np.cumsum(suspects.rows["seconds"]) <= _MOST_SECONDS))


def review_page(store: Store, version: Snapshot, suspects: Suspects, stopped: bool) -> tuple[str, int]:
    """Return the page, and how many of its utterances have no audio."""
    rows, sounds = suspects.rows, dict[int, Sound]()
    with track("Reading the audio", len(rows), "utterances") as advance:
        for position, sound in ordered_map(_sound, _clips(store, version, rows), usable_cores()):
            advance(position not in sounds)
            sounds[position] = sound
    redact = redactor_for(version, rows)  # the listener may have heard what the transcript has lost
    entries = [
        _entry(row, redact(row["heard"])) | {"peaks": sounds[at].get("peaks", []), "fault": sounds[at].get("fault")}
        for at, row in enumerate(rows.to_pylist())
    ]
    page = template("review.html").render(
        root=store.root,
        version=version,
        stopped=stopped,
        more=suspects.total - len(rows),
        review={"dataset": store.root, "command": _command(store, stopped), "utterances": entries},
        clips=[sounds[at].get("clip", "") for at in range(len(rows))],
    )
    return page, sum("fault" in sound for sound in sounds.values())


def _command(store: Store, stopped: bool) -> str:
    return f"speech-etl annotate {quoted_root(store)}{' --stopped' * stopped}"


def _entry(row: dict[str, Any], heard: str) -> dict[str, Any]:
    why = [(cause["check"], prose(_unquoted(cause["detail"], row))) for cause in row["why"]]
    text = row["given_text"] or row["raw_text"]
    subject = repr((row["partition"], row["id"], row["samples_hash"], row["raw_text"], text))
    return {name: row[name] for name in ("id", "partition", "split", "speaker", "reason", "seconds")} | {
        "key": xxhash.xxh3_64_hexdigest(subject.encode()),  # what is decided holds for this audio and text alone
        "text": text,
        "heard": heard,
        "why": why,
        "machine": row["given_by"] if row["given_by"] != ANNOTATION else "",
        "keepable": row["reason"] in ("", Reason.MISMATCH),
    }


def _unquoted(detail: str, row: dict[str, Any]) -> str:
    """Take out of a check's detail the words that the page shows in full."""
    return detail.replace(f", heard as “{shorten(row['heard'])}”", "").replace(f": “{shorten(row['text'])}”", "")


def _clips(store: Store, version: Snapshot, rows: pa.Table) -> Iterator[tuple[int, Clip | AudioFault | None]]:
    """Yield each row's whole audio: from the dataset if it keeps the samples, and else from the source."""
    # Audio that no build has decoded has not been held against what was forgotten either.
    decoded, stored = np.asarray(rows["seconds"]) > 0, ~equals(rows["flac_file"], "")
    yield from ((position, None) for position in (~decoded).nonzero()[0].tolist())
    for position in (decoded & stored).nonzero()[0].tolist():
        (content,) = read_flacs(store, rows.slice(position, 1))
        yield from ((position, clip) for _, clip in decode(io.BytesIO(content), [Segment()], CLIP_RATE, _LONGEST))
    settings, others = version.settings, (decoded & ~stored).nonzero()[0].tolist()
    features = settings.features.model_copy(update={"sample_rate": CLIP_RATE})
    checks = settings.checks.model_copy(update={"max_seconds": _LONGEST})
    settings = settings.model_copy(update={"features": features, "checks": checks})
    for number, clip in read_clips(rows.filter(decoded & ~stored), settings, Archives(store)):
        yield others[number], clip


def _sound(found: tuple[int, Clip | AudioFault | None]) -> tuple[int, Sound]:
    position, clip = found
    if not isinstance(clip, Clip):
        return position, {"fault": clip.detail if clip else "the build has not decoded it."}
    peaks = np.array([np.abs(bar).max(initial=0) for bar in np.array_split(clip.samples, _BARS)])
    heights = np.rint(99 * peaks / max(peaks.max(), 1)).astype(int)
    return position, {"clip": as_data_uri(clip.samples), "peaks": heights.tolist()}
