"""The loader on a bucket, beside fetching the same shards whole. As a program, it times one of those."""

import json
import sys
import time
from functools import partial
from pathlib import Path

import etl_lib
from benchmarks import speech
from benchmarks.delay import Delay, emulator, upload
from benchmarks.measure import both_ways, build, run
from benchmarks.pipeline import Bench, warmed
from etl_lib.catalog.history import open_version
from etl_lib.storage import open_store
from etl_lib.threads import ordered_map

HOURS, COPIES_OF_DIGITS, SHARDS_AT_ONCE = 10, 10, 4
_THROUGH_WORKERS = """
import sys, etl_lib
from torch.utils.data import DataLoader
batches = etl_lib.open_dataset(sys.argv[1]).batches("train", shuffle="window")
print(sum(int(batch.feat_len.sum()) for batch in DataLoader(batches, batch_size=None, num_workers=int(sys.argv[2]))))
"""


def bucket(bench: Bench) -> None:
    long, short = speech.grown(bench.scratch, HOURS), speech.digits(bench.scratch, COPIES_OF_DIGITS)
    corpora = {"long clips": [long], "short clips": [short], "unlike drops": [long, short]}
    for name, sources in corpora.items():
        local = bench.output()
        for number, source in enumerate(sources):
            build(source, local, "--partition", f"drop-{number}", cores=2)
        with emulator() as delay:
            _compare(bench, name, local, upload(local, "dataset"), delay)


def _compare(bench: Bench, name: str, local: Path, remote: str, delay: Delay) -> None:
    table, program = bench.table, partial(run, sys.executable, "-m", "benchmarks.bucket")
    delay.seconds = 0.03
    ways = {"whole": remote, "window": remote, "usual": remote, "folder": local}
    measures = {way: partial(program, way, uri, STORAGE_EMULATOR_HOST=delay.url) for way, uri in ways.items()}
    measures["folder"] = warmed(local, measures["folder"])
    runs = {way: [timing.json for timing in timings] for way, timings in both_ways(measures).items()}
    delay.requests = 0
    measures["window"]()  # once more, to count its requests. Those that open the dataset count too
    seconds, cpu = ({way: min(each[cost] for each in runs[way]) for way in ways} for cost in ("seconds", "cpu"))
    window, usual = runs["window"][0], runs["usual"][0]
    for way in ways:
        table.note(f"{name}: {way}", window["megabytes"] / seconds[way], f"MB a second ({cpu[way]:.2f} s of CPU)")
    table.target(f"{name}: windows' speed / whole shards'", seconds["whole"] / seconds["window"], least=0.7)
    table.target(f"{name}: their CPU / that and a folder's", cpu["window"] / (cpu["whole"] + cpu["folder"]), most=1.3)
    table.target(f"{name}: their MB a request", window["megabytes"] / delay.requests, least=2)
    table.target(f"{name}: their padding / the usual order's", window["padding"] / usual["padding"], most=1.5)
    table.note(f"{name}: the usual order's CPU for a record", 1e3 * cpu["usual"] / usual["utterances"], "ms")


def worker_bytes(bench: Bench) -> None:
    """The epoch has several windows. It needs PyTorch beside speech-etl, as the tests of the DataLoader do."""
    build(speech.grown(bench.scratch, HOURS), local := bench.output(), cores=2)
    with emulator() as delay:
        remote, fetched, delay.seconds = upload(local, "dataset"), {}, 0.03
        for workers in (0, 4):
            delay.requests = delay.answered_bytes = 0
            epoch = run(
                sys.executable, "-c", _THROUGH_WORKERS, remote, workers, cores=2, STORAGE_EMULATOR_HOST=delay.url
            )
            bench.table.time(f"{workers} workers: an epoch of {epoch.output.strip()} frames", epoch)
            fetched[workers] = bench.table.note(f"{workers} workers: fetched", delay.answered_bytes / 1e6, "MB")
            bench.table.note(f"{workers} workers: requests", delay.requests)
    bench.table.target("Bytes fetched with four workers / with none", fetched[4] / fetched[0], most=1.2)


def main(way: str, uri: str) -> None:
    """One epoch's cost, without start-up or reading the index."""
    store, dataset = open_store(uri), etl_lib.open_dataset(uri)
    shards = open_version(store).splits["train"].shards
    dataset.batches("train")
    utterances, frames, padded = 0, 0, 0
    began, cpu = time.perf_counter(), time.process_time()
    if way == "whole":
        sum(map(len, ordered_map(store.read, [shard.path for shard in shards], SHARDS_AT_ONCE)))
    else:
        for batch in dataset.batches("train", shuffle="window" if way == "window" else True):
            utterances += int(batch.feat_len.astype(bool).sum())
            frames, padded = frames + int(batch.feat_len.sum()), padded + batch.feat.shape[0] * batch.feat.shape[1]
    costs = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu}
    sizes = {"megabytes": sum(shard.size for shard in shards) / 1e6, "utterances": utterances}
    print(json.dumps(costs | sizes | {"padding": 1 - frames / max(padded, 1)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
