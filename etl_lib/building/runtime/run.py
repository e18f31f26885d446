"""A run: the small reference that passes from step to step."""

from typing import Any, Literal, Self

from pydantic import BaseModel

Idle = Literal["unchanged", "no_data"]  # why a run has nothing to do


class Run(BaseModel, frozen=True):
    dataset: str
    partition: str | None  # None if it lists no source
    id: str  # names its leases, and the version that it commits
    attempt: str  # names its scratch files; new when the run starts over
    base: int  # the version that it started from
    idle: Idle | None = None
    functions: tuple[str, ...] = ()  # those that run as mapped tasks of their own, in order
    function: str | None = None  # the one of them that `tasks` are for
    tasks: tuple[int, ...] = ()  # for each task of the next step, how many utterances it has
    extracted: int = 0

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Outcome(BaseModel, frozen=True):
    version: int  # 0 if the dataset has none yet
    published: bool
    extracted: int = 0
    shards_written: int = 0
