"""What a filter and weights add to planning an epoch."""

import statistics
import time

import numpy as np
import pyarrow as pa

from benchmarks import speech
from benchmarks.loader import read_frames
from benchmarks.pipeline import Bench
from etl_lib.arrow import blank, with_columns
from etl_lib.catalog.files import write_file
from etl_lib.catalog.parquet import to_parquet
from etl_lib.catalog.version import Part, Partition, Shard, Split, Version
from etl_lib.columns.index import INDEX
from etl_lib.loader.dataset import Dataset
from etl_lib.loader.holds import Origin
from etl_lib.storage import Store, open_store

UTTERANCES = 1_000_000
PARTITIONS = [f"{source}-{day:02d}" for source in ("app", "books", "calls", "web") for day in range(25)]
# `speaker` is text, so this reads a million texts as numbers.
MIXED = {"where": "speaker > 100 and language <> 'de'", "weights": {"app-*": 3, "web-*": 0.5}}


def _index_alone(store: Store) -> Version:
    """A version with LibriSpeech's durations and no records, since planning reads none."""
    random, numbers = np.random.default_rng(0), np.arange(UTTERANCES)
    frames = random.choice(read_frames(speech.data_folder() / "durations" / "train-clean-100.txt"), UTTERANCES)
    columns = {
        "partition": np.repeat(PARTITIONS, UTTERANCES // len(PARTITIONS)),
        "id": np.char.mod("utterance-%07d", numbers),
        "split": np.full(UTTERANCES, "train"),
        "speaker": random.integers(0, 5000, UTTERANCES).astype(str),
        "language": random.choice(["en", "de"], UTTERANCES, p=[0.95, 0.05]),
        "frames": frames,
        "seconds": frames / 100,
        "tokens": frames // 7,
        "block": np.char.mod("shards/%04d.tfrecord", random.integers(0, 1000, UTTERANCES)),
        "offset": numbers,
    }
    index = with_columns(blank(INDEX, UTTERANCES), pa.table(columns)).cast(INDEX)
    size, partitions = UTTERANCES // len(PARTITIONS), {}
    for number, name in enumerate(PARTITIONS):
        file = write_file(store, "index", ".parquet", to_parquet(index.slice(number * size, size)))
        part = Part(id=number, digest="", listed=size, index=file, splits={"train": (size, 0)})
        partitions[name] = Partition.model_construct(parts=(part,))
    shards = [Shard(path=f"shards/{number:04d}.tfrecord", size=0, crc32c=0, records=0) for number in range(1000)]
    train = Split(records=UTTERANCES, seconds=frames.sum() / 100, speakers=5000, shards=shards)
    return Version(number=1, commit="bench", partitions=partitions, splits={"train": train})


def planning(bench: Bench) -> None:
    store = open_store(bench.output())
    version = _index_alone(store)

    def cpu_seconds(options: dict) -> list[float]:
        dataset, times = Dataset(Origin(store, version)), [time.process_time()]
        for epoch in (0, 1):
            dataset.batches("train", epoch=epoch, world_size=8, **options)
            times.append(time.process_time())
        return np.diff(times).tolist()

    rounds = [(cpu_seconds({}), cpu_seconds(MIXED)) for _ in range(5)]  # in turns, so that a busy machine slows both
    for epoch, name in enumerate(("the first epoch", "a later epoch")):
        plain, mixed = (statistics.median(each[way][epoch] for each in rounds) for way in (0, 1))
        bench.table.note(f"Planning {name} of a million utterances", plain, "CPU-seconds")
        bench.table.target(f"with a filter and weights, to without ({name})", mixed / plain, most=3)
