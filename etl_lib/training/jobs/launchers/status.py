"""Describes what every launcher says of a job, and what a remote one can do."""

from typing import Literal, Protocol

from pydantic import BaseModel

from etl_lib.errors import SpeechEtlError, UsageError
from etl_lib.training.jobs.contract import Job, JobError

LOG_LINES = 20


class Status(BaseModel, frozen=True):
    phase: Literal["running", "succeeded", "failed", "cancelled", "absent"]  # a queued job counts as running
    detail: str = ""
    log: str = ""  # a failed job's last lines
    stuck: bool = False  # it can never start, but will not end until it is cancelled


ABSENT = Status(phase="absent", detail="it has been cancelled or deleted")


class RemoteLauncher(Protocol):
    place: str  # equal for launchers that see the same jobs

    def submit(self, job: Job) -> None: ...

    def status(self, name: str) -> Status: ...

    def cancel(self, name: str) -> None:
        """Stop the job, if it is there and has not ended."""


def refusal(service: str, action: str, http_status: int | None, cause: str) -> SpeechEtlError:
    """Choose the error to raise.

    A request that was understood and refused will be refused again. Any other fault may pass.
    """
    if http_status in (400, 403, 404, 422):
        return UsageError(f"{service} refused to {action}: {cause.rstrip('.')}. Check train.* and the permissions.")
    return JobError(f"Could not ask {service} to {action}: {cause.rstrip('.')}. Try again.")
