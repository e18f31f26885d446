"""The one rule for all derived columns: they hold while their inputs, settings and function's revision do."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from etl_lib.catalog.version import Version
from etl_lib.columns.index import AUDIO, FLAC, HEARING, WORDS
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.settings import DatasetSettings


@dataclass(frozen=True)
class Derived:
    name: str
    revision: int  # raise it when a release corrects the function's results: the next build redoes them
    inputs: tuple[str, ...]
    settings: Callable[[DatasetSettings], object]  # those that the results depend on
    outputs: pa.Schema

    def key(self, version: Version) -> tuple[object, ...]:
        """What the results in a version depend on, beside each row's inputs."""
        return version.revisions.get(self.name, 1), self.settings(version.settings)


DECODING = Derived("decoding", 1, FINGERPRINT, lambda settings: settings.features.analysis, AUDIO)
NORMALISING = Derived("normalising", 2, ("raw_text", "language"), lambda settings: settings.text, WORDS)
# A FLAC follows its id, and not its file: one that was only touched or moved keeps its record, and so the FLAC in it.
# Whether the samples are the same shows only after decoding, in `carry.with_flacs`.
ENCODING = Derived("encoding", 1, ("id",), lambda each: each.shards.audio and each.features.sample_rate, FLAC)
# So does a score, until `carry.without_stale_scores` finds other samples or text. A later listener leaves it alone.
LISTENING = Derived("listening", 1, ("id",), lambda _: (), HEARING)
DERIVED = (DECODING, NORMALISING, ENCODING, LISTENING)
# Raise it when a release gives some stored row another split or verdict: the next run then works out all of them again.
JUDGING = {"judging": 2}

# The other transcripts that the listener tries on an utterance's audio: some of like length, and those of nearby rows.
DECOYS = ("decoy_1", "decoy_2", "decoy_3")
NEIGHBOURS = {shift: f"neighbour_{shift}" for shift in (-2, -1, 1, 2)}


def revisions() -> dict[str, int]:
    """Those of this release, as a version stores them."""
    return {each.name: each.revision for each in DERIVED} | JUDGING
