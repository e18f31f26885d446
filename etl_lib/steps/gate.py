"""The checks that stop a version from being published. Those that only warn are in `etl_lib.report`."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.catalog.columns import among, counts, equals
from etl_lib.catalog.index import accepted
from etl_lib.catalog.version import Finding, Version
from etl_lib.errors import DataError
from etl_lib.report.page import write_report
from etl_lib.settings import DatasetSettings
from etl_lib.steps.survey import Survey
from etl_lib.storage import Store

_WORST = 5
_CONFIRM = (
    "If the removal is real, build with --confirm-removal, or trigger the DAG with confirm_removal. "
    "If this is another corpus, give it a partition of its own."
)
_CONFIRM_APART = (
    "This run needs that partition's audio, and a confirmation covers only the partition that is named. "
    "Put its source back. If the removal is real, first build that source with --partition {name} --confirm-removal "
    "and no change of settings."
)


def removals(found: Survey) -> list[Finding]:
    """A source that has vanished, or lost more than `checks.max_removed`. Known before any audio is read."""
    failures, before, limit = [], found.before, found.settings.checks.max_removed
    for name, listing in found.listings.items():
        named = name == found.request.partition
        if (named and found.request.confirm_removal) or not (known := found.base.partitions.get(name)):
            continue
        old, ids = before["id"].filter(equals(before["partition"], name)), listing.rows["id"]
        gone = old.filter(~among(old, ids))
        lost = len(gone) if len(old) else known.listed - len(ids)  # with the index lost, only the counts are known
        if len(ids) and lost / known.listed <= limit:
            continue
        message = (
            f"{listing.source} {'has lost' if len(ids) else 'has vanished or is empty, with'} {lost:,} of the "
            f"{known.listed:,} utterances of partition {name} ({lost / known.listed:.0%}; checks.max_removed is "
            f"{limit:g}). {_CONFIRM if named else _CONFIRM_APART.format(name=name)}"
        )
        worst = tuple(f"{each}: no longer listed" for each in gone[:_WORST].to_pylist())
        failures.append(Finding(check="max_removed", severity="failure", message=message, worst=worst))
    return failures


def failures(draft: Version, index: pa.Table) -> list[Finding]:
    """What is wrong with a judged index."""
    return [
        *too_many_rejects(draft.settings, index),
        *_empty_training_split(draft),
        *_speakers_in_two_splits(draft, index),
    ]


def too_many_rejects(settings: DatasetSettings, index: pa.Table) -> Iterator[Finding]:
    # What the user excluded is no sign of a bad corpus, and counts on neither side.
    rows = index.select(["partition", "reason", "id", "detail"]).filter(~equals(index["reason"], "excluded"))
    bad, listed = rows.filter(~equals(rows["reason"], "")), counts(rows["partition"])
    limit = settings.checks.max_rejected
    for name, count in counts(bad["partition"]).items():
        if count / listed[name] > limit:
            rejects = bad.filter(equals(bad["partition"], name))
            reasons = sorted(counts(rejects["reason"]).items(), key=lambda pair: -pair[1])
            message = (
                f"{count:,} of the {listed[name]:,} utterances of partition {name} were rejected "
                f"({count / listed[name]:.0%}; checks.max_rejected is {limit:g}): "
                f"{', '.join(f'{number:,} {reason}' for reason, number in reasons)}. "
                "Correct them, exclude them, or raise checks.max_rejected."
            )
            examples = [
                "{id}: {reason}: {detail}".format(**row)
                for reason, _ in reasons
                for row in rejects.filter(equals(rejects["reason"], reason))[
                    : max(1, _WORST // len(reasons))
                ].to_pylist()
            ]
            yield Finding(check="max_rejected", severity="failure", message=message, worst=tuple(examples))


def _empty_training_split(draft: Version) -> Iterator[Finding]:
    # Dates may run in any order, and the first to run may hold only held-out speakers.
    only_drops = all(partition.dated for partition in draft.partitions.values())
    if "train" not in draft.splits and draft.settings.checks.require_train and not (only_drops and draft.splits):
        message = (
            f"The train split is empty (splits with utterances: {', '.join(draft.splits) or 'none'}). "
            "Add training data, or set checks.require_train=false for a dataset that is only for evaluation."
        )
        yield Finding(check="empty_train", severity="failure", message=message)


def _speakers_in_two_splits(draft: Version, index: pa.Table) -> Iterator[Finding]:
    rows = accepted(index.select(["reason", "partition", "id", "speaker", "split", "own_split"]))
    by_speaker = [name for name, rule in draft.split_rules.items() if rule.by == "speaker"]
    rows = rows.filter(
        among(rows["partition"], by_speaker) & equals(rows["own_split"], "") & ~equals(rows["speaker"], "")
    )
    pairs = rows.group_by(["speaker", "split"], use_threads=False).aggregate([("id", "first"), ("partition", "first")])
    seen = pc.value_counts(pairs["speaker"])
    shared = seen.field("values").filter(pc.greater(seen.field("counts"), 1))
    if len(shared):
        examples = pairs.filter(among(pairs["speaker"], shared[:_WORST])).sort_by("speaker").to_pylist()
        message = (
            f"{len(shared):,} speakers would be in two splits, though the data is split by speaker: partitions were "
            "first built with different split.shares. Use the earlier shares, or exclude those speakers."
        )
        worst = tuple(
            "{id_first}: {speaker} in {split} (partition {partition_first})".format(**row) for row in examples
        )
        yield Finding(check="speaker_in_two_splits", severity="failure", message=message, worst=worst)


def stop(store: Store, draft: Version, index: pa.Table, reasons: Sequence[Finding]) -> DataError:
    """Write the report of a run that may not publish, and return the error that ends it."""
    report = write_report(store, draft.model_copy(update={"findings": (*reasons, *draft.findings)}), index)
    lines = [line for finding in reasons for line in (finding.message, *(f"  {each}" for each in finding.worst))]
    return DataError("\n".join([*lines, f"Nothing was published. The run's report is {store.uri(report)}"]))
