"""The checks that stop a version from being published."""

from collections.abc import Iterator, Mapping
from functools import partial

from etl_lib.catalog.version import Snapshot
from etl_lib.checks import exclusions
from etl_lib.checks.findings import WORST, Marks
from etl_lib.checks.leaks import count_held_out_groups
from etl_lib.checks.mismatch import too_many_mismatched
from etl_lib.checks.removals import removed_rows
from etl_lib.checks.review import Review
from etl_lib.checks.rules import rule_marks, too_many_matched
from etl_lib.checks.tally import count_rejects
from etl_lib.schema.findings import Finding
from etl_lib.schema.rejects import ASKED_FOR, STOPPING, Reason
from etl_lib.schema.rows import AUDIO_LAYOUT, UNLABELLED
from etl_lib.settings import DatasetSettings

# The rejects that count towards checks.max_rejected. The others are usual, or have a check of their own as rules do.
_UNCOUNTED = (*ASKED_FOR, Reason.LEFT_OUT, Reason.MISMATCH, *STOPPING)
_COUNTED = tuple(str(reason) for reason in Reason if reason not in _UNCOUNTED)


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
    return sum(rejects.get(reason, 0) for reason in ASKED_FOR)


def _commonest(rejects: Mapping[str, int]) -> list[str]:
    counted = (reason for reason, count in rejects.items() if count and reason in _COUNTED)
    return sorted(counted, key=lambda reason: (-rejects[reason], reason))


def failures(review: Review) -> list[Finding]:
    """Return what is wrong with a judged and tallied draft."""
    if stops := list(exclusion_failures(review)):  # the other checks would only count those rows again
        return stops
    return [
        *_rejects(review),
        *_empty_training_split(review.draft),
        *too_many_mismatched(review),
        *too_many_matched(review),
    ]


def marks_of(review: Review, failure: Finding) -> Iterator[Marks]:
    """Yield the utterances that a failure is about, unless a warning marks them."""
    rejects: dict[str, str] = {
        "max_rejected": f"in {_COUNTED}",
        **{reason: f"= '{reason}'" for reason in STOPPING},
    }
    if failure.check == "max_removed":
        yield from removed_rows(review)
    elif (rule := review.draft.settings.rules.get(failure.check)) and rule.action == "reject":
        yield rule_marks(review, failure.check)
    elif failure.check in rejects:
        rows, detail = f"listed where reason {rejects[failure.check]}", "{0[reason]}: {0[detail]}"
        yield Marks(failure.check, rows, str, detail.format, columns=["detail"])


def exclusion_failures(review: Review) -> Iterator[Finding]:
    query = f"select part, row from opened where reason = ? order by partition, row limit {WORST}"
    for finding in exclusions.failures(review.draft.rejects, review.draft):
        worst = (row["detail"] for row in review.examples(query, finding.check, columns=["detail"]))
        yield finding.model_copy(update={"worst": tuple(worst)})


def _rejects(review: Review) -> Iterator[Finding]:
    query = "select part, row, reason from listed where partition = ? and reason = ? order by row limit ?"
    for name, partition in review.draft.partitions.items():
        rejects = count_rejects(partition.parts) if partition.rejected else {}
        check = partial(too_many_rejected, review.draft.settings, name, partition.listed)
        if partition.layout == AUDIO_LAYOUT:  # bare audio cannot know what is held out
            rejects.pop(Reason.LEAKED, None)
        if Reason.LEAKED in rejects and any(check(rejects)):  # to hold a speaker out is no fault of this partition's
            rejects[Reason.LEAKED] -= count_held_out_groups(review, name)
        for finding in check(rejects):
            worst = (
                "{id}: {reason}: {detail}".format(**row)
                for reason in _commonest(rejects)
                for row in review.examples(
                    query, name, reason, max(1, WORST // len(_commonest(rejects))), columns=["detail"]
                )
            )
            yield finding.model_copy(update={"worst": tuple(worst)})


def _empty_training_split(draft: Snapshot) -> Iterator[Finding]:
    # Dates may run in any order, and the first to run may hold only held-out speakers.
    only_dated = all(partition.dated for partition in draft.partitions.values())
    has_more_to_come = (only_dated and draft.splits) or UNLABELLED in draft.splits
    if draft.cause and draft.cause.command == "retire":  # what is past its retention period goes, even if it is all
        return
    if "train" not in draft.splits and draft.settings.checks.require_train and not has_more_to_come:
        message = (
            f"The train split is empty (splits with utterances: {', '.join(draft.splits) or 'none'}). "
            "Add training data, or set checks.require_train=false for a dataset that is only for evaluation."
        )
        yield Finding(check="empty_train", severity="failure", message=message)
