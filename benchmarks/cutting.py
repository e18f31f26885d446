"""How right the pieces of long recordings are, and what they cost, through whole builds.

docs/performance.md gives the method. What one part has built stays in the scratch folder, for the others.
"""

import csv
import json
import random
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import cycle, product
from pathlib import Path

import numpy as np
import soundfile
from threadpoolctl import threadpool_limits

import etl_lib
from benchmarks import speech
from benchmarks.chapters import Chapter, Tally, chapters, seconds_of, write_chapters, write_cues
from benchmarks.listening import as_wav
from benchmarks.measure import SPEECH_ETL, Timing, build, run
from benchmarks.pipeline import Bench
from benchmarks.planting import Clip, write_source
from etl_lib.audio.features import static_features
from etl_lib.building.cutting.hearing import hear
from etl_lib.catalog import history
from etl_lib.catalog.files import read_file
from etl_lib.columns.listening.stored import listener_of
from etl_lib.listener.making import first_listener
from etl_lib.listener.network import Network, cepstra
from etl_lib.listener.recordings.alignment import Alignment
from etl_lib.listener.recordings.cutting import Word
from etl_lib.listener.recordings.search import best_path
from etl_lib.listener.scoring import Utterance
from etl_lib.settings.features import FeatureSettings
from etl_lib.storage import open_store
from etl_lib.storage.archives import Archives

# No threshold was chosen on these speakers, and the listener from clips has not heard them.
REPORTED = ("163", "1898", "2136", "32", "3242", "332", "3947", "4680", "669", "7312", "7859", "8629")
SHOWN: dict[str, Callable[[float], float]] = {
    "3 s late": lambda time: time + 3,
    "drifting": lambda time: time * 25 / 23.976,
    "with a jump": lambda time: time + 1 + 30 * (time > 300),
}

_SEED, _SECONDS = 1, 20
_CUT = ("--set", f"source.cut_seconds={_SECONDS}", "--set", "checks.listen=true")
_ANALYSIS = FeatureSettings().analysis

Pieces = dict[str, list[tuple[float, float, str]]]  # by chapter


class Corpus:
    def __init__(self, bench: Bench) -> None:
        self.folder, self.clips = bench.scratch / "cutting", as_wav(bench, "five-hours")
        self.folder.mkdir(exist_ok=True)
        self.others = [clip for clip in self.clips if clip.speaker not in REPORTED]
        self.reported = [clip for clip in self.clips if clip.speaker in REPORTED]
        self.word_times = cache(self._word_times)

    def chapters(self, minutes: float) -> tuple[list[Chapter], Path]:
        made = chapters(self.reported, minutes, self.others, random.Random(_SEED))
        folder = self.folder / f"chapters-{minutes}"
        return made, folder if folder.exists() else write_chapters(made, folder, "wav")

    def from_clips(self) -> Path:
        """Return a dataset whose listener has learnt from the other speakers' clips."""
        if not (dataset := self.folder / "from-clips").exists():
            build(write_source(self.others, self.folder / "clips"), dataset, "--set", "checks.listen=true")
        return dataset

    def added(self, source: Path, *options: str) -> tuple[Path, Timing]:
        shutil.rmtree(dataset := self.folder / "added", ignore_errors=True)
        shutil.copytree(self.from_clips(), dataset)
        return dataset, build(source, dataset, "--partition", "long", *options)

    def _word_times(self) -> dict[str, np.ndarray]:
        """Force each true clip's words on it, with a listener that has learnt from all clips and cuts nothing."""

        def sound(clip: Clip) -> np.ndarray:
            samples = soundfile.read(clip.audio, dtype="int16")[0].astype(np.float32)
            return cepstra(static_features(samples, _ANALYSIS), _ANALYSIS)

        if not (file := self.folder / "judge.npz").exists():
            utterances = [Utterance(sound(clip), clip.text) for clip in self.clips]
            file.write_bytes(first_listener(utterances, _ANALYSIS)[0].to_bytes())
        network, times = Network.from_bytes(file.read_bytes()), {}
        for clip in self.reported:
            words = [np.array([*network.tokens(word), *network.space], np.uint32) for word in clip.text.split()]
            edges, forcing = np.cumsum([0, *map(len, words)]), np.float32((60, 500))
            path = best_path(network.costs(sound(clip)), np.concat(words), edges, 1, *forcing)[::-1]
            assert len(path) == len(words), clip.id
            times[clip.id] = path[:, 1:3].mean(axis=1) * network.stride * _ANALYSIS.step_ms / 1000
        return times

    def tally(self, made: Iterable[Chapter], pieces: Pieces) -> Tally:
        tally = Tally()
        for chapter in made:
            tally.add(chapter, pieces[chapter.name], self.word_times())
        return tally


def pieces_in(dataset: Path) -> Pieces:
    pieces = defaultdict(list)
    for row in etl_lib.open_dataset(dataset).table().to_pylist():
        pieces[Path(row["audio"]).stem].append((row["start"], row["end"], row["raw_text"]))
    return pieces


def _judge(bench: Bench, name: str, tally: Tally) -> None:
    bench.table.target(f"{name}: words in right pieces, %", 100 * tally.right / tally.spoken, least=93)
    bench.table.target(
        f"{name}: faulty pieces ({tally.faulty} of {tally.pieces}), %", 100 * tally.faulty / tally.pieces, most=2
    )


def cutting(bench: Bench, lengths: Sequence[int] = (4, 11, 60)) -> None:
    corpus = Corpus(bench)
    made, source = corpus.chapters(4)
    _judge(bench, "a listener from clips", corpus.tally(made, pieces_in(corpus.added(source, *_CUT)[0])))
    _retime(bench, corpus)
    bench.table.target("aligning an hour, times real time", _speed(corpus, *corpus.chapters(60), 1), least=500)
    for minutes in lengths:
        made, source = corpus.chapters(minutes)
        shutil.rmtree(dataset := corpus.folder / f"alone-{minutes}", ignore_errors=True)
        name = f"{len(made)} recordings of {minutes} minutes alone"
        bench.table.cpu(name, build(source, dataset, *_CUT))
        _judge(bench, name, corpus.tally(made, pieces_in(dataset)))


def _retime(bench: Bench, corpus: Corpus) -> None:
    """A cue counts if both of its ends are within half a second of its clip's."""
    (made, audio), near = corpus.chapters(11), defaultdict(list)
    shutil.rmtree(source := corpus.folder / "subtitled", ignore_errors=True)
    shutil.copytree(audio, source, ignore=shutil.ignore_patterns("*.txt"))
    for chapter, kind in zip(made, cycle(SHOWN), strict=False):
        write_cues(chapter, source / f"{chapter.name}.srt", SHOWN[kind])
    pieces = pieces_in(corpus.added(source, "--set", "source.retime=true", "--set", "checks.listen=true")[0])
    for chapter, kind in zip(made, cycle(SHOWN), strict=False):
        found, edges = {text: (start, end) for start, end, text in pieces[chapter.name]}, chapter.edges
        for at, clip in enumerate(chapter.spoken):
            near[kind].append(np.abs(edges[at : at + 2] - found.get(clip.text, (-1, -1))).max() <= 0.5)
    for kind, own in near.items():
        bench.table.target(f"cues {kind} ({len(own)}) put within half a second, %", 100 * np.mean(own), least=95)


def _speed(corpus: Corpus, made: Sequence[Chapter], source: Path, count: int) -> float:
    """Time all from a WAV file to its pieces, after a turn that loads the compiled code."""
    store = open_store(corpus.from_clips())
    network = Network.from_bytes(read_file(store, listener_of(history.read_version(store)).file))

    def align(chapter: Chapter, enough: float = np.inf) -> float:
        stat = (path := source / f"{chapter.name}.wav").stat()
        row = {"audio": str(path), "size": stat.st_size, "stamp": stat.st_mtime_ns, "channel": -1}
        heard = hear(row, _ANALYSIS, Archives(), enough)
        Alignment(network, heard.sound, [Word(word, word.lower()) for word in chapter.text.split()]).pieces(_SECONDS)
        return heard.seconds

    with threadpool_limits(1):
        align(made[0], 60)
        started = time.process_time()
        return sum(map(align, made[:count])) / (time.process_time() - started)


def long_recording(bench: Bench) -> None:
    """Both are the same hour, which the longer one says ten times over."""
    corpus, timings = Corpus(bench), {}
    hour = corpus.chapters(60)[0][0]
    for hours in (1, 10):
        shutil.rmtree(source := corpus.folder / "long", ignore_errors=True)
        write_chapters([Chapter("long", [*hour.spoken] * hours, [*hour.written] * hours)], source, "wav")
        timings[hours] = corpus.added(source, *_CUT)[1]
        bench.table.cpu(f"a build of one recording of {hours} h", timings[hours])
        (account,) = timings[hours].json["recordings"]
        bench.table.note("  kept, %", 100 * account["kept"] / account["seconds"])
    shutil.rmtree(source)
    ratio = timings[10].cpu_seconds / 10 / timings[1].cpu_seconds
    bench.table.target("time for an hour: of ten / of one", ratio, most=1.2)
    bench.table.target("memory for ten hours, MB", timings[10].peak_mb, most=1000)


def beside_ctc_segmentation(bench: Bench) -> None:
    """The peer is told where the sentences end, and has the options and the threshold that suit these chapters best."""
    corpus = Corpus(bench)
    made, source = corpus.chapters(4)
    made = made[:: 16 if bench.quick else 4]  # the peer takes a minute for each
    shutil.rmtree(own := corpus.folder / "few", ignore_errors=True)
    ours = corpus.tally(made, pieces_in(corpus.added(write_chapters(made, own, "wav"), *_CUT)[0]))
    listed = {str(source / f"{chapter.name}.wav"): [clip.text for clip in chapter.written] for chapter in made}
    (task := corpus.folder / "peer.json").write_text(json.dumps(listed))
    result = run(bench.peers_python, Path(__file__).with_name("segmentation.py"), task).json
    task.with_name("peer-result.json").write_text(json.dumps(result))
    tallies = []
    # It may end a piece at the very start of its last letter, so its edges are also tried later.
    for tried, later, longer in product(result["tries"], (0, 0.1, 0.2), (0, 0.1, 0.2, 0.3)):
        for least in np.quantile([row[3] for rows in tried.values() for row in rows], np.arange(0, 0.5, 0.01)):
            pieces = {
                Path(audio).stem: [
                    (start + later, end + longer, text) for start, end, text, fit in rows if fit >= least
                ]
                for audio, rows in tried.items()
            }
            tallies.append(corpus.tally(made, pieces))
    most = max(tally.right for tally in tallies)
    theirs = min(
        (tally for tally in tallies if tally.right >= min(most, ours.right)),
        key=lambda tally: (tally.faulty, -tally.right),
    )
    for name, tally in (("speech-etl", ours), ("ctc-segmentation", theirs)):
        bench.table.note(f"{name}: words in right pieces, %", 100 * tally.right / tally.spoken)
        bench.table.note(f"{name}: faulty pieces, of {tally.pieces}", tally.faulty)
    speed = bench.table.note("speech-etl, times real time", _speed(corpus, made, source, len(made)))
    bench.table.note("ctc-segmentation, times real time", result["speed"])
    bench.table.target("our speed / ctc-segmentation", speed / result["speed"], least=50)
    bench.table.target("our faulty pieces / ctc-segmentation's", (ours.faulty + 1e-9) / (theirs.faulty + 1e-9), most=1)


def cut_and_trained(bench: Bench) -> None:
    """Train on the pieces of the training speakers' chapters, and on those of their clips that the texts have.

    With --quick each side has 12 epochs, a fifth of the default's.
    """
    corpus, rates = Corpus(bench), {}
    with (speech.data_folder() / "five-hours/metadata.csv").open() as file:
        splits = {row["id"]: row["split"] for row in csv.DictReader(file)}
    held_out = [clip for clip in corpus.clips if splits[clip.id] != "train"]
    made = chapters([clip for clip in corpus.clips if clip not in held_out], 11, held_out, random.Random(_SEED))
    shutil.rmtree(source := corpus.folder / "training", ignore_errors=True)
    build(write_chapters(made, source, "wav"), dataset := bench.output(), *_CUT)
    pieces, sides = pieces_in(dataset), defaultdict(list)
    for chapter in made:
        is_train = np.array([splits[clip.id] == "train" for clip in chapter.spoken])
        for start, end, text in pieces[chapter.name]:
            if is_train[np.searchsorted(chapter.edges[1:-1], [start + 0.2, end - 0.2])].all():
                sides["pieces"].append((source / f"{chapter.name}.wav", start, end, text, "train"))
        both = (clip for clip in chapter.spoken if clip in chapter.written and splits[clip.id] == "train")
        sides["true clips"] += [(clip.audio, 0, seconds_of(clip), clip.text, "train") for clip in both]
    for name, rows in sides.items():
        rows += [(clip.audio, 0, seconds_of(clip), clip.text, splits[clip.id]) for clip in held_out]
        with (table := corpus.folder / "side.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("audio", "start", "end", "text", "split"), *rows])
        hours = build(table, dataset := bench.output()).json["splits"]["train"]["hours"]
        options = ["--set", "train.gpus=0", *["--set", "train.epochs=12"] * bench.quick]
        metrics = run(*SPEECH_ETL, "train", dataset, "--json", *options).json["metrics"]["test"]
        rates[name] = bench.table.note(f"test WER after {hours:.2f} h of {name}, %", 100 * metrics["wer"])
        bench.table.note("  CER, %", 100 * metrics["cer"])
    bench.table.target("WER: of the pieces / of the true clips", rates["pieces"] / rates["true clips"], most=1.05)
