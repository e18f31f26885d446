"""Settings that are lists of things to keep out or to keep quiet. A new value replaces the old, which is easy to miss.

Whoever edits the file that gave the old value has seen it. Whoever uses `--set`, or another file, may not have.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from etl_lib.errors import UsageError
from etl_lib.settings.dataset import DatasetSettings
from etl_lib.settings.exclude import EXCLUDE_KEYS, ExcludeSettings
from etl_lib.settings.layers import Override, resolve
from etl_lib.wording import some

_KEEPING_OUT = (*(f"exclude.{name}" for name in EXCLUDE_KEYS), "text.redact")


@dataclass(frozen=True)
class Replacing:
    """This compares a run's settings with the stored ones."""

    new: DatasetSettings
    stored: DatasetSettings
    overrides: Sequence[Override]
    corpus: str  # the run's partition, without its date. Two corpora may each have a file of one name

    def with_givers(self) -> DatasetSettings:
        """Return the new settings, with `exclude.given_by` brought up to date."""
        givers = {}
        for key in _KEEPING_OUT:
            is_same = attrgetter(key)(self.new) == attrgetter(key)(self.stored)
            names = {*(self.stored.exclude.given_by.get(key, ()) if is_same else ()), *filter(None, [self._giver(key)])}
            if names and attrgetter(key)(self.new):
                givers[key] = tuple(sorted(names))
        return self.new.model_copy(update={"exclude": self.new.exclude.model_copy(update={"given_by": givers})})

    def lapsing_exclusions(self) -> ExcludeSettings:
        """Return all that is excluded by the values which are replaced unseen."""
        lapsing = ExcludeSettings()
        for name in EXCLUDE_KEYS:
            for old in self._unseen(f"exclude.{name}"):
                lapsing = lapsing.and_also(ExcludeSettings(**{name: getattr(old.exclude, name)}))
        return lapsing

    def refuse_to_drop(self) -> None:
        """Raise UsageError if a value that is replaced unseen has a warning or a redaction that the new one lacks."""
        accepts, redacted = self.new.checks.accepts, dict(self.new.text.redact)
        left_out = {
            "checks.accept": [
                check + f" in {pattern}" * (pattern != "*")
                for old in (() if self._giver("checks.accept") else self._unseen("checks.accept"))
                for pattern, checks in old.checks.accept.items()
                for check in checks
                if not accepts(check, pattern)
            ],
            "text.redact": [
                pattern
                for old in self._unseen("text.redact")
                for pattern, _ in old.text.redact
                if pattern not in redacted
            ],
        }
        for key, entries in left_out.items():
            if entries:
                raise UsageError(
                    f"The new {key} replaces the old one, and lacks {some(list(dict.fromkeys(entries)))}. Give the "
                    "old entries too. To do without them, build with --confirm-removal."
                )

    def _giver(self, key: str) -> str | None:
        files = [override.file for override in self.overrides if override.key == key]
        return f"{files[-1]} of {self.corpus}" if files and files[-1] else None

    def _unseen(self, key: str) -> Iterator[DatasetSettings]:
        """Yield the settings that have each such value: the stored ones, or an earlier override of this very run.

        To empty a value is no oversight.
        """
        replaced = [resolve([override]) for override in self.overrides if override.key == key][:-1]
        is_edit = self._giver(key) in self.stored.exclude.given_by.get(key, ())
        value = attrgetter(key)(self.new)
        for old in (*replaced, *(() if is_edit else [self.stored])):
            if value and attrgetter(key)(old) != value:
                yield old
