"""Why a piece of audio cannot be used."""


class AudioFault(Exception):
    """The file is at fault, not the storage: reading the same bytes again gives the same result."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason  # unreadable, truncated, silent, bad_segment, too_long or too_short
        self.detail = detail  # the cause and the remedy


def unreadable(cause: str, remedy: str = "Replace the file, or remove the utterance") -> AudioFault:
    return AudioFault("unreadable", f"{cause}. {remedy}.")


def truncated(cause: str) -> AudioFault:
    return AudioFault("truncated", f"The file is cut short: {cause}. Copy or download it again.")
