"""Choosing a run's listener, and training one if that would help."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, takewhile
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from etl_lib.arrow import digest, equals
from etl_lib.catalog.files import DataFile, read_file, write_checked
from etl_lib.catalog.receipts import Finished, once
from etl_lib.catalog.version import Part
from etl_lib.columns.function import JudgedDraft
from etl_lib.columns.listening import stored
from etl_lib.columns.listening.stored import Listener
from etl_lib.columns.listening.utterances import INPUTS, cues_by_file, read_utterances, rows_to_hear
from etl_lib.listener.verdicts import FITS, UNHEARD
from etl_lib.storage import Store

if TYPE_CHECKING:  # a run that hears nothing should not load them
    from etl_lib.listener.making import Made
    from etl_lib.listener.scoring import Utterance

log = logging.getLogger(__name__)

_LONGEST_SECONDS = 60  # CTC finds no alignment in longer utterances while it still knows nothing
_FURTHER_SECONDS = 3600  # of new speech, and as much of old, that further training draws on
_LEAST_FURTHER_SECONDS, _LEAST_ROWS = 30, 20
_PARTS_SAMPLED = 16  # a sample comes from about this many times its own size


def choose_listener(judged: JudgedDraft) -> tuple[Listener | None, bool]:
    """Return the listener for this run, and whether it has learnt from the whole dataset anew."""
    listener = stored.listener_of(judged.draft)
    waiting = [part for part in judged.opened if stored.is_waiting(part, [UNHEARD])]
    has_failed = listener and not listener.file
    new_seconds = sum(_new_seconds(judged, part) for part in waiting) if has_failed else 0
    if is_new := stored.needs_new_listener(judged.draft, new_seconds):
        listener = _from_everything(judged, listener)
    if listener and waiting:
        listener = _further(judged, listener, waiting, None if is_new else [FITS])
    return listener, is_new


def _from_everything(judged: JudgedDraft, earlier: Listener | None) -> Listener:
    """Train a listener on a sample of the whole dataset. If that fails, keep an earlier one that works."""
    from etl_lib.listener.making import first_listener
    from etl_lib.listener.recordings.making import listener_from_cues

    draft, store = judged.draft, judged.store
    rows, analysis = _sample(judged, draft.parts, None, stored.MOST_SECONDS), draft.settings.features.analysis

    def make() -> "Made":
        log.info("Training a listener on %.0f minutes of speech.", np.sum(rows["seconds"]) / 60)
        made = first_listener(utterances := read_utterances(store, rows, analysis), analysis)
        files = [cues for _, cues in cues_by_file(rows, utterances)] if not made[0] else []
        return listener_from_cues(files, analysis) if 2 * sum(map(len, files)) > len(rows) else made

    inputs = digest(rows.select(INPUTS), "first", made_for := stored.made_for(draft))
    file, level = made_once(store, inputs, make) if len(rows) >= _LEAST_ROWS else (None, 1.0)
    seconds = sum(part.transcribed_seconds for part in draft.parts)
    if not file and earlier and earlier.file:
        return earlier.model_copy(update={"seconds": seconds})
    return Listener(file=file, level=level, seconds=seconds, made_for=made_for)


def _further(judged: JudgedDraft, listener: Listener, waiting: Sequence[Part], known: Sequence[str] | None) -> Listener:
    """Train on the waiting rows, if the listener cannot hear them, and on older ones that have the `known` fits."""
    if not (before := listener.file):
        return listener
    rows = _sample(judged, waiting, [UNHEARD], _FURTHER_SECONDS)
    if len(rows) < _LEAST_ROWS or np.sum(rows["seconds"]) < _LEAST_FURTHER_SECONDS:
        return listener

    def make() -> "Made":
        from etl_lib.listener.making import PROBED, further_listener
        from etl_lib.listener.network import Network

        read = partial(read_utterances, judged.store, analysis=judged.draft.settings.features.analysis)
        return further_listener(
            Network.from_bytes(read_file(judged.store, before)),
            probe=read(rows[:: -(-len(rows) // PROBED)]),
            new=lambda: read(rows),
            known=lambda: known_speech(judged, known),
        )

    file, level = made_once(judged.store, digest(rows.select(INPUTS), "further", before.path), make)
    return listener.model_copy(update={"file": file, "level": max(level, listener.level)}) if file else listener


def known_speech(judged: JudgedDraft, fits: Sequence[str] | None) -> list["Utterance"]:
    """Draw what a listener is reminded of while it learns new speech."""
    rows = _sample(judged, judged.draft.parts, fits, _FURTHER_SECONDS) if judged.draft.parts else None
    return read_utterances(judged.store, rows, judged.draft.settings.features.analysis) if rows else []


def made_once(store: Store, inputs: str, make: Callable[[], "Made"]) -> tuple[DataFile | None, float]:
    def work() -> Finished:
        network, usual = make()
        files = [write_checked(store, stored.FOLDER, ".npz", [network.to_bytes()])] if network else []
        return Finished(files, pa.table({"level": [float(usual)]}))

    finished = once(store, inputs, work)
    return next(iter(finished.files), None), finished.rows["level"][0].as_py()


def _new_seconds(judged: JudgedDraft, part: Part) -> float:
    """Add up the accepted rows that have no record as they are now."""
    rows = judged.read(part, ["reason", "length", "seconds"])
    return float(np.asarray(rows["seconds"])[equals(rows["reason"], "") & equals(rows["length"], 0)].sum())


def _sample(judged: JudgedDraft, parts: Sequence[Part], fits: Sequence[str] | None, seconds: float) -> pa.Table:
    """Draw about that much speech. From each part it takes the lowest id hashes, which lie together in the packs."""
    shuffled = sorted(parts, key=lambda part: part.digest or "")
    before = accumulate((part.transcribed_seconds for part in shuffled), initial=0.0)
    enough = len(list(takewhile(lambda so_far: so_far < _PARTS_SAMPLED * seconds, before)))
    tables = (rows_to_hear(judged, part, fits) for part in shuffled[: max(enough, _PARTS_SAMPLED)])
    short = (rows.filter(np.asarray(rows["seconds"]) <= _LONGEST_SECONDS) for rows in tables)
    return _first(pa.concat_tables(_first(rows, seconds) for rows in short).sort_by("id_hash"), seconds)


def _first(rows: pa.Table, seconds: float) -> pa.Table:
    return rows.filter(np.cumsum(np.asarray(rows["seconds"])) <= seconds)
