"""The learn step: train a listener if that would help, and share out the utterances that it has yet to hear."""

import logging
from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from etl_lib.arrow import among, equals, with_columns
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import Scratch, working
from etl_lib.building.runtime.tasks import Tasks, addressed, write_tasks
from etl_lib.building.steps.judge import judged_draft, read_judged
from etl_lib.building.steps.manifest import Listed
from etl_lib.catalog.version import Listener, Part, Version
from etl_lib.columns.function import DECOYS, NEIGHBOURS
from etl_lib.columns.index import read_part
from etl_lib.listener import rivals as listening
from etl_lib.storage import Store

log = logging.getLogger(__name__)

_UNIT_SECONDS = 1200
_LONGEST_SECONDS = 60  # CTC finds no alignment in longer utterances while it still knows nothing
_FURTHER_SECONDS = 3600  # of new speech, and as much of old, that further training draws on
_LEAST_FURTHER_SECONDS, _LEAST_ROWS = 30, 20
_PARTS_SAMPLED = 16  # a sample comes from about this many times its own size
_ANY_FIT = None


class Learnt(BaseModel, frozen=True):
    listener: Listener | None
    scoring: Tasks = Tasks()


def learn(run: Run) -> Run:
    """The run, with the listen step's tasks in the place of judge's."""
    if not run.listens:
        return run.but(tasks=())
    with working(run) as scratch:
        store, listed = scratch.store, scratch.read_json("listed", Listed)
        draft = judged_draft(listed, listed.base(store, run), list(read_judged(scratch, listed)))
        listener, anew = _choose_listener(scratch, draft)
        scoring, fits = Tasks(), listening.waiting_fits(anew)
        if listener and listener.file:
            parts = [part for part in draft.parts if listening.is_waiting(part, fits)]
            units = _in_units(store, parts, fits)
            scoring = write_tasks(scratch, "listen", units, ["id_hash"], listed.request.units_per_task)
        scratch.write_json("learnt", Learnt(listener=listener, scoring=scoring))
    return run.but(tasks=scoring.sizes)


def _choose_listener(scratch: Scratch, draft: Version) -> tuple[Listener | None, bool]:
    """The listener for this run, and whether it has learnt from the whole dataset anew."""
    store, listener, analysis = scratch.store, listening.listener_of(draft), draft.settings.features.analysis
    waiting = [part for part in draft.parts if scratch.holds(part) and listening.is_waiting(part, [""])]
    deaf = listener and not listener.file
    if anew := listening.needs_new_listener(draft, sum(_new_seconds(store, part) for part in waiting if deaf)):
        from etl_lib.listener.making import first_listener

        rows, made_for = _sample(store, draft.parts, _ANY_FIT, listening.MOST_SECONDS), listening.made_for(draft)
        file, level = first_listener(store, rows, analysis, made_for) if len(rows) >= _LEAST_ROWS else (None, 1.0)
        seconds = sum(part.seconds for part in draft.parts)
        if file or not listener or deaf:
            listener = Listener(file=file, level=level, seconds=seconds, made_for=made_for)
        else:
            listener = listener.model_copy(update={"seconds": seconds})
    if listener and listener.file and waiting and listening.can_learn():
        from etl_lib.listener.making import further_listener

        rows = _sample(store, waiting, [""], _FURTHER_SECONDS)
        if len(rows) >= _LEAST_ROWS and np.sum(rows["seconds"]) >= _LEAST_FURTHER_SECONDS:
            fits = _ANY_FIT if anew else ["fits"]
            file, level = further_listener(
                store, listener.file, rows, lambda: _sample(store, draft.parts, fits, _FURTHER_SECONDS), analysis
            )
            if file:
                listener = listener.model_copy(update={"file": file, "level": max(level, listener.level)})
    return listener, anew


def _new_seconds(store: Store, part: Part) -> float:
    """Of an opened part's accepted rows that have no record as they are now."""
    rows = read_part(store, part, ["reason", "length", "seconds"])
    return float(np.asarray(rows["seconds"])[equals(rows["reason"], "") & equals(rows["length"], 0)].sum())


def rows_to_hear(store: Store, part: Part, fits: Sequence[str] | None) -> pa.Table:
    """The part's accepted rows that have one of those fits, with all that listening needs."""
    from etl_lib.columns.score import COLUMNS

    stored = [name for name in COLUMNS if name not in (*DECOYS, *NEIGHBOURS.values())]
    rows = read_part(store, part, [*stored, "origin", "language", "reason", "fit"])
    chosen = equals(rows["reason"], "") & (fits is _ANY_FIT or among(rows["fit"], fits))
    return addressed(listening.with_rivals(rows).select(COLUMNS), part.id).filter(chosen).sort_by("id_hash")


def _sample(store: Store, parts: Sequence[Part], fits: Sequence[str] | None, seconds: float) -> pa.Table:
    """About that much speech. From each part it takes the lowest id hashes, which lie together in the packs."""
    shuffled = sorted(parts, key=lambda part: part.digest)
    before = accumulate((part.seconds for part in shuffled), initial=0.0)
    drawn = shuffled[
        : max(len(list(takewhile(lambda so_far: so_far < _PARTS_SAMPLED * seconds, before))), _PARTS_SAMPLED)
    ]
    tables = (rows_to_hear(store, part, fits) for part in drawn)
    rows = pa.concat_tables(
        _first(each.filter(np.asarray(each["seconds"]) <= _LONGEST_SECONDS), seconds) for each in tables
    )
    return _first(rows.sort_by("id_hash"), seconds)


def _first(rows: pa.Table, seconds: float) -> pa.Table:
    return rows.filter(np.cumsum(np.asarray(rows["seconds"])) <= seconds)


def _in_units(store: Store, parts: Sequence[Part], fits: Sequence[str]) -> Iterator[pa.Table]:
    for number, part in enumerate(parts):
        rows = rows_to_hear(store, part, fits)
        unit = (number << 32) + (np.cumsum(np.asarray(rows["seconds"])) // _UNIT_SECONDS).astype(np.int64)
        yield with_columns(rows, pa.table({"unit": unit}))
