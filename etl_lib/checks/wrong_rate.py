"""Whether a delivery's headers state the wrong sample rate, so that it plays too fast and high, or too slow and low.

A speaker may be fast, and a child's voice high. So the speed and the voice are weighed together, and only for a factor
that two usual rates explain.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from etl_lib.arrow import among, counts, equals
from etl_lib.audio.speech import LEAST_DIM, Voices
from etl_lib.checks.review import Review, Row
from etl_lib.columns import statics
from etl_lib.schema.findings import Skipped
from etl_lib.settings import Analysis

NO_PAST = "there is no earlier audio to compare with."
RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)
LEAST_FACTOR = 1.3  # men's and women's formants differ by about 1.2
_LEAST_SECONDS = 8
_HEARD_SECONDS, _HEARD_ROWS, _HEARD_PARTS = 200, 48, 8  # the most that is read of either side
# The evidence that it takes, for each unit of the factor's logarithm. Less will do for the rate that the earlier audio
# has, since a wrong header is likelier than a new recorder. It takes more where there is no earlier audio.
_FOR_USUAL, _FOR_OTHER, _FOR_FIRST = 0.5, 0.8, 0.9
_SENTENCE_CHARACTERS = 12  # single words move otherwise than the sentences that a first delivery is compared with
_ODD_PACE, _LEAST_ROWS = 0.12, 5  # a speaker is looked at alone if the logarithm of their pace is this far out
_UNLIKE = 3  # one whose transcripts are this many times longer or shorter than the others' has had another task
_MOST_CLEARED, _MOST_SUSPECTS = 5, 40  # the oddest speakers come first, until so many were sound or were looked at


class _Speech:
    """Holds some utterances. Their features are read only when their voices are asked for."""

    def __init__(self, review: Review, rows: pa.Table) -> None:
        self._review, self.rows = review, rows.filter(equals(rows["steady"], False))
        self.is_enough = np.asarray(self.rows["seconds"]).sum() >= _LEAST_SECONDS

    @cached_property
    def pace(self) -> float:
        return float(np.log(np.median(np.asarray(self.rows["characters"]) / np.asarray(self.rows["seconds"]))))

    @cached_property
    def characters(self) -> float:
        return float(np.median(self.rows["characters"]))

    @cached_property
    def rate(self) -> int:
        """Return the commonest of the headers' rates."""
        return max((had := counts(self.rows["source_rate"])), key=had.__getitem__)

    @cached_property
    def voices(self) -> Voices:
        """Measure a fair draw of the rows, from a few parts. No source is read."""
        analysis, rows = self._review.draft.settings.features.analysis, self.rows.sort_by("id_hash")
        parts = list(dict.fromkeys(rows["part"][:_HEARD_ROWS].to_pylist()))[:_HEARD_PARTS]
        rows = rows.filter(np.isin(rows["part"], parts))[:_HEARD_ROWS]
        rows = rows[: 1 + int(np.searchsorted(np.cumsum(np.minimum(rows["seconds"], 10)), _HEARD_SECONDS))]
        stored = self._review.located(self._review.fetch(rows, statics.COLUMNS))
        frames = round(10_000 / analysis.step_ms)
        starts = [static[:frames] for static in statics.read_static(self._review.store, stored, analysis)]
        return Voices.measure(starts, rows["speaker"].to_pylist(), float(np.median(rows["reach"])), analysis)


def judge(review: Review, new: pa.Table, old: pa.Table | None) -> Iterator[Row | Skipped]:
    """Judge a delivery's oddest speakers, and then the rest as one. A verdict on a speaker has their hash.

    With no `old` audio, it is compared with adults' speech in general.
    """
    analysis = review.draft.settings.features.analysis
    delivery, past = _Speech(review, new), None if old is None else _Speech(review, old)
    if not past and not (delivery.is_enough and _is_like_adults_reading(delivery, analysis)):
        yield Skipped(check="wrong_rate", why=NO_PAST, due=False)
    elif not delivery.is_enough or (past and not past.is_enough):
        yield Skipped(check="wrong_rate", why=f"it needs {_LEAST_SECONDS} s of new speech, and of old.", due=False)
    elif analysis.dim < LEAST_DIM:
        yield Skipped(check="wrong_rate", why=f"it needs a features.dim of {LEAST_DIM} or more.", due=False)
    else:
        named = dict(_wrong_speakers(review, delivery, past))
        yield from (_verdict(delivery.rate, rate) | {"speaker": speaker} for speaker, rate in named.items())
        rest = _Speech(review, new.filter(~among(new["speaker"], named))) if named else delivery
        if rest.is_enough and (rate := _true_rate(rest, past)):
            yield _verdict(delivery.rate, rate)


def _is_like_adults_reading(speech: _Speech, analysis: Analysis) -> bool:
    """Tell whether `Voices.of_adults` can stand for it: it is in sentences, and its frames are as long."""
    return speech.characters >= _SENTENCE_CHARACTERS and (analysis.window_ms, analysis.step_ms) == (25, 10)


def _wrong_speakers(review: Review, delivery: _Speech, past: _Speech | None) -> Iterator[tuple[int, int]]:
    """Yield each speaker, and their true rate, who is wrong both beside the past and beside the rest of the delivery.

    Among many speakers some are odd by nature, so one comparison would not do.
    """
    rows, cleared = delivery.rows, 0
    review.register(delivery=rows)
    suspects = review.sql(
        f"""select speaker from (
            select speaker, ln(median(characters / seconds)) as pace from delivery where speaker <> 0 group by speaker
            having count(*) >= {_LEAST_ROWS} and sum(seconds) >= {_LEAST_SECONDS}
        ) order by abs(pace - {delivery.pace}::double) desc, speaker limit {_MOST_SUSPECTS}"""
    )
    for (speaker,) in suspects:
        is_theirs = among(rows["speaker"], [speaker])
        own, others = _Speech(review, rows.filter(is_theirs)), _Speech(review, rows.filter(~is_theirs))
        is_odd = others.is_enough and abs(own.pace - others.pace) >= _ODD_PACE
        is_odd = is_odd and 1 / _UNLIKE < own.characters / others.characters < _UNLIKE
        if is_odd and (rate := _true_rate(own, past)) and _true_rate(own, others):
            yield speaker, rate
        elif (cleared := cleared + 1) == _MOST_CLEARED:
            return


def _true_rate(new: _Speech, past: _Speech | None) -> int | None:
    """Return the rate that the samples seem to have, if it is not the one that their headers state."""
    stated, usual = new.rate, past.rate if past else None
    pace = new.pace - past.pace if past else 0  # no pace is usual in all languages
    if stated == usual and abs(pace) < 0.1:
        return None
    theirs, ours = new.voices, past.voices if past else Voices.of_adults()
    tempo = np.log(theirs.tempo / ours.tempo)
    # The logarithm of the speed. Tempo follows it less closely when it is slow, as noise then takes a larger share.
    speed = (pace + tempo / (0.9 if tempo > 0 else 0.55)) / 2
    as_stated, fits = ours.likeness(theirs, 1), {}
    for rate in {*RATES, usual or stated}:
        if abs(factor := np.log(stated / rate)) < np.log(LEAST_FACTOR):
            continue
        gain = ours.likeness(theirs, stated / rate) - as_stated
        by_voice, by_tempo = gain / abs(factor), tempo / factor
        agree = by_voice > -0.25 and (by_tempo > 0.25 or speed / factor > 0.35)
        if agree and by_voice + by_tempo > (_FOR_USUAL if rate == usual else _FOR_OTHER if past else _FOR_FIRST):
            fits[rate] = gain - abs(speed - factor) / 2 + 0.15 * (rate == usual)
    return max(fits, key=fits.__getitem__, default=None)


def _verdict(stated: int, rate: int) -> Row:
    sound = f"{stated / rate:.1f} times too fast" if stated > rate else f"{rate / stated:.1f} times too slow"
    message = (
        f"The audio of {{}} plays about {sound}, by its pace and its voices: the headers state {stated:,} Hz, "
        f"and the samples seem to be at about {rate:,} Hz. Listen to one. Correct the headers without "
        "resampling, or exclude them."
    )
    return {"check": "wrong_rate", "message": message, "badness": "null::int", "sound": sound}


def describe(row: Row, verdict: Row) -> str:
    whose = "its speaker" if len(verdict["drop"]) > 3 else "the audio that came with it"
    return f"its header states {row['source_rate']:,} Hz, and {whose} plays about {verdict['sound']}"
