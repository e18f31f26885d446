"""Which steps a worker of PyTorch's DataLoader takes. PyTorch is never imported: a worker has it loaded already.

A DataLoader runs an IterableDataset whole in each of its workers, so each must take a share or every batch would come
several times. Many programs see to that themselves, and to share again would lose data. Any sign of it settles the
doubt in favour of leaving the steps alone.
"""

import logging
import os
import sys
from traceback import walk_stack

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
        sign = _sign_of_sharing(world_size if made_in == os.getpid() else 1, worker.num_workers)
        if sign and worker.id == 0:
            log.warning(
                "Each DataLoader worker gets all the steps of its batches, since %s. Pass share_steps=True to have "
                "them shared out, or share_steps=False if the program does that.",
                sign,
            )
        share = not sign
    return slice(worker.id, None, worker.num_workers) if share else slice(None)


def _sign_of_sharing(world_size: int, workers: int) -> str:
    if any(
        "get_worker_info" in frame.f_code.co_names for frame, _ in walk_stack(None) if frame.f_globals is not globals()
    ):
        return "the program calls get_worker_info"
    if world_size % workers == 0 and str(world_size) != os.environ.get("WORLD_SIZE"):
        return f"a world_size of {world_size} may count the workers"
    return ""
