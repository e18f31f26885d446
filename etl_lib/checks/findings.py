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
- What it cannot work out again, it keeps in `review.memory[its name]`, as JSON that holds no name or text.
  The next run finds that in `review.base.memory`.
- A check that stops a run is in `gate.failures`. It can read the warnings from `review.draft.findings`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import xxhash

from etl_lib.arrow import TEXT
from etl_lib.catalog.version import Snapshot
from etl_lib.checks.review import Review, Row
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
        wanted += " and (part, row) not in (select (part, row) from listed where vouched)"
    return wanted


def _count(review: Review, marks: Marks) -> Finding | None:
    wanted = unexpected(review, marks.check)
    counted = ", ".join(f"count_if(({test}) and {wanted})" for test in ("true", marks.new, marks.wrong))
    splits = f"histogram(split) filter (reason = '' and {wanted})"
    ((total, count, new, wrong, by_split),) = review.sql(
        f"select count(*), {counted}, {splits} from (from {marks.rows})"
    )
    if total > (count or 0):
        review.expected[marks.check] = total - count
    if not count:
        return None
    review.by_split[marks.check] = by_split or {}
    # This run's rows come first, so that old faults cannot hide a new one.
    chosen = f"distinct on ({marks.variety}) {NARROW}" if marks.variety else NARROW
    order = f"order by {marks.new} desc, {marks.badness} desc, partition, row limit {WORST}"
    worst = review.examples(f"select {chosen} from (from {marks.rows}) where {wanted} {order}", columns=marks.columns)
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
