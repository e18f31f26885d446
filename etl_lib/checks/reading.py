"""Warnings about how a source was read: what was passed over, and what this release reads otherwise than the last."""

from collections.abc import Iterator
from functools import partial

from etl_lib.checks.findings import WORST, Marks, Remark
from etl_lib.checks.review import Review, Row
from etl_lib.wording import shorten


def notices(review: Review) -> Iterator[Remark]:
    """What each partition's last listing had to say."""
    partitions = review.draft.partitions
    for check in ("corrected", "passed_over", "short_durations"):
        lines = [
            (name, f"{name}: {notice.message}")
            for name, partition in partitions.items()
            for notice in partition.notices
            if notice.check == check
        ]
        if lines:
            yield Remark(check, partial(_together, len(partitions) > 1), lines)


def _together(are_several: bool, lines: list[str]) -> str:
    shown = [f"Partition {line}" if are_several else line.partition(": ")[2] for line in lines[:WORST]]
    return " ".join(shown) + (f" And {len(lines) - WORST:,} more." if len(lines) > WORST else "")


def unmoved_splits(review: Review) -> Iterator[Marks]:
    message = (
        "This release finds the corpus's own split for {}, which an earlier one put elsewhere. They stay where they "
        "were, so held-out data may be trained on. To move them, build with source.move_splits=true, and then train "
        "anew: an earlier model has seen them."
    )

    def describe(row: Row) -> str:
        return f"stays in {shorten(row['split'])}, but belongs in {shorten(row['own_split'])}"

    yield Marks("unmoved_splits", "rows where unmoved", message.format, describe, columns=["own_split"])
