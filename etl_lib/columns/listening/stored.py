"""The listener that a version has, and whether it is time for a new one."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel

from etl_lib.catalog.files import DataFile
from etl_lib.catalog.version import Model, Part, Snapshot
from etl_lib.schema.hashes import hash_names

NAME, FOLDER = "listening", "listeners"
LEAST_SECONDS = 600  # of speech, for a first listener
MOST_SECONDS = 8 * 3600  # that a listener learns from

_GROWTH = 4  # with this many times the speech, a new listener is clearly better
_GROWTH_AFTER_FAILING = 1.5


class Listener(BaseModel, frozen=True):
    file: DataFile | None  # None if it could not learn to hear
    level: float  # the usual score of right transcripts that it has not learnt from
    seconds: float  # of speech in the dataset, when it last learnt from all of it
    made_for: str  # a digest of the features and the recipe

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(file=model.file, **model.facts)

    def as_model(self) -> Model:
        return Model(file=self.file, facts=self.model_dump(exclude={"file"}))


def made_for(version: Snapshot) -> str:
    """Digest what a listener depends on, beside the speech that it learnt from."""
    recipe = version.revisions.get(NAME), ()
    return f"{hash_names([repr((recipe, version.settings.features.analysis))])[0]:016x}"


def listener_of(version: Snapshot) -> Listener | None:
    """Return the stored one, unless the features or the recipe have changed since."""
    listener = Listener.of(version.models[NAME]) if NAME in version.models else None
    return listener if listener and listener.made_for == made_for(version) else None


def needs_new_listener(version: Snapshot, new_seconds: float = 0) -> bool:
    """Tell whether to train anew. `new_seconds` of new audio or text may correct what made the last try fail."""
    seconds, listener = sum(part.transcribed_seconds for part in version.parts), listener_of(version)
    if seconds < LEAST_SECONDS:
        return False
    if not listener:
        return True
    if listener.file:
        return min(seconds, MOST_SECONDS) >= _GROWTH * listener.seconds
    return max(seconds, listener.seconds + new_seconds) >= _GROWTH_AFTER_FAILING * listener.seconds


def is_waiting(part: Part, fits: Sequence[str]) -> bool:
    """Tell whether any accepted row has one of these fits."""
    return part.accepted > sum(count for fit, count in part.tallies.get(NAME, {}).items() if fit not in fits)
