"""Every utterance that is marked: a version's are worked out when asked for, and a stopped run's are stored."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from etl_lib.arrow import TEXT, codes
from etl_lib.catalog.version import Snapshot
from etl_lib.checks import gate
from etl_lib.checks.findings import LISTED, Marks, list_marks, unexpected
from etl_lib.checks.review import Review, open_review
from etl_lib.checks.warnings import run_checks
from etl_lib.columns.index import REJECTS, read_part, rejected
from etl_lib.columns.parts import reviewable
from etl_lib.errors import UsageError
from etl_lib.schema.findings import Finding
from etl_lib.schema.hashes import hash_names
from etl_lib.storage import Store
from etl_lib.text.cells import to_csv

_PIECE_BYTES = 2**23


def list_findings(store: Store, version: Snapshot) -> Iterator[pa.Table]:
    """Yield the rows of each of the version's warnings, as LISTED."""
    for review, marks in _marks_of(store, version):
        yield from list_marks(review, marks)


def findings_of(store: Store, version: Snapshot, rows: pa.Table) -> pa.Array:
    """Name the warnings that mark each row, with commas between. The rows need `partition` and `id_hash`."""

    def keys(table: pa.Table) -> np.ndarray:
        partition, names = codes(table["partition"])
        return hash_names(names)[partition] ^ np.asarray(table["id_hash"])

    own, bits, checks = keys(rows), np.zeros(len(rows), np.int64), list[str]()
    for review, marks in _marks_of(store, version):
        query = f"select partition, id_hash from (from {marks.rows}) where {unexpected(review, marks.check)}"
        bits[np.isin(own, keys(review.table(query)))] |= 1 << len(checks)
        checks.append(marks.check)
    sets, which = np.unique(bits, return_inverse=True)
    spelled = [",".join(sorted(check for at, check in enumerate(checks) if bits_set >> at & 1)) for bits_set in sets]
    return pa.array(spelled, TEXT).take(which)


def marked_rows(review: Review) -> dict[int, dict[int, str]]:
    """Return, by part and row, the warnings that mark each of a draft's rows, with commas between."""
    found = defaultdict[int, dict[int, list[str]]](lambda: defaultdict(list))
    for marks in run_checks(review):
        if isinstance(marks, Marks):
            for part, row in review.sql(
                f"select part, row from (from {marks.rows}) where {unexpected(review, marks.check)}"
            ):
                found[part][row].append(marks.check)
    return {part: {row: ",".join(sorted(checks)) for row, checks in rows.items()} for part, rows in found.items()}


def _marks_of(store: Store, version: Snapshot) -> Iterator[tuple[Review, Marks]]:
    if version.findings:
        with reviewable(store, version) as (source, keyed), open_review(source, keyed, keyed) as review:
            review.thorough = True
            yield from ((review, marks) for marks in warning_marks(review))


def warning_marks(review: Review) -> Iterator[Marks]:
    wanted = {finding.check for finding in review.draft.findings}
    return (
        result
        for result in (run_checks(review) if wanted else ())
        if isinstance(result, Marks) and result.check in wanted
    )


def stopped_path(kind: str) -> str:
    return f"reports/stopped/{kind}.csv"


def store_lists(review: Review, failures: Sequence[Finding]) -> None:
    """Keep the findings and rejects of a run that is stopped, in the place of the last one's."""
    names, within = _concerned(review), concerned(review)
    failed = (gate.marks_of(review, failure) for failure in {failure.check: failure for failure in failures}.values())
    findings = (rows for marks in chain(*failed, warning_marks(review)) for rows in list_marks(review, marks, within))
    review.store.write_stream(stopped_path("findings"), to_csv(LISTED.names, findings))
    parts = (part for name, partition in review.draft.partitions.items() if name in names for part in partition.parts)
    rejects = (rejected(read_part(review.store, part, REJECTS)).select(REJECTS) for part in parts if part.rejects)
    review.store.write_stream(stopped_path("rejects"), to_csv(REJECTS, rejects))


def concerned(review: Review) -> str:
    """Return SQL for the rows that a stopped run lists."""
    return "partition in ({})".format(", ".join(f"'{name}'" for name in _concerned(review)))


def _concerned(review: Review) -> Collection[str]:
    """Return the partitions that the run changed, so that its cost follows its change. All, if `checks.*` changed."""
    draft, base = review.draft, review.base
    changed = {part.id for part in draft.parts} ^ {part.id for part in base.parts}
    everywhere = not changed or draft.settings.checks != base.settings.checks
    partitions = (*draft.partitions.items(), *base.partitions.items())
    return {name for name, partition in partitions if everywhere or any(part.id in changed for part in partition.parts)}


def read_list(store: Store, kind: str) -> Iterator[bytes]:
    """Yield the CSV of the last stopped run's `findings` or `rejects`."""
    if store.size(stopped_path(kind)) is None:
        raise UsageError(
            f"No stopped run of {store.root} has left its {kind}. Leave --stopped out for the current version's."
        )
    with store.open(stopped_path(kind)) as file:
        yield from iter(lambda: file.read(_PIECE_BYTES), b"")
