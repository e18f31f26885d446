"""Saves a place in an epoch as plain data for a checkpoint, and checks that it still means the same."""

from typing import Any

import numpy as np
import xxhash
from pydantic import BaseModel, NonNegativeInt, ValidationError

from etl_lib.errors import UsageError
from etl_lib.loader.holds import Origin


class State(BaseModel, frozen=True):
    """A state is the same on every rank, and holds no path, so a dataset may be moved between saving and loading."""

    version: int | None  # None for files that are no dataset
    commit: str | None  # tells that version from another dataset's of the same number
    epoch: NonNegativeInt
    step: NonNegativeInt  # the next one
    order: str  # a digest of which utterances come at each step of the epoch


def digest(*values: Any) -> str:
    """Hash bytes and arrays of whole numbers."""
    hasher = xxhash.xxh3_128()
    for value in values:
        hasher.update(value if isinstance(value, bytes) else np.ascontiguousarray(value, "<i8").tobytes())
    return hasher.hexdigest()


def make_state(origin: Origin | None, epoch: int, step: int, order: str) -> State:
    if not origin:
        return State(version=None, commit=None, epoch=epoch, step=step, order=order)
    commit = digest(f"{origin.version.commit} {origin.version.created.isoformat()}".encode())
    return State(version=origin.version.number, commit=commit, epoch=epoch, step=step, order=order)


def parse_state(saved: Any) -> State:
    try:
        return State.model_validate(saved)
    except ValidationError:
        raise UsageError(f"The state is {saved!r:.200}. Give what `state_dict` of some batches returned.") from None


def check_state(saved: State, own: State, origin: Origin | None) -> None:
    """Raise UsageError unless the batches whose state is `own` have, in that epoch, the steps that the saved had."""
    name = f"version {origin.version.number} of {origin.store.root}" if origin else "files that are no dataset"
    if saved.version and own.version and saved.version != own.version:
        raise UsageError(
            f"The state was saved on version {saved.version}, and these batches are of {name}, whose steps hold other "
            f"utterances. To finish the epoch, use open_dataset(uri, version={saved.version}). Or start a new epoch "
            "on this version, without the state."
        )
    if saved.commit != own.commit:
        raise UsageError(f"The state was saved on another dataset: these batches are of {name}. Open that one.")
    if saved.order != own.order:
        cause = (
            "Give the same split, seed, shuffle, world_size, batch sizes, selection, weights and augmentation as then"
        )
        if not origin:
            cause += ", and the same files"
        elif origin.version.altered:
            cause += ". If `forget` has rewritten the version since, start the epoch again without the state"
        raise UsageError(f"The state was saved from batches in another order than these. {cause}.")
