"""What the page needs to know of the rows. It is gathered while the draft is under review, and is small."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from etl_lib.arrow import equals
from etl_lib.catalog.version import Snapshot
from etl_lib.checks.alphabet import count_characters, rare_characters
from etl_lib.checks.review import Review
from etl_lib.columns import statics
from etl_lib.columns.keys import FEW_VALUES
from etl_lib.errors import DataError, StorageError
from etl_lib.report.evidence import Evidence, gather_evidence
from etl_lib.report.pictures import Histogram, feature_picture, histogram
from etl_lib.report.recordings import Recordings, gather_recordings
from etl_lib.schema.kept import spellings
from etl_lib.schema.rejects import ASKED_FOR

LIMITS = {"findings": 20, "splits": 12, "partitions": 8, "examples": 3, "commonest": 100, "rarest": 30, "samples": 4}
LIMITS |= {"columns": 12, "values": 12}

_NEW_REJECTS = f"""(select partition, id_hash, reason from opened where reason not in {("", *map(str, ASKED_FOR))}
    except all select partition, id_hash, reason from replaced)"""
_SAMPLE = ["partition", "split", "speaker", "seconds", "text"]


class Breakdown(BaseModel, frozen=True):
    """The accepted utterances by one kept column. Those in neither `values` nor `rest` have no value."""

    name: str
    values: list[tuple[str, int, float]]  # each with its utterances and seconds, the longest first
    rest: tuple[int, int, float]  # how many more values there are, and their utterances and seconds


class Figures(BaseModel, frozen=True):
    speakers: int
    undecoded: int  # a run that stopped at the manifest step has rows with no features, and no normalised text
    durations: Histogram | None
    rates: Histogram | None
    new_rejects: int  # that nobody asked for, and that the version before lacked or had for another reason
    rejects: list[tuple[str, int, list[dict[str, Any]]]]  # each reason, the commonest first, its count and examples
    alphabet: list[tuple[str, int, bool]]  # each character, the commonest first, its count and whether it is rare
    samples: list[dict[str, Any]]  # chosen by hash, so that they are a fair draw; this run's where it has any
    breakdowns: list[Breakdown]
    evidence: dict[str, list[Evidence]]
    marked: dict[str, dict[str, int]]  # by warning and split, the accepted utterances that it marks
    recordings: Recordings = Recordings()


def gather(review: Review) -> Figures:
    ((speakers,),) = review.sql("select count(distinct nullif(speaker, 0)) from voices")
    durations = _spread(review, "durations", "seconds")
    counts = count_characters(review)
    rare = set(rare_characters(counts))
    return Figures(
        speakers=speakers,
        undecoded=review.draft.accepted - int(durations[1].sum()),
        durations=histogram(*durations),
        rates=histogram(*_spread(review, "paces", "rate")),
        new_rejects=review.sql(f"select count(*) from {_NEW_REJECTS}")[0][0] if review.draft.rejects else 0,
        rejects=_rejects(review),
        alphabet=sorted(
            ((character, count, character in rare) for character, count in counts.items()), key=lambda c: (c[2], -c[1])
        ),
        samples=_samples(review),
        breakdowns=_breakdowns(review),
        evidence=gather_evidence(review),
        marked=review.by_split,
        recordings=gather_recordings(review),
    )


def built_partition(version: Snapshot) -> str | None:
    return version.cause.partition if version.cause else None


def _spread(review: Review, sums: str, value: str) -> list[np.ndarray]:
    """Return each value, how many utterances have it, and how many with new audio do."""
    query = f"""select round({value}::double, 2), sum(utterances)::bigint, sum(news)::bigint from (
        select {value}, utterances, 0 as news from (select unnest({sums}, recursive := true) from firsts)
        union all select {value}, 0, 1 from opened where reason = '' and new_audio and seconds > 0 and {value} > 0
    ) group by 1"""
    return [np.asarray(column) for column in review.table(query).columns]


def _samples(review: Review) -> list[dict[str, Any]]:
    """Choose the utterances to show, from the opened parts if they have enough."""
    usable, wanted = "where reason = '' and seconds > 0", LIMITS["samples"]
    source = "opened" if len(review.sql(f"select 1 from opened {usable} limit {wanted}")) == wanted else "listed"
    query = f"select part, row, new_audio as new from {source} {usable} order by new desc, id_hash limit {wanted}"
    rows = review.located(review.fetch(found := review.table(query), [*_SAMPLE, *statics.COLUMNS]))
    # A run that turns shards.features off may be stopped between giving up the packs and storing the samples.
    is_undecoded = equals(rows["pack"], "") & equals(rows["flac_file"], "")
    return [
        row | {"new": found["new"][at].as_py(), "picture": _picture(review, rows.slice(at, 1))}
        for at, row in enumerate(rows.select(["id", *_SAMPLE]).to_pylist())
        if not is_undecoded[at]
    ]


def _picture(review: Review, row: pa.Table) -> str | None:
    """Draw a row's features. Return None if they are unreadable, which must not stop a version."""
    with suppress(DataError, StorageError):
        return feature_picture(*statics.read_static(review.store, row, review.draft.settings.features.analysis))
    return None


def _breakdowns(review: Review) -> list[Breakdown]:
    """Sum the utterances by each kept column. The fullest columns come first, and those of one value last.

    A column in which no value occurs twice, such as a second id, groups nothing.
    """
    if not (names := spellings(review.draft.columns)):
        return []
    found = review.sql(f"""
        with by_value as (
            select name, value, sum(utterances)::bigint as utterances, sum(seconds) as seconds
            from (select unnest(sums, recursive := true) from firsts) group by all)
        select name, list((value, utterances, seconds) order by seconds desc, value) from by_value group by name
        having count(value) = count(*) and count(*) <= {FEW_VALUES} and (max(utterances) > 1 or count(*) <= 3)
        order by count(*) = 1, sum(utterances) desc, name limit {LIMITS["columns"]}""")
    breakdowns = []
    for name, values in found:
        shown, rest = values[: LIMITS["values"]], values[LIMITS["values"] :]
        sums = len(rest), sum(count for _, count, _ in rest), sum(seconds for _, _, seconds in rest)
        breakdowns.append(Breakdown(name=names[name], values=shown, rest=sums))
    return breakdowns


def _rejects(review: Review) -> list[tuple[str, int, list[dict[str, Any]]]]:
    """List the reasons, with examples: new ones, those of the partition just built, or else from few parts."""
    if not review.draft.rejects:
        return []
    review.by_part(
        "first_rejects",
        f"""select part, row, partition, id_hash, reason from listed where reason <> ''
        qualify row_number() over (partition by part, reason order by row) <= {LIMITS["examples"]}""",
    )
    rejects = "from first_rejects union select part, row, partition, id_hash, reason from opened where reason <> ''"
    order = "is_new is null, partition <> $1, partition, part, row"
    examples = review.examples(
        f"""select part, row, reason, is_new from ({rejects})
        left join (select distinct *, true as is_new from {_NEW_REJECTS}) using (partition, id_hash, reason)
        where reason <> ''
        qualify row_number() over (partition by reason order by {order}) <= {LIMITS["examples"]} order by {order}""",
        built_partition(review.draft),
        columns=["detail"],
    )
    by_count = sorted(review.draft.rejects.items(), key=lambda pair: -pair[1])
    return [(reason, count, [row for row in examples if row["reason"] == reason]) for reason, count in by_count]
