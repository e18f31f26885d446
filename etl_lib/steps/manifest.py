"""The manifest step: list the source, write its CSV, and plan what to decode. It reads no audio."""

import logging

import pyarrow as pa

from etl_lib.catalog import history
from etl_lib.catalog.columns import equals
from etl_lib.catalog.files import DataFile, unique_name, write_file
from etl_lib.catalog.version import Partition, Version
from etl_lib.corpora.corpus import ROWS
from etl_lib.steps import gate
from etl_lib.steps.listing import Listing
from etl_lib.steps.refresh import extraction_units
from etl_lib.steps.request import Request
from etl_lib.steps.run import Plan, Run, Workspace, working
from etl_lib.steps.survey import Survey, refreshed_index, split_rules, survey
from etl_lib.steps.tally import tally
from etl_lib.steps.verdicts import judge_audio
from etl_lib.storage import Store, open_store
from etl_lib.text.cells import to_csv

log = logging.getLogger(__name__)


def manifest(request: Request, commit: str) -> Run:
    store = open_store(request.dataset)
    while True:
        found = survey(store, request)
        history.mend(store, found.traces, thorough=request.repair)
        names = {"id": f"{commit}-{unique_name()[:8]}", "commit": commit, "partition": request.partition}
        run = Run(dataset=store.root, base=found.base.number, idle=found.idle, **names)
        for receipt in filter(None, (listing.receipt for listing in found.listings.values())):
            store.write(receipt)
        if found.idle == "no_data":
            log.info("There is no data at %s, so partition %s has nothing to add.", request.source, request.partition)
        elif found.idle:
            log.info("Nothing has changed since version %d.", found.base.number)
        if found.idle:
            return run
        with working(run) as workspace:
            # The lease protects the base's files only if it was still current when the lease began.
            if history.latest_number(store) <= found.traces.last:
                return run.model_copy(update={"tasks": _plan_extraction(workspace, found, commit)})
        workspace.lease.release()


def _plan_extraction(workspace: Workspace, found: Survey, commit: str) -> tuple[int, ...]:
    store, request, index = workspace.store, found.request, refreshed_index(found)
    draft = _draft(store, found, index, commit)
    if removals := gate.removals(found):
        judged = judge_audio(index, found.settings)
        raise gate.stop(store, tally(draft, judged, found.before), judged, removals)

    rows = extraction_units(index, found.settings)
    listing = found.listings.get(request.partition)
    if listing:
        listed = f"{len(listing.rows):,}"
        log.info("Listed %s utterances (%s); %s need decoding.", listed, listing.corpus.layout, f"{len(rows):,}")
    workspace.write_plan("listed", Plan(request=request, draft=draft, damaged=found.damaged), index)
    return workspace.write_tasks("extract", rows, request.units_per_task)


def _draft(store: Store, found: Survey, index: pa.Table, commit: str) -> Version:
    partitions = {name: each for name, each in found.base.partitions.items() if name not in found.listings}
    for name, partition in partitions.items():
        if partition.manifest.path in found.damaged:
            rows = index.filter(equals(index["partition"], name))
            partitions[name] = partition.model_copy(update={"manifest": _write_csv(store, rows)})
    partitions |= {name: _describe(store, each) for name, each in found.listings.items() if len(each.rows)}
    return found.base.next(
        found.traces.last + 1,
        commit,
        f"{'repair' if found.damaged else 'build'} {found.request.partition}",
        settings=found.settings,
        partitions=dict(sorted(partitions.items())),
        split_rules=split_rules(found),
        findings=(),
    )


def _describe(store: Store, listing: Listing) -> Partition:
    corpus = listing.corpus
    return Partition(
        source=listing.source,
        root=corpus.root,
        layout=corpus.layout,
        language=corpus.language,
        dated=listing.dated,
        own_splits=not equals(listing.rows["own_split"], "").any(),
        settings=listing.settings,
        manifest=_write_csv(store, listing.rows),
        digest=listing.digest,
        listed=len(listing.rows),
        rejected=0,
    )


def _write_csv(store: Store, rows: pa.Table) -> DataFile:
    table = rows.select(ROWS.names).rename_columns({"raw_text": "text", "own_split": "split"})
    return write_file(store, "manifests", ".csv", to_csv(table))
