"""Training utterances whose audio is also held out, in any partition. Only audio that a run touched is sought."""

from typing import NamedTuple

import numpy as np

from etl_lib.catalog.columns import counts, equals
from etl_lib.checks.review import Review

_MISJUDGED = """
with near as materialized (
    select part, row, partition, samples, split, reason from listed
    where reason in ('', 'leaked') and samples in (select samples from opened union all select samples from replaced)
), twins as (
    select samples, min((partition, row, part)) as twin from near
    where split <> 'train' and samples in (select samples from near where split = 'train') group by samples
)
select part, row, twin[3] as twin_part, twin[2] as twin_row from near left join twins using (samples)
where split = 'train' and (reason = 'leaked') <> (twin is not null)
"""


class Leaks(NamedTuple):
    misjudged: dict[int, np.ndarray]  # by part, the rows that have become leaks or have ceased to be
    twins: dict[bytes, str]  # by the hash of its samples, a held-out utterance


def find_leaks(review: Review) -> Leaks:
    found = review.table(_MISJUDGED)
    held_out = found.select(["twin_part", "twin_row"]).drop_null().rename_columns(["part", "row"])
    twins = review.fetch(held_out, ["samples_hash", "id", "split", "partition"]).to_pylist()
    return Leaks(
        {part: np.asarray(found["row"].filter(equals(found["part"], part))) for part in counts(found["part"])},
        {twin["samples_hash"]: "{id} in {split} (partition {partition})".format(**twin) for twin in twins},
    )
