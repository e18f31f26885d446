"""What the listener names and what it costs, through whole builds. docs/performance.md gives the method."""

import csv
import json
import os
import random
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from threadpoolctl import threadpool_limits

import etl_lib
from benchmarks import speech
from benchmarks.measure import ROOT, SPEECH_ETL, build, check_out, run
from benchmarks.pipeline import Bench
from benchmarks.planting import FINE, GROSS, Clip, hold_out, plant, read_clips, shifted, write_source
from etl_lib.catalog import history
from etl_lib.catalog.files import read_file
from etl_lib.columns.function import JudgedDraft
from etl_lib.columns.index import addressed, read_part
from etl_lib.columns.listening.stored import listener_of
from etl_lib.columns.listening.utterances import read_utterances, rows_to_hear, score_all
from etl_lib.listener.network import Network
from etl_lib.storage import open_store

NEW_SPEAKERS = {"five-hours": 4, "an4": 15}
UNLIKE = ("digits", "an4", "commonvoice/en", "commonvoice/ru", "commonvoice/tw", "audiofolder")

_IN_FIRST, _IN_A_DROP = 0.015, 0.08  # the share that has each fault
_LISTEN = ("--set", "checks.listen=true")
_PEER_CLIPS = 50  # healthy ones, which set the peer's threshold
_LAST_RELEASE = "cd8ae10"

Named = dict[str, list[bool]]  # by fault, and "" for none: whether each such clip was named


def as_wav(bench: Bench, corpus: str) -> list[Clip]:
    """Decoded once, since Opus would take most of each build's time."""
    (folder := bench.scratch / f"{corpus}-wav").mkdir(parents=True, exist_ok=True)
    clips = read_clips(speech.data_folder() / corpus)
    for at, clip in enumerate(clips):
        if not (folder / f"{at}.wav").exists():
            soundfile.write(folder / f"{at}.wav", *soundfile.read(clip.audio))
    return [replace(clip, audio=str(folder / f"{at}.wav")) for at, clip in enumerate(clips)]


def _count(named: Named, dataset: Path, partition: str, clips: Sequence[Clip]) -> None:
    """A clip that was rejected, as too short for its text, counts as named."""
    findings = csv.DictReader(run(*SPEECH_ETL, "show", dataset, "--findings").output.splitlines())
    marked = {row["id"] for row in findings if (row["check"], row["partition"]) == ("mismatch", partition)}
    accepted = etl_lib.open_dataset(dataset).table().select(["id", "partition"]).to_pylist()
    passed = {row["id"] for row in accepted if row["partition"] == partition} - marked
    for clip in clips:
        named[clip.fault].append(clip.id not in passed)


def _add(first: Path, clips: Sequence[Clip], listen: bool = True) -> tuple[Path, float]:
    """A copy of the dataset, with that drop as a partition; and the CPU time of adding it."""
    shutil.rmtree(dataset := first.with_name("copy"), ignore_errors=True)
    shutil.copytree(first, dataset, copy_function=os.link)
    source, started = write_source(clips, first.with_name("drop")), time.process_time()
    etl_lib.build(source, dataset, partition="drop", workers=1, settings={"checks.listen": listen})
    return dataset, time.process_time() - started


def _first(bench: Bench, corpus: str, draw: random.Random, named: Named) -> tuple[Path, list[Clip]]:
    """A dataset whose listener has learnt from faulty speech, and the healthy clips of speakers that it lacks."""
    folder, (most, new) = bench.output(), hold_out(as_wav(bench, corpus), NEW_SPEAKERS[corpus], draw)
    planted = plant(most, dict.fromkeys((*GROSS, *FINE), round(_IN_FIRST * len(most))), draw, folder / "faults")
    timing = build(write_source(planted, folder / "source"), folder / "first", *_LISTEN, cores=2)
    bench.table.time(f"{corpus}: a first build, with its listener", timing)
    _count(named, folder / "first", "main", planted)
    return folder / "first", new


def _is_stopped_as_shifted(first: Path, clips: Sequence[Clip]) -> bool:
    try:
        _add(first, shifted(clips))
    except etl_lib.DataError as error:
        return "shifted by 1 row:" in str(error)
    return False


def learning(bench: Bench) -> None:
    """Time the training within a first build, on one core."""
    corpus, seconds = "five-hours", []
    source = write_source(as_wav(bench, corpus), bench.scratch / "learning")
    (earlier := bench.scratch / _LAST_RELEASE).mkdir(exist_ok=True)
    check_out(_LAST_RELEASE, earlier)
    for name, code in (("speech-etl", ROOT), (_LAST_RELEASE, earlier)):
        script = Path(__file__).with_name("timed_learning.py")
        timing = run(sys.executable, script, source, bench.output(), PYTHONPATH=str(code))
        bench.table.cpu(f"{corpus}: a first build by {name}", timing)
        seconds.append(bench.table.note("  training its listener", timing.json["cpu_seconds"], "s of CPU"))
    bench.table.target(
        f"{corpus}: training the listener: our CPU / {_LAST_RELEASE}'s", seconds[0] / seconds[1], most=1 / 3
    )


def listening(bench: Bench, seeds: Sequence[int] = (0, 1, 2), corpora: Sequence[str] = tuple(NEW_SPEAKERS)) -> None:
    for corpus in corpora:
        old, new, stopped = defaultdict(list), defaultdict(list), 0
        for seed in seeds:
            first, healthy = _first(bench, corpus, draw := random.Random(seed), old)
            _count(new, _add(first, healthy)[0], "drop", healthy)
            stopped += _is_stopped_as_shifted(first, healthy)
            faulty = []
            for fault in (*GROSS, *FINE):
                drop = plant(healthy, {fault: round(_IN_A_DROP * len(healthy))}, draw, first.with_name(fault))
                faulty += (planted := [clip for clip in drop if clip.fault])
                _count(new, _add(first, drop)[0], "drop", planted)
            if seed == seeds[0]:
                _speed(bench, corpus, first, healthy)
                if not bench.quick:
                    _beside_wav2vec2(bench, corpus, draw.sample(healthy, _PEER_CLIPS), faulty, new)
                if corpus == "five-hours":
                    _unlike(bench, first)
        for who, named, most in (("learnt from", old, 1), ("new speakers", new, 2)):
            for fault in ("", *GROSS, *FINE):
                name = f"{corpus}, {who}: {fault or 'healthy'} ({len(named[fault])}) named, %"
                if fault in FINE:
                    bench.table.note(name, 100 * np.mean(named[fault]))
                else:
                    bench.table.target(name, 100 * np.mean(named[fault]), **{"least": 95} if fault else {"most": most})
        bench.table.target(f"{corpus}: shifted drops stopped, with the shift named", stopped, least=len(seeds))


def _speed(bench: Bench, corpus: str, first: Path, clips: Sequence[Clip]) -> None:
    version = history.read_version(store := open_store(first))
    network = Network.from_bytes(read_file(store, listener_of(version).file))
    judged = JudgedDraft(
        store, version, version, (), None, lambda part, columns: addressed(read_part(store, part, columns), part)
    )
    rows = rows_to_hear(judged, version.parts[0], None)
    with threadpool_limits(1):
        started = time.process_time()
        score_all(network, read_utterances(store, rows, version.settings.features.analysis))
        speed = np.sum(rows["seconds"]) / (time.process_time() - started)
    bench.table.target(f"{corpus}: scoring, times real time", speed, least=500)
    extra = np.median([_add(first, clips)[1] - _add(first, clips, listen=False)[1] for _ in range(3)])
    seconds = sum(soundfile.info(clip.audio).duration for clip in clips)
    bench.table.note(f"{corpus}: all that listening adds to a drop, times real time", seconds / extra)


def _unlike(bench: Bench, first: Path) -> None:
    for corpus in UNLIKE:
        clips, named = read_clips(speech.data_folder() / corpus), defaultdict(list)
        dataset, seconds = _add(first, clips)
        _count(named, dataset, "drop", clips)
        bench.table.note(f"{corpus} added to five-hours", seconds, "s of CPU")
        bench.table.target(f"{corpus} added to five-hours: named, %", 100 * np.mean(named[""]), most=5)


def _beside_wav2vec2(bench: Bench, corpus: str, healthy: list[Clip], faulty: list[Clip], ours: Named) -> None:
    """The peer is given the best of its measures, at the threshold that names 2% of these very healthy clips."""
    clips = [*healthy, *(clip for clip in faulty if clip.fault in FINE)]
    (listed := bench.scratch / "clips.json").write_text(json.dumps([(clip.audio, clip.text) for clip in clips]))
    result = run(bench.peers_python, Path(__file__).with_name("wav2vec2.py"), listed).json
    scores, faults = np.array(result["scores"]), np.array([clip.fault for clip in clips])
    named = scores > np.sort(scores[faults == ""], axis=0)[-1 - len(healthy) // 50]
    bench.table.note(f"{corpus}: wav2vec2 scores at", result["speed"], "times real time")
    for fault in FINE:
        name = f"{corpus}, first seed: {fault} ({len(ours[fault])}) named"
        bench.table.note(f"{name} by the listener, %", 100 * np.mean(ours[fault]))
        bench.table.note(f"{name} by wav2vec2, %", 100 * named[faults == fault].mean(axis=0).max())
