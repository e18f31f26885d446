"""Decides whether a version holds anything that has not been trained on."""

import json
from typing import Any, Literal

import xxhash

from etl_lib.catalog.history import read_version
from etl_lib.catalog.version import Version
from etl_lib.schema.rows import UNLABELLED
from etl_lib.settings import TrainSettings
from etl_lib.storage import Store
from etl_lib.text.normalize import leads_with_cer


def recipe_key(settings: TrainSettings) -> str:
    return _hash(settings.recipe)


def training_key(version: Version, settings: TrainSettings) -> str:
    """Hash the shards, by their content, and the training settings. A rollback or a copied dataset keeps it."""
    shards = {
        name: sorted((shard.size, shard.crc32c) for shard in split.shards) for name, split in version.splits.items()
    }
    if not settings.command:  # only the user's own trainer can learn from audio with no text
        shards.pop(UNLABELLED, None)
    grounds = [shards, version.settings.checks.stride, settings.recipe]
    if not version.settings.shards.features:  # the shards then do not show what the loader makes of them
        grounds.append(version.settings.explicit().features.model_dump())
    # The user's own trainer may take the transcripts as written, or filter by a column. Neither is in a shard.
    if settings.command and (version.settings.shards.has_audio or version.columns or version.added_columns):
        grounds.append([part.labels for _, partition in sorted(version.partitions.items()) for part in partition.parts])
    return _hash(grounds)


def _hash(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def new_hours(store: Store, since: int, version: Version) -> float | None:
    """Return the hours added or changed after version `since`. None if other settings have made every record new."""
    before, now = (earlier := read_version(store, since)).settings.explicit(), version.settings.explicit()
    if (before.features, before.text, before.checks.stride) != (now.features, now.text, now.checks.stride):
        return None
    changes = [read_version(store, number).changes for number in range(since + 1, version.number + 1)]
    bare_before, bare_now = (
        state.splits[UNLABELLED].seconds if UNLABELLED in state.splits else 0 for state in (earlier, version)
    )
    return (
        sum(change.added.seconds + change.changed.seconds for change in changes) - max(bare_now - bare_before, 0)
    ) / 3600


def leading_rate(version: Version) -> Literal["wer", "cer"]:
    languages = version.languages.values()
    return "cer" if any(leads_with_cer(version.settings.text, language) for language in languages) else "wer"
