"""What the page needs to know of the rows. It is gathered while the draft is under review, and is small."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from etl_lib.catalog.version import Version
from etl_lib.checks.alphabet import count_characters, rare_characters
from etl_lib.checks.review import Review
from etl_lib.report.pictures import Histogram, histogram

LIMITS = {"findings": 20, "splits": 12, "partitions": 8, "examples": 3, "commonest": 100, "rarest": 30, "samples": 4}

_SAMPLE = ["split", "speaker", "seconds", "text", "frames", "pack", "pack_offset", "pack_crc32c"]


class Figures(BaseModel, frozen=True):
    speakers: int
    undecoded: int  # a run that stopped at the manifest step has rows with no features, and no normalised text
    durations: Histogram | None
    rates: Histogram | None
    rejects: list[tuple[str, int, list[dict[str, Any]]]]  # each reason, the commonest first, its count and examples
    alphabet: list[tuple[str, int, bool]]  # each character, the commonest first, its count and whether it is rare
    samples: list[dict[str, Any]]  # chosen by hash, so that they are a fair draw; this run's where it has any


def gather(review: Review) -> Figures:
    ((speakers,),) = review.sql("select count(distinct nullif(speaker, 0)) from voices")
    durations = _spread(review, "round(seconds, 2)", "seconds > 0")
    counts = count_characters(review)
    rare = set(rare_characters(counts))
    chosen = f"rows where seconds > 0 order by new_audio desc, id_hash limit {LIMITS['samples']}"
    return Figures(
        speakers=speakers,
        undecoded=review.draft.accepted - int(durations[1].sum()),
        durations=histogram(*durations),
        rates=histogram(*_spread(review, "round(characters / seconds, 1)", "seconds > 0 and characters > 0")),
        rejects=_rejects(review),
        alphabet=sorted(((each, count, each in rare) for each, count in counts.items()), key=lambda c: (c[2], -c[1])),
        samples=review.examples(f"select part, row, new_audio as new from {chosen}", columns=_SAMPLE),
    )


def built_partition(version: Version) -> str:
    return version.action.partition(" ")[2]


def _spread(review: Review, value: str, condition: str) -> list[np.ndarray]:
    query = f"select {value}, count(*), count_if(new_audio)::bigint from rows where {condition} group by 1"
    return [np.asarray(column) for column in review.table(query).columns]


def _rejects(review: Review) -> list[tuple[str, int, list[dict[str, Any]]]]:
    """The examples come from the partition just built, or else from as few parts as may be."""
    if not review.draft.rejects:
        return []
    order = "partition <> $1, partition, part, row"
    examples = review.examples(
        f"""select part, row, reason from listed where reason <> ''
        qualify row_number() over (partition by reason order by {order}) <= {LIMITS["examples"]} order by {order}""",
        built_partition(review.draft),
        columns=["detail"],
    )
    by_count = sorted(review.draft.rejects.items(), key=lambda pair: -pair[1])
    return [(reason, count, [row for row in examples if row["reason"] == reason]) for reason, count in by_count]
