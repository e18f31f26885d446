"""speech-etl beside its peers. Each function is one part of `make bench`."""

import os
import shutil
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import requests

from benchmarks import speech
from benchmarks.delay import delaying
from benchmarks.measure import ALLOCATORS, SPEECH_ETL, Table, Timing, at_its_best, build, run, typical
from etl_lib.storage import open_store
from etl_lib.threads import ordered_map
from tests import servers

PEERS_SCRIPT = Path(__file__).with_name("peers.py")
OTHER_KERNELS = ["Lhotse", "librosa", "kaldi-native-fbank", "tf.signal"]


def warm(*arguments: object) -> None:
    """Read the input once, so that every contestant finds it in the page cache."""
    for folder in (each for each in arguments if isinstance(each, Path)):
        for path in filter(Path.is_file, folder.rglob("*")):
            path.read_bytes()


@dataclass(frozen=True)
class Bench:
    table: Table
    scratch: Path
    peers_python: str
    hours: float

    def output(self) -> Path:
        """An empty folder, in place of the last one."""
        shutil.rmtree(folder := self.scratch / "output", ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def peer(self, *arguments: object, writes: bool = False) -> Timing:
        warm(*arguments)
        command = self.peers_python, PEERS_SCRIPT, *arguments
        return at_its_best(lambda **allocator: run(*command, *([self.output()] if writes else []), **allocator))

    def ours(self, corpus: Path, *options: object, cores: int = 1) -> Timing:
        warm(corpus)
        timing = at_its_best(lambda **allocator: build(corpus, self.output(), *options, cores=cores, **allocator))
        if timing.json["rejected"] or timing.json["extracted"] != timing.json["listed"]:
            sys.exit(f"The build of {corpus} did not decode everything: {timing.json['rejects']}")
        return timing


def kernels(bench: Bench) -> None:
    table, corpus = bench.table, speech.data_folder() / "LibriSpeech"
    for kind in ("mfcc", "fbank"):
        speeds = dict.fromkeys(("speech-etl", "python_speech_features", *OTHER_KERNELS), 0.0)
        for allocator, name in product(2 * ALLOCATORS, speeds):  # in turns, so that a slow spell falls on all alike
            python = sys.executable if name == "speech-etl" else bench.peers_python
            timing = run(python, PEERS_SCRIPT, "kernel", name, kind, corpus, **allocator)
            speeds[name] = max(speeds[name], timing.json["speed"])
        for name, speed in speeds.items():
            table.note(f"{kind} kernel: {name}", speed, "times real time")
        ours = speeds["speech-etl"]
        table.target(f"{kind} kernel / python_speech_features", ours / speeds["python_speech_features"], least=15)
        table.target(f"{kind} kernel / the fastest other", ours / max(speeds[name] for name in OTHER_KERNELS), least=6)


def flac(bench: Bench) -> None:
    table, corpus = bench.table, speech.grown(bench.scratch, bench.hours)
    ours = table.time("FLAC: speech-etl", bench.ours(corpus))
    decoding = table.time("FLAC: only decoding", bench.peer("decode", corpus))
    lhotse = table.time("FLAC: Lhotse", bench.peer("lhotse", corpus, writes=True))
    script = table.time("FLAC: the usual script", bench.peer("script", corpus, writes=True))
    table.target("FLAC: our time / only decoding", ours / decoding, most=1.7)
    table.target("FLAC: our speed / Lhotse", lhotse / ours, least=2)
    table.target("FLAC: our speed / the usual script", script / ours, least=8)


def wav(bench: Bench) -> None:
    table, corpus = bench.table, speech.grown(bench.scratch, bench.hours, "wav")
    ours = table.time("WAV: speech-etl", bench.ours(corpus))
    script = table.time("WAV: the usual script", bench.peer("script", corpus, writes=True))
    table.target("WAV: our speed / the usual script", script / ours, least=15)


def clips(bench: Bench) -> None:
    table = bench.table
    for name, corpus in (("digits", speech.digits(bench.scratch)), ("MP3", speech.common_voice(bench.scratch))):
        ours = table.time(f"{name}: speech-etl", bench.ours(corpus))
        decoding = table.time(f"{name}: only decoding and resampling", bench.peer("decode", corpus))
        commands = {"the usual script": ["script"], "Lhotse": ["lhotse"]} | {
            each: ["loop", each] for each in OTHER_KERNELS[1:]
        }
        times = [
            table.time(f"{name}: {peer}", bench.peer(*words, corpus, writes=True)) for peer, words in commands.items()
        ]
        table.note(f"{name}: our time / only decoding and resampling", ours / decoding)
        table.target(f"{name}: our speed / the fastest peer", min(times) / ours, least=1)


def workers(bench: Bench) -> None:
    """Start-up is the time of a build of 32 utterances or so: the imports, and the spot checks of any build."""
    table, corpus, tiny = bench.table, speech.grown(bench.scratch, bench.hours), speech.grown(bench.scratch, 0.11)
    timings, working, decode = {}, {}, (bench.peers_python, PEERS_SCRIPT, "decode", corpus)
    for cores in (1, 2):
        timings[cores] = bench.ours(corpus, cores=cores)
        start_up = table.time(f"workers={cores}: start-up", bench.ours(tiny, cores=cores))
        working[cores] = table.time(f"workers={cores}: FLAC", timings[cores]) - start_up
    table.target("two workers' speed / one's, start-up aside", working[1] / working[2], least=1.8)
    # With nothing shared and nothing written, this is all that the machine's second core can give.
    both = typical(lambda: run("sh", "-c", '"$@" & "$@"; wait', "sh", *decode, cores=2))
    alone = typical(lambda: run(*decode))
    table.note("two processes' speed / one's, only decoding", 2 * alone.seconds / both.seconds)
    tenth = bench.ours(speech.grown(bench.scratch, bench.hours / 10))
    table.note("memory at a tenth of the hours", tenth.peak_mb, "MB")
    table.target("memory for one worker, in MB", timings[1].peak_mb, most=1000)
    table.target("memory / memory at a tenth of the hours", timings[1].peak_mb / tenth.peak_mb, most=1.2)


def gcs(bench: Bench) -> None:
    table, local = bench.table, open_store(speech.grown(bench.scratch, bench.hours))
    os.environ.update(servers.OFFLINE_GCS)
    with servers.gcs() as url, delaying(url) as delay:
        os.environ["STORAGE_EMULATOR_HOST"] = url
        requests.post(f"{url}/storage/v1/b", json={"name": "bench"}, timeout=10).raise_for_status()
        source = open_store("gs://bench/source")
        list(ordered_map(lambda path: source.write(path, local.read(path)), local.paths(""), 8))
        seconds = {}
        for milliseconds in (0, 30):
            delay.seconds, delay.requests, dataset = milliseconds / 1000, 0, f"gs://bench/dataset-{milliseconds}"
            timing = build(source.root, dataset, STORAGE_EMULATOR_HOST=delay.url)
            seconds[milliseconds] = table.time(f"GCS emulator, {milliseconds} ms a request", timing)
        table.target("GCS: time with 30 ms / with none", seconds[30] / seconds[0], most=1.3)
        table.note("GCS: utterances", timing.json["listed"])
        table.note("GCS: transcript files", sum(path.endswith(".txt") for path in local.paths("")))
        table.note("GCS: requests per 1,000 utterances, first build", 1000 * delay.requests / timing.json["listed"])
        delay.requests = 0
        build(source.root, dataset, STORAGE_EMULATOR_HOST=delay.url)
        table.note("GCS: requests of a refresh with no change", delay.requests)


def count(bench: Bench) -> None:
    table = bench.table
    shards = bench.ours(speech.grown(bench.scratch, bench.hours), cores=2).json["splits"]["train"]["shards"]
    ours, theirs = typical(lambda: run(*SPEECH_ETL, "count", *shards)), bench.peer("count", *shards)
    if int(ours.output.split()[-1]) != theirs.json["records"]:
        sys.exit("The counts differ.")
    table.target(
        "count: our speed / TensorFlow's",
        table.time("count: TensorFlow", theirs) / table.time("count: speech-etl", ours),
        least=2,
    )
    code = (
        "import sys, time; from etl_lib.records.framing import read_records; started = time.perf_counter()\n"
        "sum(1 for file in sys.argv[1:] for _ in read_records(file)); print(time.perf_counter() - started)"
    )
    table.target(
        "count: the same, imports aside",
        theirs.json["seconds"] / float(typical(lambda: run(sys.executable, "-c", code, *shards)).output),
        least=2,
    )
    table.time("count: from the version file", typical(lambda: run(*SPEECH_ETL, "count", bench.scratch / "output")))
