"""The loader on a folder: its speed beside the usual tf.data pipeline, and its padding. As a program, it times them."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import etl_lib
from benchmarks import speech
from benchmarks.measure import both_ways, build, run
from benchmarks.pipeline import Bench
from etl_lib.catalog.history import open_version
from etl_lib.loader.buckets import Bucketing, choose_buckets
from etl_lib.loader.plan import plan_epoch
from etl_lib.loader.split import SplitIndex
from etl_lib.loader.table import Rows
from etl_lib.records.framing import crc32c
from etl_lib.storage import open_store

HAND_SET = [639, 1062, 1275, 1377, 1449, 1506, 1563, 1710]
HOURS, ROUNDS, BATCH_FRAMES, MOST_RANKS = 10, 7, 20000, 8
USUAL, FLOOR = "the usual tf.data pipeline", "only reading and checksumming"
LEAST_RATIO = {"batches": 8, "tf_dataset": 4}


def loader(bench: Bench) -> None:
    table, dataset = bench.table, bench.output()
    build(speech.grown(bench.scratch, HOURS), dataset, cores=2)
    runs = both_ways({"all": partial(run, sys.executable, "-m", "benchmarks.loader", dataset)})["all"]
    speeds = {way: max(timing.json[way] for timing in runs) for way in runs[0].json}  # each at its better allocator
    for way, speed in speeds.items():
        table.note(f"Loader: {way}", speed, "MB a CPU-second")
    for way, least in LEAST_RATIO.items():
        table.target(f"Loader: {way} / the usual pipeline", speeds[way] / speeds[USUAL], least=least)
    table.note(f"Loader: {FLOOR} / the usual pipeline", speeds[FLOOR] / speeds[USUAL])


def padding(bench: Bench) -> None:
    table, folder = bench.table, speech.data_folder() / "durations"
    for split in ("train-clean-100", "dev-clean"):
        frames = read_frames(folder / f"{split}.txt")
        for label, boundaries in (("from the data", None), ("hand-set", HAND_SET)):
            ways = [Bucketing(BATCH_FRAMES, boundaries=boundaries, world_size=1 + more) for more in range(MOST_RANKS)]
            percents, shapes = zip(*(_padding(frames, bucketing) for bucketing in ways), strict=True)
            name = f"Padding: {split}, {label}"
            table.note(f"{name}, 1 rank", percents[0], "%")
            table.note(f"{name}, {MOST_RANKS} ranks", percents[-1], "%")
            if split == "train-clean-100" and boundaries is None:
                table.target(f"{name}, most % on 1 to {MOST_RANKS} ranks", max(percents), most=3)
                table.target(f"{name}, most shapes", max(shapes), most=32)
            else:
                table.note(f"{name}, most shapes", max(shapes))

    frames = np.random.default_rng(0).choice(read_frames(folder / "train-clean-100.txt"), 1_000_000)
    start = time.process_time()
    plan_epoch(frames, choose_buckets(frames, Bucketing(world_size=MOST_RANKS)), MOST_RANKS, (0, 0))
    table.note("Buckets and steps for a million utterances", time.process_time() - start, "CPU-seconds")


def read_frames(path: Path) -> np.ndarray:
    """From one utterance's seconds a line, its frames of 25 ms, every 10 ms."""
    return 1 + np.ceil((np.loadtxt(path) * 16000 - 400).round() / 160).astype(np.int64)


def _padding(frames: np.ndarray, bucketing: Bucketing) -> tuple[float, int]:
    """The percentage of an epoch's frames, on all ranks, that are padding or filler; and the number of shapes."""
    buckets = choose_buckets(frames, bucketing)
    plan = plan_epoch(frames, buckets, bucketing.world_size, (0, 0))
    steps = [plan.step(number, rank) for number in range(len(plan)) for rank in range(bucketing.world_size)]
    if sorted(np.concatenate([step.items for step in steps])) != list(range(len(frames))):
        sys.exit("The plan does not hold each utterance once.")
    padded = sum(buckets[step.bucket].rows * buckets[step.bucket].width for step in steps)
    return 100 * (1 - frames.sum() / padded), len(buckets)


def _usual_loader(shards: list[str], frame_shape: tuple[int, ...]) -> Any:
    import tensorflow as tf

    spec = {"feat": tf.io.VarLenFeature(tf.float32), "shape": tf.io.VarLenFeature(tf.int64)}
    spec["token"] = tf.io.VarLenFeature(tf.int64)

    def parse(record: tf.Tensor) -> tuple:
        fields = {name: tf.sparse.to_dense(value) for name, value in tf.io.parse_single_example(record, spec).items()}
        feat = tf.reshape(fields["feat"], [fields["shape"][0], *frame_shape])
        return (feat, tf.shape(feat)[0]), (fields["token"], tf.size(fields["token"]))

    records = tf.data.TFRecordDataset(shards).map(parse, tf.data.AUTOTUNE)
    sizes = [BATCH_FRAMES // width for width in [*HAND_SET, 3600]]
    return records.bucket_by_sequence_length(lambda x, _: x[1], HAND_SET, sizes).prefetch(tf.data.AUTOTUNE)


def _floor(rows: Rows, files: ExitStack) -> Callable[[], Iterator[np.ndarray]]:
    """The least that a loader which shuffles and checks could do: read each record into a batch's room, and sum it."""
    reader, frames = SplitIndex(rows).reader, rows.read(["frames"])["frames"].to_numpy()
    descriptors = [files.enter_context(open(store.uri(path), "rb")).fileno() for store, path in reader.files]  # noqa: SIM115
    room, reads, at = np.empty(BATCH_FRAMES * reader.length.sum() // frames.sum(), np.uint8), [], 0
    for item in np.random.default_rng(0).permutation(len(frames)):
        at = at if at + reader.length[item] <= len(room) else 0
        reads.append((descriptors[reader.file[item]], room[at : at + reader.length[item]], int(reader.offset[item])))
        at += reader.length[item]

    def epoch() -> Iterator[np.ndarray]:
        for descriptor, record, offset in reads:
            os.preadv(descriptor, [record], offset)
            crc32c(record.data)
        yield frames

    return epoch


def measure_speed(uri: str, files: ExitStack) -> dict[str, float]:
    """Each loader's MB a CPU-second, in its median epoch from the page cache."""
    dataset, store = etl_lib.open_dataset(uri), open_store(uri)
    version = open_version(store)
    shards = version.splits["train"].shards
    usual = _usual_loader([store.uri(shard.path) for shard in shards], dataset.frame_shape)
    ours = dataset.tf_dataset("train")
    epochs = {
        USUAL: lambda: (feat_len.numpy() for (_, feat_len), _ in usual),
        "batches": lambda: (batch.feat_len for batch in dataset.batches("train")),
        "tf_dataset": lambda: (feat_len.numpy() for (_, feat_len), _ in ours),
        FLOOR: _floor(Rows(store, version, "train"), files),
    }
    seconds: dict[str, list[float]] = {name: [] for name in epochs}
    frames = set()
    for _ in range(1 + ROUNDS):  # in turns, so that a busy machine slows all alike; the first round warms up
        for name, epoch in epochs.items():
            start = time.process_time()
            frames.add(sum(int(lengths.sum()) for lengths in epoch()))
            seconds[name].append(time.process_time() - start)
    if len(frames) != 1:
        sys.exit("The loaders did not give the same number of frames.")
    megabytes = sum(shard.size for shard in shards) / 1e6
    return {name: megabytes / statistics.median(taken[1:]) for name, taken in seconds.items()}


if __name__ == "__main__":
    with ExitStack() as stack:
        print(json.dumps(measure_speed(sys.argv[1], stack)))
