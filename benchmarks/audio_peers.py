"""Each side of the comparisons with audio in the records. Like peers.py, it runs in the peers' own environment.

audio_peers.py shar CORPUS OUTPUT       Lhotse's export to Shar, with FLAC and features
audio_peers.py arrow CORPUS OUTPUT      a Hugging Face dataset that holds the FLAC files
audio_peers.py mapped CORPUS FOLDER NAME...    prints the CPU time of a batched `map` with these functions of trivial.py
audio_peers.py epoch LOADER FOLDER      prints the hours of an epoch, and the hours a CPU-second of the best of three
"""

import io
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import trivial
from peers import RATE, lhotse_cuts, lhotse_extractor, utterances

BATCH_SECONDS = 200  # the loader's default of 20,000 frames
SPEEDS, STEP = (0.9, 1.0, 1.1), 160  # the samples from one frame to the next
Padded = tuple[np.ndarray, Iterable[int]]  # float32 [rows, samples], and each row's length
Epoch = Callable[[int], Iterable[Padded]]


def shar(corpus: str, output: str) -> None:
    """In one pass, which decodes each file once. `to_shar` after `compute_and_store_features` would do it twice."""
    from lhotse import Features
    from lhotse.shar import ArrayTarWriter, AudioTarWriter, JsonlShardWriter

    extractor = lhotse_extractor(mfcc=True)
    with (
        JsonlShardWriter(f"{output}/cuts.%06d.jsonl.gz") as cuts,
        AudioTarWriter(f"{output}/recording.%06d.tar", format="flac") as recordings,
        ArrayTarWriter(f"{output}/features.%06d.tar", compression="numpy") as arrays,
    ):
        for cut in lhotse_cuts(corpus):
            static = extractor.extract(samples := cut.load_audio(), RATE)
            facts = extractor.name, *static.shape, extractor.frame_shift, RATE, 0, cut.duration, "shar", "", ""
            recordings.write(cut.id, samples, RATE, cut.recording)
            arrays.write(cut.id, static, Features(*facts))
            cuts.write(cut)


def arrow(corpus: str, output: str) -> None:
    import datasets

    rows = [
        {"audio": {"bytes": path.read_bytes(), "path": None}, "text": text, "length": soundfile.info(path).frames}
        for path, text in utterances(corpus)
    ]
    datasets.Dataset.from_list(rows).cast_column("audio", datasets.Audio(decode=False)).save_to_disk(output)


def mapped(corpus: str, folder: str, *names: str) -> None:
    """It decodes once for all functions, by soundfile, which is faster than its own decoder. It writes only results."""
    import datasets

    def compute(batch: dict) -> dict:
        batch = {"audio": [soundfile.read(path, dtype="float32")[0] for path in batch["path"]], "text": batch["text"]}
        return {column: cells for name in names for column, cells in getattr(trivial, name)(batch).items()}

    dataset = datasets.Dataset.from_list([{"path": str(path), "text": text} for path, text in utterances(corpus)])
    options = {"remove_columns": dataset.column_names, "cache_file_name": f"{folder}/results.arrow"}
    started = time.process_time()
    dataset.map(compute, batched=True, batch_size=32, load_from_cache_file=False, **options)
    print(json.dumps({"seconds": time.process_time() - started}))


def _padded(clips: list[np.ndarray]) -> Padded:
    lengths = [len(clip) for clip in clips]
    batch = np.empty((len(clips), max(lengths)), np.float32)
    for row, clip in zip(batch, clips, strict=True):
        row[: len(clip)], row[len(clip) :] = clip, 0
    return batch, lengths


def lhotse_epochs(folder: str, own_collation: bool) -> Epoch:
    """It reads the audio's tar files, and not the features'."""
    import lhotse
    from lhotse.dataset import DynamicBucketingSampler
    from lhotse.dataset.collation import collate_audio

    lhotse.set_current_audio_backend("LibsndfileBackend")
    fields = {field: sorted(map(str, Path(folder).glob(f"{field}.*"))) for field in ("cuts", "recording")}
    durations = [cut.duration for cut in lhotse.CutSet.from_shar({"cuts": fields["cuts"]})]
    # Given its bins, the sampler need not read the data for them first.
    bins = np.unique(np.quantile(durations, np.linspace(0, 1, 31)[1:-1])).tolist()
    cuts = lhotse.CutSet.from_shar(fields, shuffle_shards=True)
    sampler = DynamicBucketingSampler(cuts, max_duration=BATCH_SECONDS, duration_bins=bins, shuffle=True)

    def epoch(number: int) -> Iterator[Padded]:
        sampler.set_epoch(number)
        for batch in sampler:
            yield collate_audio(batch) if own_collation else _padded([cut.load_audio()[0] for cut in batch])

    return epoch


def datasets_epochs(folder: str, own_decoder: bool) -> Epoch:
    """From memory-mapped Arrow. It has no sampler, so it is given batches of like length, planned outside the time."""
    import datasets

    dataset = datasets.load_from_disk(folder)
    lengths, batches = np.array(dataset["length"][:]), [[]]
    for row in np.argsort(lengths).tolist():
        if (len(batches[-1]) + 1) * lengths[row] > BATCH_SECONDS * RATE:
            batches.append([])
        batches[-1].append(row)
    dataset = dataset.cast_column("audio", datasets.Audio(decode=own_decoder))

    def decode(audio) -> np.ndarray:
        if own_decoder:
            return audio.get_all_samples().data[0].numpy()
        return soundfile.read(io.BytesIO(audio["bytes"]), dtype="float32")[0]

    def epoch(number: int) -> Iterator[Padded]:
        for place in np.random.default_rng(number).permutation(len(batches)):
            yield _padded(list(map(decode, dataset[batches[place]]["audio"])))

    return epoch


def our_epochs(folder: str) -> Epoch:
    """The one exception: run with our own Python. Our batches have their features and tokens too."""
    import etl_lib

    batches = partial(etl_lib.open_dataset(folder).batches, "train", audio=True, columns="raw_text")
    return lambda number: ((batch.audio, batch.audio_len) for batch in batches(epoch=number))


def our_perturbed_epochs(folder: str) -> Epoch:
    import etl_lib

    batches = partial(etl_lib.open_dataset(folder).batches, "train", speeds=SPEEDS)
    return lambda number: ((batch.feat, batch.feat_len * STEP) for batch in batches(epoch=number))


def lhotse_perturbed_epochs(corpus: str, at_once: bool) -> Epoch:
    """From the FLAC files, with its manifest in memory. `at_once` extracts a whole batch in one call."""
    import random

    import lhotse
    from lhotse.dataset import DynamicBucketingSampler, OnTheFlyFeatures, PerturbSpeed

    lhotse.set_current_audio_backend("LibsndfileBackend")
    cuts = lhotse_cuts(corpus).to_eager()
    bins = np.unique(np.quantile([cut.duration for cut in cuts], np.linspace(0, 1, 31)[1:-1])).tolist()
    sampler = DynamicBucketingSampler(cuts, max_duration=BATCH_SECONDS, duration_bins=bins, shuffle=True)
    perturb = PerturbSpeed([speed for speed in SPEEDS if speed != 1], p=2 / 3, randgen=random.Random(0))
    features = OnTheFlyFeatures(lhotse_extractor(mfcc=False), use_batch_extract=at_once)

    def epoch(number: int) -> Iterator[Padded]:
        sampler.set_epoch(number)
        for batch in sampler:
            padded, frames = features(perturb(batch))
            yield padded, frames * STEP

    return epoch


LOADERS: dict[str, Callable[[str], Epoch]] = {
    "speech-etl": our_epochs,
    "Lhotse Shar, collate_audio": partial(lhotse_epochs, own_collation=True),
    "Lhotse Shar, padded by NumPy": partial(lhotse_epochs, own_collation=False),
    "datasets, torchcodec": partial(datasets_epochs, own_decoder=True),
    "datasets, soundfile": partial(datasets_epochs, own_decoder=False),
    "speech-etl, three speeds": our_perturbed_epochs,
    "Lhotse, a batch at once": partial(lhotse_perturbed_epochs, at_once=True),
    "Lhotse, clip by clip": partial(lhotse_perturbed_epochs, at_once=False),
}


def epoch(loader: str, folder: str) -> None:
    batches, seconds = LOADERS[loader](folder), []
    for number in range(3):
        started = time.process_time()
        hours = sum(int(length) for _, lengths in batches(number) for length in lengths) / RATE / 3600
        seconds.append(time.process_time() - started)
    print(json.dumps({"hours": hours, "speed": hours / min(seconds)}))


if __name__ == "__main__":
    {each.__name__: each for each in (shar, arrow, mapped, epoch)}[sys.argv[1]](*sys.argv[2:])
