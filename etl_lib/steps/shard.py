"""The shard step: turn packs and transcripts into TFRecord files."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import pyarrow as pa

from etl_lib.audio.dynamics import finish
from etl_lib.catalog.columns import digest, with_columns
from etl_lib.catalog.files import write_file
from etl_lib.catalog.index import LOCATION
from etl_lib.catalog.keys import code_point_counts
from etl_lib.catalog.version import Version
from etl_lib.derived.packs import read_static
from etl_lib.derived.samples import portions, read_flacs
from etl_lib.planning.carry import record_recipe
from etl_lib.planning.placement import record_sizes
from etl_lib.progress import track
from etl_lib.records import speech
from etl_lib.runtime.receipts import Finished, once
from etl_lib.runtime.run import Run
from etl_lib.runtime.scratch import working
from etl_lib.runtime.tasks import read_units
from etl_lib.steps.plan import Planned
from etl_lib.storage import Bytes, Store
from etl_lib.text.tokenizers import load_tokenizer
from etl_lib.threads import ordered_map

# With the partition, or two partitions of one corpus would both claim the same shard.
_INPUTS = ["partition", "id", "split", "samples_hash", "text", "pack_crc32c", "flac_crc32c"]


def shard(run: Run, task: int, workers: int) -> None:
    with working(run) as scratch, track("Writing shards", run.tasks[task], "records") as advance:
        store, draft = scratch.store, scratch.read_json("planned", Planned).change.draft

        def write_once(unit: pa.Table) -> Finished:
            inputs = digest(unit.select(_INPUTS), *record_recipe(draft), _token_ids(unit, draft))
            finished = once(store, inputs, lambda: _write_shard(store, unit, draft))
            advance(len(unit))
            return Finished(finished.files, with_columns(finished.rows, unit.select(["part", "row", "split"])))

        results = ordered_map(write_once, read_units(scratch, "shard", task), workers)
        scratch.write(f"shard-{task}-written.parquet", Finished.join(list(results)).to_bytes())


def _token_ids(unit: pa.Table, draft: Version) -> object:
    """Only those that the unit uses, so that its shard is kept when a rival run has taken the ids of others."""
    state = draft.tokenizer_state
    if state.model:
        return state
    ids = {text: token for token, text in enumerate(state.vocabulary)}
    return state.start_end, [ids[chr(point)] for point in code_point_counts(unit["text"]).nonzero()[0]]


def _write_shard(store: Store, unit: pa.Table, draft: Version) -> Finished:
    features, tokenizer = draft.settings.features, load_tokenizer(draft.tokenizer_state)
    statics = read_static(store, unit, features.analysis.dim)
    stored = chain.from_iterable(read_flacs(store, rows) for rows in portions(unit))
    flacs: Iterable[Bytes] = stored if draft.settings.shards.audio else [b""] * len(unit)
    # NumPy asks for huge pages, and only those written to are used. A growing bytearray took longer than the encoding.
    content, end, edges = np.empty(2 * int(record_sizes(unit, draft).sum()), np.uint8).data, 0, [0]
    names, texts = unit["id"].to_pylist(), unit["text"].to_pylist()
    for name, text, static, audio in zip(names, texts, statics, flacs, strict=True):
        for chunk in speech.encode(speech.SpeechRecord(name, finish(static, features), tokenizer.encode(text), audio)):
            content[end : (end := end + len(chunk))] = chunk
        edges.append(end)
    del statics  # a third of the shard's size, freed before the upload
    file = write_file(store, "shards", ".tfrecord", content[:end])
    return Finished([file], pa.table([[file.path] * len(unit), edges[:-1], np.diff(edges)], schema=LOCATION))
