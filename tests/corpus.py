"""Small corpora that tests make and edit, on a folder or on the emulator, and ways to read a dataset back."""

import csv
import io
import zlib
from itertools import chain

import numpy as np
import soundfile

import etl_lib
from etl_lib.catalog import history
from etl_lib.columns.index import read_index
from etl_lib.loader.dataset import Dataset
from etl_lib.loader.holds import Origin
from etl_lib.records import speech
from etl_lib.records.framing import read_records
from etl_lib.storage import open_store

NO_LISTENER = {"checks.listen": False}  # for ten minutes of speech or more, which would train one
WORDS = ["red", "green", "blue", "one", "two", "three", "left", "right"]


def wav(seed, seconds=0.5, rate=16000):
    """Noise and a tone, the same for the same seed."""
    random = np.random.default_rng(zlib.crc32(str(seed).encode()))
    time = np.arange(round(seconds * rate)) / rate
    samples = 3000 * np.sin(2 * np.pi * random.uniform(200, 900) * time) + random.normal(0, 500, len(time))
    file = io.BytesIO()
    soundfile.write(file, samples.astype(np.int16), rate, format="WAV")
    return file.getvalue()


def transcoded(samples, container, codec, tracks=1, gap=0, codec_options=None, **options):
    """16 kHz samples through FFmpeg. Their second half comes `gap` seconds late."""
    import av

    samples = samples.reshape(len(samples), -1)
    layout, half = ("mono", "stereo")[samples.shape[1] - 1], len(samples) // 2
    with av.open(file := io.BytesIO(), "w", format=container, options=options) as target:
        streams = [target.add_stream(codec, 16000, codec_options, layout=layout) for _ in range(tracks)]
        for stream in streams:
            stream.bit_rate = 64_000
            stream.format = "s16p" if codec == "wavpack" else stream.format  # it would take 8 bits
        for stream in streams:
            for part, start in ((samples[:half], 0), (samples[half:], half + 16000 * gap)):
                frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(part).reshape(1, -1), "s16", layout)
                frame.rate, frame.pts = 16000, start
                target.mux(stream.encode(frame))
            target.mux(stream.encode(None))
    return file.getvalue()


class Corpus:
    """A metadata.csv beside WAV files. Each edit is saved at once."""

    def __init__(self, uri, clips=0, **columns):
        self.store = open_store(uri)
        self.uri, self.rows = self.store.root, {}
        self.add(*(f"u{number:03d}" for number in range(clips)), **columns)

    def add(self, *ids, audio=None, seconds=0.5, **columns):
        """A column's value may be a function of the row's number."""
        for name in ids:
            number = len(self.rows)
            values = {key: value(number) if callable(value) else value for key, value in columns.items()}
            text = WORDS[zlib.crc32(name.encode()) % len(WORDS)]
            self.rows[name] = {"id": name, "audio": f"{name}.wav", "text": text, "speaker": "", "split": ""} | values
            self.store.write(
                f"{name}.wav", wav((self.uri.rpartition("/")[2], name), seconds) if audio is None else audio
            )
        if ids:
            self.save()

    def add_speakers(self, speakers, each=3, **columns):
        for speaker in speakers:
            names = [f"{speaker}-{len(self.rows) + number}" for number in range(each)]
            self.add(*names, speaker=speaker, seconds=0.2, **columns)

    def add_segments(self, recording, starts, **columns):
        """Segments of 0.2 s, of a recording that has room for 20."""
        if not self.store.size(f"{recording}.wav"):
            self.store.write(f"{recording}.wav", wav(recording, 4))
        for start in starts:
            row = {"audio": f"{recording}.wav", "text": "a", "start": start / 5, "end": (start + 1) / 5}
            self.rows[f"{recording}-{start}"] = {"id": f"{recording}-{start}"} | row | columns
        self.save()

    def edit(self, name, **columns):
        self.rows[name] |= columns
        self.save()

    def replace_audio(self, name, content):
        self.store.write(f"{name}.wav", content)

    def remove(self, *ids):
        for name in ids:
            self.store.delete(self.rows.pop(name)["audio"])
        self.save()

    def save(self):
        file = io.StringIO()
        writer = csv.DictWriter(
            file, list(dict.fromkeys(chain(["id", "audio", "text", "speaker", "split"], *self.rows.values())))
        )
        writer.writeheader()
        writer.writerows(self.rows.values())
        self.store.write("metadata.csv", file.getvalue().encode())

    def build(self, dataset, settings=None, **options):
        return etl_lib.build(self.uri, dataset, settings=settings, **options)


def spoken_digits(uri, data, **splits):
    """A corpus of the named clips of the real digits, with transcripts as people write them."""
    corpus, words = Corpus(uri), "Zero. One. Two. Three. Four. Five. Six. Seven. Eight. Nine."
    for split, names in splits.items():
        for name in names:
            audio = (data / f"digits/recordings/{name}.wav").read_bytes()
            corpus.add(name, audio=audio, text=words.split()[int(name[0])], split=split)
    return corpus


def index_rows(dataset, version=None):
    store = open_store(dataset)
    return read_index(store, history.open_version(store, version)).to_pylist()


def splits_of(dataset, column="speaker"):
    """For each value of a column, the splits in which it has an accepted utterance."""
    found = {}
    for row in index_rows(dataset):
        if not row["reason"]:
            found.setdefault(row[column], set()).add(row["split"])
    return found


def reasons(dataset):
    return {row["id"]: row["reason"] for row in index_rows(dataset) if row["reason"]}


def records(dataset, version=None):
    """What the shards hold, as a sorted list that compares equal between datasets whatever their token ids."""
    store = open_store(dataset)
    version = history.open_version(store, version)

    def features(record):
        assert bool(record.feat.size) == version.settings.shards.features
        if record.feat.size:
            return record.feat
        return Dataset(Origin(store, version)).featurize(*soundfile.read(io.BytesIO(record.audio)))

    return sorted(
        (name, record.id, tuple(version.vocabulary[token] for token in record.token), feat.shape, feat.tobytes())
        for name, split in version.splits.items()
        for shard in split.shards
        for record in map(speech.decode, read_records(store.uri(shard.path)))
        for feat in [features(record)]
    )
