"""Records that hold their samples: building them and reading them, beside Lhotse Shar and Hugging Face datasets."""

import sys
from functools import partial
from pathlib import Path

from benchmarks import speech
from benchmarks.measure import both_ways, build, run
from benchmarks.pipeline import Bench, warm

SCRIPT = Path(__file__).with_name("audio_peers.py")
WITH_AUDIO = ("--set", "shards.audio=true")
EPOCH_HOURS = 2
LOADERS = {  # each with the folder that it reads
    "speech-etl": "ours",
    "Lhotse Shar, collate_audio": "shar",
    "Lhotse Shar, padded by NumPy": "shar",
    "datasets, torchcodec": "arrow",
    "datasets, soundfile": "arrow",
}


def audio_build(bench: Bench) -> None:
    warm(corpus := speech.grown(bench.scratch, bench.hours))
    timings = both_ways(
        {
            "speech-etl": lambda **allocator: build(corpus, bench.output(), *WITH_AUDIO, **allocator),
            "Lhotse": lambda **allocator: run(bench.peers_python, SCRIPT, "shar", corpus, bench.output(), **allocator),
        }
    )
    if any(timing.json["accepted"] != timing.json["listed"] for timing in timings["speech-etl"]):
        sys.exit(f"The build of {corpus} left utterances out.")
    ours, lhotse = (
        bench.table.cpu(f"A build with audio: {name}", min(each, key=lambda timing: timing.cpu_seconds))
        for name, each in timings.items()
    )
    bench.table.target("A build with audio: our speed / Lhotse's export to Shar", lhotse / ours, least=1.5)


def audio_batches(bench: Bench) -> None:
    corpus, stored = speech.grown(bench.scratch, EPOCH_HOURS), bench.output()
    build(corpus, stored / "ours", *WITH_AUDIO)
    for layout in ("shar", "arrow"):
        (stored / layout).mkdir()
        run(bench.peers_python, SCRIPT, layout, corpus, stored / layout)
    pythons = {"speech-etl": sys.executable}
    measures = {
        name: partial(run, pythons.get(name, bench.peers_python), SCRIPT, "epoch", name, stored / folder)
        for name, folder in LOADERS.items()
    }
    timings = both_ways(measures)
    if len({timing.json["hours"] for each in timings.values() for timing in each}) > 1:
        sys.exit("The loaders' epochs differ in their hours.")
    ours, *others = (
        bench.table.note(f"Audio batches: {name}", max(timing.json["speed"] for timing in each), "hours a CPU-second")
        for name, each in timings.items()
    )
    bench.table.target("Audio batches: our speed / the fastest other", ours / max(others), least=1.5)
