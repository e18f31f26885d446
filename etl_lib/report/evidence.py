"""The worst utterances of each finding, with what a person needs to judge them: the words, and a clip to play."""

import base64
import io
import time
from contextlib import suppress

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from etl_lib.arrow import with_columns
from etl_lib.checks.review import Review
from etl_lib.columns.flac import FLAC
from etl_lib.columns.flac_files import located, read_flacs
from etl_lib.errors import SpeechEtlError
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.storage.archives import Archives
from etl_lib.wording import shorten

# As base64 a clip takes 4 KB a second, so the clips of a page stay under a megabyte.
CLIPS, CLIP_SECONDS = 20, 10
CLIP_RATE = 16000
_MP3 = {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": 0.89}  # 24 kbit/s; every browser plays it
_CLIPS_TIMEOUT = 20  # seconds; the end of a long recording can be slow to reach
_TEXT = 400  # characters
_COLUMNS = ["raw_text", "given_text", "text", "speaker", "seconds", "heard", *FINGERPRINT, "id", *FLAC.outputs.names]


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
    archives, deadline = Archives(review.store, review.draft.commit), time.monotonic() + _CLIPS_TIMEOUT
    # Each finding gets one clip before any gets a second.
    turns = np.argsort(ranks, kind="stable")[: CLIPS if review.draft.settings.report.clips else 0].tolist()
    clips = {at: _clip(review, rows.slice(at, 1), archives) for at in turns if time.monotonic() < deadline}
    found: dict[str, list[Evidence]] = {}
    for at, row in enumerate(rows.to_pylist()):
        words = {"text": shorten(row["given_text"] or row["raw_text"], _TEXT), "heard": shorten(row["heard"], _TEXT)}
        words["speaker"] = shorten(row["speaker"], 20)
        quoted = (f": “{shorten(row['text'])}”", f", heard as “{shorten(row['heard'])}”")
        words["measured"] = lines[at].replace(quoted[0], "").replace(quoted[1], "")
        evidence = Evidence(line=lines[at], seconds=row["seconds"], clip=clips.get(at), **words)
        found.setdefault(checks[at], []).append(evidence)
    return found


def _clip(review: Review, row: pa.Table, archives: Archives) -> str | None:
    """Return the clip as a `data:` URI, or None if the audio is out of reach, which must not stop a version."""
    with suppress(SpeechEtlError, OSError):
        if (samples := _samples(review, row, archives)) is not None:
            return as_data_uri(samples)
    return None


def _samples(review: Review, row: pa.Table, archives: Archives) -> np.ndarray | None:
    """Return the start of the utterance: from the dataset if it keeps the samples, and else from the source."""
    from etl_lib.audio.decode import Clip, Segment, decode
    from etl_lib.columns.clips import read_clips

    (values,), settings = row.to_pylist(), review.draft.settings
    is_long = values["seconds"] > CLIP_SECONDS
    if values["flac_file"]:
        (content,) = read_flacs(review.store, located(row, review.draft if review.draft.shards else review.base))
        found = list(
            decode(io.BytesIO(content), [Segment(0, CLIP_SECONDS if is_long else -1)], CLIP_RATE, CLIP_SECONDS + 1)
        )
    else:
        start = with_columns(row, pa.table({"end": [values["start"] + CLIP_SECONDS]})) if is_long else row
        at_rate = settings.model_copy(
            update={"features": settings.features.model_copy(update={"sample_rate": CLIP_RATE})}
        )
        found = list(read_clips(start, at_rate, archives))
    return clip.samples if isinstance(clip := found[-1][1], Clip) else None
