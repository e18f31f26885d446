"""The extract step: decode the utterances that lack the results of some function of the audio, and compute those."""

from etl_lib.arrow import digest, equals
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import working
from etl_lib.building.runtime.tasks import run_units, write_results
from etl_lib.building.steps.manifest import Listed
from etl_lib.catalog.receipts import Finished
from etl_lib.columns.decoding import decode_rows
from etl_lib.columns.recognising import Recogniser
from etl_lib.columns.registry import AUDIO_FUNCTIONS
from etl_lib.progress import track
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import FINGERPRINT


def extract(run: Run, task: int, workers: int) -> None:
    with working(run) as scratch, track("Extracting", run.tasks[task], "utterances") as advance:
        store, listed = scratch.store, scratch.read_json("listed", Listed)
        change, recogniser = listed.change, Recogniser(listed.forgotten)
        recipes = [(function.name, function.recipe(change)) for function in AUDIO_FUNCTIONS]
        settings = change.settings
        dependencies = recipes, settings.checks.max_seconds, settings.shards.features, *recogniser.dependencies
        finished = run_units(
            scratch,
            "extract",
            task,
            inputs=lambda unit: digest(unit.select(FINGERPRINT), *dependencies),
            work=lambda unit: decode_rows(store, unit, change, scratch.archives, recogniser),
            # A unit starts and ends by waiting for remote storage. One thread more keeps the cores busy meanwhile.
            threads=workers + (store.parallel_requests > 1),
            advance=advance,
            lasts=lambda result: not equals(result.rows["audio_reason"], Reason.MISSING_AUDIO).any(),
        )
        write_results(scratch, "extract", task, Finished.join(finished), "pack")
