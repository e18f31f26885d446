"""Finding the models and listeners that learnt from what a request erases. Their weights are out of its reach."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from etl_lib.arrow import among, counts, equals
from etl_lib.catalog import history
from etl_lib.catalog.forgotten import Forgotten, Learner
from etl_lib.catalog.version import Version
from etl_lib.columns.listening.stored import NAME as LISTENING
from etl_lib.maintenance.forgetting.erasure import Erasure
from etl_lib.maintenance.forgetting.learnt import find_models, read_card
from etl_lib.maintenance.forgetting.named import Named, is_within
from etl_lib.schema.rows import UNLABELLED
from etl_lib.storage import Store
from etl_lib.training.model.models import with_heirs


def with_models(store: Store, listed: Forgotten, named: Named, erasure: Erasure, kept: Collection[int]) -> Forgotten:
    """Add the models that learnt from the erased rows, or may have, and those that were started from one of them."""
    left = {name for version in history.readable(store, kept) for name in version.partitions}
    versions, certain = find_models(store), dict[str, bool]()
    cards = {name: read_card(store, name) for name in versions}
    for name, version in versions.items():
        splits = ["train"] if cards[name] else ["train", UNLABELLED]  # the user's own trainer may read both
        if version and version.number in kept:
            rows = erasure.gone_from(version)
            if (among(rows["split"], splits) & equals(rows["reason"], "")).any():
                certain[name] = True
        elif _may_have_had(version, erasure.gone.filter(among(erasure.gone["split"], splits)), named, left):
            certain[name] = False
    starts = {name: card.run.started_from for name, card in cards.items() if card}
    found = {
        name: Learner(request=listed.requests, certain=sure or (name in listed.models and listed.models[name].certain))
        for name, sure in with_heirs(certain, starts).items()
    }
    return listed.model_copy(update={"models": listed.models | found})


def _may_have_had(version: Version | None, rows: pa.Table, named: Named, left: set[str]) -> bool:
    """Judge an expired or unknown version by its partitions. A speaker may also have been in one that has left."""
    if not version or named.rowless:
        return bool(len(rows) or named.names)
    had = version.languages.keys()
    unseen = any(is_within(partition, [name.partition or "*"]) for name in named.names for partition in had - left)
    return unseen or not had.isdisjoint(counts(rows["partition"]))


def find_listeners(store: Store, named: Named, erasure: Erasure, kept: Collection[int]) -> list[str]:
    """Return the files of the kept versions' listeners that were made after the erased speech had arrived."""
    heard = erasure.gone.filter(~equals(erasure.gone["text"], ""))
    if not (len(heard) or named.rowless):
        return []
    since = 0 if named.rowless else np.min(heard["arrival"])
    made, stored = dict[str, int](), set[str]()
    for version in history.readable(store, history.version_numbers(store)):
        if (listener := version.models.get(LISTENING)) and listener.file:
            made.setdefault(listener.file.path, version.number)
            stored.update([listener.file.path] if version.number in kept else [])
    return [store.uri(path) for path, number in made.items() if path in stored and number >= since]
