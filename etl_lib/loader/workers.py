"""Chooses the steps that a worker of PyTorch's DataLoader takes. It never imports PyTorch, which a worker has loaded.

A DataLoader runs an IterableDataset whole in each of its workers, so each must take a share or every batch would come
several times. A program may divide the work itself, and to divide it again would lose data. So unless `share_steps`
says which it is, the steps are shared only if the program shows no sign of doing that.
"""

import logging
import multiprocessing
import os
import sys
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

log = logging.getLogger(__name__)

_TORCH_DATA = "torch.utils.data"


class Siblings(NamedTuple):
    name: str  # the same in all the workers of one DataLoader
    workers: int


def worker_share(world_size: int, made_in: int, share: bool | None) -> slice:
    """Return this process's steps. Workers take them in turn, so the order is that of a single process.

    `made_in` is the process that chose the rank and `world_size`.
    """
    if not (worker := _one_of_several()):
        return slice(None)
    if not isinstance(worker.dataset, iterable := sys.modules[_TORCH_DATA].IterableDataset):
        return slice(None)
    if share is None:
        sign = _sign_of_sharing(world_size if made_in == os.getpid() else 1, worker, iterable)
        if sign and worker.id == 0:
            log.warning(
                "Each DataLoader worker gets all the steps of its batches, since %s. Pass share_steps=True to have "
                "them shared out, or share_steps=False if the program does that.",
                sign,
            )
        share = sign is None
    return slice(worker.id, None, worker.num_workers) if share else slice(None)


def siblings() -> Siblings | None:
    """Return None unless this process is one of several workers of a DataLoader."""
    if not (worker := _one_of_several()):
        return None
    # PyTorch seeds each worker with one random number for them all, plus its id.
    return Siblings(f"{os.getppid()}-{worker.seed - worker.id}", worker.num_workers)


def _one_of_several() -> Any:
    """Return what PyTorch knows of this worker, or None if the process is no worker or the only one."""
    worker = (data := sys.modules.get(_TORCH_DATA)) and data.get_worker_info()
    return worker if worker and worker.num_workers > 1 else None


def _sign_of_sharing(world_size: int, worker: Any, dataset_type: type) -> str | None:
    """Look in the two places where PyTorch's manual has a program divide the work: the dataset and `worker_init_fn`."""
    # `get_worker_info` does not give `worker_init_fn`, but it is among the arguments that this process began with.
    arguments = getattr(multiprocessing.current_process(), "_args", ())
    if _leads_to_worker_info([worker.dataset, *filter(callable, arguments)], dataset_type):
        return "the program calls get_worker_info"
    if world_size % worker.num_workers == 0 and str(world_size) != os.environ.get("WORLD_SIZE"):
        return f"a world_size of {world_size} may count the workers"
    return None


def _leads_to_worker_info(pending: list[Any], dataset_type: type) -> bool:
    """Tell whether these datasets and functions, or any that they wrap or name, use `get_worker_info`."""
    seen, program = set[int](), _package_of(type(pending[0]))
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, FunctionType):
            if "get_worker_info" in (names := _names_in(value.__code__)):
                return True
            pending += map(value.__globals__.get, names)
        elif (
            isinstance(value, dataset_type) or _package_of(value if isinstance(value, type) else type(value)) == program
        ):
            owners = (value, *(value if isinstance(value, type) else type(value)).__mro__)
            pending += [member for owner in owners for member in getattr(owner, "__dict__", {}).values()]
        elif isinstance(value, partial):
            pending.append(value.func)
        elif isinstance(value, list | tuple) and value and isinstance(value[0], dataset_type):  # as in a ChainDataset
            pending += value
    return False


def _package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _names_in(code: CodeType) -> set[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names_in, nested))
