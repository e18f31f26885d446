"""What a refresh costs as the corpus grows."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import speech
from benchmarks.measure import ROOT, Timing, build, check_out, in_turns, run
from benchmarks.pipeline import Bench, warm

FIRST_RELEASE = "61faf56"

_NO_TRAINING = ("--set", "checks.require_train=false")
_BARE = """
import os, sys, pyarrow.csv
pyarrow.csv.read_csv(sys.argv[1] + "/metadata.csv")
for folder in os.scandir(sys.argv[1]):
    if folder.is_dir():
        [(entry.name, (status := entry.stat()).st_size, status.st_mtime_ns) for entry in os.scandir(folder)]
"""


def _many(folder: Path, utterances: int) -> Path:
    """A table of real sentences, each with a file of its own. The files are links to one sound of a single frame."""
    if not (folder / "metadata.csv").exists():
        shutil.rmtree(folder, ignore_errors=True)
        texts = speech.sentences()
        lines = ["audio,text,speaker,split\n"]
        for number in range(utterances):
            speaker, take = divmod(number, 500)
            stem = f"{folder}/{speaker:05d}/{speaker:05d}"
            if take == 0:
                os.makedirs(os.path.dirname(stem))
                soundfile.write(f"{stem}-000.wav", np.random.default_rng(speaker).normal(0, 0.1, 200), 16000)
            else:
                os.link(f"{stem}-000.wav", f"{stem}-{take:03d}.wav")
            # In `test`, where no transcript is too long for its audio.
            lines.append(f"{speaker:05d}/{speaker:05d}-{take:03d}.wav,{texts[number % len(texts)]},s{speaker},test\n")
        (folder / "metadata.csv").write_text("".join(lines))
    return folder


def many_built(bench: Bench, size: int) -> tuple[Path, Path]:
    """Return such a corpus and its dataset, which is kept for the next time."""
    corpus, dataset = _many(bench.scratch / f"many-{size}", size), bench.scratch / f"many-{size}-dataset"
    if not (dataset / "versions").exists():
        build(corpus, dataset, *_NO_TRAINING, cores=2)
    return corpus, dataset


def scale(bench: Bench) -> None:
    table, seconds = bench.table, []
    for size in (100_000, 1_000_000):
        corpus, dataset = many_built(bench, size)
        bare, refresh, corrected = in_turns(
            partial(run, sys.executable, "-c", _BARE, corpus),
            partial(build, corpus, dataset),
            partial(_corrected, bench, corpus, dataset),
        )
        if refresh.json["published"] or refresh.json["accepted"] != size or not corrected.json["published"]:
            sys.exit("The refresh found a change, or the correction none.")
        seconds.append(table.cpu(f"{size:,}: refresh with no change", refresh))
        listing = table.cpu(f"{size:,}: bare listing and manifest read", bare)
        table.target(f"{size:,}: refresh / bare listing", seconds[-1] / listing, most=3)
        table.target(f"{size:,}: memory of the refresh, in MB", refresh.peak_mb, most=2000)
        ratio = table.cpu(f"{size:,}: refresh with one corrected transcript", corrected) / seconds[-1]
    table.target("a million: one corrected transcript / no change", ratio, most=2)
    table.target("a million: its memory, in MB", corrected.peak_mb, most=1000)
    table.target("refresh of ten times the size / refresh", seconds[1] / seconds[0], most=12)


def _corrected(bench: Bench, corpus: Path, dataset: Path) -> Timing:
    """A build with one transcript corrected, into a copy of the dataset."""
    table, original = corpus / "metadata.csv", corpus.with_name("original.csv")
    shutil.copytree(dataset, copy := bench.output() / "dataset", copy_function=os.link)
    table.rename(original)
    try:
        table.write_bytes(original.read_bytes().replace(b",s0,", b" AGAIN,s0,", 1))
        return build(corpus, copy)
    finally:
        original.replace(table)


def first(bench: Bench) -> None:
    table, peaks = bench.table, []
    for size in (1_000_000, 3_000_000):
        dataset = bench.scratch / f"many-{size}-dataset"  # `scale` goes on with it
        shutil.rmtree(dataset, ignore_errors=True)
        timing = build(_many(bench.scratch / f"many-{size}", size), dataset, *_NO_TRAINING)
        table.cpu(f"{size:,}: first build", timing)
        peaks.append(timing.peak_mb)
    table.target("first build of a million: memory, in MB", peaks[0], most=2000)
    table.target("first build of three million / of one: memory", peaks[1] / peaks[0], most=1.3)


def small_build(bench: Bench) -> None:
    """The sample's second drop, of 80 clips, beside the first release. Each has its own defaults.

    That is too little speech to train a listener on, so it is nearly all start-up.
    """
    table, earlier, corpus = bench.table, bench.scratch / FIRST_RELEASE, ROOT / "etl_lib/sample/second-drop"
    earlier.mkdir(parents=True, exist_ok=True)
    check_out(FIRST_RELEASE, earlier)

    def build_with(code: Path) -> Timing:
        command = sys.executable, "-P", "-m", "etl_lib", "build", corpus, bench.output(), "--json"
        timing = run(*command, PYTHONPATH=str(code), PYTHONDONTWRITEBYTECODE="")
        if timing.json["accepted"] != 80:
            sys.exit(f"The build with {code} did not accept every clip.")
        return timing

    sides = partial(build_with, ROOT), partial(build_with, earlier)
    in_turns(*sides, rounds=1)  # compiles each one's bytecode and kernel
    ours, theirs = in_turns(*sides, rounds=3 if bench.quick else 7)
    ratio = table.cpu("80 clips: speech-etl", ours) / table.cpu(f"80 clips: {FIRST_RELEASE}", theirs)
    table.target(f"80 clips: our CPU / {FIRST_RELEASE}'s", ratio, most=0.8)


# A refresh with no change that then loads what any changed clip needs: the kernel, and the libraries of the checks and
# of the report.
_AND_IMPORTS = """
import etl_lib.cli
try:
    etl_lib.cli.main()
finally:
    import duckdb, jinja2
    duckdb.connect()
    etl_lib.mfcc([1.0])
"""


def one_clip(bench: Bench) -> None:
    corpus, dataset = bench.output() / "corpus", bench.scratch / "output/dataset"
    shutil.copytree(speech.data_folder() / "LibriSpeech", corpus, copy_function=shutil.copyfile)
    clip, refresh = min(corpus.rglob("*.flac")), partial(build, corpus, dataset)

    def changed(**variables: str) -> Timing:
        samples, rate = soundfile.read(clip, dtype="int16")
        soundfile.write(clip, np.roll(samples, 1), rate)
        if (timing := refresh(**variables)).json["extracted"] != 1:
            sys.exit("The refresh did not decode one clip.")
        return timing

    refresh()
    loaded = partial(run, sys.executable, "-c", _AND_IMPORTS, "build", corpus, dataset)
    sides = {"one clip": changed, "no change": refresh, "no change, and the libraries that a clip needs": loaded}
    one, none, floor = bench.race("a small refresh", sides, rounds=3)
    bench.table.note("a small refresh: with only those libraries / no change", floor / none)
    bench.table.target("a small refresh: one clip / no change", one / none, most=1.5)


def growth(bench: Bench) -> None:
    hours, table = 2.5 * bench.hours, bench.table
    larger, corpus = speech.grown(bench.scratch, 1.01 * hours), bench.output() / "corpus"
    shutil.copytree(larger, corpus, copy_function=os.link)
    chapters = sorted(corpus.glob("*/*/*"))
    late = {chapter: corpus.with_name(f"late-{number}") for number, chapter in enumerate(chapters[::101])}
    for chapter, aside in late.items():
        chapter.rename(aside)
    warm(corpus.parent)
    full = build(corpus, corpus.with_name("dataset"))
    for chapter, aside in late.items():
        aside.rename(chapter)
    added = build(corpus, corpus.with_name("dataset"))
    table.note("growth: utterances added", 100 * added.json["extracted"] / full.json["extracted"], "%")
    ratio = table.time("growth: adding them", added) / table.time(f"growth: full build of {hours:g} hours", full)
    table.target("growth: adding 1% / the full build", ratio, most=0.1)
