"""The publish step: store the opened parts, join small files, write the report, and commit the version."""

import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache

import numpy as np

from etl_lib.arrow import counts, equals, with_rows
from etl_lib.building.planning.change import Change
from etl_lib.building.runtime.request import BaseRequest
from etl_lib.building.runtime.run import Outcome, Run
from etl_lib.building.runtime.scratch import Scratch, tidy, working
from etl_lib.building.runtime.tasks import read_results
from etl_lib.building.steps.joining import with_merged_keys, with_shards
from etl_lib.building.steps.judge import read_judged
from etl_lib.building.steps.manifest import Listed
from etl_lib.building.steps.plan import Planned, Reviewed, hold_to_gate
from etl_lib.catalog import history
from etl_lib.catalog.commit import commit_checked
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.turns import turn
from etl_lib.catalog.version import Draft, Shard, Version
from etl_lib.checks.leaks import find_leaks
from etl_lib.checks.review import open_review
from etl_lib.columns.flac_files import hold_rejects, in_records, unstage
from etl_lib.columns.index import read_part
from etl_lib.columns.parts import write_part
from etl_lib.errors import DataError, StorageError
from etl_lib.report.page import write_report
from etl_lib.schema.rows import LOCATION
from etl_lib.storage import Store, open_store

log = logging.getLogger(__name__)

# Every lost race is another run's success, so only a crowd of rivals gets near this.
MAX_RACES = 100


def publish(run: Run, start_over: Callable[[BaseRequest], Run]) -> Outcome:
    """Commit a validated run. If a rival has changed the same rows, `start_over` takes it through the steps again."""
    store, worked, extracted, written = open_store(run.dataset), not run.idle, 0, 0
    staged, receipts = set[str](), set[str]()
    with ExitStack() as held:
        wait_for_turn = cache(lambda: held.enter_context(turn(store)))
        for _ in range(MAX_RACES):
            number: int | None = run.base
            if not run.idle and not (number := _already_committed(store, run)):
                with working(run) as scratch:
                    listed = scratch.read_json("listed", Listed)
                    number, shards = _commit(scratch, run, listed, wait_for_turn)
                    for judged in read_judged(scratch, listed) if listed.change.settings.shards.has_audio else ():
                        staged |= judged.staged
                        receipts |= judged.receipts
                written += shards
            extracted += run.extracted
            if number is not None:
                break
            log.info("Another run has changed what this one builds on. Starting again, with its finished units.")
            run = start_over(listed.request)
        else:
            raise StorageError(f"Other runs published first {MAX_RACES} times in a row. Run fewer at once.")
    if worked:
        tidy(store, run.id)
    if staged:
        unstage(store, staged, receipts)
    return Outcome(version=number, published=not run.idle, extracted=extracted, shards_written=written)


def _already_committed(store: Store, run: Run) -> int | None:
    """Return the version that this run has committed, if an earlier try died between its commit and its answer."""
    later = [number for number in history.version_numbers(store) if number > run.base]
    return next((head.number for head in history.heads(store, later) if head.commit == run.id), None)


def _commit(scratch: Scratch, run: Run, listed: Listed, wait_for_turn: Callable[[], None]) -> tuple[int | None, int]:
    """Return the published version's number, or None if the run must start over; and how many shards it has written."""
    store, planned = scratch.store, scratch.read_json("planned", Planned)
    current = base = listed.base(store, run)
    change, new_shards, written = _store_parts(scratch, planned, base)
    reviewed: Reviewed = planned.model_copy(update={"change": change})
    for _ in range(MAX_RACES):
        draft = reviewed.change.onto(current)
        if not history.is_taken(store, draft.number):
            version = _assemble(store, draft, current, reviewed, planned, new_shards)
            version = version.but(report=write_report(store, version, current, reviewed.figures))
            if commit_checked(scratch.lease, version, () if current is listed.rebuilt else current.files):
                others = {shard.path for shards in (current.shards, *new_shards.values()) for shard in shards}
                return version.number, written + sum(shard.path not in others for shard in version.shards)

        wait_for_turn()
        current = history.read_version(store, history.stored_numbers(store).last)
        if listed.rebuilt or not change.fits(base, current):
            break
        log.info("Another run published version %d first. Checking this run's change against it.", current.number)
        with open_review(store, change.onto(current), current) as review:
            if find_leaks(review):
                break
            reviewed = hold_to_gate(review)
    return None, written


def uncommitted(run: Run) -> Draft:
    """Return the draft of a validated run, with every file but the report, for the caller to commit."""
    with working(run) as scratch:
        base, planned = (
            scratch.read_json("listed", Listed).base(scratch.store, run),
            scratch.read_json("planned", Planned),
        )
        change, new_shards, _ = _store_parts(scratch, planned, base)
        return _assemble(scratch.store, change.onto(base), base, planned, planned, new_shards)


def _assemble(
    store: Store, draft: Draft, base: Version, reviewed: Reviewed, planned: Planned, new: dict[str, list[Shard]]
) -> Draft:
    packs = {pack.path: pack for pack in (*base.packs, *draft.packs) if pack.path not in reviewed.unused_packs}
    draft = with_merged_keys(store, with_shards(store, draft, base, planned.stale_blocks, new), base)
    return draft.but(packs=tuple(packs.values()), created=datetime.now(UTC))


def _store_parts(scratch: Scratch, planned: Planned, base: Version) -> tuple[Change, dict[str, list[Shard]], int]:
    """Store the opened parts. Return the change, each split's new shards, and how many of those were not reused."""
    draft, stored, made = planned.change, {}, set[str]()
    files, records = dict[str, DataFile](), defaultdict[tuple[str, str], int](int)
    earlier = {file.path: file for part in base.parts for file in part.held or ()}
    for part in filter(scratch.holds, draft.parts):
        rows = read_part(scratch.store, part)
        if validated := read_results(scratch, "validate", planned.sharding, part.id):
            results = validated.rows
            rows = with_rows(rows, np.asarray(results["row"]), results.select(LOCATION.names))
            files |= {file.path: file for file in validated.files}
            made.update(counts(results["block"].filter(equals(results["reused"], False))))
            for split in counts(results["split"]):
                for path, count in counts(results["block"].filter(equals(results["split"], split))).items():
                    records[split, path] += count
        if missing := (equals(rows["reason"], "") & equals(rows["length"], 0)).sum():
            raise DataError(f"{missing:,} accepted utterances are in no validated shard. Run again.")
        rows, held = hold_rejects(scratch.store, in_records(rows), base, earlier)
        # It keeps its id, and so its counts: no check reads where a record lies.
        stored[part.id] = write_part(scratch.store, rows, draft, held, part.id)
    shards = defaultdict(list)
    for (split, path), count in records.items():
        shards[split].append(Shard(**dict(files[path]), records=count))
    return draft.with_parts(stored), dict(shards), len(made)
