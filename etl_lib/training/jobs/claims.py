"""Lets only one at a time, of all the runs that want one model, start a job for it.

A claim is a numbered, create-only file under the model's name. Its job is alive while that job's lease is, and the
lease also pins the version. When a job has died, the next number is there for the taking.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import BaseModel, Field

from etl_lib.catalog.files import unique_name
from etl_lib.catalog.leases import Lease, live_leases
from etl_lib.storage import Store
from etl_lib.training.model.models import FORMAT, read_record

HEARTBEAT_SECONDS = 20.0  # a local job's lease: the longest that a killed one holds up the next


class Claim(BaseModel, frozen=True):
    format: int = FORMAT
    model: str = Field(pattern=r"^[0-9a-f]+-\d+$")
    number: int
    job: str = Field(default_factory=lambda: f"speech-etl-{unique_name()}", pattern=r"^speech-etl-[0-9a-f]{32}$")
    place: str  # where the job runs. Only ever compared and shown: a dataset must not steer a launcher
    version: int
    created: float = Field(default_factory=time.time)

    @property
    def path(self) -> str:
        return f"models/claims/{self.model}/{self.number:06d}.json"


def last_claim(store: Store, model: str) -> Claim | None:
    paths = [path for path in store.paths(f"models/claims/{model}") if path.endswith(".json")]
    return read_record(store, paths[-1], Claim) if paths else None


def take(store: Store, claim: Claim) -> bool:
    """Store the claim. Return False if a rival took that number first."""
    lease_of(store, claim).renew(HEARTBEAT_SECONDS)  # first, so that no claim is ever seen without its lease
    with suppress(FileExistsError):  # a write whose answer was lost meets itself, so the stored claim decides
        store.create(claim.path, claim.model_dump_json().encode())
    if not (won := read_record(store, claim.path, Claim) == claim):
        lease_of(store, claim).release()
    return won


def lease_of(store: Store, claim: Claim) -> Lease:
    """Return the job's lease. It is named for the job, so that whichever process watches can renew or end it."""
    return Lease(store, "train", version=claim.version, name=claim.job)


def is_leased(store: Store, claim: Claim) -> bool:
    return lease_of(store, claim).path in live_leases(store, "train")


@contextmanager
def heartbeat(store: Store, claim: Claim) -> Iterator[None]:
    """Keep a local job's lease for as long as the block runs."""
    lease = lease_of(store, claim)
    try:
        with lease.renewing(HEARTBEAT_SECONDS):
            yield
    finally:
        lease.release()
