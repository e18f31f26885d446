"""What a dataset should hold, in plain Python. It is written from the manual, and imports nothing of the product.

Where the manual leaves the product a choice, a function here gives every outcome that is allowed.
"""

import io
import itertools
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import python_speech_features as psf
import soundfile
import xxhash

from tests.corpus import wav

# Each transcript as typed, and normalised.
TEXTS = {"go": "go", "Go!": "go", "no": "no", "né": "né", "Да": "да", "ü": "ü", "?": "", "far too long": "far too long"}
# What an audio file holds is the number of a sound, or one of these.
JUNK, ABSENT, CHANGED = "junk", "absent", "changed while it was read"
COMMAND = "the exclude command"
RULE = "speaker = 'cy'"  # the one value of exclude.where


class Row(NamedTuple):
    """A line of a source's table, with what its file holds."""

    id: str
    file: str
    text: str
    speaker: str
    split: str = ""
    end: float | None = None  # of a segment that starts at 0
    sound: int | str = ABSENT
    mtime: int = 0
    forgotten: bool = False


@dataclass(frozen=True)
class Partition:
    folder: str
    rows: tuple[Row, ...]  # by id
    splits: str = "own"  # source.splits


@dataclass(frozen=True)
class State:
    """One version. Each field is a mapping, and is never changed."""

    settings: dict
    partitions: dict
    rules: dict  # split.by and split.shares, as they were when each partition was first built


class Record(NamedTuple):
    partition: str
    id: str
    speaker: str
    split: str
    text: str
    audio: tuple  # the sound, and the segment's end


def content(sound):
    return b"not audio" if sound == JUNK else wav(sound, 0.1 + 0.01 * sound)


@cache
def features(audio, dim, deltas):
    static = psf.mfcc(heard(audio).astype(float), numcep=dim)
    parts = [(static - static.mean(axis=0)) / static.std(axis=0)]
    while deltas and len(parts) < 3:
        parts.append(psf.delta(parts[-1], 2))
    return np.stack(parts, axis=-1)


def heard(audio):
    sound, end = audio
    return soundfile.read(io.BytesIO(content(sound)), dtype="int16")[0][: end and round(16000 * end)]


def is_excluded(row, settings):
    """The exclude command's list is kept among the settings, under COMMAND."""
    named = {("id", row.id), ("speaker", row.speaker)} & settings.get(COMMAND, set())
    return bool(named) or row.id in settings["exclude.ids"] or row.speaker in settings["exclude.speakers"]


def with_list(base, names, sources):
    """Each state that may follow `base` when the command's list becomes `names`, and None if that may be refused."""
    changed = Build("", "", False, {COMMAND: names}, confirm_removal=False, repair=False)
    return after_build(base, changed, sources, damaged=False)


def forgetting(rows, ids):
    return tuple(row._replace(forgotten=row.id in ids) for row in rows)


def after_forget(state, ids):
    partitions = {name: replace(each, rows=forgetting(each.rows, ids)) for name, each in state.partitions.items()}
    return replace(state, partitions=partitions)


def after_drop(state, name):
    """None if it may be refused."""
    left = replace(state, partitions={key: each for key, each in state.partitions.items() if key != name})
    return None if name not in state.partitions or _has_a_speaker_in_two_splits(left) else left


def own_split(row, partition):
    return row.split if partition.splits == "own" else ""


def drawn_split(row, rule):
    by, shares = rule
    weights = np.array(shares.split("/"), float)
    draw = xxhash.xxh64_intdigest((row.speaker if by == "speaker" else row.id).encode()) % 2**32 / 2**32
    return ("train", "dev", "test")[(draw >= np.cumsum(weights / weights.sum())[:2]).sum()]


def _is_contested(row, rows):
    """Whether rows of other ids give its whole file different transcripts."""
    whole = [each for each in rows if each.file == row.file and each.end is None and each.sound != ABSENT]
    return row in whole and len({TEXTS[each.text] for each in {each.id: each for each in reversed(whole)}.values()}) > 1


def _reason(row, record, repeated, contested, settings):
    if row.forgotten:
        return "forgotten"
    if is_excluded(row, settings) or (settings["exclude.where"] and row.speaker == "cy"):
        return "excluded"
    if repeated:
        return "duplicate_id"
    if contested:
        return "bad_segment"
    if row.sound in (ABSENT, CHANGED, JUNK):
        return "unreadable" if row.sound == JUNK else "missing_audio"
    if not record.text:
        return "empty_text"
    needed = len(record.text) + sum(a == b for a, b in itertools.pairwise(record.text))
    outputs = -(-len(features(record.audio, 13, False)) // settings["checks.stride"])
    if record.split == "train" and outputs < needed + 2 * settings["text.start_end_tokens"]:
        return "too_short"
    return ""


def verdicts(state):
    """The accepted records, and each reject's partition, id and reason."""
    judged = []
    for name, partition in state.partitions.items():
        for at, row in enumerate(partition.rows):
            text = TEXTS[row.text].translate(str.maketrans(state.settings["text.replace"]))
            split = own_split(row, partition) or drawn_split(row, state.rules[name])
            record = Record(name, row.id, row.speaker, split, text, (row.sound, row.end))
            repeated, contested = at and partition.rows[at - 1].id == row.id, _is_contested(row, partition.rows)
            judged.append((record, _reason(row, record, repeated, contested, state.settings)))
    held_out = {record.audio for record, reason in judged if not reason and record.split != "train"}
    accepted, rejects = [], []
    for record, reason in judged:
        if reason or (record.split == "train" and record.audio in held_out):
            rejects.append((record.partition, "" if reason == "forgotten" else record.id, reason or "leaked"))
        else:
            accepted.append(record)
    return accepted, sorted(rejects)


def _has_a_speaker_in_two_splits(state):
    pairs = set()
    for record in verdicts(state)[0]:
        partition = state.partitions[record.partition]
        row = next(row for row in partition.rows if row.id == record.id)
        if state.rules[record.partition][0] == "speaker" and not own_split(row, partition):
            pairs.add((record.speaker, record.split))
    return len(pairs) > len(dict(pairs))


def _losses_allowed(old, rows, settings, damaged):
    """The answers that the gate may give to whether the partition can become `rows` with no confirmation."""
    ids = {row.id for row in rows}
    if not (named := [row for row in old.rows if not row.forgotten]):
        return {True}
    losses = [sum(row.id not in ids for row in named)]
    if damaged:  # the old ids may be lost, and only their number known
        losses.append(len(old.rows) - len(rows))
    return {bool(rows) and lost / len(named) <= settings["checks.max_removed"] for lost in losses}


def _may_need_audio(partition, old, new):
    return (
        old["features.dim"] != new["features.dim"]
        or old["shards.audio"] < new["shards.audio"]
        or any(row.sound == CHANGED or (is_excluded(row, old) and not is_excluded(row, new)) for row in partition.rows)
    )


@dataclass(frozen=True)
class Build:
    partition: str
    folder: str
    dated: bool
    changes: dict
    confirm_removal: bool
    repair: bool


def after_build(base, build, sources, damaged):
    """Each state that a build may leave, and None if it may be refused. `sources` holds the rows in each folder."""
    changes = dict(build.changes)
    name, rows, old = build.partition, sources.get(build.folder, ()), base.partitions.get(build.partition)
    splits = changes.pop("source.splits", old.splits if old else "own")
    settings = base.settings | changes
    # What each partition may become. An empty one is dropped, and None stops the run.
    choices = {}
    if old or rows:
        confirmed = build.confirm_removal or not old
        allowed = {True} if confirmed else _losses_allowed(old, rows, settings, damaged)
        choices[name] = [Partition(build.folder, rows, splits) if each else None for each in allowed]
    elif name and not build.dated:
        return [None]
    elif name and not (damaged and build.repair):
        return [base]
    for other, kept in base.partitions.items():
        if other != name:
            choices[other] = [kept]
            if (damaged and build.repair) or _may_need_audio(kept, base.settings, settings):
                listed = replace(kept, rows=sources.get(kept.folder, ()))
                allowed = _losses_allowed(kept, listed.rows, settings, damaged)
                choices[other] += [listed if each else None for each in allowed if listed != kept]

    rules = ({name: (settings["split.by"], settings["split.shares"])} if rows else {}) | base.rules
    outcomes = [] if old or rows or not name else [base]
    for chosen in itertools.product(*choices.values()):
        if None in chosen:
            outcomes.append(None)
        else:
            state = State(settings, {key: each for key, each in zip(choices, chosen, strict=True) if each.rows}, rules)
            outcomes.append(None if _has_a_speaker_in_two_splits(state) else state)
    return outcomes


def most_to_decode(base, state):
    """How many of the utterances of `state` may lack features in `base`."""

    def decoded(each):
        audio = each.settings["shards.audio"] and state.settings["shards.audio"]
        return {
            (name, row.id, row.file, row.end, row.mtime, each.settings["features.dim"], audio)
            for name, partition in each.partitions.items()
            for row in {row.id: row for row in reversed(partition.rows)}.values()  # the first of each id
            if isinstance(row.sound, int)
            and not (is_excluded(row, each.settings) or _is_contested(row, partition.rows))
        }

    return len(decoded(state) - decoded(base))
