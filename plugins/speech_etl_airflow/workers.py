"""Decides how many threads a task takes, when other tasks share its machine."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from etl_lib.threads import usable_cores

_STARTING_SECONDS = 1.0  # a step's tasks start together, and each must see the others before it counts them


@contextmanager
def share_of_cores(chosen: int | None, alone: bool = False) -> Iterator[int]:
    """Give `dag.workers`, or else the cores divided among the speech-etl tasks at work here, as this one starts.

    Each holds a lock on a numbered file, which ends with its process. One that is `alone` in its step does not wait.
    """
    (folder := Path(tempfile.gettempdir(), f"speech-etl-tasks-{os.getuid()}")).mkdir(0o700, exist_ok=True)
    cores = usable_cores()
    with ExitStack() as held:
        has_slot = any(_lock(held, folder / str(slot)) for slot in range(cores))
        if chosen or not has_slot or cores == 1:
            yield chosen or 1
            return
        time.sleep(0 if alone else _STARTING_SECONDS)
        yield max(1, cores // sum(_is_locked(folder / str(slot)) for slot in range(cores)))


def _lock(held: ExitStack, path: Path) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(held.enter_context(path.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _is_locked(path: Path) -> bool:
    with ExitStack() as briefly:
        return not _lock(briefly, path)
