"""The user's functions and annotations, beside Hugging Face's batched `map`."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks import speech
from benchmarks.audio import SCRIPT
from benchmarks.measure import SPEECH_ETL, Timing, build, in_turns, run
from benchmarks.pipeline import Bench, warm
from benchmarks.refresh import many_built

TRIVIAL = Path(__file__).with_name("trivial.py")
INPUTS = {"level": "audio", "peak": "audio", "letters": "text"}


def _settings(*names: str) -> list[str]:
    keys = (f"functions.{name}.{key}" for name in names for key in (f"call={TRIVIAL}:{name}", f"inputs={INPUTS[name]}"))
    return [word for key in keys for word in ("--set", key)]


def _mapped(bench: Bench, corpus: Path, *names: str) -> float:
    """Return the CPU time of one `map` that calls all these functions, without imports or making its dataset."""
    return run(bench.peers_python, SCRIPT, "mapped", corpus, bench.scratch / "mapped", *names).json["seconds"]


def _copy(bench: Bench, dataset: Path) -> Path:
    return shutil.copytree(dataset, bench.scratch / "output" / os.urandom(4).hex(), copy_function=os.link)


def functions(bench: Bench) -> None:
    table, rounds = bench.table, 1 if bench.quick else 3
    warm(whole := speech.grown(bench.scratch, bench.hours))
    plain, added = in_turns(
        lambda: build(whole, bench.output()), lambda: build(whole, bench.output(), *_settings("level")), rounds=rounds
    )
    ours = table.cpu("A first build with a function", added) - table.cpu("without it", plain)
    theirs = table.note("map", min(_mapped(bench, whole, "level") for _ in range(rounds)), "s of CPU")
    table.target("A function: added time / map", ours / theirs, most=0.5)

    corpus = shutil.copytree(whole, bench.output() / "corpus", copy_function=os.link)
    late = {chapter: corpus.with_name(f"late-{n}") for n, chapter in enumerate(sorted(corpus.glob("*/*/*"))[::101])}
    for chapter, aside in late.items():
        chapter.rename(aside)
    full = build(corpus, dataset := corpus.with_name("dataset"), *_settings(*INPUTS))
    for chapter, aside in late.items():
        aside.rename(chapter)
    computed = set(build(corpus, dataset, *_settings(*INPUTS), "--dry-run").json["dry_run"]["to_compute"].values())
    (grown,) = in_turns(lambda: build(corpus, _copy(bench, dataset), *_settings(*INPUTS)), rounds=3)
    if computed != {grown.json["extracted"]}:
        sys.exit("The functions were called for other rows than the new ones.")
    table.note("Adding to it: rows computed", 100 * grown.json["extracted"] / full.json["extracted"], "%")
    ours = table.cpu("Adding to it, with three functions", grown)
    theirs = table.note("one map with all three", _mapped(bench, whole, *INPUTS), "s of CPU")
    table.target("Adding 1%: time / map", ours / theirs, most=0.1)


def many_rows(bench: Bench) -> None:
    table, peaks = bench.table, []
    for size in (100_000, 1_000_000):
        corpus, dataset = many_built(bench, size)
        bench.output()
        peaks.append((timing := build(corpus, _copy(bench, dataset), *_settings("letters"))).peak_mb)
        table.cpu(f"{size:,}: a new function of the text", timing)
    table.target("A function of the text: memory on a million / on 100,000", peaks[1] / peaks[0], most=1.5)

    ids = (
        f"{number:05d}/{number:05d}-000" for number in range(0, size // 500, size // 50_000)
    )  # spread over every part
    (sheet := bench.output() / "sheet.csv").write_text("id,text\n" + "".join(f"{name},corrected\n" for name in ids))

    def annotated() -> Timing:
        timing = run(*SPEECH_ETL, "annotate", _copy(bench, dataset), sheet, "--json")
        return timing if timing.json["annotated"] == 100 else sys.exit("It did not annotate 100 rows.")

    idle, changed = in_turns(partial(build, corpus, dataset), annotated, rounds=1 if bench.quick else 3)
    ratio = table.cpu("annotate, 100 corrections in a million", changed) / table.cpu("a refresh with no change", idle)
    table.target("annotate / a refresh with no change", ratio, most=2)
