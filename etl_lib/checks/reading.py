"""Warnings about what was passed over when a source was read."""

from collections.abc import Iterator
from functools import partial

from etl_lib.checks.findings import WORST, Remark
from etl_lib.checks.review import Review


def notices(review: Review) -> Iterator[Remark]:
    """Yield the notices of each partition's last listing."""
    partitions = review.draft.partitions
    for check in ("passed_over", "short_durations"):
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
