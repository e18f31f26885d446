"""Runs that have lost the commit take turns at it, so that each of a crowd checks its change once more, not many times.

This only saves work. The commit itself decides who publishes, and a run that has not lost waits for nobody.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from etl_lib.catalog.leases import hold, is_live
from etl_lib.storage import Store

_POLL_SECONDS = 0.05  # for each run that is ahead


@contextmanager
def turn(store: Store) -> Iterator[None]:
    with hold(store, "turn", f"{time.time_ns():020d}") as lease:
        while True:
            ahead = [path for path in store.paths("leases") if "leases/turn-" < path < lease.path]
            if not any(is_live(store, path) for path in reversed(ahead)):
                break
            time.sleep(min(_POLL_SECONDS * len(ahead), 2))
        yield
