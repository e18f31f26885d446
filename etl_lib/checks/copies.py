"""Warnings about what was delivered twice: the same samples, or the same id."""

from collections.abc import Iterator

import pyarrow as pa

from etl_lib.checks.findings import Marks
from etl_lib.checks.review import Review, Row
from etl_lib.wording import shorten

# Grouping every row by a hash is slow, so a version remembers the hashes that repeat, and the next run looks only at
# those and its own. Past this many, it looks at all.
_REMEMBERED = 10_000


def _find_repeats(review: Review, check: str, key: str, among: str) -> bool:
    """Keep, as the table `copies`, the rows of `among` that share their `key`. Tell whether there are any."""
    known = review.base.memory.get(check, [])  # None if there were too many
    suspects = f"select {key} from opened"
    if known:
        review.register(known=pa.table({"hash": pa.array(known, pa.uint64())}))
        suspects += " union all from known"
    near = f"(from {among}) where {'true' if known is None else f'{key} in ({suspects})'}"
    review.sql(f"create or replace table repeats as select {key} from {near} group by all having count(*) > 1")
    found = [value for (value,) in review.sql(f"from repeats order by all limit {_REMEMBERED + 1}")]
    if found:
        review.memory[check] = found if len(found) <= _REMEMBERED else None
        review.sql(
            f"""create or replace table copies as
            select part, row, partition, arrival, id_hash, samples, sentence, split, reason, new
            from (from {among}) semi join repeats using ({key})"""
        )
    return bool(found)


def duplicate_audio(review: Review) -> Iterator[Marks]:
    """Mark all copies but the first, so that excluding the marked keeps one. Mark all if the transcripts differ."""
    if not _find_repeats(review, "duplicate_audio", "samples", "rows"):
        return
    rows = """(
        select *, min(sentence) over same <> max(sentence) over same as differ, row_number() over same as copy,
            if(copy = 1, nth_value(part, 2) over same, first(part) over same) as twin_part,
            if(copy = 1, nth_value(row, 2) over same, first(row) over same) as twin_row
        from (select distinct on (samples, split, id_hash) * from copies order by arrival, partition)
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

    yield Marks("duplicate_audio", rows, message.format, describe, "differ::int", ["text"], wrong="differ")


def repeated_ids(review: Review) -> Iterator[Marks]:
    """Mark all copies but the first. Mark that too if it is the only one that is accepted."""
    # Among the rejects too: a clip that was delivered again may have been rejected for just that, as `leaked`.
    among = "listed where reason not in ('excluded', 'forgotten', 'duplicate_id')"
    if len(review.draft.partitions) > 1 and _find_repeats(review, "repeated_ids", "id_hash", among):
        rows = """(
            select *, first(partition) over same as other, first(samples) over same = samples as alike from copies
            window same as (partition by id_hash order by reason = '', arrival, partition)
        ) where partition <> other and reason = ''"""
        message = (
            "The id of {} is in another partition too, and each copy counts. If data was delivered twice, remove or "
            "exclude one delivery; if the recordings differ, give them different ids."
        )

        def describe(row: Row) -> str:
            return f"also in {row['other']}, with {'the same' if row['alike'] else 'different'} audio"

        yield Marks("repeated_ids", rows, message.format, describe)
