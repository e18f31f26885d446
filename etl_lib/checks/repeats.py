"""Which parts hold samples or ids that occur more than once. Finding them is a run's one scan of all the keys."""

from collections.abc import Collection

from etl_lib.checks.review import Review

# By key, the rows that count. A clip that was delivered again may have been rejected for just that, as `leaked`.
AMONG = {"samples": "reason in ('', 'leaked')", "id_hash": "reason not in ('excluded', 'forgotten', 'duplicate_id')"}
_GROUPED_AT_ONCE = 2_000_000  # DuckDB cannot group many more distinct values within its memory limit


def find_repeats(review: Review, key: str) -> bool:
    """Make the table `repeated_KEY`: each value that repeats, with each `part` that has it. Tell whether it has any.

    A value may stay there after its other copies have gone.
    """

    def repeating(parts: Collection[int]) -> str:
        rows = f"(select part, {key}, reason from whole where {AMONG[key]})"
        count = sum(part.listed for part in review.draft.parts if part.id in parts)
        passes = 1 if count <= _GROUPED_AT_ONCE else -(-review.draft.listed // _GROUPED_AT_ONCE)
        if passes == 1 and len(parts) < len(review.draft.parts):
            own = f"select {key} from {review.of_parts(parts)} where {AMONG[key]}"
            review.sql(f"create or replace table alike as from {rows} where {key} in ({own})")
            rows = "alike"
        for number in range(passes):
            review.sql(
                f"""{"insert into repeats" if number else "create or replace table repeats as"}
                select {key} from {rows} where {key} % {passes} = {number} group by all having count(*) > 1"""
            )
        return f"{rows} semi join repeats using ({key})"

    # The query states which rows count, so that a result which was kept under another rule is not used.
    query = f"select distinct part, {key} from listed where {AMONG[key]}"
    return bool(review.by_part(f"repeated_{key}", query, source=repeating, reaches_others=True))


def holders(review: Review, key: str, values: str) -> set[int]:
    """Return the parts that have a repeated value which the query `values` gives."""
    return {part for (part,) in review.sql(f"select distinct part from repeated_{key} where {key} in ({values})")}


def rows_with(review: Review, key: str, values: str) -> str:
    """Return SQL for the listed rows that have one of those values."""
    return f"(from {review.of_parts(holders(review, key, values))} where {key} in ({values}))"


def sharing(key: str) -> str:
    """Return a query whose rows for a part change whenever another part comes or goes that shares a value with it."""
    others = f"select {key}, sum(hash(part)) as others from repeated_{key} group by {key}"
    return f"from repeated_{key} join ({others}) using ({key})"
