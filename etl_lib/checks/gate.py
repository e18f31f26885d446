"""The checks that stop a version from being published."""

from collections.abc import Iterator, Mapping, Sequence

from etl_lib.catalog.forgotten import FORGOTTEN
from etl_lib.catalog.version import Finding, Partition, Version
from etl_lib.checks.findings import WORST, Marks
from etl_lib.checks.mismatch import too_many_mismatched
from etl_lib.checks.review import Review
from etl_lib.checks.tally import count_rejects
from etl_lib.runtime.request import Request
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
_ASKED_FOR = ("excluded", FORGOTTEN)  # no sign of a bad corpus, so they count on neither side of a share
_IN_TWO = "select speaker from voices where by_speaker group by speaker having count(distinct split) > 1"


def too_many_removed(
    request: Request, limit: float, name: str, known: Partition, left: int, lost: int, examples: Sequence[str]
) -> Iterator[Finding]:
    """A source that has vanished, or lost more than `checks.max_removed`. Known before any audio is read."""
    named = name == request.partition
    listed = known.listed - count_rejects(known.parts).get(FORGOTTEN, 0)
    if (named and request.confirm_removal) or not listed or (left and lost / listed <= limit):
        return
    message = (
        f"{request.source if named else known.source} {'has lost' if left else 'has vanished or is empty, with'} "
        f"{lost:,} of the {listed:,} utterances of partition {name} ({lost / listed:.0%}; "
        f"checks.max_removed is {limit:g}). {_CONFIRM if named else _CONFIRM_APART.format(name=name)}"
    )
    worst = tuple(f"{each}: no longer listed" for each in examples[:WORST])
    yield Finding(check="max_removed", severity="failure", message=message, worst=worst)


def too_many_rejected(
    settings: DatasetSettings, name: str, listed: int, rejects: Mapping[str, int]
) -> Iterator[Finding]:
    listed, reasons, limit = listed - asked_for(rejects), _commonest(rejects), settings.checks.max_rejected
    if (count := sum(rejects[reason] for reason in reasons)) and count / listed > limit:
        message = (
            f"{count:,} of the {listed:,} utterances of partition {name} were rejected "
            f"({count / listed:.0%}; checks.max_rejected is {limit:g}): "
            f"{', '.join(f'{rejects[reason]:,} {reason}' for reason in reasons)}. "
            "Correct them, exclude them, or raise checks.max_rejected."
        )
        yield Finding(check="max_rejected", severity="failure", message=message)


def asked_for(rejects: Mapping[str, int]) -> int:
    return sum(rejects.get(reason, 0) for reason in _ASKED_FOR)


def _commonest(rejects: Mapping[str, int]) -> list[str]:
    return sorted(rejects.keys() - _ASKED_FOR, key=lambda reason: (-rejects[reason], reason))


def failures(review: Review) -> list[Finding]:
    """What is wrong with a judged and tallied draft."""
    return [
        *_rejects(review),
        *_empty_training_split(review.draft),
        *_speakers_in_two_splits(review),
        *too_many_mismatched(review),
    ]


def marks_of(review: Review, failure: Finding) -> Iterator[Marks]:
    """The utterances that a failure is about, unless a warning marks them."""
    unread = "replaced anti join opened using (partition, id_hash)"
    sources = {
        "max_removed": (unread, "no longer listed"),
        "max_rejected": (f"listed where reason not in {('', *_ASKED_FOR)}", "{0[reason]}: {0[detail]}"),
        "speaker_in_two_splits": (f"rows where by_speaker and speaker in ({_IN_TWO})", "{0[speaker]} in {0[split]}"),
    }
    if failure.check in sources:
        rows, detail = sources[failure.check]
        yield Marks(failure.check, rows, failure.message.format, detail.format, columns=["detail", "speaker"])


def _rejects(review: Review) -> Iterator[Finding]:
    query = "select part, row, reason from listed where partition = ? and reason = ? order by row limit ?"
    for name, partition in review.draft.partitions.items():
        rejects = count_rejects(partition.parts) if partition.rejected else {}
        for finding in too_many_rejected(review.draft.settings, name, partition.listed, rejects):
            worst = (
                "{id}: {reason}: {detail}".format(**row)
                for reason in _commonest(rejects)
                for row in review.examples(
                    query, name, reason, max(1, WORST // len(_commonest(rejects))), columns=["detail"]
                )
            )
            yield finding.model_copy(update={"worst": tuple(worst)})


def _empty_training_split(draft: Version) -> Iterator[Finding]:
    # Dates may run in any order, and the first to run may hold only held-out speakers.
    only_drops = all(partition.dated for partition in draft.partitions.values())
    if "train" not in draft.splits and draft.settings.checks.require_train and not (only_drops and draft.splits):
        message = (
            f"The train split is empty (splits with utterances: {', '.join(draft.splits) or 'none'}). "
            "Add training data, or set checks.require_train=false for a dataset that is only for evaluation."
        )
        yield Finding(check="empty_train", severity="failure", message=message)


def _speakers_in_two_splits(review: Review) -> Iterator[Finding]:
    ((count,),) = review.sql(f"select count(*) from ({_IN_TWO})")
    if count:
        examples = review.examples(
            f"""select distinct on (speaker, split) part, row, split from rows
            where by_speaker and speaker in ({_IN_TWO} order by speaker limit {WORST})
            order by speaker, split, partition, row""",
            columns=["speaker"],
        )
        message = (
            f"{count:,} speakers would be in two splits, though the data is split by speaker: partitions were "
            "first built with different split.shares. Use the earlier shares, or exclude those speakers."
        )
        worst = tuple("{id}: {speaker} in {split} (partition {partition})".format(**row) for row in examples)
        yield Finding(check="speaker_in_two_splits", severity="failure", message=message, worst=worst)
