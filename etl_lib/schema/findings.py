"""What the checks can say of a version, as the version stores it."""

from typing import Literal

from pydantic import BaseModel

WARNINGS = (
    *("mismatch", "long_transcripts", "short_transcripts", "markup", "new_characters", "rare_characters"),
    *("clipping", "upsampled", "wrong_rate", "no_speech", "duration_drift", "level_drift", "tilt_drift"),
    *("duplicate_audio", "repeated_ids", "shared_speakers", "shared_sentences"),
    *("empty_train", "empty_held_out", "mixed_splits", "fixed_split_rule"),
    *("passed_over", "short_durations", "mixed_channels", "unmatched_exclusions", "small_vocabulary"),
    "lapsed_annotations",
)

FAILURES = ("max_removed", "max_rejected", "max_mismatched")


class Finding(BaseModel, frozen=True):
    check: str
    severity: Literal["failure", "warning"]
    message: str  # what was found, and the remedy
    worst: tuple[str, ...] = ()  # the worst utterances, each as "id: what was measured"
    utterances: int | None = None  # how many it marks, if they were counted
    new: bool = False  # whether the version before lacked it, or this one adds to it
    wrong: bool = False  # whether the version holds utterances that this shows to be faulty


class Skipped(BaseModel, frozen=True):
    """A check that did not run."""

    check: str
    why: str  # to follow "did not run:", with any remedy
    # False if it is turned off or has nothing to apply to. A version that lacks a due check is not green.
    due: bool = True


class Notice(BaseModel, frozen=True):
    """Something to tell the user about a partition's source. It may name files, and so utterances and speakers."""

    check: str = "passed_over"  # the warning that it belongs to
    topic: str  # the same for as long as its cause lasts, whatever the counts and examples in the message
    message: str  # what was found, and the setting that would change it
