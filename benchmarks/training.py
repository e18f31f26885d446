"""Time `speech-etl train` with its default settings on two cores, from start-up to the stored model.

    python -m benchmarks.training CORPUS [--seeds 0 1 2] [--beside COMMIT] [--cores N] [--set KEY=VALUE]...
                                         [--speeds 0.9 1.0 1.1]

With --beside, an earlier release builds and trains on the same corpus too, with the first seed, and the ratio of the
times is printed. For a GPU, give --set train.gpus=1. docs/performance.md has the targets. Run it on a quiet machine.
With --speeds, each training clip is there once at each speed. The model still sees as many frames in all.
"""

import argparse
import csv
import json
import os
import resource
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import soundfile
import soxr

import etl_lib
from benchmarks.measure import ROOT, check_out
from etl_lib.records.framing import read_records

CORES = 2


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def speech_etl(code, *arguments):
    command = [sys.executable, "-m", "etl_lib", *arguments, "--json"]
    done = subprocess.run(command, cwd=code, env=os.environ | {"PYTHONPATH": code}, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def read_round(file: Path) -> tuple[int, float, float]:
    """A checkpoint's step and time, and its round's share of time waiting for input, from its TensorBoard file."""
    event = bytes(list(read_records(str(file)))[-1])
    waiting = event.partition(b"train/input_wait")[2]  # like the time, it follows a tag of one byte
    return int(file.suffix[1:]), *struct.unpack_from("<d", event, 1), *struct.unpack_from("<f", waiting, 1)


def pace(outcome: dict, train_hours: float) -> str:
    """The first round holds the compilation, which hides both the steps' speed and their wait for input."""
    hours, steps = train_hours * outcome["run"]["epochs"], outcome["run"]["steps"]
    whole = f"{hours / outcome['run']['seconds']:.2f} hours of audio a second"
    (step, began, _), *later = map(read_round, sorted(Path(outcome["model"], "logs").iterdir()))
    if not later:
        return whole
    speed, waiting = hours * (1 - step / steps) / (later[-1][1] - began), mean(share for *_, share in later)
    return f"{whole}; after the first checkpoint {speed:.2f}, with {waiting:.1%} waiting for input"


def measure(name, code, corpus, seeds, assignments):
    """Print a line for each seed, and return the mean of their seconds and of their seconds of CPU."""
    times, rates = [], []
    with tempfile.TemporaryDirectory() as dataset:
        unheard = ["--set", "checks.listen=false"] * (code == str(ROOT))  # the first release has no such setting
        hours = speech_etl(code, "build", corpus, dataset, *unheard)["splits"]["train"]["hours"]
        for seed in seeds:
            options = [
                word for each in ("train.gpus=0", f"train.seed={seed}", *assignments) for word in ("--set", each)
            ]
            began, cpu = time.monotonic(), children_cpu_seconds()
            outcome = speech_etl(code, "train", dataset, *options)
            times.append((time.monotonic() - began, children_cpu_seconds() - cpu))
            rates.append(outcome["metrics"])
            effort = "{epochs} epochs, {input_wait:.1%} waiting for input".format(**outcome["run"])
            print(
                f"{name}, seed {seed}: {spelled(rates[-1:])}; {effort}; {times[-1][0]:.0f} s, {times[-1][1]:.0f} of CPU"
            )
            print("  {backend} on {devices[0]} in {precision}:".format(**outcome["run"]), pace(outcome, hours))
    print(f"{name}, mean: {spelled(rates)}", flush=True)
    return [mean(each) for each in zip(*times, strict=True)]


def spelled(runs):
    names = [(split, rate) for split, figures in runs[0].items() for rate in figures if rate.endswith(("wer", "cer"))]
    return ", ".join(f"{split} {rate} {mean(each[split][rate] for each in runs):.1%}" for split, rate in names)


def at_speeds(corpus, speeds, folder):
    """Return a corpus with a copy of each training clip at each speed, as Kaldi's recipes make."""
    etl_lib.build(corpus, f"{folder}/dataset", settings={"checks.listen": False})
    (source := Path(folder, "source")).mkdir()
    rows = [("audio", "text", "speaker", "split")]
    for clip in etl_lib.open_dataset(f"{folder}/dataset").table().to_pylist():
        samples, rate = soundfile.read(clip["audio"])
        for speed in speeds if clip["split"] == "train" else [1]:
            soundfile.write(source / f"{len(rows)}.wav", soxr.resample(samples, rate * speed, rate), rate)
            rows.append((f"{len(rows)}.wav", clip["raw_text"], clip["speaker"], clip["split"]))
    with (source / "metadata.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return str(source)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=os.path.abspath)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--beside", metavar="COMMIT")
    parser.add_argument("--cores", type=int, default=CORES)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a train.* setting")
    parser.add_argument("--speeds", type=float, nargs="+")
    arguments = parser.parse_args()
    copies = tempfile.TemporaryDirectory()
    if arguments.speeds:
        arguments.corpus = at_speeds(arguments.corpus, arguments.speeds, copies.name)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    ours = measure("this", str(ROOT), arguments.corpus, arguments.seeds, arguments.set)
    if arguments.beside:
        with tempfile.TemporaryDirectory() as code:
            check_out(arguments.beside, code)
            theirs = measure(arguments.beside, code, arguments.corpus, arguments.seeds[:1], arguments.set)
        print(f"To {arguments.beside}: {ours[0] / theirs[0]:.2f} of the time, {ours[1] / theirs[1]:.2f} of the CPU")


if __name__ == "__main__":
    main()
