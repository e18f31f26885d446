"""Presents an epoch's batches as a sequence that reads ahead."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from etl_lib.threads import map_ahead

Item = TypeVar("Item")

BATCHES_AHEAD = 2  # beyond those being read


class Stream(Generic[Item]):
    """Gives the batches of the steps that are left.

    Each `for` goes through them all, and `next` takes one off the front.
    """

    def __init__(self, load: Callable[[int], Item], steps: range, threads: int = 1) -> None:
        self._load, self._steps, self._threads = load, steps, threads
        self._front: tuple[Iterator[Item], int] | None = None  # what `next` takes from, and its stride

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, place: int) -> Item:
        return self._load(self._steps[place])

    def __iter__(self) -> Iterator[Item]:
        return self._through(self._share())

    def __next__(self) -> Item:
        if not self._front:
            self._front = self._through(share := self._share()), share.step or 1
        # Put back only after a success, so that a call after a failure tries the same step again.
        (front, stride), self._front = self._front, None
        batch = next(front)
        self._steps = self._steps[stride:]
        self._front = (front, stride) if self._steps else None
        return batch

    def __getstate__(self) -> dict:
        return vars(self) | {"_front": None}  # what is being read ahead stays behind

    def _share(self) -> slice:
        """Return which of the steps this process goes through."""
        return slice(None)

    def _through(self, share: slice) -> Iterator[Item]:
        return map_ahead(self._load, self._steps[share], self._threads, self._threads + BATCHES_AHEAD, wait=False)
