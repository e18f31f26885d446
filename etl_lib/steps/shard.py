"""The shard step: turn packs and transcripts into TFRecord files."""

import numpy as np
import pyarrow as pa

from etl_lib.audio.dynamics import finish
from etl_lib.catalog.columns import with_columns
from etl_lib.catalog.files import write_file
from etl_lib.catalog.index import PLACE
from etl_lib.catalog.version import Version
from etl_lib.progress import track
from etl_lib.records import speech
from etl_lib.steps.packs import read_static
from etl_lib.steps.placement import record_recipe, record_sizes
from etl_lib.steps.receipts import digest, once
from etl_lib.steps.run import Finished, Run, working
from etl_lib.storage import Store
from etl_lib.text.tokenizers import load_tokenizer
from etl_lib.threads import ordered_map


def shard(run: Run, task: int, workers: int) -> None:
    with working(run) as workspace, track("Writing shards", run.tasks[task], "records") as advance:
        store, draft = workspace.store, workspace.read_plan("planned").draft
        recipe = (*record_recipe(draft), draft.tokenizer_state)

        def write_once(unit: pa.Table) -> Finished:
            # With the partition, or two partitions of one corpus would both claim the same shard.
            inputs = digest(unit.select(["partition", "id", "split", "samples_hash", "text", "pack_crc32c"]), *recipe)
            finished = once(store, inputs, lambda: _write_shard(store, unit, draft))
            advance(len(unit))
            return Finished(finished.files, with_columns(finished.rows, unit.select(["row", "split"])))

        results = ordered_map(write_once, workspace.read_units("shard", task), workers)
        workspace.write_result("shard", task, Finished.join(list(results)))


def _write_shard(store: Store, unit: pa.Table, draft: Version) -> Finished:
    features, tokenizer = draft.settings.features, load_tokenizer(draft.tokenizer_state)
    statics = read_static(store, unit, features.analysis.dim)
    # NumPy asks for huge pages, and only those written to are used. A growing bytearray took longer than the encoding.
    content, end, edges = np.empty(2 * int(record_sizes(unit, draft).sum()), np.uint8).data, 0, [0]
    for name, text, static in zip(unit["id"].to_pylist(), unit["text"].to_pylist(), statics, strict=True):
        for chunk in speech.encode(speech.SpeechRecord(name, finish(static, features), tokenizer.encode(text))):
            content[end : (end := end + len(chunk))] = chunk
        edges.append(end)
    del statics  # a third of the shard's size, freed before the upload
    file = write_file(store, "shards", ".tfrecord", content[:end])
    return Finished([file], pa.table([[file.path] * len(unit), edges[:-1], np.diff(edges)], schema=PLACE))
