"""Judged indexes of any size, made without audio."""

import json
import re
import tempfile
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from etl_lib.arrow import among, blank, counts, equals, with_columns
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.version import Partition, SplitRule, Version
from etl_lib.checks.review import open_review
from etl_lib.checks.tally import tally
from etl_lib.checks.warnings import find_warnings
from etl_lib.columns.index import INDEX
from etl_lib.columns.parts import write_part
from etl_lib.schema.hashes import hash_names
from etl_lib.settings import SourceSettings, from_mapping, resolve
from etl_lib.storage import open_store

LATIN, CYRILLIC = "etaoinshrdlcumwfgypbvkjxqz", "оеаинтсрвлкмдпуяыьгзбчйхжшюцщэфъ"
HAN = "".join(map(chr, range(0x4E00, 0x4E00 + 6000)))
RULE = SplitRule(by="utterance", shares={"train": 0.9, "dev": 0.05, "test": 0.05}, why="")


def rows(count=200, partition="main", letters=LATIN, rate=14, prefix=None, **columns):
    """A healthy corpus. A column is one value, a function of the row's number, or a mapping for the rows to alter."""
    random = np.random.default_rng(hash_names([partition + (prefix or "")]))
    seconds = random.lognormal(np.log(5), 0.3, count)
    ends = np.cumsum((seconds * rate * random.lognormal(0, 0.15, count)).astype(int)).tolist()
    zipf = np.arange(1, len(letters) + 1) ** -1.2
    stream = random.choice(np.array(list(letters)), ends[-1], p=zipf / zipf.sum()).tobytes().decode("utf-32-le")
    ids = [f"{prefix or partition}-{number}" for number in range(count)]
    splits = [("dev", "test", *["train"] * 8)[number % 10] for number in range(count)]
    values = {
        "partition": [partition] * count,
        "id": ids,
        "id_hash": hash_names(ids),
        "text": [stream[start:end] for start, end in zip([0, *ends], ends, strict=False)],
        "speaker": [f"{partition}-s{number % 40}" for number in range(count)],
        "split": splits,
        "own_split": splits,
        "samples_hash": [random.bytes(16) for _ in ids],
        "seconds": seconds,
        "frames": (seconds * 100).astype(int),
        "pack": ["features/absent.npy"] * count,
        "source_rate": [16000] * count,
        "bandwidth": [8000] * count,
        "level": random.normal(15, 1, count),
        "tilt": random.normal(-5, 7, count),
    }
    table = blank(INDEX, count)
    for name, value in columns.items():
        usual = values[name] if name in values else table[name].to_pylist()
        values[name] = [
            value.get(at, usual[at]) if isinstance(value, dict) else value(at) if callable(value) else value
            for at in range(count)
        ]
    return with_columns(table, pa.table(values, pa.schema([INDEX.field(name) for name in values])))


def version(store, index, number=1, settings=None, dated=False, base=None):
    """A draft with a part for each partition. Those that `base` holds with the same rows stay its own."""
    described = {"source": "/raw", "root": "/raw", "layout": "table", "rejected": 0, "settings": SourceSettings()}
    described |= {"own_splits": "" not in counts(index["own_split"]), "manifest": DataFile(path="m", size=0, crc32c=0)}
    listed = counts(index["partition"])
    draft = Version(
        number=number,
        commit="c",
        action="build main",
        settings=resolve(from_mapping({"checks.listen": False} | (settings or {}), "test")).stored,
        partitions={name: Partition(listed=listed[name], dated=dated, parts=(), **described) for name in listed},
        split_rules=dict.fromkeys(listed, RULE),
    )
    for name, partition in draft.partitions.items():
        known = base and base.partitions.get(name)
        if known and known.listed == partition.listed:
            draft.partitions[name] = known
        else:
            part = write_part(store, index.filter(equals(index["partition"], name)), draft)
            draft.partitions[name] = partition.model_copy(update={"parts": (part,)})
    return draft


@contextmanager
def reviewed(*parts, before=None, **options):
    """The review of an index of `parts` that follows the index `before`, with its warnings found."""
    with tempfile.TemporaryDirectory() as folder:
        store, base = open_store(folder), Version(number=0, commit="")
        if before is not None:
            with open_review(store, version(store, before), base) as review:
                tally(review)
                base = review.draft
        index = pa.concat_tables(parts)
        old = among(index["id"], [] if before is None else before["id"])
        index = with_columns(index, pa.table({"arrival": np.where(old, 0, base.number + 1).astype(np.int32)}))
        draft = version(store, index, base.number + 1, base=base, **options)
        with open_review(store, draft, base) as review:
            tally(review)
            find_warnings(review)
            yield review


def utterances_on(page):
    """What a review page holds of each suspect."""
    found = re.search(r'type="application/json">(.*?)</script>', page.read_text())
    return json.loads(found[1])["utterances"] if found else []


def warnings(*parts, **options):
    """The findings by name."""
    with reviewed(*parts, **options) as review:
        return {finding.check: finding for finding in review.draft.findings}
