"""The judge step: give each opened part its decoded audio, its text and its verdicts. No part needs another."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from etl_lib.arrow import counts, equals, with_columns
from etl_lib.building.changes.judging import Judge
from etl_lib.building.planning.carry import with_arrivals, without_stale
from etl_lib.building.planning.placement import fill
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import Scratch, working
from etl_lib.building.runtime.tasks import MAX_TASKS, read_results
from etl_lib.building.steps.manifest import Listed
from etl_lib.building.steps.recognised import Recognised
from etl_lib.catalog.cutting import PART_ROWS
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.version import Draft, Part, Version
from etl_lib.checks.exclusions import is_named
from etl_lib.columns.flac import FLAC
from etl_lib.columns.index import read_part
from etl_lib.columns.registry import AUDIO_FUNCTIONS
from etl_lib.progress import track


class Judged(BaseModel):
    parts: dict[int, Part] = {}  # by the id that each had when it was opened
    characters: set[str] = set()  # those that the vocabulary lacks
    packs: list[DataFile] = []
    receipts: set[str] = set()  # of the extracted units, for a failed check to void
    staged: set[str] = set()  # the files that hold their FLACs until they are published
    decoded: int = 0
    recognised: Recognised = Recognised()


def share_parts(run: Run) -> Run:
    """Return the run, with this step's tasks in the place of extract's."""
    if run.idle:
        return run
    with working(run) as scratch:
        shares = _shares(scratch, scratch.read_json("listed", Listed))
    return run.but(tasks=tuple(sum(part.listed for part in share) for share in shares))


def judge(run: Run, task: int, workers: int) -> None:
    with working(run) as scratch, track("Judging", run.tasks[task], "utterances") as advance:
        listed, judged = scratch.read_json("listed", Listed), Judged()
        by = listed.judge(scratch.store, listed.change, done=())
        for part in _shares(scratch, listed)[task]:
            _judge_part(scratch, listed, part, judged, by)
            advance(part.listed)
        scratch.write_json(f"judged-{task}", judged)


def read_judged(scratch: Scratch, listed: Listed) -> Iterator[Judged]:
    return (scratch.read_json(f"judged-{task}", Judged) for task in range(len(_shares(scratch, listed))))


def judged_draft(scratch: Scratch, listed: Listed, base: Version) -> Draft:
    tasks = list(read_judged(scratch, listed))
    draft = listed.change.onto(base).with_parts({old: part for task in tasks for old, part in task.parts.items()})
    return draft.but(packs=tuple(pack for task in tasks for pack in task.packs))


def extraction_receipts(scratch: Scratch) -> Iterator[str]:
    for judged in read_judged(scratch, scratch.read_json("listed", Listed)):
        yield from judged.receipts


def _shares(scratch: Scratch, listed: Listed) -> list[list[Part]]:
    parts = list(filter(scratch.holds, listed.change.parts))
    sizes = np.array([part.listed for part in parts])
    # No share but the last is under half of this, which keeps their number within the limit.
    return [parts[share] for share in fill(sizes, max(PART_ROWS, 2 * sizes.sum() / (MAX_TASKS - 1)))]


def _judge_part(scratch: Scratch, listed: Listed, part: Part, judged: Judged, by: Judge) -> None:
    rows = judged.recognised.take_out(_with_audio_results(scratch, listed, part, judged), listed.forgotten, scratch)
    rows = by.judge(rows, listed.change.partitions[rows["partition"][0].as_py()])
    judged.parts[part.id] = scratch.write_part(rows, listed.change)
    judged.characters |= by.characters


def _with_audio_results(scratch: Scratch, listed: Listed, part: Part, judged: Judged) -> pa.Table:
    """Read an opened part, and merge in what the extract step has computed. `fresh` marks the rows that it decoded."""
    rows, fresh = read_part(scratch.store, part), np.zeros(part.listed, bool)
    extracted = read_results(scratch, "extract", listed.extraction, part.id)
    for function in AUDIO_FUNCTIONS:
        rows = without_stale(rows, function)
        rows = function.merge(rows, extracted.rows, listed.change) if extracted else rows
    if extracted:
        results = extracted.rows
        fresh[np.asarray(results["row"])] = True
        judged.packs += extracted.files
        judged.receipts.update(counts(results["receipt"]))
        judged.staged.update(filter(None, counts(results["flac_file"])))
        judged.decoded += int((equals(results["audio_reason"], "") & equals(results["reused"], False)).sum())
    # Nothing is kept of the sound of an utterance that a setting excludes. The command keeps it, for `--undo`.
    rows = FLAC.cleared(rows, is_named(rows, listed.change.settings))
    return with_columns(with_arrivals(rows, listed.change.number), pa.table({"fresh": fresh}))
