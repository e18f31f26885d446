"""The feature kernel beside the peers', on clips in memory."""

import sys
from functools import partial
from pathlib import Path

from benchmarks import speech
from benchmarks.measure import both_ways, run
from benchmarks.pipeline import PEERS_SCRIPT, Bench

PEERS = ["python_speech_features", "Lhotse", "librosa", "kaldi-native-fbank", "tf.signal"]
# Numba then compiles for a processor whose widest vectors are AVX2's. The peers keep all that this one has.
AVX2 = {"NUMBA_CPU_NAME": "znver3", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt"}


def kernels(bench: Bench) -> None:
    table, corpus = bench.table, speech.data_folder() / "LibriSpeech"
    ours = partial(run, sys.executable, PEERS_SCRIPT, "kernel", "speech-etl", corpus, "mfcc", "fbank", "kaldi_fbank")
    measures = {"speech-etl": ours}
    if "avx2" in Path("/proc/cpuinfo").read_text():
        measures["speech-etl, AVX2 alone"] = partial(ours, **AVX2)
    for name in PEERS:
        measures[name] = partial(run, bench.peers_python, PEERS_SCRIPT, "kernel", name, corpus, "mfcc", "fbank")
    timings = both_ways(measures, 1 if bench.quick else 2)
    for kind in ("mfcc", "fbank", "kaldi_fbank"):
        # The peers have one kind of filter bank each, Kaldi's or a plainer one. Both of ours are set beside them all.
        speeds = {
            name: max(timing.json.get(kind) or timing.json["fbank"] for timing in each)
            for name, each in timings.items()
        }
        for name, speed in speeds.items():
            table.note(f"{kind} kernel: {name}", speed, "times real time")
        psf, fastest = speeds["python_speech_features"], max(speeds[name] for name in PEERS)
        table.note(f"{kind} kernel / python_speech_features", speeds["speech-etl"] / psf)
        table.target(f"{kind} kernel / the fastest peer", speeds["speech-etl"] / fastest, least=8)
        if narrow := speeds.get("speech-etl, AVX2 alone"):
            table.target(f"{kind} kernel, AVX2 alone / python_speech_features", narrow / psf, least=20)
