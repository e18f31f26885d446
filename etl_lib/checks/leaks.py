"""What is held out anywhere is held out everywhere: the same audio, a speaker, or a recording.

A new utterance goes to the split that its speaker or recording has. One that is in `train` all the same, since it was
there first or the corpus put it there, is the reject `leaked`.
"""

import pyarrow as pa

from etl_lib.arrow import TEXT, counts, equals
from etl_lib.checks.repeats import find_repeats, holders
from etl_lib.checks.review import Review, narrowed
from etl_lib.columns.keys import PlacedBy
from etl_lib.schema.rejects import Reason

# By the key of a group: the way of placing that holds one out, and the ways in which a training row may not share it.
_GROUPS = {
    "speaker": (PlacedBy.SPEAKER, (PlacedBy.CORPUS, PlacedBy.SPEAKER, PlacedBy.SHARED_SPEAKER, PlacedBy.NOTHING)),
    "recording": (PlacedBy.RECORDING, (PlacedBy.CORPUS, PlacedBy.RECORDING, PlacedBy.NOTHING)),
    "file": (PlacedBy.RECORDING, (PlacedBy.NOTHING,)),  # bare audio is often a copy of the recordings
}
_TOUCHED = """select {key} from opened union all select {key} from replaced
    union all select {key} from {leaking} where reason = 'leaked'"""
_HELD_OUT_SPEAKERS = "select speaker from voices where split <> 'train'"
# A corpus's own splits may share a group, so they hold it out only if they leave it out of `train`.
_HELD_GROUPS = """
with places as (
    select {key}, split, partition, placed_by, reason from {table}
    where {key} <> 0 and split <> 'unlabelled' and {among} group by all
)
select {key}, coalesce(
    min((split, partition)) filter (split <> 'train' and reason = '' and placed_by = {whole}),
    if(bool_or(split = 'train' and placed_by = {corpus}), null,
        min((split, partition)) filter (split <> 'train' and reason = '' and placed_by = {corpus}))) as place,
    coalesce(place, min((split, partition)) filter (split <> 'train' and reason = '' and placed_by = {by_speaker}))
        as any_place
from places group by {key}
having any_place is not null and bool_or(split = 'train' and placed_by in {bound})
"""
_MISJUDGED = """
with near as materialized (
    select part, row, partition, samples, speaker, recording, file, placed_by, split, reason from listed
    where reason in ('', 'leaked') and ({near})
), twins as (
    select samples, min((partition, row, part)) as twin from near
    where split not in ('train', 'unlabelled')
        and samples in (select samples from near where split in ('train', 'unlabelled')) group by samples
)
select * exclude (held) from (select part, row, twin[3] as twin_part, twin[2] as twin_row,
    if(voice.place is null, 'recording', 'speaker') as kind,
    coalesce(voice.place, if(placed_by = {bare}, coalesce(same.any_place, copied.any_place), same.place)) as held,
    held[1] as held_split, held[2] as held_partition
from near left join twins using (samples)
    left join held_speakers as voice on near.speaker = voice.speaker and placed_by in {speaker} and split = 'train'
    left join held_recordings as same on near.recording = same.recording and split = 'train'
        and placed_by in {recording}
    left join held_files as copied on near.file = copied.file and split = 'train'
where split in ('train', 'unlabelled') and (reason = 'leaked') <> (twin is not null or held_split is not null))
"""
# Where several splits have the group, the lowest rank decides.
_PLACES = """
with found as (
    select {key} as key, split,
        case when partition = $1 and placed_by = {whole} then 0
            when split <> 'train' and placed_by = {whole} then 1
            when split = 'train' and coalesce(placed_by in {bound}, true) then 2
            when split <> 'train' then 3 else 4 end as rank
    from {table}
    where {key} in (select key from wanted) and split <> 'unlabelled'
        and if(partition = $1, $2 and not own_split, reason <> 'leaked')
    union all select key, own_split, if(own_split = 'train', 2, 3) from wanted where own_split <> ''
)
select name, min((rank, found.split))[2], min(rank) = 0 from wanted join found using (key)
where own_split = '' group by name
"""


def _spelled(key: str) -> dict[str, object]:
    whole, bound = _GROUPS[key]
    ways = {"whole": whole, "corpus": PlacedBy.CORPUS, "by_speaker": PlacedBy.SPEAKER}
    names = {"key": key, "table": "speakers" if key == "speaker" else "listed", "bound": list(map(int, bound))}
    return names | {name: int(way) for name, way in ways.items()}


def find_places(review: Review, partition: str, groups: pa.Table, itself: bool) -> list[tuple[int, str, bool]]:
    """Return the name and split of each known group of a partition, and whether it has that split there.

    The partition's stored rows count only with `itself`.
    """
    found = []
    for key in ("speaker", "recording"):
        if len(wanted := groups.filter(equals(groups["is_speaker"], key == "speaker"))):
            review.register(wanted=wanted)
            found += review.sql(_PLACES.format(**_spelled(key)), partition, itself)
    return found


def find_leaks(review: Review) -> dict[int, pa.Table]:
    """Find, by part, each `row` that has become a leak, with its `detail`, or has ceased to be one, with null."""
    # Whole files are known by their samples.
    has_segments = review.by_part("segmented", "select distinct part from listed where segment")
    segments = "whole" if has_segments else review.of_parts(())
    parts = {part.id for part in review.draft.parts if Reason.LEAKED in part.rejects}
    touched = {key: _TOUCHED.format(key=key, leaking=review.of_parts(parts)) for key in ("samples", *_GROUPS)}
    near = [f"samples in ({touched['samples']})"]
    # A row can be misjudged only if it is a leak, or shares its samples or a group that is held out.
    if find_repeats(review, "samples"):
        parts |= holders(review, "samples", touched["samples"])
    for key in _GROUPS:
        spelled, values = _spelled(key), _HELD_OUT_SPEAKERS if key == "speaker" else touched[key]
        query = narrowed(_HELD_GROUPS.format(among=f"{key} in ({values})", **spelled), segments)
        if review.sql(f"create or replace table held_{key}s as {query}") != [(0,)]:
            near.append(f"{key} in (select {key} from held_{key}s)")
            parts.update(
                part for (part,) in review.sql(f"select distinct part from {spelled['table']} where {near[-1]}")
            )
    bound = {key: _spelled(key)["bound"] for key in _GROUPS}
    query = _MISJUDGED.format(near=" or ".join(near), bare=int(PlacedBy.NOTHING), **bound)
    found = review.table(narrowed(query, review.of_parts(parts)))
    held_out = found.select(["twin_part", "twin_row"]).drop_null().rename_columns(["part", "row"])
    twins = iter(review.fetch(held_out, ["id", "split", "partition"]).to_pylist())

    def detail(row: dict) -> str | None:
        if row["twin_part"] is not None:
            return "its audio is that of {id} in {split} (partition {partition}). Remove one.".format(**next(twins))
        cause = "its {kind} is held out, in {held_split} (partition {held_partition}).".format(**row)
        return f"{cause} To train on it, take those utterances out." if row["held_split"] else None

    details = pa.array((detail(row) for batch in found.to_batches(4096) for row in batch.to_pylist()), TEXT)
    leaks = pa.table({"row": found["row"], "detail": details})
    return {part: leaks.filter(equals(found["part"], part)) for part in counts(found["part"])}


def count_held_out_groups(review: Review, partition: str) -> int:
    """Return how many of a partition's leaks share only a speaker or a recording with what is held out."""
    held_out = "select samples from rows where split not in ('train', 'unlabelled')"
    query = f"select count(*) from listed where partition = ? and reason = 'leaked' and samples not in ({held_out})"
    return review.sql(query, partition)[0][0]
