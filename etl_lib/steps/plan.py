"""The plan step, between extract and shard: judge every utterance, hold the result to the gate, lay out the shards."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.catalog import history
from etl_lib.catalog.columns import counts, equals, with_columns, with_rows
from etl_lib.catalog.index import AUDIO
from etl_lib.catalog.version import Version
from etl_lib.report.findings import find_warnings
from etl_lib.steps import gate, packs
from etl_lib.steps.placement import NO_UNIT, place
from etl_lib.steps.refresh import FINGERPRINT
from etl_lib.steps.run import Finished, Run, working
from etl_lib.steps.survey import base_index
from etl_lib.steps.tally import tally
from etl_lib.steps.verdicts import judge, screen
from etl_lib.storage import Store
from etl_lib.text.tokenizers import tokenizer_key

SPOT_CHECKS = 32

_SHARD_COLUMNS = [
    *packs.COLUMNS,
    *FINGERPRINT,
    *("partition", "split", "text", "tokens", "samples_hash", "id_hash", "unit"),
]


def plan(run: Run) -> Run:
    if run.idle:
        return run
    with working(run) as workspace:
        store, listed = workspace.store, workspace.read_plan("listed")
        base = history.read_base(store, run.base)
        before, index, draft = base_index(store, base, listed.damaged), workspace.read_table("listed"), listed.draft
        fresh, decoded, receipts = np.zeros(len(index), bool), 0, ()
        if run.tasks:
            extracted = Finished.join([workspace.read_result("extract", task) for task in range(len(run.tasks))])
            rows, places = extracted.rows, np.asarray(extracted.rows["row"])
            index, fresh[places] = with_rows(index, places, rows.select(AUDIO.names)), True
            draft = draft.model_copy(update={"packs": (*draft.packs, *extracted.files)})
            decoded = int((equals(rows["fault"], "") & equals(rows["reused"], False)).sum())
            receipts = tuple(pc.unique(rows["receipt"]).to_pylist())

        index = screen(index, draft.settings)
        # With no training text a tokenizer cannot be trained, and its complaint would hide the reason why.
        if not (equals(index["split"], "train") & equals(index["reason"], "")).any():
            _hold_to_gate(store, tally(draft, index, before), index)
        index, draft = _judge(index, draft)
        draft = tally(draft, index, before)
        draft = draft.model_copy(update={"findings": tuple(find_warnings(draft, index, base, before))})
        _hold_to_gate(store, draft, index)

        index = place(index, before, draft, base, listed.damaged)
        workspace.write_plan("planned", listed.model_copy(update={"draft": draft, "receipts": receipts}), index)
        tasks = workspace.write_tasks("shard", _shard_rows(index, fresh), listed.request.units_per_task)
        return run.model_copy(update={"tasks": tasks, "extracted": run.extracted + decoded})


def _hold_to_gate(store: Store, draft: Version, index: pa.Table) -> None:
    if failures := gate.failures(draft, index):
        raise gate.stop(store, draft, index, failures)


def _judge(index: pa.Table, draft: Version) -> tuple[pa.Table, Version]:
    index, state = judge(index, draft)
    key, used = tokenizer_key(draft.settings.text), counts(index["pack"])
    # A file that vanished after the listing may come back as it was: its partition must not pass for unchanged then.
    unsettled = counts(index["partition"].filter(equals(index["fault"], "missing_audio")))
    partitions = {
        name: partition.model_copy(update={"digest": ""}) if name in unsettled else partition
        for name, partition in draft.partitions.items()
    }
    needed = {pack.path: pack for pack in draft.packs if pack.path in used}
    tokenizers = {"tokenizer": key, "tokenizers": draft.tokenizers | {key: state}}
    return index, draft.model_copy(update=tokenizers | {"partitions": partitions, "packs": tuple(needed.values())})


def _shard_rows(index: pa.Table, fresh: np.ndarray) -> pa.Table:
    """The rows of the shards to write, in order. `spot` marks the newly decoded ones that validation recomputes."""
    unit, id_hash = np.asarray(index["unit"]), np.asarray(index["id_hash"])
    candidates = (fresh & (unit != NO_UNIT)).nonzero()[0]
    spot = np.zeros(len(index), bool)
    spot[candidates[np.argsort(id_hash[candidates] >> 8 & 0xFFFF, kind="stable")[:SPOT_CHECKS]]] = True
    rows = with_columns(index.select(_SHARD_COLUMNS), pa.table({"row": np.arange(len(index)), "spot": spot}))
    return rows.filter(unit != NO_UNIT).sort_by([("unit", "ascending"), ("id_hash", "ascending")])
