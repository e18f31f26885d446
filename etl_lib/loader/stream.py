"""An epoch's batches as a sequence that reads ahead."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from etl_lib.threads import map_ahead

Item = TypeVar("Item")

BATCHES_AHEAD = 2  # beyond those being read


class Stream(Generic[Item]):
    """The batches of the steps that are left. Each `for` goes through them all, and `next` takes one off the front."""

    def __init__(self, load: Callable[[int], Item], steps: range, threads: int = 1) -> None:
        self._load, self._steps, self._threads = load, steps, threads
        self._front: tuple[Iterator[Item], int] | None = None  # what `next` takes from, and its stride

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, place: int) -> Item:
        return self._load(self._steps[place])

    def __iter__(self) -> Iterator[Item]:
        steps = self._steps[self._share()]
        return map_ahead(self._load, steps, self._threads, self._threads + BATCHES_AHEAD, wait=False)

    def __next__(self) -> Item:
        # Put back only after a success, so that a call after a failure tries the same step again.
        (front, stride), self._front = self._front or (iter(self), self._share().step or 1), None
        batch = next(front)
        self._front, self._steps = (front, stride), self._steps[stride:]
        return batch

    def __getstate__(self) -> dict:
        return vars(self) | {"_front": None}  # what is being read ahead stays behind

    def _share(self) -> slice:
        """Which of the steps this process goes through."""
        return slice(None)
