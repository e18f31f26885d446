"""Which steps a worker of PyTorch's DataLoader takes. PyTorch is never imported: a worker has it loaded already.

A DataLoader runs an IterableDataset whole in each of its workers, so each must take a share or every batch would come
several times. Many programs see to that themselves, and to share again would lose data. Any sign of it settles the
doubt in favour of leaving the steps alone.
"""

import logging
import os
import sys
from collections.abc import Iterator
from traceback import walk_stack
from types import CodeType, FunctionType
from typing import Any

log = logging.getLogger(__name__)


def worker_share(world_size: int, made_in: int, share: bool | None) -> slice:
    """Workers take the steps in turn, as the DataLoader asks them, so the order is that of a single process.

    `made_in` is the process that chose the rank and `world_size`. A `share` of None decides by the signs.
    """
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    if not data or not worker or worker.num_workers == 1 or not isinstance(worker.dataset, data.IterableDataset):
        return slice(None)
    if share is None:
        sign = _sign_of_sharing(world_size if made_in == os.getpid() else 1, worker)
        if sign and worker.id == 0:
            log.warning(
                "Each DataLoader worker gets all the steps of its batches, since %s. Pass share_steps=True to have "
                "them shared out, or share_steps=False if the program does that.",
                sign,
            )
        share = not sign
    return slice(worker.id, None, worker.num_workers) if share else slice(None)


def is_called_by(package: str) -> bool:
    """Whether any of the functions that are running in this thread belongs to the package."""
    return package in sys.modules and any(
        frame.f_globals.get("__name__", "").startswith(f"{package}.") for frame, _ in walk_stack(sys._getframe(1))
    )


def _sign_of_sharing(world_size: int, worker: Any) -> str:
    if any("get_worker_info" in code.co_names for code in _code_in_reach(type(worker.dataset))):
        return "the program calls get_worker_info"
    if world_size % worker.num_workers == 0 and str(world_size) != os.environ.get("WORLD_SIZE"):
        return f"a world_size of {world_size} may count the workers"
    return ""


def _code_in_reach(dataset: type) -> Iterator[CodeType]:
    """The functions that are running in this worker, and those that they name or hold, such as `worker_init_fn`."""
    for frame, _ in walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("multiprocessing."):  # beyond lies the process that this one was forked from
            return
        if not module.startswith("etl_lib."):
            named = [getattr(dataset, name, frame.f_globals.get(name)) for name in frame.f_code.co_names]
            yield frame.f_code
            yield from (each.__code__ for each in (*named, *frame.f_locals.values()) if isinstance(each, FunctionType))
