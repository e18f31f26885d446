"""Why an utterance can be left out. docs/checks.md gives each reason's cause and remedy."""

from enum import StrEnum, auto


class Reason(StrEnum):
    """The index stores a reason by its name in lower case, and has an empty one for an accepted utterance."""

    # The user asked for these.
    EXCLUDED = auto()
    FORGOTTEN = auto()
    # The source's lists show these.
    MALFORMED_ROW = auto()
    DUPLICATE_ID = auto()
    MISSING_TRANSCRIPT = auto()
    TEXT_TOO_LONG = auto()
    MISSING_AUDIO = auto()
    BAD_SEGMENT = auto()
    # Decoding shows these.
    UNREADABLE = auto()
    TRUNCATED = auto()
    SILENT = auto()
    TOO_LONG = auto()
    # Cutting gives these.
    LEFT_OUT = auto()
    UNALIGNED = auto()
    # The checks give these.
    EMPTY_TEXT = auto()
    UNKNOWN_CHARACTER = auto()
    TOO_SHORT = auto()
    MISMATCH = auto()
    LEAKED = auto()
    # No version has these: a run with such a row is stopped, by the failure of the same name.
    UNANSWERED_RULE = auto()
    READMITTED = auto()


ASKED_FOR = (Reason.EXCLUDED, Reason.FORGOTTEN)  # they are no sign of a bad corpus
STOPPING = (Reason.UNANSWERED_RULE, Reason.READMITTED)
UNDECODABLE = (Reason.UNREADABLE, Reason.TRUNCATED)  # a later release may decode such audio
