"""Why a piece of audio cannot be used."""

from etl_lib.schema.rejects import Reason


class AudioFault(Exception):
    """The file is at fault, not the storage: reading the same bytes again gives the same result."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail  # the cause and the remedy


def unreadable(cause: str, remedy: str = "Replace the file, or remove the utterance") -> AudioFault:
    return AudioFault(Reason.UNREADABLE, f"{cause}. {remedy}.")


def truncated(cause: str) -> AudioFault:
    return AudioFault(Reason.TRUNCATED, f"The file is cut short: {cause}. Copy or download it again.")
