"""The worst utterances of each finding, with what a person needs to judge them: the words, and a clip to play."""

import base64
import io
import time
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from etl_lib.arrow import equals, grouped, with_columns
from etl_lib.checks.review import Review
from etl_lib.columns.flac import FLAC
from etl_lib.columns.flac_files import read_flacs
from etl_lib.errors import SpeechEtlError
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.storage.archives import Archives
from etl_lib.wording import shorten

# As base64 a clip takes 4 KB a second, so the clips of a page stay under a megabyte.
CLIPS, CLIP_SECONDS = 20, 10
CLIP_RATE = 16000
# Every browser plays MP3. This gives about 24 kbit/s, and takes 0.6 of the time that a constant rate would.
_MP3 = {"format": "MP3", "bitrate_mode": "VARIABLE", "compression_level": 0.95}
_CLIPS_TIMEOUT = 20  # seconds; the end of a long recording can be slow to reach
_TEXT = 400  # characters
CLIP_COLUMNS = ["id", "seconds", *FINGERPRINT, *FLAC.outputs.names]
_COLUMNS = ["raw_text", "given_text", "text", "speaker", "heard", *CLIP_COLUMNS]


class Evidence(BaseModel, frozen=True):
    line: str  # as among a finding's worst
    measured: str  # the line, less the words that are shown in full below it
    text: str  # as the source has it
    heard: str  # what a check heard instead; empty unless it doubts the transcript
    speaker: str
    seconds: float
    clip: str | None  # a `data:` URI


def as_data_uri(samples: np.ndarray) -> str:
    """Encode samples of CLIP_RATE, on the 16-bit scale."""
    import soundfile  # here, so that a run with no finding does not pay for the decoders

    soundfile.write(file := io.BytesIO(), np.clip(samples / 2**15, -1, 1), CLIP_RATE, **_MP3)
    return f"data:audio/mpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def gather_evidence(review: Review) -> dict[str, list[Evidence]]:
    """Gather evidence by check. An old finding that shows no fault recurs in every version, so it gets one row."""
    chosen = [
        (finding.check, rank, *worst)
        for finding in review.draft.findings
        for rank, worst in enumerate(review.worst.get(finding.check, [])[: None if finding.new or finding.wrong else 1])
    ]
    if not chosen:
        return {}
    checks, ranks, parts, places, lines = zip(*chosen, strict=True)
    rows = review.fetch(pa.table({"part": parts, "row": places}), _COLUMNS)
    # Each finding gets one clip before any gets a second.
    turns = np.argsort(ranks, kind="stable")[:CLIPS].tolist()
    clips = dict(zip(turns, clips_of(review, rows.take(turns)), strict=True))
    found: dict[str, list[Evidence]] = {}
    for at, row in enumerate(rows.to_pylist()):
        words = {"text": shorten(row["given_text"] or row["raw_text"], _TEXT), "heard": shorten(row["heard"], _TEXT)}
        words["speaker"] = shorten(row["speaker"], 20)
        quoted = (f": “{shorten(row['text'])}”", f", heard as “{shorten(row['heard'])}”")
        words["measured"] = lines[at].replace(quoted[0], "").replace(quoted[1], "")
        evidence = Evidence(line=lines[at], seconds=row["seconds"], clip=clips.get(at), **words)
        found.setdefault(checks[at], []).append(evidence)
    return found


def clips_of(review: Review, rows: pa.Table) -> list[str | None]:
    """Return the start of each row's audio as a `data:` URI. Audio that is out of reach must not stop a version."""
    from etl_lib.audio.decode import Clip  # here, so that a run with no finding does not pay for the decoders

    clips, deadline = list[str | None]([None] * len(rows)), time.monotonic() + _CLIPS_TIMEOUT
    archives, numbered = Archives(review.store, review.draft.commit), with_columns(rows, place=np.arange(len(rows)))
    for _, own in grouped(numbered, rows["audio"]) if review.draft.settings.report.clips else ():
        with suppress(SpeechEtlError, OSError):
            for at, clip in _beginnings(review, own, archives) if time.monotonic() < deadline else ():
                if isinstance(clip, Clip):
                    clips[own["place"][at].as_py()] = as_data_uri(clip.samples)
    return clips


def _beginnings(review: Review, rows: pa.Table, archives: Archives) -> Iterator[tuple[int, object]]:
    """Decode the rows of one file: from the dataset where it keeps the samples, and else from the source."""
    from etl_lib.audio.decode import Segment, decode
    from etl_lib.columns.clips import read_clips

    is_long, is_stored = np.asarray(rows["seconds"]) > CLIP_SECONDS, ~equals(rows["flac_file"], "")
    for at in is_stored.nonzero()[0].tolist():
        (content,) = read_flacs(review.store, review.located(rows.slice(at, 1)))
        ((_, clip),) = decode(
            io.BytesIO(content), [Segment(0, CLIP_SECONDS if is_long[at] else -1)], CLIP_RATE, CLIP_SECONDS + 1
        )
        yield at, clip
    starts = with_columns(rows, end=np.where(is_long, np.asarray(rows["start"]) + CLIP_SECONDS, rows["end"]))
    settings, others = review.draft.settings, (~is_stored).nonzero()[0].tolist()
    at_rate = settings.model_copy(update={"features": settings.features.model_copy(update={"sample_rate": CLIP_RATE})})
    for at, clip in read_clips(starts.filter(~is_stored), at_rate, archives) if others else ():
        yield others[at], clip
