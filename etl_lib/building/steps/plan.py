"""The plan step: what concerns several parts. It fixes the vocabulary, applies the checks and lays out the shards."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from etl_lib.arrow import equals, values_of, with_columns
from etl_lib.building.planning.carry import reopen
from etl_lib.building.planning.change import Change
from etl_lib.building.planning.placement import NO_UNIT, assign_units, unsettle
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import Scratch, working
from etl_lib.building.runtime.tasks import Tasks, addressed, read_results, write_tasks
from etl_lib.building.steps.judge import judged_draft, read_judged
from etl_lib.building.steps.learn import Learnt
from etl_lib.building.steps.manifest import Listed
from etl_lib.building.steps.recognised import without_recognised
from etl_lib.catalog.version import Part, Version
from etl_lib.checks import gate
from etl_lib.checks.leaks import find_leaks
from etl_lib.checks.rejects import judge_fits, judge_leaks, judge_tokens
from etl_lib.checks.removals import too_many_replaced
from etl_lib.checks.review import Review, open_review
from etl_lib.checks.tally import tally
from etl_lib.checks.warnings import find_warnings
from etl_lib.columns import flac as samples
from etl_lib.columns import packs
from etl_lib.columns.index import FLAC, accepted, read_part
from etl_lib.report.figures import Figures, gather
from etl_lib.report.page import stop
from etl_lib.schema.findings import Finding
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.text.tokenizers import learn

SPOT_CHECKS = 32

_SHARD_COLUMNS = [*packs.COLUMNS, *FINGERPRINT, "partition", "split", "text", "tokens", "samples_hash", "id_hash"]
_SHARD_COLUMNS += FLAC.names


class Reviewed(BaseModel, frozen=True):
    """A change that has passed the gate on one base, and what follows from it there."""

    change: Change
    figures: Figures
    unused_packs: frozenset[str]


class Planned(Reviewed, frozen=True):
    stale_blocks: frozenset[str]  # the base's that the new version is without
    sharding: Tasks


def plan(run: Run) -> Run:
    if run.idle:
        return run
    with working(run) as scratch:
        listed = scratch.read_json("listed", Listed)
        base, judged = listed.base(scratch.store, run), list(read_judged(scratch, listed))
        draft = judged_draft(listed, base, judged)
        draft = without_recognised(scratch, run, listed, draft, base, [task.recognised for task in judged])
        if run.listens:
            draft = _with_fits(scratch, draft, scratch.read_json("learnt", Learnt))
        draft = _with_tokenizer(scratch, listed, draft, base, {letter for each in judged for letter in each.characters})

        with open_review(scratch.store, draft, base) as review:
            _settle_leaks(scratch, review)
            replaced = [each for losses in listed.losses for each in too_many_replaced(review, listed.request, losses)]
            reviewed = hold_to_gate(review, listed.damaged, replaced)
            stale = _stale_blocks(review, listed.damaged) if review.replaces or listed.rebuilt else {}
        holders = {part for parts in stale.values() for part in parts}
        closed = (part for part in review.draft.parts if part.id in holders and not scratch.holds(part))
        draft = _revise(scratch, review.draft, closed, lambda _, rows: rows)

        rows = _shard_rows(scratch, draft, base, [block for block, parts in stale.items() if parts])
        sharding = write_tasks(scratch, "shard", rows, ["id_hash", "partition"], listed.request.units_per_task)
        planned = dict(reviewed) | {"change": Change.between(base, draft), "stale_blocks": stale.keys()}
        scratch.write_json("planned", Planned.model_validate(planned | {"sharding": sharding}))
    return run.but(tasks=sharding.sizes, extracted=run.extracted + sum(each.decoded for each in judged))


def hold_to_gate(review: Review, damaged: frozenset[str] = frozenset(), failed: Sequence[Finding] = ()) -> Reviewed:
    """Give the draft its figures and warnings. Raises DataError, and writes a report, if it may not be published."""
    tally(review)
    find_warnings(review)
    if failures := [*failed, *gate.failures(review)]:
        raise stop(review, failures)
    unused = frozenset[str]()
    if review.replaces or damaged:
        used = {pack for (pack,) in review.sql("select distinct pack from listed")}
        unused = frozenset(pack.path for pack in review.base.packs) - used
    return Reviewed(change=Change.between(review.base, review.draft), figures=gather(review), unused_packs=unused)


def _with_fits(scratch: Scratch, draft: Version, learnt: Learnt) -> Version:
    def judged(part: Part, rows: pa.Table) -> pa.Table:
        from etl_lib.columns.score import with_fits

        scores = read_results(scratch, "listen", learnt.scoring, part.id)
        if not (scores and learnt.listener):
            return rows
        return judge_fits(with_fits(rows, scores.rows, learnt.listener.level), draft.settings)

    heard = [part for part in draft.parts if part.id in learnt.scoring.of_part]
    return _revise(scratch, draft.but(listener=learnt.listener), heard, judged)


def _settle_leaks(scratch: Scratch, review: Review) -> None:
    misjudged = find_leaks(review)
    if parts := [part for part in review.draft.parts if part.id in misjudged]:
        draft = _revise(scratch, review.draft, parts, lambda part, rows: judge_leaks(rows, misjudged[part.id]))
        review.look_at(draft)


def _with_tokenizer(scratch: Scratch, listed: Listed, draft: Version, base: Version, characters: set[str]) -> Version:
    text, known = draft.settings.text, draft.tokenizers.get(draft.tokenizer)
    if known or text.tokenizer == "characters":
        return draft.but(tokenizers=draft.tokenizers | {draft.tokenizer: learn(text, known, characters, ())})

    # With no training text a tokenizer cannot be trained, and its complaint would hide the reason why.
    if not any(part.splits.get("train", (0, 0))[0] for part in draft.parts):
        with open_review(scratch.store, draft, base) as review:
            tally(review)
            if failures := gate.failures(review):
                raise stop(review, failures)
    parts = (accepted(read_part(scratch.store, part, ["reason", "split", "text"])) for part in draft.parts)
    texts = (each for rows in parts for each in values_of(rows["text"].filter(equals(rows["split"], "train"))))
    state = learn(text, None, (), texts)
    draft = draft.but(tokenizers=draft.tokenizers | {draft.tokenizer: state})

    def judged(_: Part, rows: pa.Table) -> pa.Table:
        return listed.judge_exclusions(judge_tokens(rows, draft.settings, state), draft, final=True)

    return _revise(scratch, draft, draft.parts, judged)


def _revise(
    scratch: Scratch, draft: Version, parts: Iterable[Part], revise: Callable[[Part, pa.Table], pa.Table]
) -> Version:
    """The draft with other rows in these parts. Those that were closed are opened."""
    revised = {}
    for part in parts:
        rows = read_part(scratch.store, part)
        if not scratch.holds(part):
            rows = with_columns(reopen(rows), pa.table({"fresh": np.zeros(len(rows), bool)}))
        revised[part.id] = scratch.write_part(unsettle(revise(part, rows)), draft)
    return draft.with_parts(revised)


def _stale_blocks(review: Review, damaged: frozenset[str]) -> dict[str, list[int]]:
    """The base's blocks that are damaged or hold an outdated record, each with the parts that have rows there."""
    query = "select block, count_if(stored), list(distinct part) from rows group by block"
    found = {block: (right, parts) for block, right, parts in review.sql(query)}
    return {
        block.name: parts
        for shard in review.base.shards
        for block in shard.blocks
        for right, parts in [found.get(block.name, (0, []))]
        if right != block.records or shard.path in damaged
    }


def _shard_rows(scratch: Scratch, draft: Version, base: Version, stale: list[str]) -> Iterator[pa.Table]:
    """The rows of the shards to write. `spot` marks the newly decoded ones that validation recomputes."""
    numbers, spots = count(), SPOT_CHECKS
    rewritten, opened = dict(zip(stale, numbers, strict=False)), list(filter(scratch.holds, draft.parts))
    for number, part in enumerate(opened):
        rows = read_part(scratch.store, part, [*_SHARD_COLUMNS, "reason", "block", "fresh"])
        unit, spot = assign_units(rows, draft, rewritten, numbers), np.zeros(len(rows), bool)
        candidates = (equals(rows["fresh"], True) & (unit != NO_UNIT)).nonzero()[0]
        drawn = candidates[np.argsort(np.asarray(rows["id_hash"])[candidates] >> 8 & 0xFFFF, kind="stable")]
        spot[drawn[: -(-spots // (len(opened) - number))]] = True
        spots -= int(spot.sum())
        rows = with_columns(addressed(rows.select(_SHARD_COLUMNS), part.id), pa.table({"unit": unit, "spot": spot}))
        yield samples.located(rows.filter(unit != NO_UNIT), base)
