"""Warnings about what was delivered twice: the same samples, or the same id."""

from collections.abc import Iterator

from etl_lib.checks.findings import Marks
from etl_lib.checks.repeats import AMONG, find_repeats
from etl_lib.checks.review import Review, Row
from etl_lib.wording import shorten


def _copies(key: str) -> str:
    return f"""(select part, row, partition, arrival, id_hash, samples, sentence, split, reason, vouched, new
        from listed where {AMONG[key]} and {key} in (select {key} from repeated_{key}))"""


def _has_repeated_ids(review: Review) -> bool:
    return len(review.draft.partitions) > 1 and find_repeats(review, "id_hash")


def duplicate_audio(review: Review) -> Iterator[Marks]:
    """Mark all copies but the first, so that excluding the marked keeps one. Mark all if the transcripts differ."""
    if not find_repeats(review, "samples"):
        return
    copies = f"""(from {_copies("samples")} where reason = '')"""
    if _has_repeated_ids(review):  # the copies of one id count once, since that warning marks them
        again = f"""select part, row from {copies} where id_hash in (select id_hash from repeated_id_hash)
            qualify row_number() over (partition by samples, split, id_hash order by arrival, partition) > 1"""
        copies = f"(from {copies} anti join ({again}) using (part, row))"
    rows = f"""(
        select *, min(sentence) over same <> max(sentence) over same as differ, row_number() over same as copy,
            if(copy = 1, nth_value(part, 2) over same, first(part) over same) as twin_part,
            if(copy = 1, nth_value(row, 2) over same, first(row) over same) as twin_row
        from {copies}
        window same as (
            partition by samples, split order by arrival, partition, row, part
            rows between unbounded preceding and unbounded following)
    ) where copy > 1 or differ"""
    message = (
        "The audio of {} is in the same split under another id too. Where the transcripts differ, all copies are "
        "marked, since one at least is wrong; otherwise all but one. Remove or exclude them."
    )

    def describe(row: Row) -> str:
        twin = row["twin"]
        place = "" if twin["partition"] == row["partition"] else f" in {twin['partition']}"
        text = (
            "the same transcript" if twin["text"] == row["text"] else f"another transcript: “{shorten(twin['text'])}”"
        )
        return f"the audio of {shorten(twin['id'])}{place}, which has {text}"

    yield Marks(
        "duplicate_audio",
        rows,
        message.format,
        describe,
        "differ::int",
        ["text"],
        wrong="differ",
        by_part=True,
        shared_key="samples",
    )


def repeated_ids(review: Review) -> Iterator[Marks]:
    """Mark all copies but the first. Mark that too if it is the only one that is accepted."""
    if _has_repeated_ids(review):
        rows = f"""(
            select *, first(partition) over same as other, first(samples) over same = samples as alike
            from {_copies("id_hash")} window same as (partition by id_hash order by reason = '', arrival, partition)
        ) where partition <> other and reason = ''"""
        message = (
            "The id of {} is in another partition too, and each copy counts. If data was delivered twice, remove or "
            "exclude one delivery; if the recordings differ, give them different ids."
        )

        def describe(row: Row) -> str:
            return f"also in {row['other']}, with {'the same' if row['alike'] else 'different'} audio"

        yield Marks("repeated_ids", rows, message.format, describe, by_part=True, shared_key="id_hash")
