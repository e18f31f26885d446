"""How often a healthy drop gets a new warning, and how often a faulty one gets the right one."""

import csv
import random
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr

import etl_lib
from benchmarks import speech
from benchmarks.pipeline import Bench
from etl_lib.settings import SourceSettings
from etl_lib.sources.read import read_tree
from etl_lib.sources.tree import list_source

CORPORA = (
    "five-hours",
    "an4",
    "digits",
    "commonvoice/en",
    "commonvoice/ru",
    "commonvoice/tw",
    "ljspeech",
    "audiofolder",
)
_EACH_SPEAKER = {"five-hours": 8, "digits": 40}  # utterances; of other corpora, up to 15

Drop = list[dict[str, str]]
Damage = Callable[[np.ndarray], tuple[np.ndarray, int]]  # from samples at 16 kHz to those of a file, and its rate


def _noise(slope: float, samples: np.ndarray) -> tuple[np.ndarray, int]:
    white = np.fft.rfft(np.random.default_rng(len(samples)).normal(size=len(samples)))
    coloured = np.fft.irfft(white / np.maximum(np.fft.rfftfreq(len(samples), 1 / 16000), 20) ** slope)
    return 0.05 * coloured / coloured.std(), 16000


def _hum(samples: np.ndarray) -> tuple[np.ndarray, int]:
    phase = 2 * np.pi * 50 * np.arange(len(samples)) / 16000
    hiss = np.random.default_rng(len(samples)).normal(0, 1e-3, len(samples))
    return sum(0.1 / harmonic * np.sin(harmonic * phase) for harmonic in (1, 2, 3, 5)) + hiss, 16000


def _wind(samples: np.ndarray) -> tuple[np.ndarray, int]:
    """A rumble that swells and fades about twice a second, and a hiss that comes with the strongest gusts."""
    rumble, hiss = (_noise(slope, own)[0] for slope, own in ((1, samples), (0.3, np.pad(samples, (0, 2)))))
    knots = np.random.default_rng(len(samples)).normal(size=3 + len(rumble) // 4000)
    gusts = np.exp(np.interp(np.linspace(0, len(knots) - 1, len(rumble)), range(len(knots)), knots))
    sound = rumble * gusts + 0.2 * hiss[: len(rumble)] * gusts**1.7
    return 0.5 * sound / np.abs(sound).max(), 16000


def _mislabelled(true: int, stated: int, samples: np.ndarray) -> tuple[np.ndarray, int]:
    return soxr.resample(samples, 16000, true), stated


FAULTS: dict[str, tuple[str, Damage]] = {
    **{
        f"{true} Hz labelled {stated}": ("wrong_rate", partial(_mislabelled, true, stated))
        for other in (8000, 22050, 44100, 48000)
        for true, stated in ((16000, other), (other, 16000))
    },
    "white noise": ("no_speech", partial(_noise, 0)),
    "brown noise": ("no_speech", partial(_noise, 1)),
    "hum": ("no_speech", _hum),
    "wind": ("no_speech", _wind),
    "20 dB quieter": ("level_drift", lambda samples: (samples / 10, 16000)),
    "padded to thrice its length": ("duration_drift", lambda samples: (np.pad(samples, len(samples)), 16000)),
}


def cut(corpus: str, draw: random.Random) -> list[Drop]:
    """Drops of one to four speakers each, and of five utterances at least. No speaker is in two."""
    found = read_tree(list_source(str(speech.data_folder() / corpus), SourceSettings(), None))
    assert found, f"{corpus} is missing"
    speakers: dict[str, Drop] = {}
    for row in (row for piece in found.rows for row in piece.to_pylist()):
        cells = {"id": row["id"], "audio": row["audio"], "text": row["raw_text"], "locale": row["language"]}
        speakers.setdefault(row["speaker"], []).append(cells | {"speaker": row["speaker"], "split": "train"})
    most = _EACH_SPEAKER.get(corpus, 15)
    left = [draw.sample(rows, min(most, len(rows))) for rows in draw.sample(list(speakers.values()), len(speakers))]
    drops: list[Drop] = []
    while left:
        drops.append([])
        for _ in range(draw.randint(1, min(4, max(1, len(speakers) // 6)))):
            drops[-1] += left.pop() if left else []
        while left and len(drops[-1]) < 5:
            drops[-1] += left.pop()
    return drops


def new_warnings(folder: Path, day: int, drop: Drop, dated: bool = True) -> dict[str, str]:
    """Build a drop into the dataset in `folder`, as a date or as a partition of its own."""
    name = str(date(2026, 1, 1) + timedelta(day))
    (folder / name).mkdir(parents=True, exist_ok=True)
    with (folder / name / "metadata.csv").open("w", newline="", encoding="utf-8") as file:
        (writer := csv.DictWriter(file, list(drop[0]))).writeheader()
        writer.writerows(drop)
    source, where = ("{date}", {"date": name}) if dated else (name, {"partition": f"drop-{day}"})
    settings = {"checks.listen": False, "report.clips": False}
    settings |= {"checks.max_rejected": 1}  # audio that plays too fast may be `too_short`
    result = etl_lib.build(folder / source, folder / "dataset", settings=settings, **where)
    # The digits are at 8 kHz and the dataset at 16, so that warning is no false alarm.
    true = "upsampled" if soundfile.info(drop[0]["audio"]).samplerate < 16000 else None
    return {each["check"]: each["message"] for each in result["findings"] if each["new"] and each["check"] != true}


def damaged(drop: Drop, damage: Damage, folder: Path) -> Drop:
    folder.mkdir(parents=True)
    for number, row in enumerate(drop):
        samples, rate = soundfile.read(row["audio"])
        soundfile.write(folder / f"{number}.wav", *damage(soxr.resample(samples, rate, 16000)))
    return [row | {"audio": str(folder / f"{number}.wav")} for number, row in enumerate(drop)]


def _series(drops: dict[str, list[Drop]], draw: random.Random) -> Iterator[tuple[str, list[Drop], bool]]:
    """Each corpus alone, and then the others' drops after a start with one of the two largest."""
    for corpus, own in drops.items():
        if len(own) > 1:
            yield corpus, own, True
    for start, dated in (("five-hours", True), ("an4", True), ("an4", False)):
        others = [drop for corpus, own in drops.items() if corpus != start for drop in own[:2]]
        draw.shuffle(others)
        yield f"others after {start}", [[row for drop in drops[start][:4] for row in drop], *others], dated


def alarms(bench: Bench, seed: int = 1) -> None:
    draw, tried, raised = random.Random(seed), 0, Counter[str]()
    drops = {corpus: cut(corpus, draw) for corpus in CORPORA}
    for name, series, dated in _series(drops, draw):
        new_warnings(folder := bench.output(), 0, series[0], dated)
        for day, drop in enumerate(series[1:], 1):
            tried += 1
            if found := new_warnings(folder, day, drop, dated):
                raised[name] += 1
                print(f"  {name}, {drop[0]['audio']}: {found}")
    bench.table.note("healthy drops", tried)
    bench.table.target("of those, with a new warning, %", 100 * raised.total() / tried, most=5)


def faults(bench: Bench, seed: int = 1) -> None:
    draw, named, tried = random.Random(seed), 0, 0
    for corpus in ("five-hours", "an4"):
        drops, start = cut(corpus, draw), bench.scratch / "sound"
        shutil.rmtree(start, ignore_errors=True)
        new_warnings(start, 0, [row for drop in drops[:4] for row in drop])
        for fault, (check, damage) in FAULTS.items():
            shutil.copytree(start / "dataset", (folder := bench.output()) / "dataset")
            found = new_warnings(folder, 1, damaged(draw.choice(drops[4:]), damage, folder / "audio"))
            named, tried = named + (check in found), tried + 1
            print(f"  {corpus}, {fault}: {', '.join(found) or 'nothing'}{'' if check in found else ' (missed)'}")
    bench.table.note("faulty drops", tried)
    bench.table.target("of those, with the right warning, %", 100 * named / tried, least=90)


def rates(bench: Bench, seed: int = 1) -> None:
    """A wrong rate under the same header as the other audio's: of one speaker in a drop, and in a first build."""
    draw, named, tried = random.Random(seed), Counter[str](), Counter[str]()
    healthy = [[row for drop in cut(corpus, draw) for row in drop] for corpus in CORPORA]
    healthy += [drop for corpus in CORPORA for drop in cut(corpus, draw)]
    raised = [rows for rows in healthy if {"wrong_rate", "no_speech"} & new_warnings(bench.output(), 0, rows).keys()]
    bench.table.target(f"of {len(healthy)} healthy first builds, with wrong_rate or no_speech", len(raised), most=0)
    for corpus in ("five-hours", "an4"):
        drops, start = cut(corpus, draw), bench.scratch / "sound"
        shutil.rmtree(start, ignore_errors=True)
        new_warnings(start, 0, [row for drop in drops[:4] for row in drop])
        for true in (8000, 11025, 22050, 24000, 44100):
            rows = [row for drop in draw.sample(drops[4:], 3) for row in drop]
            own = [row for row in rows if row["speaker"] == rows[0]["speaker"]]
            others, folder = rows[len(own) :], bench.output()
            wrong = damaged(rows, partial(_mislabelled, true, 16000), folder / "audio")
            shutil.copytree(start / "dataset", folder / "later/dataset")
            cases = {
                "one speaker of a drop": new_warnings(folder / "later", 1, [*wrong[: len(own)], *others]),
                "one speaker of a first build": new_warnings(folder / "one", 0, [*wrong[: len(own)], *others]),
                "all of a first build": new_warnings(folder / "all", 0, wrong),
            }
            tried.update(list(cases))
            named.update(case for case, found in cases.items() if "wrong_rate" in found)
            print(f"  {corpus}, {true} Hz: missed {[case for case in cases if 'wrong_rate' not in cases[case]]}")
    for case in tried:
        bench.table.target(f"{case}: named, % of {tried[case]}", 100 * named[case] / tried[case], least=70)
