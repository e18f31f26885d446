"""The plan step: what concerns several parts. It fixes the vocabulary, applies the checks and lays out the shards."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from etl_lib.arrow import equals, same, texts, values_of, with_columns
from etl_lib.building.changes.redacting import without_redacted_pieces
from etl_lib.building.planning.change import Change
from etl_lib.building.planning.placement import NO_UNIT, assign_units
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import Scratch, working
from etl_lib.building.runtime.tasks import Tasks, write_tasks
from etl_lib.building.steps.compute import Progress
from etl_lib.building.steps.judge import read_judged
from etl_lib.building.steps.manifest import Listed
from etl_lib.building.steps.recognised import without_recognised
from etl_lib.building.steps.revising import revised
from etl_lib.catalog.version import Draft, Part, Version
from etl_lib.checks import gate
from etl_lib.checks.leaks import find_leaks
from etl_lib.checks.lists import marked_rows
from etl_lib.checks.rejects import judge_leaks
from etl_lib.checks.removals import too_many_replaced
from etl_lib.checks.review import Review, open_review
from etl_lib.checks.rules import Rules
from etl_lib.checks.tally import tally
from etl_lib.checks.warnings import find_warnings
from etl_lib.columns import flac_files, packs
from etl_lib.columns.flac import FLAC
from etl_lib.columns.index import accepted, addressed, read_part
from etl_lib.report.figures import Figures, gather
from etl_lib.report.page import stop
from etl_lib.schema.findings import Finding
from etl_lib.schema.rows import FINGERPRINT, NEAR_SECONDS
from etl_lib.text.tokenizers import learn

SPOT_CHECKS = 32

_SHARD_COLUMNS = [*packs.COLUMNS, *FINGERPRINT, "partition", "split", "text", "tokens", "samples_hash", "id_hash"]
_SHARD_COLUMNS += FLAC.outputs.names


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
        (progress := Progress(scratch, run, listed, base)).callable_next({})
        draft = without_recognised(scratch, run, listed, progress.draft, base, [task.recognised for task in judged])
        draft = _with_tokenizer(
            scratch, listed, draft, base, progress.characters.union(*(task.characters for task in judged))
        )

        with open_review(scratch.store, draft, base) as review:
            _settle_leaks(scratch, review)
            _apply_rules_on_findings(scratch, review, Rules(draft, listed.columns, listed.lapsing))
            replaced = [finding for losses in listed.losses for finding in too_many_replaced(review, losses)]
            reviewed = hold_to_gate(review, listed.damaged, replaced)
            stale = _stale_blocks(review, listed.damaged) if review.replaces or listed.rebuilt else {}
        holders = {part for parts in stale.values() for part in parts}
        closed = (part for part in review.draft.parts if part.id in holders and not scratch.holds(part))
        draft = revised(scratch, review.draft, closed, lambda _, rows: rows)

        rows = _shard_rows(scratch, draft, base, [block for block, parts in stale.items() if parts])
        sharding = write_tasks(scratch, "shard", rows, ["id_hash", "partition"], listed.request.units_per_task)
        planned = dict(reviewed) | {"change": Change.between(base, draft), "stale_blocks": stale.keys()}
        scratch.write_json("planned", Planned.model_validate(planned | {"sharding": sharding}))
    return run.but(function=None, tasks=sharding.sizes, extracted=run.extracted + sum(task.decoded for task in judged))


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
    figures = gather(review)
    review.keep_counts()
    return Reviewed(change=Change.between(review.base, review.draft), figures=figures, unused_packs=unused)


def _settle_leaks(scratch: Scratch, review: Review) -> None:
    misjudged = find_leaks(review)
    if parts := [part for part in review.draft.parts if part.id in misjudged]:
        draft = revised(scratch, review.draft, parts, lambda part, rows: judge_leaks(rows, misjudged[part.id]))
        review.set_draft(draft)


def _apply_rules_on_findings(scratch: Scratch, review: Review, rules: Rules) -> None:
    """The warnings are worked out once with the rows that such rules may reject, and then again without them."""
    if not rules.read_findings:
        return
    draft = review.draft
    tally(review)
    marked = marked_rows(review)

    def judged(part: Part, rows: pa.Table) -> pa.Table:
        findings = texts(marked.get(part.id, {}).get(row, "") for row in range(len(rows)))
        return rules.judge_findings(rows, draft.partitions[rows["partition"][0].as_py()].columns, findings)

    def changes(part: Part) -> bool:
        rows = read_part(scratch.store, part)
        return not same(rows, judged(part, rows), "reason", "warned").all()

    parts = [part for part in draft.parts if (scratch.holds(part) or part.id in marked) and changes(part)]
    review.set_draft(revised(scratch, draft, parts, judged))
    _settle_leaks(scratch, review)


def _with_tokenizer(scratch: Scratch, listed: Listed, draft: Draft, base: Version, characters: set[str]) -> Draft:
    text, known = draft.settings.text, draft.tokenizers.get(draft.tokenizer)
    if text.redact != base.settings.text.redact:
        draft = without_redacted_pieces(scratch.store, draft)
        known = draft.tokenizers.get(draft.tokenizer)
    if known or text.tokenizer == "characters":
        return draft.with_tokenizer(learn(text, known, characters, ()))

    # With no training text a tokenizer cannot be trained, and its complaint would hide the reason why.
    if not any(part.splits.get("train", (0, 0))[0] for part in draft.parts):
        with open_review(scratch.store, draft, base) as review:
            tally(review)
            if failures := gate.failures(review):
                raise stop(review, failures)
    parts = (accepted(read_part(scratch.store, part, ["reason", "split", "text"])) for part in draft.parts)
    training = (typed for rows in parts for typed in values_of(rows["text"].filter(equals(rows["split"], "train"))))
    draft = draft.with_tokenizer(learn(text, None, (), training))

    judge = listed.judge(scratch.store, draft, list(draft.functions))

    def judged(_: Part, rows: pa.Table) -> pa.Table:
        return judge.with_tokens(rows, draft.partitions[rows["partition"][0].as_py()].columns, draft)

    return revised(scratch, draft, draft.parts, judged)


def _stale_blocks(review: Review, damaged: frozenset[str]) -> dict[str, list[int]]:
    """Find the base's blocks that are damaged or hold an outdated record, each with the parts that have rows there."""
    query = "select block, count_if(stored), list(distinct part) from rows group by block"
    found = {block: (right, parts) for block, right, parts in review.sql(query)}
    return {
        block.name: parts
        for shard in review.base.shards
        for block in shard.blocks
        for right, parts in [found.get(block.name, (0, []))]
        if right != block.records or shard.path in damaged
    }


def _shard_rows(scratch: Scratch, draft: Draft, base: Version, stale: list[str]) -> Iterator[pa.Table]:
    """Yield the rows of the shards to write. `spot` marks the newly decoded ones that validation recomputes."""
    numbers, spots = count(), SPOT_CHECKS
    rewritten, opened = dict(zip(stale, numbers, strict=False)), list(filter(scratch.holds, draft.parts))
    for number, part in enumerate(opened):
        rows = read_part(scratch.store, part, [*_SHARD_COLUMNS, "reason", "block", "fresh", "cut_inputs"])
        unit, spot = assign_units(rows, draft, rewritten, numbers), np.zeros(len(rows), bool)
        is_near = equals(rows["cut_inputs"], "") | (np.asarray(rows["start"]) < NEAR_SECONDS)
        candidates = (equals(rows["fresh"], True) & (unit != NO_UNIT) & is_near).nonzero()[0]
        drawn = candidates[np.argsort(np.asarray(rows["id_hash"])[candidates] >> 8 & 0xFFFF, kind="stable")]
        spot[drawn[: -(-spots // (len(opened) - number))]] = True
        spots -= int(spot.sum())
        rows = with_columns(addressed(rows.select(_SHARD_COLUMNS), part), pa.table({"unit": unit, "spot": spot}))
        yield flac_files.located(rows.filter(unit != NO_UNIT), base)
