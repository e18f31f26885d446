"""Leases keep `expire` and `forget` away from files that running work needs.

Each party writes its lease and then lists the others, so of two that start together at least one sees the other.
Those two give way to a writer and spare what training pins; writers and training wait for them to finish.
A lease ends when it is released, when its term is over, or when the process that it names is seen to be gone.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from pydantic import BaseModel, ValidationError

from etl_lib.catalog.files import unique_name
from etl_lib.catalog.processes import Process, this_process
from etl_lib.errors import StorageError
from etl_lib.storage import Store

log = logging.getLogger(__name__)

Kind = Literal["write", "train", "expire", "forget", "turn"]

# A writer's term spans the wait between two Airflow tasks. Expire's is short, since a killed one holds up everyone.
TERM_SECONDS: dict[Kind, float] = {"write": 900, "train": 900, "expire": 120, "forget": 30, "turn": 60}
_AWAITED: dict[Kind, tuple[Kind, ...]] = {"expire": (), "forget": ("expire",)}  # the other kinds wait for both
_POLL_SECONDS = 1
_RENEWALS_A_TERM = 5
_local_runs = set[str]()


class Busy(StorageError):
    """Other work holds a lease. Nothing is wrong, and trying again later will do."""


class Terms(BaseModel, frozen=True):
    kind: Kind
    until: float  # Unix time
    version: int | None = None  # the one that training pins
    process: Process | None = None  # the one that it ends with; None if the work may go on in another

    @property
    def is_live(self) -> bool:
        return self.until > time.time() and not (self.process and self.process.has_ended)


def local_run_id() -> str:
    """Return a new id for a run whose steps all run in this process, so that its lingering leases end with it."""
    _local_runs.add(run_id := unique_name())
    return run_id


class Lease:
    """A lease is a file that says which work is under way, and until when.

    Give `name` if other processes must find that file.
    """

    def __init__(
        self, store: Store, kind: Kind, owner: str | None = None, version: int | None = None, name: str | None = None
    ) -> None:
        self.store, self.kind, self.version = store, kind, version
        # Each holder has its own file: GCS allows one write a second to a name, and an owner's tasks run side by side.
        name = name or f"{owner or ''}-{unique_name()}"
        self.path = f"leases/{kind}-{name}.json"
        self.process: Process | None = None
        self._until: float | None = None  # None until it is written
        self._has_lapsed = False

    def renew(self, seconds: float | None = None) -> None:
        until = time.time() + (seconds or TERM_SECONDS[self.kind])
        terms = Terms(kind=self.kind, until=until, version=self.version, process=self.process)
        self.store.write(self.path, terms.model_dump_json().encode())
        if self._until is not None and self._until <= time.time():
            self._has_lapsed = True
        self._until = until

    @contextmanager
    def renewing(self, seconds: float | None = None) -> Iterator[None]:
        """Renew the lease in the background until the block ends, each time for `seconds` or its kind's term."""
        done = threading.Event()

        def keep_renewing() -> None:
            while not done.wait((seconds or TERM_SECONDS[self.kind]) / _RENEWALS_A_TERM):
                with suppress(StorageError):
                    self.renew(seconds)

        renewer = threading.Thread(target=keep_renewing, daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()

    def acquire(self, seconds: float | None = None) -> None:
        """Write the lease, for `seconds` or its kind's term, and wait until nothing is deleting files."""
        self.renew(seconds)
        awaited = _AWAITED.get(self.kind, ("expire", "forget"))
        if found := awaited and live_leases(self.store, *awaited):
            log.info("Waiting for `speech-etl %s` to finish with %s.", next(iter(found.values())).kind, self.store.root)
            while live_leases(self.store, *awaited):
                time.sleep(_POLL_SECONDS)
            self.renew(seconds)

    @property
    def unbroken(self) -> bool:
        """Tell whether the lease has never lapsed, and has enough time left for one more write to land."""
        if self._until is None or self._has_lapsed:
            return False
        return self._until - time.time() > TERM_SECONDS[self.kind] / 4

    @property
    def held_store(self) -> Store:
        """Return the store, for one write or deletion that is safe only while the lease keeps builds away."""
        if not self.unbroken:
            raise StorageError(
                f"{self.kind.capitalize()} lost its lease and stopped, since a build may have started. Run it again."
            )
        return self.store

    def guard(self, check: Callable[[], None]) -> None:
        """Run `check` so that what it saw still holds on return. It runs again if the lease lapsed before it ended."""
        while True:
            if not self.unbroken:
                self._until, self._has_lapsed = None, False
                self.acquire()
            check()
            if self.unbroken:
                return

    def release(self) -> None:
        with suppress(StorageError):  # it lapses by itself
            self.store.delete(self.path)


@contextmanager
def hold(
    store: Store, kind: Kind, owner: str | None = None, version: int | None = None, linger: bool = False
) -> Iterator[Lease]:
    """Hold a lease, renewed in the background. With `linger` it outlives a success, to cover the next task's wait."""
    if kind == "write":
        store.check_commits()
    lease = Lease(store, kind, owner, version)
    if not linger or owner in _local_runs:
        lease.process = this_process()
    try:
        with lease.renewing():
            lease.acquire()
            yield lease
    except BaseException:
        lease.release()
        raise
    if not linger:
        lease.release()


def release_all(store: Store, kind: Kind, owner: str) -> None:
    """End the leases that an owner's earlier tasks left."""
    with suppress(StorageError):
        for path in store.paths("leases"):
            if path.startswith(f"leases/{kind}-{owner}-"):
                store.delete(path)


def live_leases(store: Store, *kinds: Kind) -> dict[str, Terms]:
    """Return the leases of these kinds that have not ended, by path."""
    return {path: terms for path, terms in _leases(store, *kinds) if terms.is_live}


def is_live(store: Store, path: str) -> bool:
    with suppress(FileNotFoundError, ValidationError):
        return Terms.model_validate_json(store.read(path)).is_live
    return False


def remove_lapsed(store: Store) -> None:
    """Delete killed holders' leases. Wait a day, so as not to delete one that a stalled holder is just renewing."""
    for path, terms in _leases(store, *TERM_SECONDS):
        if terms.until < time.time() - 86400:
            store.delete(path)


def _leases(store: Store, *kinds: Kind) -> Iterator[tuple[str, Terms]]:
    for path in store.paths("leases"):
        if path.removeprefix("leases/").startswith(kinds):
            with suppress(FileNotFoundError, ValidationError):
                yield path, Terms.model_validate_json(store.read(path))
