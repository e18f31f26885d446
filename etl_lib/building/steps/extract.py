"""The extract step: decode the utterances that have no features yet, and pack their static coefficients."""

import pyarrow as pa

from etl_lib.arrow import digest, equals, with_columns
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import working
from etl_lib.building.runtime.tasks import read_units, write_results
from etl_lib.building.steps.manifest import Listed
from etl_lib.catalog.receipts import Finished, once
from etl_lib.columns.decoding import decode_rows
from etl_lib.columns.function import DECODING, ENCODING
from etl_lib.columns.recognising import Recogniser
from etl_lib.progress import track
from etl_lib.threads import ordered_map


def extract(run: Run, task: int, workers: int) -> None:
    with working(run) as scratch, track("Extracting", run.tasks[task], "utterances") as advance:
        store, listed = scratch.store, scratch.read_json("listed", Listed)
        draft, recogniser = listed.change.draft, Recogniser(listed.forgotten)
        grounds = *DECODING.key(draft), *ENCODING.key(draft), draft.settings.checks.max_seconds, *recogniser.grounds

        def extract_once(unit: pa.Table) -> Finished:
            finished = once(
                store,
                digest(unit.select(DECODING.inputs), *grounds),
                lambda: decode_rows(store, unit, draft.settings, scratch.archives, recogniser),
                lasts=lambda result: not equals(result.rows["audio_reason"], "missing_audio").any(),
            )
            advance(len(unit))
            return Finished(finished.files, with_columns(finished.rows, unit.select(["part", "row"])))

        # A unit starts and ends by waiting for remote storage. One thread more keeps the cores busy meanwhile.
        threads = workers + (store.parallel_requests > 1)
        results = ordered_map(extract_once, read_units(scratch, "extract", task), threads)
        write_results(scratch, "extract", task, Finished.join(list(results)), "pack")
