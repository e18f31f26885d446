"""Warnings that the audio which a run brings is unlike the audio that was there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from etl_lib.catalog.version import Skipped
from etl_lib.checks.findings import Marks
from etl_lib.checks.review import Review, Row

MIN_NEW, MIN_OLD = 5, 10
# The median must move by one standard deviation of the old values, and by this many standard errors.
ERRORS = 3.0
_SAMPLE = 50_000  # of more utterances than this, about so many give the median
_DECIBELS = 10 / np.log(10)  # features are natural logarithms of energy


@dataclass(frozen=True)
class Measure:
    check: str
    column: str
    scale: Callable[[np.ndarray], np.ndarray]  # to where a shift means the same at any value
    least: float  # on that scale, the smallest shift that matters however uniform the old audio was
    spell: Callable[[float], str]
    words: tuple[str, str]  # for lower and higher
    causes: str

    def of(self, row: Row) -> str:
        return self.spell(row[self.column])


def _measures(kind: str) -> list[Measure]:
    # MFCC's second coefficient is liftered and summed over the filters; fbank's tilt is a difference of two means.
    least_tilt = 8.0 if kind == "mfcc" else 1.0
    return [
        Measure(
            "duration_drift", "seconds", np.log, np.log(1.5), "{:.1f} s".format, ("shorter", "longer"),
            "a change in segmentation, or a wrong sample rate in the files' headers",
        ),
        Measure(
            "level_drift", "level", np.asarray, 6 / _DECIBELS, lambda level: f"{level * _DECIBELS:.0f} dB",
            ("quieter", "louder"), "a change of gain, bit depth or channel",
        ),
        Measure(
            "tilt_drift", "tilt", np.asarray, least_tilt, "a tilt of {:.1f}".format, ("brighter", "duller"),
            "another microphone, codec or filter, or noise in place of speech",
        ),
    ]  # fmt: skip


def drift(review: Review) -> Iterator[Marks | Skipped]:
    """Only this run's audio stands on the new side, so that a large corpus cannot dilute a small bad drop."""
    analysis, before = review.draft.settings.features.analysis, review.base.accepted
    if before < MIN_OLD or analysis != review.base.settings.features.analysis:
        yield Skipped(check="drift", why="there is no earlier audio to compare with.", due=False)
        return
    arrived = "opened where reason = '' and new_audio"
    ((count, names),) = review.sql(f"select count(*), list(distinct partition) from {arrived}")
    if count < MIN_NEW:
        return
    # Partitions may be different corpora, so one that has a past of its own is held against that.
    pasts = (review.base.partitions[name] for name in names if name in review.base.partitions)
    own_past = sum(each.listed - each.rejected for each in pasts)
    if own_past >= MIN_OLD:
        old = _sample(review, f"before where partition in (select partition from {arrived})", own_past)
    else:
        old = _sample(review, "before where true", before)
    if len(old) < MIN_OLD:  # a repair has lost the base's rows
        return
    new = _sample(review, arrived, count)
    deviations = max(1, ERRORS * np.sqrt(1 / _voices(new) + 1 / _voices(old)))
    for measure in _measures(analysis.kind):
        olds = np.asarray(old[measure.column])
        was, now = np.median(olds), np.median(new[measure.column])
        shift = measure.scale(now) - measure.scale(was)
        spread = 1.4826 * np.median(np.abs(measure.scale(olds) - measure.scale(was)))  # a deviation that outliers spare
        if abs(shift) > max(measure.least, deviations * spread):
            message = (
                f"The audio of {{}} is {measure.words[int(shift > 0)]} than what was there: {measure.spell(now)} "
                f"against {measure.spell(was)}, at the median. Check for {measure.causes}; if it is a fault, correct "
                "the source or roll back."
            )
            yield Marks(measure.check, arrived, message.format, measure.of, f"{np.sign(shift)} * {measure.column}")


def _sample(review: Review, source: str, rows: int) -> pa.Table:
    """By id, so that it is the same on every run."""
    chosen = f"(id_hash >> 32) % {-(-rows // _SAMPLE)} = 0"
    return review.table(f"select speaker, seconds, level, tilt from {source} and {chosen}")


def _voices(rows: pa.Table) -> int:
    """How many independent samples there are: one speaker's utterances share a voice, a room and a microphone."""
    speakers = np.asarray(rows["speaker"])
    return len(np.unique(speakers[speakers != 0])) + int((speakers == 0).sum())
