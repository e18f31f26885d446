"""Datasets of any size, made directly as index rows. Their shards, packs and manifests are named but not written."""

import shutil
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import speech
from etl_lib.arrow import blank, with_columns
from etl_lib.building.planning.placement import fill
from etl_lib.building.planning.splitting import assign_splits, group
from etl_lib.building.steps.joining import with_merged_keys
from etl_lib.catalog import history
from etl_lib.catalog.files import DataFile, unique_name
from etl_lib.catalog.migrate.defaults import TODAYS_DEFAULTS
from etl_lib.catalog.version import Cause, Changes, Partition, Shard, Split, SplitRule, Tally, Version
from etl_lib.columns.index import INDEX
from etl_lib.columns.parts import write_part
from etl_lib.columns.registry import revisions
from etl_lib.schema.hashes import hash_names
from etl_lib.settings import DatasetSettings, SourceSettings, TextSettings
from etl_lib.storage import open_store
from etl_lib.text.tokenizers import learn

DROP = 10_000  # utterances, of 50 speakers
RULE = SplitRule(by="speaker", shares={"train": 0.9, "dev": 0.05, "test": 0.05}, why="", shared=())


def daily(folder: Path, utterances: int) -> Path:
    """A version for each day's drop. Utterances last about five seconds, and have sentences of real words."""
    store, days = open_store(folder), utterances // DROP
    if history.latest_number(store) == days:
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    words = " ".join(speech.sentences()).lower().split()
    version = Version(number=0, commit="", tokenizer="characters", revisions=revisions() | TODAYS_DEFAULTS)
    version = version.but(settings=DatasetSettings.model_validate({"checks": {"listen": False}}))
    version = version.but(tokenizers={"characters": learn(TextSettings(), None, (), ())})
    for number in range(1, days + 1):
        name = str(date(2020, 1, 1) + timedelta(number))
        rows, shards, packs = _drop(name, number, words)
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
    return folder


def _file(folder: str, suffix: str, size: int) -> DataFile:
    return DataFile(path=f"{folder}/{unique_name()}{suffix}", size=size, crc32c=2**31)


def _drop(name: str, day: int, words: list[str]) -> tuple[pa.Table, dict, list[DataFile]]:
    random = np.random.default_rng(day)
    seconds = (random.lognormal(np.log(5), 0.3, DROP) * 16000).round() / 16000
    frames, ids = (seconds * 100).astype(int), [f"{name}-{number:05d}" for number in range(DROP)]
    starts = random.integers(0, len(words) - 60, (DROP, 2)).tolist()
    halves = (seconds * 1.3).round().astype(int).tolist()
    texts = [" ".join(words[a : a + n] + words[b : b + n]) for (a, b), n in zip(starts, halves, strict=True)]
    packs, id_hash = [_file("features", ".npy", 2**24) for _ in range(16)], hash_names(ids)
    values = {
        "partition": [name] * DROP,
        "id": ids,
        "id_hash": id_hash,
        "audio": [f"/raw/{name}/{each}.flac" for each in ids],
        "size": (seconds * 18000).astype(int),
        "end": [-1] * DROP,
        "channel": [-1] * DROP,
        "stamp": random.integers(0, 2**60, DROP),
        "raw_text": texts,
        "text": texts,
        "tokens": list(map(len, texts)),
        "speaker": [f"{name}-s{number // 200}" for number in range(DROP)],
        "samples_hash": np.frombuffer(random.bytes(16 * DROP), "V16").tolist(),
        "seconds": seconds,
        "frames": frames,
        "source_rate": [16000] * DROP,
        "bandwidth": [8000] * DROP,
        "level": random.normal(15, 1, DROP),
        "tilt": random.normal(-5, 7, DROP),
        "swing": random.normal(1, 0.1, DROP),
        "arrival": [day] * DROP,
        "pack": [packs[each].path for each in (id_hash >> 60).tolist()],
        "length": 156 * frames,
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
