"""Measure speech-etl and its peers in one run. `make bench` installs the peers and calls this."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import (
    alarms,
    audio,
    bucket,
    cutting,
    drops,
    functions,
    kernels,
    listening,
    loader,
    mixing,
    pipeline,
    refresh,
    speech,
)
from benchmarks.measure import Table, hardware

PARTS = {
    part.__name__: part
    for part in (
        kernels.kernels,
        *(pipeline.flac, pipeline.defaults, pipeline.clips, pipeline.steps),
        *(pipeline.workers, pipeline.gcs, pipeline.count),
        *(loader.loader, loader.padding, mixing.planning, bucket.bucket, audio.audio_build, audio.audio_batches),
        *(audio.augmenting, audio.stored_bytes, bucket.worker_bytes),
        *(refresh.small_build, refresh.one_clip, refresh.growth),
        *(drops.drop, drops.warned, drops.asking, drops.looking, drops.year, drops.backfill),
        *(refresh.first, refresh.scale),
        *(functions.functions, functions.many_rows),
        *(alarms.alarms, alarms.faults, alarms.rates),
        *(listening.learning, listening.listening),
        *(cutting.cutting, cutting.long_recording, cutting.beside_ctc_segmentation, cutting.cut_and_trained),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="the Python that has the peers")
    parser.add_argument("--scratch", type=Path, default=Path("build/bench"), help="a folder for about 25 GB")
    parser.add_argument("--hours", type=float, default=20, help="the targets are set for 20")
    parser.add_argument(
        "--quick",
        action="store_true",
        help="fewer runs of each side, and neither the usual script nor wav2vec2 beside the listener",
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")

    bench = pipeline.Bench(Table(), options.scratch.absolute(), options.peers, options.hours, options.quick)
    print(hardware())
    bench.ours(speech.data_folder() / "LibriSpeech")()  # compiles the kernel and the bytecode, as any first use does
    for name in options.parts or PARTS:
        print(name)
        PARTS[name](bench)
        (bench.scratch / "figures.json").write_text(json.dumps(bench.table.figures, indent=1))
    if bench.table.missed:
        sys.exit(f"Missed: {'; '.join(bench.table.missed)}")


if __name__ == "__main__":
    main()
