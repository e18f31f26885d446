"""The limits of the gate, and which warnings are expected."""

import difflib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from etl_lib.schema.findings import WARNINGS
from etl_lib.settings.base import Section, Share, split_commas


def _by_pattern(value: Any) -> dict[str, list[str]]:
    """Give the accepted warnings by partition pattern.

    Names alone are for every partition. A mapping may also lead from each warning to its patterns.
    """
    found: dict[str, set[str]] = {}
    for key, entry in value.items() if isinstance(value, Mapping) else [("*", value or ())]:
        names = split_commas(entry)
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise ValueError(
                "give warnings, such as upsampled,clipping, or those of each pattern: {'tel-*': upsampled}"
            )
        for name in names:
            pattern, check = (name, key) if key in WARNINGS and name not in WARNINGS else (str(key), name)
            if check not in WARNINGS:
                nearest = difflib.get_close_matches(check.lower(), WARNINGS, n=1, cutoff=0)[0]
                raise ValueError(f"there is no warning {check!r}; the nearest is {nearest}")
            found.setdefault(pattern, set()).add(check)
    return {pattern: sorted(found[pattern]) for pattern in sorted(found)}


class CheckSettings(Section):
    stride: int = Field(2, ge=1, le=64)
    """Give the number of input frames for each output of your model. It decides which clips are `too_short` for CTC."""

    max_seconds: float = Field(300, gt=0, le=3600)
    """A longer utterance is rejected as `too_long`. The setting can be at most 3,600."""

    max_rejected: Share = 0.1
    """The build stops if more than this share of a partition is rejected."""

    max_removed: Share = 0.2
    """The build stops if the source has [lost](datasets.md#removals) more than this share of a partition."""

    require_train: bool = True
    """The build stops if `train` is empty. Turn this off for a dataset that is only for evaluation."""

    listen: bool = True
    """Each transcript is [checked against its audio](../guides/wrong-transcripts.md). Turning this off brings back the
    utterances that the check kept out.
    """

    max_mismatched: Share = 0.3
    """The build stops if more than this share of its new transcripts do not fit their audio."""

    accept: Annotated[dict[str, tuple[str, ...]], BeforeValidator(_by_pattern)] = Field({})
    """Name the [warnings that you expect](checks.md#accepting-a-warning), for all partitions or by pattern."""

    def accepts(self, check: str, partition: str) -> bool:
        return any(check in checks and fnmatchcase(partition, pattern) for pattern, checks in self.accept.items())
