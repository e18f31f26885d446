"""Records that hold their samples: building them and reading them, beside Lhotse Shar and Hugging Face datasets."""

import sys
from functools import partial
from pathlib import Path

from benchmarks import speech
from benchmarks.measure import Timing, both_ways, build, run
from benchmarks.pipeline import Bench, warm

SCRIPT = Path(__file__).with_name("audio_peers.py")
WITH_AUDIO = ("--set", "shards.audio=true")
WITHOUT_FEATURES = ("--set", "shards.features=false")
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
    lead = _lead(bench, "Audio batches", timings)
    bench.table.target("Audio batches: our speed / the fastest other", lead, least=1.5)


def _lead(bench: Bench, title: str, timings: dict[str, list[Timing]]) -> float:
    """Print each loader's best speed. Return the first one's, over that of the fastest other."""
    ours, *others = (
        bench.table.note(f"{title}: {name}", max(timing.json["speed"] for timing in runs), "hours a CPU-second")
        for name, runs in timings.items()
    )
    return ours / max(others)


def augmenting(bench: Bench) -> None:
    """Both sides give 80 of Kaldi's filter banks, with no deltas and no normalisation, from the same FLAC."""
    corpus, dataset = speech.grown(bench.scratch, EPOCH_HOURS), bench.output()
    plain = ("kind=kaldi_fbank", "dim=80", "deltas=false", "normalize=none")
    build(corpus, dataset, *WITHOUT_FEATURES, *(word for setting in plain for word in ("--set", f"features.{setting}")))
    measures = {
        "speech-etl, three speeds": partial(run, sys.executable, SCRIPT, "epoch", "speech-etl, three speeds", dataset)
    }
    for name in ("Lhotse, a batch at once", "Lhotse, clip by clip"):
        measures[name] = partial(run, bench.peers_python, SCRIPT, "epoch", name, corpus)
    timings = both_ways(measures)
    if any(abs(timing.json["hours"] / EPOCH_HOURS - 1) > 0.05 for runs in timings.values() for timing in runs):
        sys.exit("An epoch does not have the corpus's hours.")
    lead = _lead(bench, "Augmenting", timings)
    bench.table.target("Augmenting: our speed / Lhotse's on-the-fly features", lead, least=3)


def stored_bytes(bench: Bench) -> None:
    """Count every file of the dataset, its index, manifest and report too."""
    corpus = speech.grown(bench.scratch, EPOCH_HOURS)
    source = sum(path.stat().st_size for path in corpus.rglob("*.flac"))
    sizes = {}
    for name, options in {"features": (), "features and audio": WITH_AUDIO, "audio alone": WITHOUT_FEATURES}.items():
        build(corpus, dataset := bench.output(), *options)
        sizes[name] = sum(path.stat().st_size for path in dataset.rglob("*") if path.is_file())
        bench.table.note(f"Stored: {name}", sizes[name] / EPOCH_HOURS / 1e6, "MB an hour")
    bench.table.target("Stored: audio alone / the source's FLAC", sizes["audio alone"] / source, most=1.1)
