"""The account of one reading of a source: which lists were read and how, and what was passed over."""

from dataclasses import dataclass, field

import numpy as np

from etl_lib.schema.findings import Notice
from etl_lib.wording import shorten

# Raise it when a release lists some source otherwise, or decodes audio that the last one could not.
READING = 5
_MOST_NOTICES = 20


@dataclass
class Account:
    lists: dict[str, dict[str, str]] = field(default_factory=dict)  # each file read, with the column for each cell
    usual: dict[str, str] = field(default_factory=dict)  # what a dry run says, but is no cause for a warning
    time_columns: set[str] = field(default_factory=set)  # unused columns that may bound segments
    stated_lengths: list[tuple[str, float, str]] = field(default_factory=list)  # audio, seconds and origin, to probe
    transcript_files: np.ndarray | None = None  # the places in the tree of those that hold one recording's text
    removed: list[tuple[str, int]] = field(default_factory=list)  # from each timed transcript: a kind, and how many
    unread_tiers: set[str] = field(default_factory=set)
    is_within_tree: bool = True  # whether all that was read lies in the source's own tree
    _passed_over: dict[str, str] = field(default_factory=dict)

    def pass_over(self, topic: str, message: str, usual: bool = False) -> None:
        """Record that something was passed over.

        What is `usual` for the layout, or was asked for, raises no warning.
        """
        said, message = self.usual if usual else self._passed_over, shorten(message, 700)
        said[topic] = min(message, said.get(topic, message))  # the same whichever thread comes first

    def has_passed_over(self, topic: str) -> bool:
        return topic in self._passed_over

    @property
    def notices(self) -> tuple[Notice, ...]:
        found = sorted(self._passed_over.items())[:_MOST_NOTICES]
        return tuple(Notice(topic=topic, message=message) for topic, message in found)
