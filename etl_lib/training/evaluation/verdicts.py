"""Stores the verdict on a new model: whether it beats the best earlier one. `comparison` reaches it."""

from functools import partial
from pathlib import PurePosixPath
from typing import Literal

from pydantic import BaseModel

from etl_lib.storage import Store
from etl_lib.threads import ordered_map
from etl_lib.training.model.models import FORMAT, read_record

_FOLDER = "models/verdicts"


class Slice(BaseModel, frozen=True):
    column: str
    value: str
    utterances: int
    earlier: float
    new: float


class Verdict(BaseModel, frozen=True):
    """Compares a model with the best earlier one. Only its slices can name anyone."""

    format: int = FORMAT
    model: str
    version: int
    verdict: str  # better, worse, no clear change, first model or not compared
    notes: tuple[str, ...] = ()
    against: str | None = None  # the best earlier model. Without one, the rest is empty
    split: str = ""
    utterances: int = 0
    rate: Literal["wer", "cer"] = "wer"
    earlier: float = 0
    new: float = 0
    interval: tuple[float, float] = (0, 0)  # of the new rate less the earlier one
    slices: tuple[Slice, ...] = ()  # those that moved most

    @property
    def best(self) -> str:
        return self.against if self.against and self.earlier < self.new else self.model

    @property
    def figures(self) -> str:
        low, high = (f"{100 * end:+.1f}" for end in self.interval)
        rates = f"{self.split} {self.rate.upper()} {self.new:.1%} against {self.earlier:.1%}"
        return f"{rates} on {self.utterances:,} utterances (95% interval {low} to {high} points)"

    def __str__(self) -> str:
        figures = f" beside {self.against}: {self.figures}" if self.against else ""
        return " ".join([f"{self.verdict.capitalize()}{figures}.", *self.notes])


def path_of(model: str) -> str:
    return f"{_FOLDER}/{model}.json"


def encode(verdict: Verdict) -> bytes:
    return verdict.model_dump_json(indent=1).encode()


def read_verdicts(store: Store, only: set[str] | None = None) -> dict[str, Verdict]:
    """Return the stored verdicts, by the model's name."""
    names = [PurePosixPath(path).stem for path in store.paths(_FOLDER) if path.endswith(".json")]
    paths = [path_of(name) for name in names if only is None or name in only]
    found = ordered_map(partial(read_record, store, kind=Verdict), paths, store.parallel_requests)
    return {verdict.model: verdict for verdict in found}
