"""The failures that a user can act on. Each message names the cause and the remedy."""


class SpeechEtlError(Exception):
    """Base of every error that is shown without a traceback."""

    exit_status = 1


class UsageError(SpeechEtlError):
    """The call is wrong: an argument, a setting, or a dataset or version that does not exist."""

    exit_status = 2


class DataError(SpeechEtlError):
    """The data is wrong or a check failed. Trying again gives the same result."""


class StorageError(SpeechEtlError):
    """Storage failed, or was busy with other work. Trying again may succeed."""


class Stopped(DataError):
    """A check has stopped a run before it published anything."""

    def __init__(self, message: str, report: str, checks: tuple[str, ...]) -> None:
        super().__init__(message, report, checks)  # so that it can be pickled
        self.report = report  # the path of the run's report in its dataset
        self.checks = checks  # the names of those that failed

    def __str__(self) -> str:
        return str(self.args[0])
