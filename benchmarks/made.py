"""Datasets of any size, made directly as index rows. Their shards, packs and manifests are named but not written."""

import shutil
import sys
import tempfile
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import soundfile

import etl_lib
from benchmarks import speech
from etl_lib.arrow import blank, with_columns
from etl_lib.building.planning.placement import fill
from etl_lib.building.planning.splitting import assign_splits, group
from etl_lib.building.steps.joining import with_merged_keys
from etl_lib.building.steps.plan import hold_to_gate
from etl_lib.catalog import history
from etl_lib.catalog.files import DataFile, unique_name
from etl_lib.catalog.migrate.defaults import TODAYS_DEFAULTS
from etl_lib.catalog.version import Cause, Changes, Partition, Shard, Split, SplitRule, Tally, Version
from etl_lib.checks.leaks import find_leaks
from etl_lib.checks.review import open_review
from etl_lib.columns.index import INDEX, read_index
from etl_lib.columns.parts import write_part
from etl_lib.columns.registry import revisions
from etl_lib.schema.hashes import hash_names
from etl_lib.settings import DatasetSettings, SourceSettings, TextSettings
from etl_lib.storage import Store, open_store
from etl_lib.text.tokenizers import learn

DROP = 10_000  # utterances, of 50 speakers
RULE = SplitRule(by="speaker", shares={"train": 0.9, "dev": 0.05, "test": 0.05}, why="", shared=())
COPIES = 10  # of each sound of noise, all by one speaker, so that none is a leak
REGULAR = "regular"  # the speaker of the sounds that are in every drop of noise
_OF_THE_SOUND = ["size", "seconds", "frames", "source_rate", "bandwidth", "level", "tilt", "swing", "clipped", "apart"]
_WORDS = ["red", "green", "blue", "one", "two", "three", "left", "right"]

Describe = Callable[[str, np.random.Generator], dict]  # gives the columns that tell of a day's sounds and speakers


def daily(folder: Path, utterances: int) -> Path:
    """A version for each day's drop. Utterances last about five seconds, and have sentences of real words."""
    return _made(folder, utterances, lambda: partial(_speech, " ".join(speech.sentences()).lower().split()))


def daily_noise(folder: Path, utterances: int) -> Path:
    """The same of clips like those of `noise`, whose measures a real build gives. Each raises three warnings."""

    def measured() -> Describe:
        with tempfile.TemporaryDirectory() as scratch:
            source, store = noise(Path(scratch) / "source", returning=True), open_store(f"{scratch}/dataset")
            etl_lib.build(source, store.root, date=speech.FIRST_DAY, settings={"checks.listen": False})
            return partial(_noise, read_index(store, history.read_version(store)))

    return _made(folder, utterances, measured)


def noise(folder: Path, returning: bool) -> str:
    """A dated source of 1,000 clips of loud hiss at 8 kHz. With `returning`, a fifth are in every earlier drop too."""
    drop, lines = folder / speech.FIRST_DAY, ["audio,text,speaker\n"]
    if not (drop / "metadata.csv").exists():
        drop.mkdir(parents=True, exist_ok=True)
        for number in range(1000):
            is_regular = returning and number < 200
            random = np.random.default_rng([number // COPIES, is_regular])
            soundfile.write(
                drop / f"{number:03d}.wav", random.normal(0, 0.5, random.integers(8000, 10_000)).clip(-1, 1), 8000
            )
            speaker = REGULAR if is_regular else f"s{number // 200}"
            lines.append(f"{number:03d}.wav,{_WORDS[number % len(_WORDS)]},{speaker}\n")
        (drop / "metadata.csv").write_text("".join(lines))
    return f"{folder}/{{date}}"


def _made(folder: Path, utterances: int, describer: Callable[[], Describe]) -> Path:
    store, days = open_store(folder), utterances // DROP
    if history.latest_number(store) != days:
        shutil.rmtree(folder, ignore_errors=True)
        _write_versions(store, days, describer())
    if not (version := history.read_version(store)).counts:
        # As a build would, give the last version its warnings and what the checks keep.
        with open_review(store, version, history.read_version(store, days - 1)) as review:
            if find_leaks(review):
                sys.exit(f"{folder} has leaks, which a build would have rejected.")
            hold_to_gate(review)
        history.replace_version(store, Version.of(review.draft, splits=version.splits))
    return folder


def _write_versions(store: Store, days: int, describe: Describe) -> None:
    version = Version(number=0, commit="", tokenizer="characters", revisions=revisions() | TODAYS_DEFAULTS)
    version = version.but(settings=DatasetSettings.model_validate({"checks": {"listen": False}}))
    version = version.but(tokenizers={"characters": learn(TextSettings(), None, (), ())})
    for number in range(1, days + 1):
        name = str(date(2020, 1, 1) + timedelta(number))
        rows, shards, packs = _drop(name, number, describe)
        described = {"source": f"/raw/{name}", "root": f"/raw/{name}", "layout": "table", "dated": True, "rejected": 0}
        described |= {"own_splits": False, "settings": SourceSettings(), "manifest": _file("manifests", ".csv", 0)}
        partition, base = Partition(listed=DROP, parts=(), **described), version
        cause = Cause(command="build", partition=name)
        version = base.next(number, cause, f"build {name}", split_rules=base.split_rules | {name: RULE})
        part = write_part(store, rows, version.but(partitions={name: partition}))
        splits = dict(base.splits)
        for split, (records, seconds) in part.splits.items():
            old = splits.get(split, Split(records=0, seconds=0, speakers=0))
            totals = {"records": old.records + records, "seconds": old.seconds + seconds}
            splits[split] = Split(
                **totals, speakers=old.speakers + records // 200, shards=(*old.shards, *shards[split])
            )
        partitions = base.partitions | {name: partition.model_copy(update={"parts": (part,)})}
        added = Changes(added=Tally(utterances=DROP, seconds=rows["seconds"].to_numpy().sum(), speakers=50))
        version = version.but(partitions=partitions, splits=splits, packs=(*base.packs, *packs), changes=added)
        history.commit(store, version := with_merged_keys(store, version, base))


def _file(folder: str, suffix: str, size: int) -> DataFile:
    return DataFile(path=f"{folder}/{unique_name()}{suffix}", size=size, crc32c=2**31)


def _speech(words: list[str], name: str, random: np.random.Generator) -> dict:
    seconds = (random.lognormal(np.log(5), 0.3, DROP) * 16000).round() / 16000
    starts = random.integers(0, len(words) - 60, (DROP, 2)).tolist()
    halves = (seconds * 1.3).round().astype(int).tolist()
    return {
        "text": [" ".join(words[a : a + n] + words[b : b + n]) for (a, b), n in zip(starts, halves, strict=True)],
        "size": (seconds * 18000).astype(int),
        "speaker": [f"{name}-s{number // 200}" for number in range(DROP)],
        "samples_hash": np.frombuffer(random.bytes(16 * DROP), "V16").tolist(),
        "seconds": seconds,
        "frames": (seconds * 100).astype(int),
        "source_rate": [16000] * DROP,
        "bandwidth": [8000] * DROP,
        "level": random.normal(15, 1, DROP),
        "tilt": random.normal(-5, 7, DROP),
        "swing": random.normal(1, 0.1, DROP),
    }


def _noise(built: pa.Table, name: str, random: np.random.Generator) -> dict:
    """Repeat the built rows. Only the regular speaker's first 200 keep their name and their samples."""
    rows = built.take(np.arange(DROP) % len(built))
    hashes = np.frombuffer(random.bytes(16 * DROP // COPIES), "V16").repeat(COPIES).tolist()
    return {column: np.asarray(rows[column]) for column in _OF_THE_SOUND} | {
        "text": rows["text"].to_pylist(),
        "speaker": [REGULAR] * 200 + [f"{name}-s{number // 200}" for number in range(200, DROP)],
        "samples_hash": rows["samples_hash"][:200].to_pylist() + hashes[200:],
    }


def _drop(name: str, day: int, describe: Describe) -> tuple[pa.Table, dict, list[DataFile]]:
    random, ids = np.random.default_rng(day), [f"{name}-{number:05d}" for number in range(DROP)]
    values = describe(name, random)
    packs, id_hash = [_file("features", ".npy", 2**24) for _ in range(16)], hash_names(ids)
    values |= {
        "partition": [name] * DROP,
        "id": ids,
        "id_hash": id_hash,
        "audio": [f"/raw/{name}/{each}.flac" for each in ids],
        "end": [-1] * DROP,
        "channel": [-1] * DROP,
        "stamp": random.integers(0, 2**60, DROP),
        "raw_text": values["text"],
        "tokens": list(map(len, values["text"])),
        "arrival": [day] * DROP,
        "pack": [packs[each].path for each in (id_hash >> 60).tolist()],
        "length": 156 * values["frames"],
    }
    rows = with_columns(blank(INDEX, DROP), pa.table(values, pa.schema([INDEX.field(each) for each in values])))
    split, block, shards = np.array(assign_splits(rows, RULE, group([rows], RULE, ""))), np.empty(DROP, object), {}
    for each in np.unique(split):
        members = np.flatnonzero(split == each)
        members, shards[each] = members[np.argsort(id_hash[members])], []
        for held in (members[cut] for cut in fill(values["length"][members], 2**27)):
            # Of a size that is final, since merging it would look for its file.
            file = _file("shards", ".tfrecord", max(int(values["length"][held].sum()), 2**26))
            shards[each].append(Shard(**dict(file), records=len(held)))
            block[held] = file.path
    placed = pa.table([split, block], schema=pa.schema([INDEX.field("split"), INDEX.field("block")]))
    return with_columns(rows, placed), shards, packs
