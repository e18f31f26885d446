"""The listen step: score how well each new transcript fits its audio. The plan step gives the verdicts."""

import pyarrow as pa
from threadpoolctl import threadpool_limits

from etl_lib.arrow import digest, with_columns
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import working
from etl_lib.building.runtime.tasks import read_units, write_results
from etl_lib.building.steps.learn import Learnt
from etl_lib.building.steps.manifest import Listed
from etl_lib.catalog.files import read_file
from etl_lib.catalog.receipts import Finished, once
from etl_lib.columns.score import INPUTS, read_utterances, score_all
from etl_lib.listener.network import Network
from etl_lib.progress import track
from etl_lib.threads import ordered_map


def listen(run: Run, task: int, workers: int) -> None:
    with working(run) as scratch, track("Listening", run.tasks[task], "utterances") as advance:
        store, listener = scratch.store, scratch.read_json("learnt", Learnt).listener
        assert listener, "there are tasks only with a listener"
        assert listener.file, "that can hear"
        network, name = Network.from_bytes(read_file(store, listener.file)), listener.file.path
        analysis = scratch.read_json("listed", Listed).change.draft.settings.features.analysis

        def listen_once(unit: pa.Table) -> Finished:
            finished = once(
                store,
                digest(unit.select(INPUTS), name),
                lambda: Finished([], score_all(network, read_utterances(store, unit, analysis))),
            )
            advance(len(unit))
            return Finished([], with_columns(finished.rows, unit.select(["part", "row"])))

        with threadpool_limits(1, "blas"):  # its threads would fight the workers for the cores
            results = list(ordered_map(listen_once, read_units(scratch, "listen", task), workers))
        write_results(scratch, "listen", task, Finished.join(results), "receipt")
