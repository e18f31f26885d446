"""The utterances for a person to judge. A version's are worked out when asked for, and a stopped run's are stored.

They are a table of COLUMNS, the worst first. The column `why` has each check that names the row, with its detail.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from etl_lib.arrow import TEXT, counts, equals, texts, with_columns
from etl_lib.catalog.parquet import from_parquet, to_parquet
from etl_lib.catalog.version import Snapshot
from etl_lib.checks import gate
from etl_lib.checks.exclusions import is_excluded
from etl_lib.checks.findings import NARROW, Marks, unexpected
from etl_lib.checks.lists import concerned, marked_rows, warning_marks
from etl_lib.checks.review import Review, Row, open_review
from etl_lib.checks.rules import describe_cells
from etl_lib.columns.annotations import SUBJECT, read_annotations, with_annotations
from etl_lib.columns.flac import FLAC
from etl_lib.columns.flac_files import located
from etl_lib.columns.index import completed, read_part
from etl_lib.columns.listening.stored import listener_of
from etl_lib.columns.parts import reviewable
from etl_lib.columns.table import PublicColumns
from etl_lib.errors import UsageError
from etl_lib.schema.findings import WARNINGS, Finding
from etl_lib.schema.rejects import ASKED_FOR, STOPPING, Reason
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.storage import Store
from etl_lib.text.patterns import redactor

STOPPED = "reports/stopped/suspects.parquet"
UNJUDGED, FILTER = "unjudged", "where"  # two more causes, beside the checks
_SHOWN = ("partition", "split", "speaker", "language", "seconds", "text", "given_text", "given_by", "heard", "reason")
COLUMNS = list(dict.fromkeys([*SUBJECT, *FINGERPRINT, *FLAC.outputs.names, *_SHOWN, "source_reason"]))

_MOST_STORED = 10_000
_WHY = pa.list_(pa.struct([("check", TEXT), ("detail", TEXT)]))
_NOT_ASKED = tuple(map(str, (*ASKED_FOR, Reason.DUPLICATE_ID)))  # an annotation would not reach a duplicate
_UNDECIDED = f"listed where reason not in {_NOT_ASKED} and (vouched is not true or lapsed <> '')"


class Suspects(NamedTuple):
    rows: pa.Table
    total: int  # before the limit


def of_version(store: Store, version: Snapshot, check: str | None, where: str | None, limit: int) -> Suspects:
    """With only a filter, every accepted utterance that passes it is a suspect."""
    with reviewable(store, version) as (source, keyed), open_review(source, keyed, keyed) as review:
        review.thorough = True
        _check_name(check, {*version.settings.rules, *version.rejects})
        matches = [_matching(review, where)] if where else []
        within = "(part, row) in (select (part, row) from matched)" if where else "true"
        causes = (marks for marks in chain(_causes(review, check), matches) if check in (None, marks.check))
        found = _gather(review, causes, within, limit)
        return found._replace(rows=located(found.rows, keyed))


def store_stopped(review: Review, failures: Sequence[Finding]) -> None:
    """Keep a stopped run's suspects, in the place of the last one's. The column `cells` has what a filter may read."""

    def causes() -> Iterator[Marks]:
        # What has left the source, or stopped the run for a setting's sake, is not to be judged by ear.
        for failure in {failure.check: failure for failure in failures}.values():
            if failure.check not in ("max_removed", *STOPPING, *review.draft.settings.rules):
                yield from gate.marks_of(review, failure)
        yield from _causes(review, None)

    rows, public = _gather(review, causes(), concerned(review), _MOST_STORED).rows, PublicColumns(review.draft)
    cells, places = [public.schema.empty_table()], [np.zeros(0, int)]
    for part in counts(rows["part"]):
        places.append(own := equals(rows["part"], part).nonzero()[0])
        cells.append(_cells(review, part, public.schema.names).take(rows["row"].take(own)).select(public.schema.names))
    findings = texts(",".join(sorted(cause["check"] for cause in why)) for why in rows["why"].to_pylist())
    table = with_columns(pa.concat_tables(cells).take(np.argsort(np.concatenate(places))), findings=findings)
    # Its audio will come from the source, since nothing keeps the files that the run has staged.
    rows = with_columns(rows, cells=table.to_struct_array() if len(rows) else pa.array([], pa.struct(public.schema)))
    metadata = {"redact": json.dumps(review.draft.settings.text.redact)}
    review.store.write(STOPPED, to_parquet(with_columns(rows, flac_file="").replace_schema_metadata(metadata)))


def read_stopped(store: Store) -> pa.Table | None:
    return from_parquet(store.read(STOPPED)) if store.size(STOPPED) is not None else None


def redactor_for(version: Snapshot, rows: pa.Table | None) -> Callable[[str], str]:
    """Return what applies the version's `text.redact`, and that of the stopped run if the rows are its suspects."""
    stored = json.loads(((rows and rows.schema.metadata) or {}).get(b"redact", "[]"))
    return redactor(list(dict.fromkeys([*version.settings.text.redact, *map(tuple, stored)])))


def of_stopped_run(store: Store, current: Snapshot, check: str | None, where: str | None, limit: int) -> Suspects:
    """Leave out those that the `current` version has a decision on."""
    from etl_lib.filters import parse_filter  # DuckDB is slow to import

    if (rows := read_stopped(store)) is None:
        raise UsageError(f"No stopped run of {store.root} has left its suspects. Leave --stopped out.")
    checks = [{cause["check"] for cause in why} for why in rows["why"].to_pylist()]
    _check_name(check, set[str]().union(current.settings.rules, *checks))
    chosen = np.array([not check or check in own for own in checks], bool) | equals(rows["reason"], check or None)
    if where:
        cells = pa.Table.from_struct_array(rows["cells"].combine_chunks())
        chosen &= parse_filter(where, cells.schema).mask(cells)
    for name in counts(rows["partition"]):
        own = completed(rows.filter(mask := equals(rows["partition"], name)))
        own = with_annotations(own, read_annotations(store, current.annotations.get(name)))
        chosen[mask] &= ~is_excluded(own, current.settings) & (equals(own["decision"], "") | ~equals(own["lapsed"], ""))
    return Suspects(rows.filter(chosen).slice(0, limit), int(chosen.sum()))


def _check_name(check: str | None, others: Iterable[str]) -> None:
    known = {*WARNINGS, *Reason, UNJUDGED, *others}.difference(_NOT_ASKED, STOPPING)
    if check is not None and check not in known:
        raise UsageError(f"There is no check {check!r} to review. Choose from {', '.join(sorted(known))}.")


def _causes(review: Review, check: str | None) -> Iterator[Marks]:
    """Yield the warnings, what the listener could not judge, and the rejects of the rules or of the reason `check`."""
    draft = review.draft
    yield from warning_marks(review)
    if draft.settings.checks.listen and listener_of(draft) and check in (None, UNJUDGED):
        untold = f"rows where untold and {unexpected(review, 'mismatch')}"
        places = review.table(f"select part, row from {untold}")
        review.register(scores=with_columns(places, score=review.fetch(places, ["mismatch"])["mismatch"]))
        detail = "the listener could not tell whether the transcript fits"
        yield Marks(UNJUDGED, "rows join scores using (part, row)", str, detail.format, "score")
    for reason in sorted(draft.rejects.keys() & {*draft.settings.rules, check} - {Reason.MISMATCH}):
        yield Marks(reason, f"listed where reason = '{reason}'", str, "{0[detail]}".format, columns=["detail"])


def _gather(review: Review, causes: Iterable[Marks], within: str, limit: int) -> Suspects:
    """Put first what the listener names, then other faults, what it could not judge, and what is only unusual."""
    ranks = {finding.check: 1 if finding.wrong else 3 for finding in review.draft.findings}
    ranks |= {"max_rejected": 1, "mismatch": 0, UNJUDGED: 2}
    review.sql("create or replace table suspects as select part, row from listed limit 0")
    found = []
    for marks in causes:
        rows = f"""(from {marks.rows}) where {unexpected(review, marks.check)} and {within}
            and (part, row) in (select (part, row) from {_UNDECIDED})"""
        review.sql(f"insert into suspects select part, row from {rows}")
        query = f"select {NARROW} from {rows} order by {marks.badness} desc, partition, part, row limit {limit}"
        for row in review.examples(query, columns=marks.columns):
            found.append((ranks.get(marks.check, 4), (row["part"], row["row"]), marks.check, marks.detail(row)))
    why = defaultdict(list)
    for _, place, check, detail in sorted(found, key=lambda entry: entry[0]):
        why[place].append((check, detail))
    places = _places(why).slice(0, limit)
    rows = with_columns(review.fetch(places, COLUMNS), places, why=pa.array(list(why.values())[:limit], _WHY))
    return Suspects(rows, review.sql("select count(*) from (select distinct * from suspects)")[0][0])


def _places(places: Iterable[tuple[int, int]]) -> pa.Table:
    rows = [{"part": part, "row": row} for part, row in places]
    return pa.Table.from_pylist(rows, pa.schema([("part", pa.int64()), ("row", pa.int32())]))


def _cells(review: Review, part_id: int, names: Sequence[str], findings: dict[int, str] | None = None) -> pa.Table:
    """Return these public columns of one of the draft's parts."""
    partitions, public = review.draft.partitions.values(), PublicColumns(review.draft)
    partition, part = next(
        (partition, part) for partition in partitions for part in partition.parts if part.id == part_id
    )
    rows = read_part(review.store, part, sorted({"id", "split", *public.needed_for(names)}))
    marks = texts((findings or {}).get(row, "") for row in range(len(rows)))
    return public.cells(with_columns(rows, findings=marks), names, partition.columns)


def _matching(review: Review, where: str) -> Marks:
    """Keep, as the table `matched`, the rows that pass the filter. Their detail gives the cells that it read."""
    from etl_lib.filters import parse_filter  # DuckDB is slow to import

    parsed, found = parse_filter(where, PublicColumns(review.draft).schema), [_places([])]
    marked = marked_rows(review) if "findings" in parsed.columns else {}
    cells_of = lru_cache(maxsize=1)(lambda part: _cells(review, part, parsed.columns, marked.get(part)))
    for part in review.draft.parts:
        rows = parsed.mask(cells_of(part.id)).nonzero()[0]
        found.append(pa.table([np.full(len(rows), part.id), rows], schema=found[0].schema))
    review.register(matched=pa.concat_tables(found))

    def describe(row: Row) -> str:
        return next(describe_cells(cells_of(row["part"]).slice(row["row"], 1), np.ones(1, bool)))

    return Marks(FILTER, "rows", str, describe)
