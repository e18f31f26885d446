"""Whether a delivery's audio is unlike the earlier audio of its kind. Another corpus, or a new voice, is no drift."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from etl_lib.arrow import among, equals
from etl_lib.checks.review import Review, Row
from etl_lib.schema.findings import Skipped

CHECKS = ("duration_drift", "level_drift", "tilt_drift")
MIN_OLD = 10
# The median must move by one standard deviation of the old values, and by this many standard errors.
ERRORS = 3.0
_UNNAMED_VOICES = 4  # where speakers are unknown, there may be as few as this
_DECIBELS = 10 / np.log(10)  # features are natural logarithms of energy


@dataclass(frozen=True)
class Measure:
    check: str
    column: str
    scale: Callable[[np.ndarray], np.ndarray]  # to where a shift means the same at any value
    least: float  # on that scale, the smallest shift that matters however uniform the old audio was
    between: float  # the deviation between speakers of one corpus, which a few old ones may not show
    spell: Callable[[float], str]
    words: tuple[str, str]  # for lower and higher
    causes: str


def _measures(kind: str) -> list[Measure]:
    # MFCC's second coefficient is liftered and summed over the filters; fbank's tilt is a difference of two means.
    least_tilt = 8.0 if kind == "mfcc" else 1.0
    return [
        Measure(
            "duration_drift", "seconds", np.log, np.log(1.5), 0.15, "{:.1f} s".format, ("shorter", "longer"),
            "a change in segmentation, or audio that was cut or padded",
        ),
        Measure(
            "level_drift", "level", np.asarray, 6 / _DECIBELS, 5 / _DECIBELS,
            lambda level: f"{level * _DECIBELS:.0f} dB", ("quieter", "louder"),
            "a change of gain, bit depth or channel",
        ),
        Measure(
            "tilt_drift", "tilt", np.asarray, least_tilt, 0.8 * least_tilt, "a tilt of {:.1f}".format,
            ("brighter", "duller"), "another microphone, codec or filter",
        ),
    ]  # fmt: skip


def judge(review: Review, new: pa.Table, old: pa.Table) -> Iterator[Row | Skipped]:
    """Compare known speakers with their own past, and others with the earlier deliveries of their corpus."""
    past = old.filter(among(old["speaker"], new["speaker"]) & (np.asarray(old["speaker"]) != 0))
    if new_speakers := len(past) < MIN_OLD or among(new["speaker"], past["speaker"]).mean() < 0.5:
        past = old.filter(_of_like_deliveries(review, new, old))
    if len(past) < MIN_OLD:
        yield Skipped(check="drift", why="the new audio is of another corpus than any before it.", due=False)
        return
    deviations = max(1, ERRORS * np.sqrt(1 / _voices(new) + 1 / _voices(past)))
    for measure in _measures(review.draft.settings.features.analysis.kind):
        news, olds = (np.asarray(rows[measure.column]) for rows in (new, past))
        was, now = np.median(olds), np.median(news)
        shift = measure.scale(now) - measure.scale(was)
        if new_speakers and measure.column == "seconds":  # they may just have more or less to say
            said = np.log(np.median(new["characters"]) / np.median(past["characters"]))
            shift = np.median([0, shift, shift - said])
        spread = 1.4826 * np.median(np.abs(measure.scale(olds) - measure.scale(was)))  # a deviation that outliers spare
        if abs(shift) > max(measure.least, deviations * max(spread, measure.between * new_speakers)):
            message = (
                f"The audio of {{}} is {measure.words[int(shift > 0)]} than what was there: {measure.spell(now)} "
                f"against {measure.spell(was)}, at the median. Check for {measure.causes}; if it is a fault, correct "
                "the source or roll back."
            )
            badness = f"{np.sign(shift)} * {measure.column}"
            yield {"check": measure.check, "message": message, "badness": badness, "was": measure.spell(was)}


def describe(row: Row, verdict: Row) -> str:
    measure = _measures("")[CHECKS.index(verdict["check"])]
    return f"{measure.spell(row[measure.column])}, in added audio that has drifted from {verdict['was']}"


def _of_like_deliveries(review: Review, new: pa.Table, old: pa.Table) -> np.ndarray:
    """Tell which old rows have the same file rate, language and script, and transcripts half to twice as long."""
    first = new[:1].to_pylist()[0]
    language = review.draft.partitions[first["partition"]].language
    names = [name for name, partition in review.base.partitions.items() if partition.language == language]
    alike = equals(old["source_rate"], first["source_rate"]) & equals(old["script"], first["script"])
    return alike & among(old["partition"], names) & (np.abs(np.asarray(old["length"]) - first["length"]) < np.log(2))


def _voices(rows: pa.Table) -> int:
    """Count the independent samples: one speaker's utterances share a voice, a room and a microphone."""
    speakers = np.asarray(rows["speaker"])
    return len(np.unique(speakers[speakers != 0])) + min(int((speakers == 0).sum()), _UNNAMED_VOICES)
