"""What the page shows. Every list here has a limit, so that the page does not grow with the dataset."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from etl_lib.catalog.version import Partition, Snapshot
from etl_lib.checks.gate import asked_for
from etl_lib.report.diff import changed_settings
from etl_lib.report.figures import Figures, built_partition
from etl_lib.report.prose import quoted_root
from etl_lib.schema.findings import Finding
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store

# These mark healthy utterances, most of them held out. What is wrong is how they were split or annotated.
_NOT_FAULTS = ("shared_speakers", "shared_sentences", "mixed_splits", "lapsed_annotations")
_MOST_TAKEN = 1 / 4


@dataclass(frozen=True)
class Page:
    store: Store
    version: Snapshot
    figures: Figures
    previous: Snapshot | None  # None for a first version

    @property
    def stopped(self) -> bool:
        return any(finding.severity == "failure" for finding in self.version.findings)

    @cached_property
    def findings(self) -> list[tuple[str, Finding]]:
        """Return each with its state, the most urgent first: `failure`, `new`, or `old` if the last version had it."""
        stated = [
            (finding.severity if finding.severity == "failure" else "new" if finding.new else "old", finding)
            for finding in self.version.findings
        ]
        return sorted(stated, key=lambda pair: ("failure", "new", "old").index(pair[0]))

    def count(self, state: str) -> int:
        return sum(finding == state for finding, _ in self.findings)

    @property
    def dataset(self) -> str:
        return quoted_root(self.store)

    @property
    def show(self) -> str:
        """Return the command that shows this page's version or stopped run, whatever has been published since."""
        return f"speech-etl show {self.dataset} {'--stopped' if self.stopped else f'--version {self.version.number}'}"

    def taken(self, finding: Finding) -> list[tuple[str, int, int]]:
        """Return each split that excluding a warning's utterances would take from, how many, and how many it has."""
        marked = self.figures.marked.get(finding.check, {}) if finding.check not in _NOT_FAULTS else {}
        return [(name, marked[name], split.records) for name, split in self.version.splits.items() if name in marked]

    def may_exclude(self, finding: Finding) -> bool:
        """Tell whether to offer the command: all that it takes has been counted, and no split loses much."""
        shares = [count / records for _, count, records in self.taken(finding)]
        return bool(finding.utterances and shares) and max(shares) <= _MOST_TAKEN

    @property
    def more_rejects(self) -> int:
        """Count how many more rejects there are than in the version before, of those that nobody asked for."""
        now, was = (
            version.rejected - asked_for(version.rejects) if version else 0 for version in (self.version, self.previous)
        )
        return now - was

    @property
    def new_rejects(self) -> int:
        """Count the new rejects. A page that `forget` writes again has no run, and knows only the difference."""
        return max(self.figures.new_rejects, self.more_rejects)

    @property
    def partitions(self) -> list[tuple[str, Partition]]:
        """Put the one just built first, then those with the largest share of rejects, then the latest dates."""
        latest_first, built = reversed(self.version.partitions.items()), built_partition(self.version)
        return sorted(latest_first, key=lambda pair: (pair[0] != built, -pair[1].rejected / pair[1].listed))

    @property
    def changed_settings(self) -> dict[str, tuple[Any, Any]]:
        return changed_settings(self.previous.settings, self.version.settings) if self.previous else {}

    @property
    def own_settings(self) -> dict[str, Any]:
        """Return the settings that differ from their defaults."""
        return {key: value for key, (_, value) in changed_settings(DatasetSettings(), self.version.settings).items()}
