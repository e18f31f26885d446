"""The manifest step: list the source, write its CSV, open the parts that differ, and plan what to decode."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pydantic import BaseModel

from etl_lib.building.changes.annotated import renewed_annotations
from etl_lib.building.changes.judging import Judge
from etl_lib.building.changes.listing import Listing
from etl_lib.building.changes.redacting import redacted
from etl_lib.building.changes.refresh import Refresh, refreshes
from etl_lib.building.changes.survey import Survey, Surveyor, source_surveyor, survey
from etl_lib.building.planning.carry import needs_decoding
from etl_lib.building.planning.change import Change
from etl_lib.building.planning.units import in_units
from etl_lib.building.runtime.request import BaseRequest, Request
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import Scratch, tidy, unpacking, working
from etl_lib.building.runtime.tasks import Tasks, write_tasks
from etl_lib.catalog import history
from etl_lib.catalog.files import DataFile, unique_name
from etl_lib.catalog.forgotten import Forgotten, mend_forgotten
from etl_lib.catalog.manifest import write_manifest
from etl_lib.catalog.version import Contents, Draft, Part, Partition, Version
from etl_lib.checks.gate import exclusion_failures
from etl_lib.checks.rejects import judge_audio
from etl_lib.checks.removals import Losses, shortfall
from etl_lib.checks.review import open_review
from etl_lib.checks.rules import Rules
from etl_lib.checks.tally import tally
from etl_lib.columns.index import addressed, read_part
from etl_lib.columns.parts import new_part_id, with_keys
from etl_lib.columns.registry import MAPPED_FUNCTIONS
from etl_lib.columns.user import PREFIX
from etl_lib.errors import DataError
from etl_lib.report.page import stop
from etl_lib.schema.findings import Finding
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.settings.exclude import ExcludeSettings
from etl_lib.spill import Spool
from etl_lib.storage import Store, open_store

log = logging.getLogger(__name__)


class Listed(BaseModel, frozen=True):
    """What this step leaves for the others. The change's opened parts are scratch files, with no keys or sums yet."""

    request: Request | BaseRequest
    change: Change
    damaged: frozenset[str]  # paths that a repair must replace
    rebuilt: Version | None  # the base as the run sees it, if that is not as it is stored
    extraction: Tasks
    losses: tuple[Losses, ...]  # of each partition that was there, and has been listed again
    columns: tuple[str, ...]  # the kept columns of the whole draft
    forgotten: Forgotten
    lapsing: ExcludeSettings

    def judge(self, store: Store, version: Contents, done: Sequence[str]) -> Judge:
        return Judge(store, version, self.columns, self.lapsing, done)

    def base(self, store: Store, run: Run) -> Version:
        return self.rebuilt or history.read_base(store, run.base)


def manifest(request: Request, run_id: str) -> Run:
    return start_run(open_store(request.dataset), source_surveyor(request), run_id)


def start_run(store: Store, surveyor: Surveyor, run_id: str) -> Run:
    with unpacking(store, run_id) as archives:
        run = survey(store, surveyor, partial(_start, store, run_id), archives)
    if run.idle and archives.has_written:
        tidy(store, run_id)
    return run


def _start(store: Store, run_id: str, found: Survey) -> Run:
    request, names = found.request, {"id": run_id, "attempt": f"{run_id}-{unique_name()[:8]}"}
    run = Run(dataset=store.root, partition=request.partition, base=found.base.number, idle=found.idle, **names)
    if not found.idle:
        store.check_commits()
    history.mend(store, found.known_numbers, thorough=request.repair)
    if request.repair and found.known_numbers.forgotten:
        mend_forgotten(store, max(found.known_numbers.forgotten), found.forgotten)
    if found.receipt:
        store.write(found.receipt)
    if found.idle == "no_data":
        log.info("There is no data at %s, so partition %s has nothing to add.", request.source, request.partition)
    elif found.idle:
        log.info("Nothing has changed since version %d.", found.base.number)
    if found.idle:
        return run
    with working(run) as scratch:
        if history.is_outdated(store, found.known_numbers):  # before the lease began; from now on it cannot be
            raise DataError(f"Version {run.base} has expired or been altered.")  # the survey starts again
        base = with_keys(store, found.base, found.damaged)
        draft, extraction, losses = _open_parts(scratch, replace(found, base=base), run_id)
        change, rebuilt = Change.between(base, draft), base if found.damaged or base is not found.base else None
        listed = Listed(
            request=request.without_code(),
            change=change,
            damaged=found.damaged,
            rebuilt=rebuilt,
            extraction=extraction,
            losses=losses,
            columns=draft.columns,
            lapsing=found.lapsing,
            forgotten=found.forgotten,
        )
        scratch.write_json("listed", listed)
    functions = tuple(name for name, function in MAPPED_FUNCTIONS.items() if function.runs_in(draft))
    called = (PREFIX + name for name in draft.functions if name in found.given)
    return run.but(tasks=extraction.sizes, functions=(*called, *functions))


def _open_parts(scratch: Scratch, found: Survey, run_id: str) -> tuple[Draft, Tasks, tuple[Losses, ...]]:
    store, refusals, losses, rules = scratch.store, list[Finding](), list[Losses](), dict(found.draft.split_rules)
    partitions = {name: found.base.partitions[name] for name in found.draft.partitions}
    with Spool() as pending:

        def keep(rows: Part | pa.Table) -> Part:
            if isinstance(rows, Part):
                return rows
            part = Part(id=new_part_id(), listed=len(rows), index=scratch.write_table(unique_name(), rows))
            if (chosen := needs_decoding(rows, found.draft)).any():
                pending.append(addressed(rows.select([*FINGERPRINT, "split", "id_hash"]), part).filter(chosen))
            return part

        for refresh in refreshes(store, found, rules):
            if parts := tuple(map(keep, refresh)):
                partitions[refresh.name] = _describe(store, refresh, parts, found)
                losses += filter(None, [refresh.losses])
            else:
                del partitions[refresh.name]
            refusals += refresh.refusals()
        draft = found.draft.but(commit=run_id, partitions=dict(sorted(partitions.items())), split_rules=rules)
        draft = draft.but(findings=(), expected={}, skipped=(), annotations=renewed_annotations(store, found))
        if refusals:
            discard_manifests(store, partitions.values(), found.base)
            raise _stop(scratch, draft, found, refusals)
        if any(partition.archives for partition in partitions.values()):
            found.archives.unpack(uri for rows in pending for uri in rows["audio"].to_pylist())
        order = ["split", "id_hash", "part", "row"]
        tasks = write_tasks(scratch, "extract", in_units(pending), order, found.request.units_per_task)
    if listing := found.listing:
        counts = f"{listing.listed:,}", listing.layout, f"{sum(tasks.sizes):,}"
        log.info("Listed %s utterances (%s); %s need decoding.", *counts)
    return draft, tasks, tuple(losses)


def discard_manifests(store: Store, partitions: Iterable[Partition], base: Version) -> None:
    """Delete the manifests that this run wrote for these partitions. They may name what it had yet to recognise."""
    for manifest in {new.manifest for new in partitions} - {old.manifest for old in base.partitions.values()}:
        store.delete(manifest.path)


def _describe(store: Store, refresh: Refresh, parts: tuple[Part, ...], found: Survey) -> Partition:
    known, listing = refresh.known, refresh.listing
    is_stale = known and (listing.contents != known.contents if listing else refresh.new_redactions)
    if known and known.manifest.path not in found.damaged and not is_stale:
        csv = known.manifest
    else:
        csv = _write_csv(store, refresh)
    described: dict[str, object] = dict(known) if known else {"rejected": 0}
    if listing:
        described |= {name: getattr(listing, name) for name in Partition.model_fields if hasattr(listing, name)}
    if known and refresh.losses:
        described["shortfall"] = shortfall(known, refresh.losses)
    return Partition.model_validate(described | {"manifest": csv, "parts": parts})


def _write_csv(store: Store, refresh: Refresh) -> DataFile:
    source = refresh.listing or refresh.known
    assert source, "a partition is either listed or stored"
    if isinstance(source, Listing):
        return write_manifest(store, source.columns, lambda _: source.parts)

    def read(columns: list[str]) -> Iterator[pa.Table]:
        return (redacted(rows, refresh.new_redactions) for rows in refresh.read(source.parts, columns))

    return write_manifest(store, source.columns, read)


def _stop(scratch: Scratch, draft: Draft, found: Survey, refusals: list[Finding]) -> DataError:
    """Report the verdicts that need no audio. One confirmation also lets excluded rows in, so it names those too."""
    exclusions, judged = Rules(draft, draft.columns, found.lapsing), {}
    for partition in draft.partitions.values():
        for part in filter(scratch.holds, partition.parts):
            rows = exclusions.foresee(judge_audio(read_part(scratch.store, part), draft.settings), partition.columns)
            judged[part.id] = scratch.write_part(rows, draft)
    with open_review(scratch.store, draft.with_parts(judged), found.base) as review:
        tally(review)
        return stop(review, [*refusals, *exclusion_failures(review)])
