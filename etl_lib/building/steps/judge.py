"""The judge step: give each opened part its decoded audio, its text and its verdicts. No part needs another."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from etl_lib.arrow import counts, equals, values_of, with_columns, with_rows
from etl_lib.building.planning.carry import with_arrivals, with_flacs, without_stale_scores
from etl_lib.building.planning.placement import fill, unsettle
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import Scratch, working
from etl_lib.building.runtime.tasks import MAX_TASKS, read_results
from etl_lib.building.steps.manifest import Listed
from etl_lib.building.steps.recognised import Recognised
from etl_lib.catalog.cutting import PART_ROWS
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.version import Part, Version
from etl_lib.checks.rejects import judge_fits, judge_tokens, screen
from etl_lib.columns.index import AUDIO, read_part
from etl_lib.columns.text import needs_words
from etl_lib.progress import track
from etl_lib.text.tokenizers import learn


class Judged(BaseModel):
    parts: dict[int, Part] = {}  # by the id that each had when it was opened
    characters: set[str] = set()  # those that the vocabulary lacks
    packs: list[DataFile] = []
    receipts: set[str] = set()  # of the extracted units, for a failed check to void
    staged: set[str] = set()  # the files that hold their FLACs until they are published
    decoded: int = 0
    recognised: Recognised = Recognised()


def share_parts(run: Run) -> Run:
    """The run, with this step's tasks in the place of extract's."""
    if run.idle:
        return run
    with working(run) as scratch:
        shares = _shares(scratch, scratch.read_json("listed", Listed))
    return run.but(tasks=tuple(sum(part.listed for part in share) for share in shares))


def judge(run: Run, task: int, workers: int) -> None:
    with working(run) as scratch, track("Judging", run.tasks[task], "utterances") as advance:
        listed, judged = scratch.read_json("listed", Listed), Judged()
        for part in _shares(scratch, listed)[task]:
            _judge_part(scratch, listed, part, judged)
            advance(part.listed)
        scratch.write_json(f"judged-{task}", judged)


def read_judged(scratch: Scratch, listed: Listed) -> Iterator[Judged]:
    return (scratch.read_json(f"judged-{task}", Judged) for task in range(len(_shares(scratch, listed))))


def judged_draft(listed: Listed, base: Version, judged: list[Judged]) -> Version:
    draft = listed.change.onto(base).with_parts({old: part for each in judged for old, part in each.parts.items()})
    return draft.but(packs=tuple(pack for each in judged for pack in each.packs))


def extraction_receipts(scratch: Scratch) -> Iterator[str]:
    for judged in read_judged(scratch, scratch.read_json("listed", Listed)):
        yield from judged.receipts


def _shares(scratch: Scratch, listed: Listed) -> list[list[Part]]:
    parts = list(filter(scratch.holds, listed.change.draft.parts))
    sizes = np.array([part.listed for part in parts])
    # No share but the last is under half of this, which keeps their number within the limit.
    return [parts[share] for share in fill(sizes, max(PART_ROWS, 2 * sizes.sum() / (MAX_TASKS - 1)))]


def _judge_part(scratch: Scratch, listed: Listed, part: Part, judged: Judged) -> None:
    draft, rows, fresh = listed.change.draft, read_part(scratch.store, part), np.zeros(part.listed, bool)
    if extracted := read_results(scratch, "extract", listed.extraction, part.id):
        results, positions = extracted.rows, np.asarray(extracted.rows["row"])
        rows, fresh[positions] = with_rows(rows, positions, results.select(AUDIO.names)), True
        judged.packs += extracted.files
        judged.receipts.update(counts(results["receipt"]))
        judged.staged.update(filter(None, counts(results["flac_file"])))
        judged.decoded += int((equals(results["audio_reason"], "") & equals(results["reused"], False)).sum())
    rows = with_flacs(with_arrivals(rows, draft.number), extracted.rows if extracted else None, draft.settings)
    rows = judged.recognised.take_out(with_columns(rows, pa.table({"fresh": fresh})), listed.forgotten, scratch)
    rows = without_stale_scores(screen(rows, draft.settings))
    rows = judge_fits(listed.judge_exclusions(rows, draft, final=False), draft.settings)
    # New characters can have any ids for now, since only tokens are counted. Subwords are learnt from all parts.
    text, known = draft.settings.text, draft.tokenizers.get(draft.tokenizer)
    if known or text.tokenizer == "characters":
        tokenizer = learn(text, known, values_of(rows["text"].filter(needs_words(rows))), ())
        judged.characters.update(set(tokenizer.vocabulary) - set(learn(text, known, (), ()).vocabulary))
        rows = listed.judge_exclusions(judge_tokens(rows, draft.settings, tokenizer), draft, final=True)
    judged.parts[part.id] = scratch.write_part(unsettle(rows), draft)
