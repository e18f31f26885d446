"""The cut step: turn the source's long recordings into pieces. Each recording is a unit of work with a receipt.

The manifest step cuts whatever has no cuts yet. The DAG first spreads that work over its workers, and leaves receipts.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pydantic import BaseModel
from threadpoolctl import threadpool_limits

from etl_lib.arrow import digest, equals, with_columns
from etl_lib.building.changes.listing import Listing
from etl_lib.building.changes.survey import Survey, source_surveyor, survey
from etl_lib.building.cutting.learning import choose_listener
from etl_lib.building.cutting.pieces import Cutting
from etl_lib.building.cutting.recordings import RECORDING, Recordings
from etl_lib.building.runtime.request import Request
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import unpacking, working
from etl_lib.building.runtime.tasks import read_units, write_tasks
from etl_lib.catalog.files import read_file
from etl_lib.catalog.forgotten import Forgotten, nameless
from etl_lib.catalog.receipts import Finished, once
from etl_lib.catalog.version import Model
from etl_lib.columns.listening.stored import NAME, Listener
from etl_lib.columns.parts import with_keys
from etl_lib.columns.recognising import Recogniser
from etl_lib.listener.network import Network
from etl_lib.progress import track
from etl_lib.schema.rejects import Reason
from etl_lib.settings import DatasetSettings, SourceSettings
from etl_lib.storage import Store, open_store
from etl_lib.storage.archives import Archives
from etl_lib.threads import ordered_map


class Cutter(BaseModel, frozen=True):
    """This is all that a recording's cuts depend on, beside its rows."""

    partition: str
    source: SourceSettings
    settings: DatasetSettings
    listener: Listener | None
    forgotten: Forgotten

    def worker(self, store: Store, archives: Archives) -> Callable[[pa.Table], pa.Table]:
        """Return what gives a RECORDING's rows."""
        file, recogniser = self.listener and self.listener.file, Recogniser(self.forgotten)
        network = Network.from_bytes(read_file(store, file)) if file else None
        recipe = file, self.settings.text, self.settings.features.analysis, *recogniser.dependencies

        def work(recording: pa.Table) -> Finished:
            rows = Cutting(recording, self.source, self.settings, network, archives).rows()
            gone = self.forgotten.matches(rows, self.partition)
            gone[recogniser.recut(rows, self.settings, archives)] = True
            return Finished([], nameless(rows, gone | equals(rows["source_reason"], Reason.FORGOTTEN)))

        def lasts(finished: Finished) -> bool:
            return not equals(finished.rows["source_reason"], Reason.MISSING_AUDIO).any()

        def cut(recording: pa.Table) -> pa.Table:
            inputs = digest(recording.select(RECORDING.names).drop_columns("stored"), "cut", self.partition, *recipe)
            return once(store, inputs, partial(work, recording), lasts).rows

        return cut


def _cutter(store: Store, found: Survey, recordings: Recordings) -> Cutter:
    found.archives.unpack(rows["audio"][0].as_py() for rows in recordings.uncut_rows())
    return Cutter(
        partition=recordings.name,
        source=recordings.settings,
        settings=found.draft.settings,
        listener=choose_listener(store, found, recordings),
        forgotten=found.forgotten,
    )


def cut_listing(store: Store, found: Survey, listing: Listing, workers: int) -> dict[str, Model]:
    """Give the listing its pieces. Return the models that the draft should have from now on."""
    assert listing.recordings, "only a listing with recordings has any to cut"
    cutter = _cutter(store, found, recordings := listing.recordings)
    work = cutter.worker(store, found.archives)
    with threadpool_limits(1, "blas"), track("Cutting", len(recordings.uncut), "recordings") as advance:

        def counted(recording: pa.Table) -> pa.Table:
            rows = work(recording)
            advance(1)
            return rows

        listing.take_cuts(ordered_map(counted, recordings.to_cut(), workers))
    return {NAME: cutter.listener.as_model()} if cutter.listener else {}


def share_recordings(request: Request, run_id: str) -> Run:
    """Return a run whose tasks are those of `cut`. It trains a listener first, if the recordings need one."""
    with unpacking(store := open_store(request.dataset), run_id) as archives:
        return survey(store, source_surveyor(request), partial(_share, store, run_id), archives)


def _share(store: Store, run_id: str, found: Survey) -> Run:
    run = found.run(store, run_id)
    if not (found.listing and (recordings := found.listing.recordings) and recordings.uncut):
        return run
    with working(run) as scratch:
        scratch.write_json(
            "cutter", _cutter(store, replace(found, base=with_keys(store, found.base, found.damaged)), recordings)
        )
        units = (
            with_columns(rows, unit=pa.repeat(number, len(rows)), part=pa.repeat(0, len(rows)))
            for number, rows in enumerate(recordings.to_cut())
        )
        return run.but(tasks=write_tasks(scratch, "cut", units, (), units_per_task=1).sizes)


def cut(run: Run, task: int, workers: int) -> None:
    with working(run) as scratch, threadpool_limits(1, "blas"):
        work = scratch.read_json("cutter", Cutter).worker(scratch.store, scratch.archives)
        list(ordered_map(work, read_units(scratch, "cut", task), workers))
