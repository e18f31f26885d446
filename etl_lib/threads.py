"""Work in threads, with bounded memory."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `map`, on `threads` threads that stay at most twice their number of items ahead of the consumer."""
    yield from map(work, items) if threads <= 1 else map_ahead(work, items, threads, 2 * threads, wait=True)


def map_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int, wait: bool
) -> Iterator[Result]:
    """Like `map`, in the background, with up to `ahead` items begun. `wait` for those if the consumer stops early.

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
