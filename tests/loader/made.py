"""Datasets written straight through the catalog, so that a test can choose every length and have thousands."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import blank, with_columns
from etl_lib.catalog.files import write_file
from etl_lib.catalog.history import commit
from etl_lib.catalog.leases import live_leases
from etl_lib.catalog.parquet import to_parquet
from etl_lib.catalog.version import Part, Partition, Shard, Split, Version
from etl_lib.columns.index import INDEX
from etl_lib.records import speech
from etl_lib.schema.rows import UNLABELLED
from etl_lib.settings import DatasetSettings, SourceSettings
from etl_lib.storage import open_store
from etl_lib.text.state import TokenizerState

VOCABULARY = ("", *"abcdefghijklmnopqrstuvwxyz '")


def held(uri):
    """The version of each live lease of a loader or a job."""
    return [terms.version for terms in live_leases(open_store(uri), "train").values()]


def make_record(name, frames, frame_shape=(2, 3)):
    random = np.random.default_rng(list(name.encode()))
    feat = random.standard_normal((frames, *frame_shape), np.float32)
    tokens = 0 if name.startswith(UNLABELLED) else frames // 8 + 1
    return speech.SpeechRecord(name, feat, random.integers(1, len(VOCABULARY), tokens))


def partition(store, rows):
    file = write_file(store, "index", ".parquet", to_parquet(rows))
    part = Part(id=0, digest="", listed=len(rows), index=file, splits=dict.fromkeys(rows["split"].to_pylist(), (0, 0)))
    described = {"source": "/raw", "root": "/raw", "layout": "table", "dated": False, "own_splits": True, "rejected": 0}
    return Partition(settings=SourceSettings(), manifest=file, listed=len(rows), parts=[part], **described)


def write_dataset(uri, lengths, frame_shape=(2, 3), shards=2, audio=""):
    """`lengths` has each split's frame counts. Returns each record by its id, `<split>-<place>`.

    Neighbours share a partition (`p0`, `p1`: halves) and a subset (`s0` to `s2`: thirds), as they do in a corpus.
    Every row names the file `audio`.
    """
    store, rows, records, splits = open_store(uri), [], {}, {}
    for split, counts in lengths.items():
        files = []
        for first in range(min(shards, len(counts))):
            chunks, placed, offset = [], [], 0
            for place in range(first, len(counts), shards):
                name, frames = f"{split}-{place:05d}", int(counts[place])
                records[name] = make_record(name, frames, frame_shape)
                chunks.append(b"".join(speech.encode(records[name])))
                placed.append(
                    {"id": name, "split": split, "reason": "", "offset": offset, "length": len(chunks[-1])}
                    | {"partition": f"p{2 * place // len(counts)}", "subset": f"s{3 * place // len(counts)}"}
                    | {"audio": audio, "end": -1.0, "channel": -1}
                    | {"frames": frames, "seconds": frames / 100, "tokens": len(records[name].token)}
                )
                offset += len(chunks[-1])
            file = write_file(store, "shards", ".tfrecord", *chunks)
            files.append(Shard(**file.model_dump(), records=len(placed)))
            rows += [row | {"block": file.path} for row in placed]
        splits[split] = Split(records=len(counts), seconds=sum(counts) / 100, speakers=1, shards=files)
    rows.append(rows[0] | {"id": "a reject", "reason": "silent", "block": ""})
    index = pa.Table.from_pylist(rows).sort_by([("partition", "ascending"), ("id", "ascending")])
    index = with_columns(blank(INDEX, len(index)), index).cast(INDEX)
    names = pc.unique(index["partition"]).to_pylist()
    version = Version(
        number=1,
        commit="made",
        created=datetime.now(UTC),
        action="made by a test",
        settings=DatasetSettings(features={"dim": frame_shape[0], "deltas": frame_shape[1] == 3}),
        tokenizer="characters",
        tokenizers={"characters": TokenizerState(vocabulary=VOCABULARY)},
        split_rules={},
        partitions={name: partition(store, index.filter(pc.field("partition") == name)) for name in names},
        splits=splits,
        rejects={"silent": 1},
    )
    assert commit(store, version)
    return records
