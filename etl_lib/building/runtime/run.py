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
    functions: tuple[str, ...] = ()  # those that run as mapped tasks of their own, and have yet to share them out
    function: str | None = None  # the last one that has; `tasks` may be its
    done: tuple[str, ...] = ()  # the user's functions whose results the run had taken in by then
    tasks: tuple[int, ...] = ()  # for each task of the next step, how many utterances it has
    extracted: int = 0

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Outcome(BaseModel, frozen=True):
    version: int  # 0 if the dataset has none yet
    published: bool
    extracted: int = 0
    shards_written: int = 0
