"""Warnings about a whole delivery: the audio of one file rate that one run brought to one partition.

A delivery is judged once, against the audio that was there, so that a large corpus cannot dilute it. The verdict is
remembered, and marks the delivery's rows for as long as they keep that audio.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from etl_lib.arrow import equals
from etl_lib.checks import drift, wrong_rate
from etl_lib.checks.findings import Marks
from etl_lib.checks.review import Review, Row
from etl_lib.checks.sound import STEADY
from etl_lib.errors import DataError
from etl_lib.schema.findings import Skipped

MIN_NEW = 5
_DELIVERY = "partition, arrival, source_rate"
# A verdict on one speaker of a delivery also has the low half of their hash, which is too little to tell their name by.
_HALF = 2**32
_VOICE = f"{_DELIVERY}, speaker % {_HALF}"
_MOST_DELIVERIES = 4  # in one run; the largest are judged
_SAMPLE = 50_000  # of more utterances than this, at least half as many stand for them
_MEASURES = f"part, row, {_DELIVERY}, id_hash, speaker, seconds, characters, width, level, tilt, reach, swing"
# A row that was only rejected before is not new to the dataset.
_ARRIVED = """opened where reason = '' and new_audio and characters > 0
    and arrival > (select coalesce(max(arrival), 0) from replaced)"""
_TEXTS = {"wrong_rate": wrong_rate.describe, **dict.fromkeys(drift.CHECKS, drift.describe)}


def judge_deliveries(review: Review) -> Iterator[Marks | Skipped]:
    verdicts: list[Row] = review.base.memory.get("drops", [])
    if verdicts and review.replaces:
        verdicts = _standing(review, verdicts, "listed")
    results = list(_judge_arrivals(review, [verdict for verdict in verdicts if verdict["check"] == "wrong_rate"]))
    if verdicts := verdicts + [result for result in results if not isinstance(result, Skipped)]:
        review.memory["drops"] = verdicts
    yield from {result.check: result for result in results if isinstance(result, Skipped)}.values()
    for check in _TEXTS:
        if own := [verdict for verdict in verdicts if verdict["check"] == check]:
            yield _marks(review, check, own)


def _any_of(verdicts: list[Row]) -> str:
    """Return SQL for the rows that these verdicts are on. Its start lets a query skip other partitions' files."""
    judged = sorted({tuple(verdict["drop"]) for verdict in verdicts})
    names = ", ".join(f"'{name}'" for name, *_ in judged)
    kinds = {_DELIVERY: [key for key in judged if len(key) == 3], _VOICE: [key for key in judged if len(key) > 3]}
    tests = (f"({columns}) in ({', '.join(map(repr, keys))})" for columns, keys in kinds.items() if keys)
    return f"partition in ({names}) and ({' or '.join(tests)})"


def _standing(review: Review, verdicts: list[Row], table: str) -> list[Row]:
    """Return the verdicts that still have a row in the table."""
    voices = review.sql(f"select distinct {_VOICE} from {table} where {_any_of(verdicts)}")
    left = {*voices, *(voice[:3] for voice in voices)}
    return [verdict for verdict in verdicts if tuple(verdict["drop"]) in left]


def _marks(review: Review, check: str, verdicts: list[Row]) -> Marks:
    by_key, rows = {tuple(verdict["drop"]): verdict for verdict in verdicts}, f"rows where {_any_of(verdicts)}"

    def message(how_many: str) -> str:
        *earlier, latest = _standing(review, verdicts, "rows")
        which = " The figures are those of the latest such addition." if earlier else ""
        return latest["message"].format(how_many) + which

    def detail(row: Row) -> str:
        delivery = row["partition"], row["arrival"], row["source_rate"]
        return _TEXTS[check](row, by_key.get((*delivery, row["speaker"] % _HALF)) or by_key[delivery])

    return Marks(
        check,
        rows,
        message,
        detail,
        verdicts[-1]["badness"],
        new="new_audio",
        wrong=str(check == "wrong_rate"),
        by_part=True,
    )


def _judge_arrivals(review: Review, unsound: list[Row]) -> Iterator[Row | Skipped]:
    draft, base = review.draft, review.base
    deliveries = review.sql(f"select {_DELIVERY}, count(*) from {_ARRIVED} group by all order by 4 desc, 1, 3")
    is_few = not deliveries or deliveries[0][-1] < MIN_NEW
    if is_first := base.accepted < drift.MIN_OLD:
        yield from (skipped for skipped in _unjudged(wrong_rate.NO_PAST) if is_few or skipped.check == "drift")
    elif deliveries and is_few:
        yield from _unjudged(f"it needs {MIN_NEW} new utterances of one sample rate.")
    elif deliveries and draft.settings.features.analysis != base.settings.features.analysis:
        yield from _unjudged("features.* changed, so the new audio cannot be compared with the old.", due=True)
        return
    deliveries = [delivery for delivery in deliveries if delivery[-1] >= MIN_NEW]
    if len(deliveries) > _MOST_DELIVERIES:
        groups = f"{len(deliveries)} partitions and sample rates"
        yield from _unjudged(f"of the new audio's {groups}, only the {_MOST_DELIVERIES} largest were judged.")
    for name, arrival, rate, count in deliveries[:_MOST_DELIVERIES]:
        new = _sample(review, f"{_ARRIVED} and ({_DELIVERY}) = {(name, arrival, rate)} and {_drawn(count)}")
        for result in _judge(review, new, None if is_first else _past(review, name, unsound)):
            if isinstance(result, Skipped):
                yield result
            else:
                speaker = [result.pop("speaker") % _HALF] if "speaker" in result else []
                yield result | {"drop": [name, arrival, rate, *speaker]}


def _past(review: Review, name: str, unsound: list[Row]) -> pa.Table | None:
    """Draw the earlier audio. Partitions may be different corpora, so one that has a past of its own gets that."""
    base, parts = review.base, review.base.partitions[name].parts if name in review.base.partitions else ()
    own = sum(part.accepted for part in parts)
    chosen = f"reason = '' and characters > 0 and {_drawn(own if own >= drift.MIN_OLD else base.accepted)}"
    if own >= drift.MIN_OLD:
        chosen += f" and partition = '{name}'"
        listed = review.of_parts([part.id for part in review.draft.partitions[name].parts])
        staying = f"select {_MEASURES} from {listed} where {chosen}"
    else:
        review.by_part("draw", f"select {_MEASURES} from listed where {chosen}")
        staying = "from draw"
    past = f"""(from ({staying}) where part not in (from opened_parts)
        union all select {_MEASURES} from replaced where {chosen})"""
    old = _sample(review, f"{past} where not ({_any_of(unsound) if unsound else 'false'})")
    return old if len(old) >= drift.MIN_OLD else None


def _judge(review: Review, new: pa.Table, old: pa.Table | None) -> list[Row | Skipped]:
    if old and _is_noise(new) > _is_noise(old):  # no_speech reports noise
        return []
    try:
        found = list(wrong_rate.judge(review, new, old))
    except DataError as error:
        found = [Skipped(check="wrong_rate", why=str(error))]
    if old and all(isinstance(result, Skipped) for result in found):  # a wrong rate would explain any drift
        found += drift.judge(review, new, old)
    return found


def _unjudged(why: str, due: bool = False) -> Iterator[Skipped]:
    return (Skipped(check=check, why=why, due=due) for check in ("drift", "wrong_rate"))


def _is_noise(rows: pa.Table) -> bool:
    return bool(np.mean(equals(rows["steady"], True)) > 0.5)


def _drawn(rows: int) -> str:
    """Return SQL that draws from so many rows by id, the same on every run until they have doubled."""
    return f"(id_hash >> 32) % {1 << ((max(rows, 1) - 1) // _SAMPLE).bit_length()} = 0"


def _sample(review: Review, source: str) -> pa.Table:
    """Read drawn rows. `length` and `script` describe the transcripts of a row's delivery."""
    return review.table(
        f"""select part, row, partition, id_hash, source_rate, speaker, seconds, characters, level, tilt, reach,
            coalesce(swing < {STEADY}, false) as steady,
            avg(ln(greatest(characters, 1))) over same as length, round(avg(width) over same) as script
        from {source} window same as (partition by {_DELIVERY})"""
    )
