"""Whether a delivery's headers state the wrong sample rate, so that it plays too fast and high, or too slow and low.

A speaker may be fast, and a child's voice high. So the speed and the voice are weighed together, and only for a factor
that two usual rates explain.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from etl_lib.arrow import counts, equals
from etl_lib.audio.speech import LEAST_DIM, Voices
from etl_lib.checks.review import Review, Row
from etl_lib.columns import packs
from etl_lib.schema.findings import Skipped

RATES = (8000, 16000, 22050, 24000, 32000, 44100, 48000)
LEAST_FACTOR = 1.3  # men's and women's formants differ by about 1.2
_LEAST_SECONDS = 8
_HEARD_SECONDS, _HEARD_ROWS, _HEARD_PARTS = 200, 48, 8  # the most that is read of either side
# The evidence that it takes, for each unit of the factor's logarithm. Less will do for the rate that the earlier audio
# has, since a wrong header is likelier than a new recorder.
_FOR_USUAL, _FOR_OTHER = 0.5, 0.8


def judge(review: Review, new: pa.Table, old: pa.Table) -> Iterator[Row | Skipped]:
    new, old = (rows.filter(equals(rows["steady"], False)) for rows in (new, old))
    if min(np.sum(rows["seconds"]) for rows in (new, old)) < _LEAST_SECONDS:
        yield Skipped(check="wrong_rate", why=f"it needs {_LEAST_SECONDS} s of new speech, and of old.", due=False)
        return
    stated, usual = new["source_rate"][0].as_py(), max((had := counts(old["source_rate"])), key=had.__getitem__)
    pace = _pace(new) - _pace(old)
    if stated == usual and abs(pace) < 0.1:
        return
    if review.draft.settings.features.analysis.dim < LEAST_DIM:
        yield Skipped(check="wrong_rate", why=f"it needs a features.dim of {LEAST_DIM} or more.", due=False)
        return
    theirs, ours = _voices(review, new), _voices(review, old)
    tempo = np.log(theirs.tempo / ours.tempo)
    # The logarithm of the speed. Tempo follows it less closely when it is slow, as noise then takes a larger share.
    speed = (pace + tempo / (0.9 if tempo > 0 else 0.55)) / 2
    as_stated, fits = ours.likeness(theirs, 1), {}
    for rate in {*RATES, usual}:
        if abs(factor := np.log(stated / rate)) < np.log(LEAST_FACTOR):
            continue
        gain = ours.likeness(theirs, stated / rate) - as_stated
        by_voice, by_tempo = gain / abs(factor), tempo / factor
        agree = by_voice > -0.25 and (by_tempo > 0.25 or speed / factor > 0.35)
        if agree and by_voice + by_tempo > (_FOR_USUAL if rate == usual else _FOR_OTHER):
            fits[rate] = gain - abs(speed - factor) / 2 + 0.15 * (rate == usual)
    if fits:
        rate = max(fits, key=fits.__getitem__)
        sound = f"{stated / rate:.1f} times too fast" if stated > rate else f"{rate / stated:.1f} times too slow"
        message = (
            f"The audio of {{}} plays about {sound}, by its pace and its voices: the headers state {stated:,} Hz, "
            f"and the samples seem to be at about {rate:,} Hz. Listen to one. Correct the headers without "
            "resampling, or exclude them."
        )
        yield {"check": "wrong_rate", "message": message, "badness": "null::int", "sound": sound}


def describe(row: Row, verdict: Row) -> str:
    return f"its header states {row['source_rate']:,} Hz, and its drop plays about {verdict['sound']}"


def _pace(rows: pa.Table) -> float:
    return float(np.log(np.median(np.asarray(rows["characters"]) / np.asarray(rows["seconds"]))))


def _voices(review: Review, rows: pa.Table) -> Voices:
    """Measure a fair draw of the rows, from a few parts. The features are in the packs, so no audio is decoded."""
    analysis, rows = review.draft.settings.features.analysis, rows.sort_by("id_hash")
    parts = list(dict.fromkeys(rows["part"][:_HEARD_ROWS].to_pylist()))[:_HEARD_PARTS]
    rows = rows.filter(np.isin(rows["part"], parts))[:_HEARD_ROWS]
    rows = rows[: 1 + int(np.searchsorted(np.cumsum(np.minimum(rows["seconds"], 10)), _HEARD_SECONDS))]
    statics = packs.read_static(review.store, review.fetch(rows, packs.COLUMNS), analysis.dim)
    starts = [static[: round(10_000 / analysis.step_ms)] for static in statics]
    return Voices(starts, rows["speaker"].to_pylist(), float(np.median(rows["reach"])), analysis)
