"""The failure `max_removed`: a partition may not lose many utterances unless the user confirms it.

An utterance is lost if its id is no longer listed, or if the id now stands for another utterance. Losses add up from
build to build, until new utterances make up for them or one is confirmed.
"""

from collections.abc import Iterator

from pydantic import BaseModel

from etl_lib.catalog.version import Partition
from etl_lib.checks.findings import WORST, Marks
from etl_lib.checks.review import Review
from etl_lib.checks.tally import count_rejects
from etl_lib.schema.findings import Finding
from etl_lib.schema.rejects import Reason
from etl_lib.settings import DatasetSettings

_CONFIRM = (
    "If the removal is real, build with --confirm-removal, or trigger the DAG with confirm_removal. "
    "If this is another corpus, give it a partition of its own."
)
_CONFIRM_APART = (
    "This run needs that partition's audio, and a confirmation covers only the partition that is named. "
    "Put its source back. If the removal is real, first build that source with --partition {name} --confirm-removal "
    "and no change of settings."
)
# Within one source, new audio for the same words and speaker is a correction.
_REPLACED = """replaced as was semi join opened as now on was.partition = now.partition and was.id_hash = now.id_hash
    and was.seconds > 0 and now.seconds > 0 and was.samples <> now.samples
    and ({moved} or was.sentence <> now.sentence or was.speaker <> now.speaker)"""


class Losses(BaseModel, frozen=True):
    """What a partition's listing has lost."""

    name: str
    lost: int
    left: int  # how many rows it has now
    forgotten: int  # of those
    examples: list[str]  # the ids of some that are lost
    source: str
    is_named: bool  # whether the run was asked to build this partition
    is_confirmed: bool


def shortfall(known: Partition, losses: Losses, replaced: int = 0) -> int:
    shrunk = _unforgotten(known) - (losses.left - losses.forgotten)
    return 0 if losses.is_confirmed else max(known.shortfall + min(shrunk, losses.lost) + replaced, 0)


def _unforgotten(known: Partition) -> int:
    return known.listed - count_rejects(known.parts).get(Reason.FORGOTTEN, 0)


def too_many_removed(
    settings: DatasetSettings, known: Partition, losses: Losses, replaced: int = 0
) -> Iterator[Finding]:
    """Fail if the partition has lost too much. `replaced` is known only once the audio has been decoded."""
    name, limit, lost = losses.name, settings.checks.max_removed, losses.lost + replaced
    listed = _unforgotten(known)
    if losses.is_confirmed or not listed:
        return
    if not losses.left:
        what, share = f"has vanished or is empty, with {lost:,} of the {listed:,} utterances", lost / listed
    elif (share := lost / listed) > limit:
        what = f"has lost {'or replaced ' * bool(replaced)}{lost:,} of the {listed:,} utterances"
    else:
        lost, listed = shortfall(known, losses, replaced), listed + known.shortfall * (not replaced)
        if lost <= known.shortfall or (share := lost / listed) <= limit:
            return
        what = f"has lost{' or replaced' * bool(replaced)}, over several builds, {lost:,} of the {listed:,} utterances"
    message = (
        f"{losses.source} {what} of partition {name} ({share:.0%}; "
        f"checks.max_removed is {limit:g}). {_CONFIRM if losses.is_named else _CONFIRM_APART.format(name=name)}"
    )
    worst = tuple(f"{example}: no longer listed" for example in losses.examples)
    yield Finding(check="max_removed", severity="failure", message=message, worst=worst)


def too_many_replaced(review: Review, losses: Losses) -> Iterator[Finding]:
    """Make the same check once the audio has been decoded, and add what was replaced to the draft's shortfall."""
    rows = f"(from {_replaced(review)}) where partition = ?"
    ((count,),) = review.sql(f"select count(*) from {rows}", losses.name) if review.replaces else [(0,)]
    known = review.base.partitions[losses.name]
    if count:
        partition = review.draft.partitions[losses.name].model_copy(
            update={"shortfall": shortfall(known, losses, count)}
        )
        review.draft = review.draft.but(partitions=review.draft.partitions | {losses.name: partition})
    for finding in too_many_removed(review.draft.settings, known, losses, count) if count else ():
        examples = review.examples(f"select part, row from {rows} order by part, row limit {WORST}", losses.name)
        worst = (*(f"{row['id']}: has other audio" for row in examples), *finding.worst)
        yield finding.model_copy(update={"worst": worst[:WORST]})


def _replaced(review: Review) -> str:
    now, was = review.draft.partitions, review.base.partitions
    moved = ", ".join(f"'{name}'" for name in now.keys() & was if now[name].source != was[name].source)
    return _REPLACED.format(moved=f"was.partition in ({moved})" if moved else "false")


def removed_rows(review: Review) -> Iterator[Marks]:
    unlisted = "replaced anti join opened using (partition, id_hash)"
    for rows, detail in ((unlisted, "no longer listed"), (_replaced(review), "has other audio")):
        yield Marks("max_removed", rows, str, detail.format)
