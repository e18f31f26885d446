"""speech-etl beside its peers. Each function is one part of `make bench`."""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import speech
from benchmarks.delay import emulator, upload
from benchmarks.measure import NO_LISTENER, SPEECH_ETL, Table, Timing, build, quickest, run

PEERS_SCRIPT = Path(__file__).with_name("peers.py")
Measure = Callable[..., Timing]  # takes environment variables


def warm(folder: Path) -> None:
    """Read the input once, so that every contestant finds it in the page cache."""
    for path in filter(Path.is_file, folder.rglob("*")):
        path.read_bytes()


def warmed(folder: Path, measure: Measure) -> Measure:
    def timed(**variables: str) -> Timing:
        warm(folder)
        return measure(**variables)

    return timed


@dataclass(frozen=True)
class Bench:
    table: Table
    scratch: Path
    peers_python: str
    hours: float
    quick: bool = False  # one round in the place of two, and no usual script on the long corpus

    def output(self) -> Path:
        """An empty folder, in place of the last one."""
        shutil.rmtree(folder := self.scratch / "output", ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def peer(self, corpus: Path, *words: object) -> Measure:
        command = self.peers_python, PEERS_SCRIPT, *words, corpus
        return warmed(corpus, lambda **variables: run(*command, self.output(), **variables))

    def ours(self, corpus: Path, *options: str, cores: int = 1) -> Measure:
        def measure(**variables: str) -> Timing:
            timing = build(corpus, self.output(), *options, cores=cores, **variables)
            if set(timing.json["rejects"]) - {"mismatch"} or timing.json["extracted"] != timing.json["listed"]:
                sys.exit(f"The build of {corpus} did not decode everything: {timing.json['rejects']}")
            return timing

        return warmed(corpus, measure)

    def race(self, title: str, measures: dict[str, Measure], rounds: int = 2) -> list[float]:
        """Print and return each side's best seconds."""
        timings = quickest(measures, 1 if self.quick else rounds)
        return [self.table.time(f"{title}: {name}", timing) for name, timing in timings.items()]


def flac(bench: Bench) -> None:
    table, corpus = bench.table, speech.grown(bench.scratch, bench.hours)
    sides = {"speech-etl": bench.ours(corpus), "only decoding": bench.peer(corpus, "decode")}
    ours, decoding, lhotse = bench.race("FLAC", sides | {"Lhotse": bench.peer(corpus, "lhotse")})
    table.target("FLAC: our time / only decoding", ours / decoding, most=1.15)
    table.target("FLAC: our speed / Lhotse", lhotse / ours, least=3)
    if not bench.quick:
        (script,) = bench.race("FLAC", {"the usual script": bench.peer(corpus, "script")}, rounds=1)
        table.target("FLAC: our speed / the usual script", script / ours, least=8)


def defaults(bench: Bench) -> None:
    """A first build as a user runs it, which trains the listener and listens to every utterance."""
    corpus = speech.grown(bench.scratch, bench.hours)
    listening = bench.ours(corpus, "--set", "checks.listen=true")
    (ours,) = bench.race("all defaults", {"speech-etl": listening}, rounds=1)
    if not (script := bench.table.figures.get("FLAC: the usual script")):  # it is slow, and `flac` may have timed it
        (script,) = bench.race("all defaults", {"the usual script": bench.peer(corpus, "script")}, rounds=1)
    bench.table.target("all defaults: our time / the usual script", ours / script, most=0.6)


def clips(bench: Bench) -> None:
    """All the peers run once each way. The fastest then runs again, in turns with us."""
    corpora = ("digits", speech.digits(bench.scratch), 2), ("MP3", speech.common_voice(bench.scratch), 1.3)
    for name, corpus, target in corpora:
        peers = {"the usual script": bench.peer(corpus, "script"), "Lhotse": bench.peer(corpus, "lhotse")}
        peers |= {each: bench.peer(corpus, "loop", each) for each in ("librosa", "kaldi-native-fbank", "tf.signal")}
        first, fastest = min(zip(bench.race(name, peers, rounds=1), peers, strict=True))
        sides = {"speech-etl": bench.ours(corpus), "only decoding and resampling": bench.peer(corpus, "decode")}
        ours, decoding, again = bench.race(name, sides | {f"{fastest}, again": peers[fastest]})
        bench.table.note(f"{name}: our time / only decoding and resampling", ours / decoding)
        bench.table.target(f"{name}: our speed / the fastest peer", min(first, again) / ours, least=target)


def _stepwise(bench: Bench, corpus: Path, **variables: str) -> Timing:
    return run(
        sys.executable,
        "-m",
        "benchmarks.steps",
        "build",
        corpus,
        bench.output(),
        *NO_LISTENER,
        "--workers",
        1,
        **variables,
    )


def steps(bench: Bench) -> None:
    corpora = {"FLAC": speech.grown(bench.scratch, bench.hours), "digits": speech.digits(bench.scratch)}
    for name, corpus in corpora.items():
        timing = quickest({name: warmed(corpus, partial(_stepwise, bench, corpus))})[name]
        seconds = json.loads(timing.output.splitlines()[-1])
        for step, taken in ({"imports": timing.seconds - sum(seconds.values())} | seconds).items():
            bench.table.note(f"steps of {name}: {step}", taken, "s")


def workers(bench: Bench) -> None:
    """Start-up is the time of a build of 32 utterances or so: the imports, and the spot checks of any build."""
    table, corpus, tiny = bench.table, speech.grown(bench.scratch, bench.hours), speech.grown(bench.scratch, 0.11)
    decode = bench.peers_python, PEERS_SCRIPT, "decode", corpus, "-"
    sides = {
        "one worker": bench.ours(corpus),
        "two workers": bench.ours(corpus, cores=2),
        "one worker's start-up": bench.ours(tiny),
        "two workers' start-up": bench.ours(tiny, cores=2),
        "one process, only decoding": warmed(corpus, partial(run, *decode)),
        # With nothing shared and nothing written, this is all that the machine's second core can give.
        "two at once": warmed(corpus, partial(run, "sh", "-c", '"$@" & "$@"; wait', "sh", *decode, cores=2)),
    }
    timings = quickest(sides)
    one, two, start_one, start_two, alone, both = (table.time(f"workers: {each}", timings[each]) for each in sides)
    table.target("two workers' speed / one's, start-up aside", (one - start_one) / (two - start_two), least=1.8)
    table.note("two processes' speed / one's, only decoding", 2 * alone / both)
    whole, tenth = (bench.ours(speech.grown(bench.scratch, bench.hours / share))().peak_mb for share in (1, 10))
    table.target("memory for one worker, in MB", whole, most=1000)
    table.target("memory / memory at a tenth of the hours", whole / tenth, most=1.2)


def gcs(bench: Bench) -> None:
    table, corpus = bench.table, speech.grown(bench.scratch, bench.hours)
    with emulator() as delay:
        source, seconds = upload(corpus, "source"), {}
        for milliseconds in (0, 30):
            delay.seconds, delay.requests, dataset = milliseconds / 1000, 0, f"gs://bench/dataset-{milliseconds}"
            timing = build(source, dataset, STORAGE_EMULATOR_HOST=delay.url)
            seconds[milliseconds] = table.time(f"GCS emulator, {milliseconds} ms a request", timing)
        table.target("GCS: time with 30 ms / with none", seconds[30] / seconds[0], most=1.3)
        table.note("GCS: utterances", timing.json["listed"])
        table.note("GCS: transcript files", len(list(corpus.rglob("*.txt"))))
        table.note("GCS: requests per 1,000 utterances, first build", 1000 * delay.requests / timing.json["listed"])
        delay.requests = 0
        build(source, dataset, STORAGE_EMULATOR_HOST=delay.url)
        table.note("GCS: requests of a refresh with no change", delay.requests)


_COUNT = """
import json, sys, time
from etl_lib.records.framing import read_records
started = time.perf_counter()
records = sum(1 for file in sys.argv[1:] for _ in read_records(file))
print(json.dumps({"records": records, "seconds": time.perf_counter() - started}))
"""


def count(bench: Bench) -> None:
    table, dataset = bench.table, bench.scratch / "output"
    shards = bench.ours(speech.grown(bench.scratch, bench.hours), cores=2)().json["splits"]["train"]["shards"]
    commands = {
        "speech-etl": (*SPEECH_ETL, "count", *shards),
        "TensorFlow": (bench.peers_python, PEERS_SCRIPT, "count", *shards),
        "our reader alone": (sys.executable, "-c", _COUNT, *shards),
        "from the version file": (*SPEECH_ETL, "count", dataset),
    }
    timings = quickest({name: warmed(dataset, partial(run, *command)) for name, command in commands.items()}, 2)
    for name, timing in timings.items():
        table.time(f"count: {name}", timing)
    ours, theirs, reader, _ = timings.values()
    if not int(ours.output.split()[-1]) == theirs.json["records"] == reader.json["records"]:
        sys.exit("The counts differ.")
    table.target("count: our speed / TensorFlow's", theirs.seconds / ours.seconds, least=2)
    table.target("count: the same, imports aside", theirs.json["seconds"] / reader.json["seconds"], least=2)
