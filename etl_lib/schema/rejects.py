"""Defines why an utterance can be left out.

The string under a reason gives its cause and then its remedy. `make docs` copies both to docs/reference/checks.md.
"""

from enum import StrEnum, auto


class Reason(StrEnum):
    """The index stores a reason by its name in lower case, and has an empty one for an accepted utterance."""

    # The user asked for these.
    EXCLUDED = auto()
    """You [excluded](corrections.md#excluding) it, with the command, an `exclude.*` setting or an annotation. A NeMo
    line with `_skipme` is excluded too.

    To have it back, use `--undo`, or change the setting or the line.
    """

    FORGOTTEN = auto()
    """[`forget`](erasing.md#forgetting) erased it. The reject has no id.

    Remove it from the source too.
    """

    # The source's lists show these.
    MALFORMED_ROW = auto()
    """The row or its transcript's file cannot be parsed, or a name in it is past its [limit](sources.md#limits).

    Correct the line that the detail names.
    """

    DUPLICATE_ID = auto()
    """Another row of the partition has the same id. The first stays, or the first that the corpus holds out.

    Give it another id, or remove it.
    """

    MISSING_TRANSCRIPT = auto()
    """The audio has no transcript.

    Add one, or remove the audio.
    """

    TEXT_TOO_LONG = auto()
    """The transcript is past its [limit](sources.md#limits).

    Set `source.cut_seconds`, or divide the recording.
    """

    MISSING_AUDIO = auto()
    """The row names no file, or the file is not there, or it changed during the build.

    Restore the file, correct the path, set `source.audio_root`, or build again.
    """

    BAD_SEGMENT = auto()
    """Its times or its channel are not numbers or lie outside the file, or another row gives the same whole file a
    different transcript.

    Correct the row, or `source.channel`.
    """

    # Decoding shows these.
    UNREADABLE = auto()
    """The file is empty, is not audio, has no header, has a codec that cannot be decoded, or holds NaN.

    Replace it, or convert it to WAV or FLAC.
    """

    TRUNCATED = auto()
    """The file is cut short.

    Copy or download it again.
    """

    SILENT = auto()
    """Every sample is zero.

    Replace the file, or choose a channel with `source.channel`.
    """

    TOO_LONG = auto()
    """It lasts longer than `checks.max_seconds`, or than 24 hours if it is to be cut.

    Set `source.cut_seconds`, or raise the limit.
    """

    # Cutting gives these.
    LEFT_OUT = auto()
    """It is a stretch of a [long recording](recordings.md) whose text is not spoken or whose speech has no text, or it
    is a subtitle that was not found in the audio.

    Leave it, or correct the text.
    """

    UNALIGNED = auto()
    """Almost none of a long recording's text was found in it, or there was too little speech to learn the language
    from.

    Check that the text belongs to the recording, or give more speech.
    """

    # The checks give these.
    EMPTY_TEXT = auto()
    """Nothing is left of the transcript after normalising, or it is a spreadsheet's error value such as `#NAME?`.

    Transcribe it, or remove the row.
    """

    UNKNOWN_CHARACTER = auto()
    """The transcript has a character outside `text.alphabet`.

    Add the character to the alphabet, or map it with `text.replace`.
    """

    TOO_SHORT = auto()
    """At `checks.stride`, the audio gives fewer outputs than CTC needs, which is one for each token and one more for
    each adjacent repeat. This applies only in `train`, since leaving out hard test clips would flatter the error rates.
    With `kaldi_fbank`, any clip shorter than one window is rejected too.

    Check that the text belongs to the audio, or lower the stride if your model's is lower.
    """

    MISMATCH = auto()
    """It is in `train`, and its [transcript does not fit its audio](../guides/wrong-transcripts.md). `show --findings`
    lists it too.

    Play the clip, and correct the transcript or the audio.
    """

    LEAKED = auto()
    """It is in `train`, but the same samples, its speaker or its recording are [held out](datasets.md#splits) in some
    partition.

    Remove one of the two sides.
    """

    # No version has these: a run with such a row is stopped, by the failure of the same name.
    UNANSWERED_RULE = auto()
    """`exclude.where` or one of your rules is null for a row that would be published.

    Correct the row, or [use `is null`](corrections.md#excluding-by-a-rule) in the rule.
    """

    READMITTED = auto()
    """A new value of `exclude.*` would let in a row that the old value excludes.

    Include the old value, or build with `--confirm-removal`.
    """


ASKED_FOR = (Reason.EXCLUDED, Reason.FORGOTTEN)  # they are no sign of a bad corpus
STOPPING = (Reason.UNANSWERED_RULE, Reason.READMITTED)
UNDECODABLE = (Reason.UNREADABLE, Reason.TRUNCATED)  # a later release may decode such audio
