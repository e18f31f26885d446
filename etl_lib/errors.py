"""The failures that a user can act on. Each message names the cause and the remedy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class SpeechEtlError(Exception):
    """Base of every error that is shown without a traceback.

    The message may quote transcripts, speakers and ids, so it goes only to a log or a terminal. The `summary` must
    quote none of them: alerts send it, and it is stored where `forget` cannot reach. Without one, its class's serves.
    """

    exit_status = 1
    summary = "The work failed. The log has the cause."

    def __init__(self, message: str | Exception, *, summary: str | None = None) -> None:
        super().__init__(message)
        if summary is not None:
            self.summary = summary


class UsageError(SpeechEtlError):
    """The call is wrong: an argument, a setting, or a dataset or version that does not exist."""

    exit_status = 2
    summary = "A setting is wrong, or does not suit the data. The log says which."


class DataError(SpeechEtlError):
    """The data is wrong or a check failed. Trying again gives the same result."""

    summary = "A file of the source or of the dataset cannot be used as it is. The log says which, and why."


class StorageError(SpeechEtlError):
    """Storage failed, or was busy with other work. Trying again may succeed."""

    summary = "Storage failed, or was busy with other work. The log says where."


class Stopped(DataError):
    """A check has stopped a run before it published anything."""

    summary = "A check stopped the run."

    def __init__(self, message: str, report: str, failures: Sequence[tuple[str, str]]) -> None:
        super().__init__(message)
        self.report = report  # the path of the run's report in its dataset
        self.failures = tuple(failures)  # each failed check's name, and its own message

    def __reduce__(self) -> tuple:
        return type(self), (str(self), self.report, self.failures)

    @property
    def checks(self) -> tuple[str, ...]:
        return tuple(check for check, _ in self.failures)


@contextmanager
def quoting_no_data(kind: type[SpeechEtlError] = SpeechEtlError) -> Iterator[None]:
    """Make the whole message the summary of each error of this kind. Use it around code that reads no utterance."""
    try:
        yield
    except kind as error:
        error.summary = str(error)
        raise
