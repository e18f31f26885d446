"""The other tools' side of each comparison. It runs in their own environment, and imports nothing of ours.

peers.py kernel NAME CORPUS KIND...          prints multiples of real time, for mfcc, fbank or our kaldi_fbank
peers.py decode CORPUS OUTPUT                writes nothing
peers.py script CORPUS OUTPUT                the usual script: python_speech_features to TFRecord
peers.py lhotse CORPUS OUTPUT                Lhotse's manifest and feature extraction
peers.py loop NAME CORPUS OUTPUT             another kernel in a loop, to .npy
peers.py count FILE...                       prints the records and the seconds, imports aside
"""

import csv
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import soundfile

RATE = 16000
Kernel = Callable[[np.ndarray], object]


def utterances(corpus: str) -> Iterator[tuple[Path, str]]:
    if (table := Path(corpus, "metadata.csv")).exists():
        yield from ((table.parent / row["audio"], row["text"]) for row in csv.DictReader(table.open(encoding="utf-8")))
    for listing in sorted(Path(corpus).glob("*/*/*/*.trans.txt")):
        for name, text in (line.split(" ", 1) for line in listing.read_text().splitlines()):
            yield listing.with_name(f"{name}.flac"), text


def read(path: Path) -> np.ndarray:
    """Mono float32 at 16 kHz."""
    samples, rate = soundfile.read(path, dtype="float32")
    if rate == RATE:
        return samples
    import soxr

    return soxr.resample(samples, rate, RATE)


def tensorflow():
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    return tf


def psf_kernel(mfcc: bool) -> Kernel:
    import python_speech_features as psf

    return psf.mfcc if mfcc else lambda samples: psf.logfbank(samples, nfilt=80)


def lhotse_extractor(mfcc: bool):
    import lhotse
    import torch

    torch.set_num_threads(1)  # as its guide to feature extraction advises
    if torch.get_num_interop_threads() != 1:  # it may be set only once
        torch.set_num_interop_threads(1)
    torch.set_grad_enabled(False)
    return lhotse.Mfcc(lhotse.MfccConfig(num_filters=26)) if mfcc else lhotse.Fbank(lhotse.FbankConfig(num_filters=80))


def lhotse_kernel(mfcc: bool) -> Kernel:
    extractor = lhotse_extractor(mfcc)
    return lambda samples: extractor.extract(samples[None], RATE)


def librosa_kernel(mfcc: bool) -> Kernel:
    import librosa

    shape = {"sr": RATE, "n_fft": 512, "win_length": 400, "hop_length": 160}
    if mfcc:
        return lambda samples: librosa.feature.mfcc(y=samples, n_mfcc=13, n_mels=26, **shape)
    return lambda samples: np.log(librosa.feature.melspectrogram(y=samples, n_mels=80, **shape) + 1e-10)


def kaldi_kernel(mfcc: bool) -> Kernel:
    import kaldi_native_fbank as knf

    options = knf.MfccOptions() if mfcc else knf.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 26 if mfcc else 80

    def extract(samples: np.ndarray) -> np.ndarray:
        online = (knf.OnlineMfcc if mfcc else knf.OnlineFbank)(options)
        online.accept_waveform(RATE, samples.tolist())
        online.input_finished()
        return np.array([online.get_frame(frame) for frame in range(online.num_frames_ready)])

    return extract


def tf_kernel(mfcc: bool) -> Kernel:
    tf = tensorflow()
    filters = tf.signal.linear_to_mel_weight_matrix(26 if mfcc else 80, 257, RATE, 0, RATE / 2)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def extract(samples):
        spectrum = tf.signal.stft(samples, 400, 160, 512, pad_end=True)
        logs = tf.math.log((tf.math.real(spectrum) ** 2 + tf.math.imag(spectrum) ** 2) @ filters + 1e-10)
        return tf.signal.mfccs_from_log_mel_spectrograms(logs)[:, :13] if mfcc else logs

    return lambda samples: extract(samples).numpy()


def our_kernel(kind: str) -> Kernel:
    """The one exception: run with our own Python, so that the same loop times every kernel."""
    from etl_lib.audio.features import static_features
    from etl_lib.settings import from_mapping, resolve

    features = {"kind": kind} | ({} if kind == "mfcc" else {"filters": 80})
    analysis = resolve(from_mapping({"features": features}, "the benchmark")).features.analysis
    assert analysis.dim == (13 if kind == "mfcc" else 80)
    return lambda samples: static_features(samples, analysis)


KERNELS = {
    "python_speech_features": psf_kernel,
    "Lhotse": lhotse_kernel,
    "librosa": librosa_kernel,
    "kaldi-native-fbank": kaldi_kernel,
    "tf.signal": tf_kernel,
}


def kernel(name: str, corpus: str, *kinds: str) -> None:
    clips, speeds = [read(path) * 32768 for path, _ in utterances(corpus)], {}
    for kind in kinds:
        extract, passes = our_kernel(kind) if name == "speech-etl" else KERNELS[name](kind == "mfcc"), []
        extract(clips[0])  # compiles, where there is anything to compile
        while sum(passes) < 1.5:
            started = time.perf_counter()
            for samples in clips:
                extract(samples)
            passes.append(time.perf_counter() - started)
        speeds[kind] = sum(map(len, clips)) / RATE / min(passes)
    print(json.dumps(speeds))


def decode(corpus: str, _: str) -> None:
    for path, _ in utterances(corpus):
        read(path)


def script(corpus: str, output: str) -> None:
    import python_speech_features as psf

    tf = tensorflow()

    def integers(values):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))

    with tf.io.TFRecordWriter(f"{output}/train.tfrecord") as writer:
        for path, text in utterances(corpus):
            static = psf.mfcc(read(path) * 32768, RATE)
            static = (static - static.mean(axis=0)) / static.std(axis=0)
            delta = psf.delta(static, 2)
            feat = np.stack([static, delta, psf.delta(delta, 2)], axis=-1)
            features = {
                "feat": tf.train.Feature(float_list=tf.train.FloatList(value=feat.reshape(-1))),
                "shape": integers(feat.shape),
                "token": integers([ord(character) for character in text.lower()]),
            }
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())


def lhotse_cuts(corpus: str):
    from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet

    recordings, supervisions = [], []
    for number, (path, text) in enumerate(utterances(corpus)):
        recordings.append(recording := Recording.from_file(path, recording_id=str(number)))
        supervisions.append(SupervisionSegment(recording.id, recording.id, 0, recording.duration, text=text))
    cuts = CutSet.from_manifests(RecordingSet.from_recordings(recordings), SupervisionSet.from_segments(supervisions))
    return cuts.resample(RATE) if any(recording.sampling_rate != RATE for recording in recordings) else cuts


def lhotse(corpus: str, output: str) -> None:
    from lhotse import NumpyFilesWriter

    extractor, cuts = lhotse_extractor(mfcc=True), lhotse_cuts(corpus)
    # Plain .npy, its fastest storage: the default compresses.
    cuts = cuts.compute_and_store_features(extractor, output, storage_type=NumpyFilesWriter, progress_bar=False)
    cuts.to_file(f"{output}/cuts.jsonl.gz")


def loop(name: str, corpus: str, output: str) -> None:
    extract = KERNELS[name](True)
    for number, (path, _) in enumerate(utterances(corpus)):
        np.save(f"{output}/{number}.npy", extract(read(path)))


def count(*files: str) -> None:
    tf = tensorflow()
    started = time.perf_counter()
    records = sum(1 for file in files for _ in tf.compat.v1.io.tf_record_iterator(file))
    print(json.dumps({"records": records, "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    {each.__name__: each for each in (kernel, decode, script, lhotse, loop, count)}[sys.argv[1]](*sys.argv[2:])
