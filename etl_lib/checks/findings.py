"""Findings are data: a check marks rows, and its warning counts them. So it lasts while they do, and all can be listed.

A check is a generator that takes a `Review` and yields at most one result of each name. `Marks` that
pick no row give no warning.

| Result | For | Example |
|---|---|---|
| `Marks` | utterances, picked by SQL on the keys | `sound.clipping` |
| `Remark` | a fault that has no row: of a source, a split or a setting | `splits.fixed_split_rules` |
| `Skipped` | a check that did not run, and why | `deliveries.judge_deliveries` |

To add one, write it, list it in `warnings.CHECKS`, name and describe it in `WarningName` of schema/findings.py, and
run `make docs`. Counting, telling new from old, `checks.accept`, `show --findings` and the report then follow.

- It runs on the whole dataset in every build, and again for `show --findings`, with no part opened. So it judges by
  the keys and the version alone. What it needs of a row goes into `columns/keys.py`, best as a number that is 0 for a
  healthy row: DuckDB then skips the files that have none. What only its detail needs stays in the index.
- Marks with `by_part` are counted once in each part, so that a run's cost does not grow with them.
- What it cannot work out again, it keeps in `review.memory[its name]`, as JSON that holds no name or text.
  The next run finds that in `review.base.memory`.
- A check that stops a run is in `gate.failures`. It can read the warnings from `review.draft.findings`.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import xxhash

from etl_lib.arrow import TEXT
from etl_lib.catalog.version import Snapshot
from etl_lib.checks import repeats
from etl_lib.checks.review import Review, Row, narrowed
from etl_lib.schema.findings import WARNINGS, Finding, Skipped
from etl_lib.wording import percent, plural, shorten

WORST = 5  # findings are stored with the version, so each names only a few utterances
# All but a part's sums, which take long to read.
NARROW = "columns(lambda name: name not in ['alphabet', 'notations', 'sums', 'durations', 'paces'])"
LISTED = pa.schema([(name, TEXT) for name in ("id", "partition", "check", "detail")])


@dataclass(frozen=True)
class Marks:
    check: str
    rows: str  # what follows `from`, such as "rows where clipped > 0.01"; it gives each marked row once
    message: Callable[[str], str]  # from a count such as "12 utterances (0.4%; 3 new in version 7)"; with the remedy
    detail: Callable[[Row], str]  # what was measured, from the row's keys and `columns`; it may not query
    badness: str = "null::int"  # SQL; the highest is the worst
    columns: Sequence[str] = ()  # of the index. With `twin_part` and `twin_row` in `rows`, row["twin"] has them too
    variety: str | None = None  # SQL; no two of the worst have the same value
    whole: bool = True  # false if a build has looked at only some of the rows
    new: str = "new"  # SQL; "new_audio" for a fault of the sound, which a corrected transcript does not make new
    wrong: str = "false"  # SQL; whether a row is faulty, and not just unusual. A version with one is not green
    # Whether `rows` judges each row of `listed` by its own keys, so that it can be given a few. Not with `variety`.
    by_part: bool = False
    facts: str | None = None  # with `by_part`: a query for all that it reads of other tables, by `part`
    shared_key: str | None = None  # with `by_part`: it also reads the rows that share this key, of `repeats.AMONG`


@dataclass(frozen=True)
class Remark:
    check: str
    message: Callable[[list[str]], str] | str  # perhaps from the lines that `checks.accept` has left
    lines: Sequence[tuple[str | None, str]] = ()  # each as its partition, if it has one, and "name: what is wrong"


Result = Marks | Remark | Skipped


def settle(review: Review, results: Iterator[Result]) -> None:
    """Give the review's draft its warnings, those that were expected, and the checks that did not run."""
    findings, skipped = [], []
    review.expected, review.memory = {}, {}
    for result in results:
        if isinstance(result, Skipped):
            skipped.append(result)
        elif finding := _count(review, result) if isinstance(result, Marks) else _remark(review, result):
            findings.append(finding)
    review.draft = review.draft.but(
        findings=with_news(findings, review.base),
        expected=review.expected,
        skipped=tuple(skipped),
        memory=review.memory,
    )


def with_news(findings: Sequence[Finding], before: Snapshot) -> tuple[Finding, ...]:
    """Mark a warning as new too if the version before lacked it, or counted fewer utterances."""
    had = {finding.check: finding.utterances for finding in before.findings}

    def has_grown(finding: Finding) -> bool:
        if finding.check not in had:
            return True
        return (was := had[finding.check]) is not None and (finding.utterances or 0) > was

    return tuple(finding.model_copy(update={"new": finding.new or has_grown(finding)}) for finding in findings)


def unexpected(review: Review, check: str) -> str:
    """Return SQL for whether neither `checks.accept` nor a person's `keep` has silenced this warning for a row."""
    accepts = review.draft.settings.checks.accepts
    names = ", ".join(f"'{name}'" for name in review.draft.partitions if accepts(check, name))  # no name holds a quote
    wanted = f"partition not in ({names})" if names else "true"
    if review.draft.annotations and check in WARNINGS and check != "lapsed_annotations":
        wanted += " and vouched is not true"
    return wanted


def _tally(review: Review, marks: Marks, table: str) -> int:
    """Make a table of how many rows of each kind are marked in each part, and the worst of them. Return its length."""
    key = marks.shared_key
    rank = f"{{badness: coalesce(({marks.badness})::double, '-inf'), early: -row, shared: {key or 0}}}"
    query = f"""select part, partition, split, reason, vouched, {marks.new} as new, {marks.wrong} as wrong,
        count(*) as utterances, max({rank}, {WORST}) as worst from (from {marks.rows}) group by all"""
    if not marks.by_part:
        return int(review.sql(f'create or replace table "{table}" as {query}')[0][0])
    if not key:
        return review.by_part(table, query, marks.facts)

    def with_copies(parts: Collection[int]) -> str:
        values = f"select {key} from repeated_{key} where part in ({', '.join(map(str, parts))})"
        return repeats.rows_with(review, key, values)

    return review.by_part(table, query, repeats.sharing(key), with_copies)


def _worst(review: Review, marks: Marks, tallied: str) -> list[Row]:
    """Return the worst of the marked rows. This run's come first, so that old faults cannot hide a new one."""
    chosen = f"distinct on ({marks.variety}) {NARROW}" if marks.variety else NARROW
    query = f"""select {chosen} from (from {marks.rows}) where {unexpected(review, marks.check)}
        order by {marks.new} desc, {marks.badness} desc, partition, row, part limit {WORST}"""
    if marks.by_part and not review.is_small:
        places = review.sql(
            f"""select part, -early as row, shared from (select *, unnest(worst, recursive := true) from {tallied})
            order by new desc, badness desc, partition, row, part limit {WORST}"""
        )
        parts, rows, values = map(set, zip(*places, strict=True))
        if marks.shared_key:
            source = repeats.rows_with(review, marks.shared_key, ", ".join(f"{value}::ubigint" for value in values))
        else:
            source = f"{review.of_parts(parts)} where row in ({', '.join(map(str, rows))})"
        query = narrowed(query, source)
    return review.examples(query, columns=marks.columns)


def _count(review: Review, marks: Marks) -> Finding | None:
    if not _tally(review, marks, table := f"marks of {marks.check}"):
        return None
    # What was new when an earlier run counted it is new no longer.
    tallied = f"""(select * replace (new and part in (from opened_parts) as new) from "{table}"
        where {unexpected(review, marks.check)})"""
    found = review.sql(f"select split, reason, new, wrong, sum(utterances) from {tallied} group by all order by all")
    count, new, wrong, by_split = 0, 0, False, dict[str, int]()
    for split, reason, is_new, is_wrong, utterances in found:
        count, new, wrong = count + utterances, new + utterances * bool(is_new), wrong or is_wrong
        if not reason:
            by_split[split] = by_split.get(split, 0) + utterances
    if (total := review.sql(f'select sum(utterances) from "{table}"')[0][0]) > count:
        review.expected[marks.check] = total - count
    if not count:
        return None
    review.by_split[marks.check], worst = by_split, _worst(review, marks, tallied)
    several = len(review.draft.partitions) > 1
    lines = [
        f"{shorten(row['id'])}: {marks.detail(row)}" + (f" (partition {shorten(row['partition'])})" if several else "")
        for row in worst
    ]
    review.worst[marks.check] = [(row["part"], row["row"], line) for row, line in zip(worst, lines, strict=True)]
    news = f"; {new:,} new in version {review.draft.number}" if new and review.base.number else ""
    how_many = f"{plural(count, 'utterance')} ({percent(count / max(review.draft.accepted, count))}{news})"
    return Finding(
        check=marks.check,
        severity="warning",
        message=marks.message(how_many if marks.whole else f"at least {how_many}"),
        worst=tuple(lines),
        utterances=count if marks.whole else None,
        new=bool(new),
        wrong=bool(wrong),
    )


def _remark(review: Review, remark: Remark) -> Finding | None:
    """Make a remark's warning. It is new if it has a line that it has not had before, and those lines come first."""
    accepts, partitions = review.draft.settings.checks.accepts, review.draft.partitions
    everywhere = all(accepts(remark.check, name) for name in partitions)
    left = [(name, line) for name, line in remark.lines if not (accepts(remark.check, name) if name else everywhere)]
    if len(left) < len(remark.lines) or everywhere:
        review.expected[remark.check] = 0
        if not left:
            return None
    known = review.base.memory.get(remark.check)
    if digests := [xxhash.xxh32_intdigest(repr(line).encode()) for line in left]:
        review.memory[remark.check] = digests
    old = set(digests if known is None else known)
    lines = [line for _, (_, line) in sorted(zip(digests, left, strict=True), key=lambda pair: pair[0] in old)]
    message = remark.message if isinstance(remark.message, str) else remark.message(lines)
    new = not old.issuperset(digests)
    return Finding(check=remark.check, severity="warning", message=message, worst=tuple(lines[:WORST]), new=new)


def list_marks(review: Review, marks: Marks, within: str = "true") -> Iterator[pa.Table]:
    """Yield each marked row that is not expected, as LISTED. Within each table the worst come first."""
    query = f"""select *, {marks.badness} as badness from (from {marks.rows})
        where {unexpected(review, marks.check)} and {within} order by partition, part, row"""
    for found in review.batches(query):
        rows = review.described(found.sort_by([("badness", "descending")]), marks.columns)
        listed = [(row["id"], row["partition"], marks.check, marks.detail(row)) for row in rows]
        yield pa.table(list(zip(*listed, strict=True)), schema=LISTED)
