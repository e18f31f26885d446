"""Progress of long work: a bar on a terminal, and a log line now and then elsewhere."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

Advance = Callable[[int], None]

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def track(work: str, total: int, unit: str) -> Iterator[Advance]:
    """Yield a function that any thread calls with the amount that it has just finished."""
    on_screen = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
    with (_bar if on_screen else _lines)(work, total, unit) as advance:
        yield advance


@contextmanager
def _bar(work: str, total: int, unit: str) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console

    columns = (work, progress.BarColumn(), progress.MofNCompleteColumn(), unit, progress.TimeRemainingColumn())
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(work, total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def _lines(work: str, total: int, unit: str) -> Iterator[Advance]:
    lock = threading.Lock()
    done, last_line = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, last_line
        with lock:
            done += amount
            if done >= total or time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                log.info("%s: %s of %s %s", work, f"{done:,}", f"{total:,}", unit)

    yield advance


@contextmanager
def muted() -> Iterator[None]:
    """Silence stderr, to which TensorFlow's C++ writes as it loads, whatever its log level."""
    stderr = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
