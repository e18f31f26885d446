"""The shard step: turn packs and transcripts into TFRecord files."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from etl_lib.arrow import digest, with_columns
from etl_lib.audio.dynamics import finish_each
from etl_lib.building.planning.carry import record_recipe
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import working
from etl_lib.building.runtime.tasks import read_units
from etl_lib.building.steps.plan import Planned
from etl_lib.catalog.files import stream_file
from etl_lib.catalog.receipts import Finished, once
from etl_lib.catalog.version import Contents
from etl_lib.columns.flac_files import portions, read_flacs
from etl_lib.columns.keys import code_point_counts
from etl_lib.columns.packs import read_packed
from etl_lib.progress import track
from etl_lib.records import speech
from etl_lib.schema.rows import LOCATION
from etl_lib.storage import Bytes, Store
from etl_lib.text.tokenizers import load_tokenizer
from etl_lib.threads import ordered_map

# With the partition, or two partitions of one corpus would both claim the same shard.
_INPUTS = ["partition", "id", "split", "samples_hash", "text", "pack_crc32c", "flac_crc32c"]
_PIECE_BYTES = 2**20  # few enough to stay in the processor's cache from their encoding until they are written


def shard(run: Run, task: int, workers: int) -> None:
    with working(run) as scratch, track("Writing shards", run.tasks[task], "records") as advance:
        draft = scratch.read_json("planned", Planned).change

        def write(unit: pa.Table) -> Finished:
            written = write_shard(scratch.store, unit, draft)
            advance(len(unit))
            return written

        results = ordered_map(write, read_units(scratch, "shard", task), workers)
        scratch.write(f"shard-{task}-written.parquet", Finished.join(list(results)).to_bytes())


def write_shard(store: Store, unit: pa.Table, draft: Contents) -> Finished:
    """Write one unit's shard, unless an earlier run has left it. Return it, and where each record lies."""
    finished = once(store, shard_inputs(unit, draft), lambda: _write(store, unit, draft))
    return Finished(finished.files, with_columns(finished.rows, unit.select(["part", "row", "split"])))


def shard_inputs(unit: pa.Table, draft: Contents) -> str:
    return digest(unit.select(_INPUTS), *record_recipe(draft), _token_ids(unit, draft))


def _token_ids(unit: pa.Table, draft: Contents) -> object:
    """Return only the ids that the unit uses, so that its shard is kept when a rival run has taken other ids."""
    state = draft.tokenizer_state
    if state.model:
        return state
    ids = {text: token for token, text in enumerate(state.vocabulary)}
    return state.start_end, [ids[chr(point)] for point in code_point_counts(unit["text"]).nonzero()[0]]


def _write(store: Store, unit: pa.Table, draft: Contents) -> Finished:
    edges = [0]

    def pieces() -> Iterator[bytes]:
        chunks, start = list[Bytes](), 0
        for record in _records(store, unit, draft):
            chunks += (framed := speech.encode(record))
            edges.append(edges[-1] + sum(map(len, framed)))
            if edges[-1] - start >= _PIECE_BYTES:
                yield b"".join(chunks)
                chunks, start = [], edges[-1]
        yield b"".join(chunks)

    file = stream_file(store, "shards", ".tfrecord", pieces())
    return Finished([file], pa.table([[file.path] * len(unit), edges[:-1], np.diff(edges)], schema=LOCATION))


def _records(store: Store, unit: pa.Table, draft: Contents) -> Iterator[speech.SpeechRecord]:
    features, tokenizer = draft.settings.features, load_tokenizer(draft.tokenizer_state)
    feats: Iterable[np.ndarray] = [speech.NO_FEATURES] * len(unit)
    if draft.settings.shards.features:
        feats = finish_each(read_packed(store, unit, features.analysis.dim), features)
    stored = chain.from_iterable(read_flacs(store, rows) for rows in portions(unit))
    flacs: Iterable[Bytes] = stored if draft.settings.shards.has_audio else [b""] * len(unit)
    names, texts = unit["id"].to_pylist(), unit["text"].to_pylist()
    for name, text, feat, audio in zip(names, texts, feats, flacs, strict=True):
        yield speech.SpeechRecord(name, feat, tokenizer.encode(text) if text else np.zeros(0, np.int64), audio)
