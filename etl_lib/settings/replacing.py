"""Settings that are lists of things to keep out or to keep quiet. A new value replaces the old, which is easy to miss.

A settings file shows the whole value to whoever edits it. `--set` does not, and nor does a file after a `--set`.
"""

from collections.abc import Sequence

from etl_lib.errors import UsageError
from etl_lib.settings.dataset import DatasetSettings
from etl_lib.settings.exclude import EXCLUDE_KEYS, ExcludeSettings
from etl_lib.settings.layers import Override
from etl_lib.wording import some


def with_origins(settings: DatasetSettings, before: DatasetSettings, overrides: Sequence[Override]) -> DatasetSettings:
    """Return the settings, with `exclude.unfiled` brought up to date."""
    in_file = {override.key: override.in_file for override in overrides}
    unfiled = tuple(
        key
        for key in EXCLUDE_KEYS
        if getattr(settings.exclude, key) and not in_file.get(f"exclude.{key}", key not in before.exclude.unfiled)
    )
    return settings.model_copy(update={"exclude": settings.exclude.model_copy(update={"unfiled": unfiled})})


def lapsing_exclusions(settings: DatasetSettings, before: DatasetSettings) -> ExcludeSettings:
    """Return the old values that are replaced by someone who may not have seen them. To empty one is no oversight."""
    new, old = settings.exclude, before.exclude
    unseen = (key for key in {*new.unfiled, *old.unfiled} if getattr(new, key) not in ((), None, getattr(old, key)))
    return ExcludeSettings(**{key: getattr(old, key) for key in unseen})


def refuse_to_drop(settings: DatasetSettings, before: DatasetSettings, overrides: Sequence[Override]) -> None:
    """Raise UsageError if a `--set` leaves out some of the warnings or redactions that its key had, but not all."""
    in_file, accepts = {override.key: override.in_file for override in overrides}, settings.checks.accepts
    accepted = ((check, pattern) for pattern, checks in before.checks.accept.items() for check in checks)
    left_out = {
        "checks.accept": settings.checks.accept
        and [check + f" in {pattern}" * (pattern != "*") for check, pattern in accepted if not accepts(check, pattern)],
        "text.redact": settings.text.redact
        and [pattern for pattern, _ in before.text.redact if pattern not in dict(settings.text.redact)],
    }
    for key, entries in left_out.items():
        if entries and not in_file.get(key, True):
            raise UsageError(
                f"The new {key} replaces the old one, and lacks {some(entries)}. Give the old entries too. To do "
                "without them, build with --confirm-removal."
            )
