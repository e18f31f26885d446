"""Defines what the checks can say of a version, as the version stores it.

The string under a name gives its cause and then its remedy. `make docs` copies both to docs/reference/checks.md.
"""

from enum import StrEnum, auto
from typing import Literal

from pydantic import BaseModel


class WarningName(StrEnum):
    """A version is published in spite of these."""

    MISMATCH = auto()
    """A [transcript does not fit its audio](../guides/wrong-transcripts.md). Such utterances are rejected from `train`,
    and stay in the held-out splits.

    Play the clip, and keep, correct or exclude it.
    """

    LONG_TRANSCRIPTS = auto()
    """The transcript has over 40 characters a second, or over 2.5 times the [usual rate](#what-counts-as-usual). In an
    alphabet, the second test also needs over 24. The audio is allowed 0.3 s more than it has.

    Look for audio that was cut, or text that belongs elsewhere.
    """

    SHORT_TRANSCRIPTS = auto()
    """The transcript has under 0.5 characters a second, or under a quarter of the usual rate, after allowing for 3 s of
    silence.

    Look for missing words or long silence.
    """

    MARKUP = auto()
    """A transcript has [notation](text.md#notation) such as `[laughter-sold]` or `the(2)`, a symbol that stands for a
    word, a number that [could not be spelled](text.md#numbers), or damaged letters.

    Add the rules that the message gives to `text.patterns`, or correct the text.
    """

    NEW_CHARACTERS = auto()
    """The text has a character that the dataset did not have before it came.

    Correct the text, or use `text.replace` or `text.alphabet`.
    """

    RARE_CHARACTERS = auto()
    """A character occurs under 10 times, and is under 1 in 10,000 of the text, or for a letter of its script's text. It
    is also rare if its whole script has under 1% of the text and under 200 occurrences.

    Correct the text, spell numbers out, or use `text.replace`.
    """

    CLIPPING = auto()
    """Over 1% of an utterance's samples are at full scale.

    Record or convert with less gain.
    """

    UPSAMPLED = auto()
    """A file's rate is below `features.sample_rate`, or it holds nothing above 60% of half that rate.

    Use the original files, or lower the setting.
    """

    WRONG_RATE = auto()
    """[New audio](#checks-of-new-audio), or one speaker's share of it, plays too fast or too slow for the rate in its
    headers.

    Correct the headers, without resampling.
    """

    NO_SPEECH = auto()
    """The level never moves from syllable to syllable, as in hiss or hum. Or the clip lasts 1.5 s or more and its
    spectrum keeps one shape, as in wind. A clip under 1 s counts only if most of the audio that came with it is like
    that, and one under 2 s only if the dataset has speech.

    Check the microphone, the channel and the conversion.
    """

    DURATION_DRIFT = auto()
    """The median duration of [new audio](#checks-of-new-audio) differs from that of earlier audio by a factor above
    1.5.

    Check the segmentation, and look for cut or padded audio.
    """

    LEVEL_DRIFT = auto()
    """The median level of new audio differs from that of earlier audio by over 6 dB.

    Check the gain, the bit depth and the channel.
    """

    TILT_DRIFT = auto()
    """The median spectral tilt of new audio differs from that of earlier audio: by over 8 in the second MFCC, or by
    over 1 between the low and the high filters.

    Check the microphone, the codec and any filters.
    """

    DUPLICATE_AUDIO = auto()
    """The same samples are in one split under different ids. All copies are marked if their transcripts differ, and
    otherwise all but one.

    Remove or exclude the copies.
    """

    REPEATED_IDS = auto()
    """An id is in two partitions, such as two dates. The later copy is marked.

    Remove the second copy, or rename the recordings.
    """

    SHARED_SPEAKERS = auto()
    """A speaker is in two of a corpus's own splits.

    Build a new dataset with `source.splits=ignore` and `split.by=speaker`.
    """

    SHARED_SENTENCES = auto()
    """At least 1% of the held-out utterances have a sentence that is also in another of the corpus's own splits. Single
    words of up to 12 bytes do not count. Nor does a corpus that reads each sentence five times on average, or twice if
    they are commands of up to about 30 characters.

    Remove or exclude one of the two sides.
    """

    EMPTY_TRAIN = auto()
    """`train` is empty, but the build went on: `checks.require_train` is off, or the dates so far hold only held-out
    data.

    Add training data, unless the dataset is for evaluation.
    """

    EMPTY_HELD_OUT = auto()
    """A split that the corpus or `split.shares` names has no accepted utterance, or the corpus's own splits hold
    nothing out.

    Add data, or build a new dataset with larger `split.shares` or with `source.splits=ignore`.
    """

    MIXED_SPLITS = auto()
    """In one partition, some rows have [a split of their own](sources.md#splits) and the others go by `split.by`.

    Name the others' split, or build a new dataset with `source.splits=ignore`.
    """

    FIXED_SPLIT_RULE = auto()
    """`split.by` or `split.shares` has changed since a partition's first version, and so has no effect there.

    Put the setting back, or build a new dataset.
    """

    PASSED_OVER = auto()
    """The source has audio, a list or a column that was [not used](sources.md#what-is-passed-over).

    To use it, give the setting that the message names.
    """

    SHORT_DURATIONS = auto()
    """A NeMo row's `duration` is shorter than its file, by over 0.5 s and over 10%.

    Set `source.cut_to_duration=true`, or correct the durations.
    """

    MIXED_CHANNELS = auto()
    """A file's first two channels were mixed, though they seem to hold different sound: their loudness over time has a
    correlation under 0.5.

    Set `source.channel`, or give each row its `channel`.
    """

    UNMATCHED_EXCLUSIONS = auto()
    """A name in `exclude.ids` or `exclude.speakers` matches no utterance of any partition.

    Correct its spelling, or take it out.
    """

    SMALL_VOCABULARY = auto()
    """The subword vocabulary that was learnt is smaller than `text.bpe_size`.

    Lower the size, or raise `text.bpe_revision` once there is more text.
    """

    LAPSED_ANNOTATIONS = auto()
    """An utterance's audio has changed since you [annotated](corrections.md#annotations) it, or the source has changed
    a transcript that you corrected.

    Annotate it again, or undo the annotation.
    """


class FailureName(StrEnum):
    """These stop a build. So do the reasons in `rejects.STOPPING`."""

    MAX_REMOVED = auto()
    """A partition's source has vanished, or has [lost or replaced](datasets.md#removals) more than `checks.max_removed`
    of its utterances.

    Restore the source. If you meant the removal, build with `--confirm-removal`.
    """

    MAX_REJECTED = auto()
    """More than `checks.max_rejected` of a partition is rejected. Excluded and forgotten rows count on neither side of
    that share. `mismatch` and `left_out` do not count as rejected, and nor does a row that only shares a held-out
    speaker or recording.

    Correct or exclude the rejects, or raise the setting.
    """

    MAX_MISMATCHED = auto()
    """More than `checks.max_mismatched` of the build's new transcripts, and at least five, do not fit their audio.

    Correct the transcripts, or raise the setting.
    """

    EMPTY_TRAIN = auto()
    """`train` is empty.

    Add training data, or set `checks.require_train=false`.
    """


WARNINGS = tuple(map(str, WarningName))
FAILURES = tuple(map(str, FailureName))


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
