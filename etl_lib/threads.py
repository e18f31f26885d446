"""Work in threads, with bounded memory."""

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_GROUPS, _GROUPS_OF_PROCESS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Count the cores that this process may run on, within its container's CPU quota."""
    # joblib.cpu_count takes 60 ms to import, in every task, and misses a quota that is set below the root cgroup.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min(cores, *_quotas())))


def _quotas() -> Iterator[float]:
    """Yield the CPU quotas, in cores, of this process's control group and of each above it, under cgroup v2 or v1."""
    yield math.inf
    with suppress(OSError):
        for _, controllers, path in (line.split(":", 2) for line in _GROUPS_OF_PROCESS.read_text().splitlines()):
            if controllers and "cpu" not in controllers.split(","):
                continue
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            for group in (own := Path(path.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # absent, or "max"
                    text = " ".join((_GROUPS / controllers / group / name).read_text() for name in names)
                    quota, period = map(int, text.split())
                    yield quota / period if quota > 0 else math.inf


def ordered_map(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Map on `threads` threads that stay at most twice their number of items ahead of the consumer."""
    yield from map(work, items) if threads <= 1 else map_ahead(work, items, threads, 2 * threads, wait=True)


def map_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int, wait: bool
) -> Iterator[Result]:
    """Map in the background, with up to `ahead` items begun. `wait` for those if the consumer stops early.

    A forked child may go on with it. The threads stay with the parent, so the child begins those items again.
    """
    # The `finally` may run as the interpreter exits, when this module's names are already gone.
    getpid, is_finalizing = os.getpid, sys.is_finalizing
    items, process, pool = iter(items), getpid(), ThreadPoolExecutor(threads)
    begun: deque[tuple[Item, Future[Result]]] = deque()
    try:
        while True:
            if process != getpid():
                process, pool = getpid(), ThreadPoolExecutor(threads)
                begun = deque((item, pool.submit(work, item)) for item, _ in begun)
            begun.extend((item, pool.submit(work, item)) for item in islice(items, ahead - len(begun)))
            if not begun:
                return
            yield begun.popleft()[1].result()
    finally:
        if process == getpid() and not is_finalizing():  # otherwise its threads are gone, perhaps with its locks held
            pool.shutdown(wait, cancel_futures=True)
