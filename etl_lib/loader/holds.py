"""Keeps `expire` and `forget` away from a version while it is read, with the lease that a training job takes.

Only reading renews the lease, not `Lease.renewing`'s timer. So an iterator that is kept but never used again holds
nothing for long.
"""

import logging
import math
import multiprocessing
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.util import Finalize

from etl_lib.catalog import history
from etl_lib.catalog.files import unique_name
from etl_lib.catalog.leases import TERM_SECONDS, Lease, release_all
from etl_lib.catalog.processes import this_process
from etl_lib.catalog.version import Version
from etl_lib.errors import SpeechEtlError
from etl_lib.storage import Store

log = logging.getLogger(__name__)

_RENEWALS_A_TERM = 15
# A reader waits this long for its lease to be written. Storage that refuses writes may take a minute to say so.
_PATIENCE_SECONDS = 3

_unwritable: set[str] = set()  # the datasets whose last lease did not come in time, and for which nobody waits again


class Origin:
    """Names the version that some batches come from. Without `holds`, the caller has a lease of its own."""

    def __init__(self, store: Store, version: Version, holds: bool = True) -> None:
        self.store, self.version, self.holds, self.owner = store, version, holds, unique_name()
        _at_end(self, partial(_release_for_workers, store, self.owner))


def _release_for_workers(store: Store, owner: str) -> None:
    """End the workers' leases.

    A DataLoader's persistent workers are killed when the program ends, and so cannot end their own leases.
    """
    if multiprocessing.active_children():
        release_all(store, "train", owner)


def _at_end(owner: object, action: Callable[[], None]) -> Callable[[], object]:
    """Run the action once: when the result is called, the owner is dropped, or the process ends. No fork repeats it."""
    once = Finalize(owner, action, exitpriority=0)  # a worker process runs these as it ends, and no other exit handler
    weakref.finalize(owner, once)  # these run newest first, and so before the one that closes a bucket's connection
    return once


class Hold:
    """Holds a version for one reader, from its first read until it is released or dropped, or its process ends.

    A copy in another process takes a lease of its own, and leaves that of the original alone.
    """

    def __init__(self, origin: Origin | None) -> None:
        self._origin = origin
        self._leases: dict[int, _ReaderLease] = {}  # by process

    def __reduce__(self) -> tuple:
        return Hold, (self._origin,)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Hold the version for a read.

        The lease is written while the first read is under way, so that a bucket's delays do not add up.
        """
        if not (origin := self._origin) or not origin.holds:
            yield
            return
        if not (lease := self._leases.get(os.getpid())):
            lease = self._leases.setdefault(os.getpid(), _ReaderLease(origin, self))
        writer = lease.renew_if_due()
        with history.reading(origin.store, origin.version):
            yield
        if writer and origin.store.root not in _unwritable:
            writer.join(_PATIENCE_SECONDS)
            if writer.is_alive():
                _unwritable.add(origin.store.root)

    def release(self) -> None:
        if lease := self._leases.pop(os.getpid(), None):
            lease.end()


class _ReaderLease:
    """Writes a reader's lease in the background. A failure to write it stops no reading."""

    def __init__(self, origin: Origin, holder: Hold) -> None:
        self._lease, self._due = Lease(origin.store, "train", origin.owner, origin.version.number), -math.inf
        self._lease.process = this_process()
        self._is_written = self._has_ended = False
        self.end = _at_end(holder, self._end)

    def renew_if_due(self) -> threading.Thread | None:
        """Start to renew the lease if that is due, and return the thread that writes it."""
        if time.monotonic() < self._due:
            return None
        self._due = time.monotonic() + TERM_SECONDS["train"] / _RENEWALS_A_TERM
        (writer := threading.Thread(target=self._write, daemon=True)).start()
        return writer

    def _end(self) -> None:
        self._has_ended = True
        if self._is_written:
            self._lease.release()

    def _write(self) -> None:
        try:
            self._lease.renew()
        except SpeechEtlError as error:
            log.info("Nothing keeps `expire` from version %d while it is read. %s", self._lease.version, error)
            return
        self._is_written = True
        _unwritable.discard(self._lease.store.root)
        if self._has_ended:  # while this was on its way
            self._lease.release()
