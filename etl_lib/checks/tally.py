"""A draft's figures, from its parts' sums and its keys."""

from collections import Counter
from collections.abc import Iterable

from etl_lib.catalog.version import Changes, Part, Split, Tally
from etl_lib.checks.review import Review

_CHANGES = """
with came as (select speaker from voices where opened
        except select speaker from voices where not opened except select speaker from replaced where reason = ''),
    went as (select speaker from replaced where reason = '' except select speaker from voices),
    now as (from opened where reason = '')
select 0, count(*), sum(seconds), (select count_if(speaker <> 0) from came) from now where added
union all
select 1, count(*), sum(seconds), count(distinct nullif(speaker, 0)) from now where changed
union all
select 2, count(*), sum(seconds), (select count_if(speaker <> 0) from went)
from replaced anti join now using (partition, id_hash) where reason = ''
order by 1
"""


def tally(review: Review) -> None:
    """Give the review's draft its counts and changes. Its splits have no shards yet."""
    draft, records, seconds = review.draft, Counter[str](), dict[str, float]()
    for part in draft.parts:
        for name, (count, length) in part.splits.items():
            records[name], seconds[name] = records[name] + count, seconds.get(name, 0) + length
    speakers = dict(review.sql("select split, count(distinct nullif(speaker, 0)) from voices group by split"))
    added, changed, removed = (
        Tally(utterances=count, seconds=length or 0, speakers=voices or 0)
        for _, count, length, voices in review.sql(_CHANGES)
    )
    rejected = {
        name: sum(sum(part.rejects.values()) for part in partition.parts)
        for name, partition in draft.partitions.items()
    }
    review.draft = draft.but(
        splits={
            name: Split(records=records[name], seconds=seconds[name], speakers=speakers[name])
            for name in sorted(+records, key=lambda name: (name != "train", name))
        },
        partitions={
            name: partition
            if partition.rejected == rejected[name]
            else partition.model_copy(update={"rejected": rejected[name]})
            for name, partition in draft.partitions.items()
        },
        rejects=count_rejects(draft.parts),
        changes=Changes(added=added, changed=changed, removed=removed),
    )


def count_rejects(parts: Iterable[Part]) -> dict[str, int]:
    total = Counter[str]()
    for part in parts:
        total.update(part.rejects)
    return dict(sorted(total.items()))
