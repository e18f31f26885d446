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
    shortfall: int = 0  # the rows that it has lost, less those gained, since a removal was confirmed
    replaced: int = 0  # at most this many more count towards it, since they have had other audio
    # Under a split by speaker, each one's split, once it has been seen. It may follow that of another partition.
    places: tuple[tuple[str, str], ...] = ()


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


def forgetting(rows, sounds):
    """What is forgotten is a sound, under any id, in any file and in any cut."""
    return tuple(row._replace(forgotten=row.sound in sounds) for row in rows)


def after_forget(state, sounds):
    partitions = {name: replace(each, rows=forgetting(each.rows, sounds)) for name, each in state.partitions.items()}
    return with_places(replace(state, partitions=partitions), {})


def after_drop(state, name):
    """None if it may be refused."""
    left = replace(state, partitions={key: each for key, each in state.partitions.items() if key != name})
    return left if name in state.partitions else None


def in_order(rows, splits):
    """Of the rows with one id the first stays, and a held-out one comes first."""
    return tuple(sorted(rows, key=lambda row: (row.id, splits != "own" or row.split != "test")))


def own_split(row, partition):
    return row.split if partition.splits == "own" else ""


def goes_by_speaker(state, name, row):
    return state.rules[name][0] == "speaker" and not row.forgotten and not own_split(row, state.partitions[name])


def with_places(state, seen):
    """The state, with the split that was `seen` for each partition's speaker that had none yet."""

    def placed(name, partition):
        speakers = {row.speaker for row in partition.rows if goes_by_speaker(state, name, row)}
        found = {speaker: split for (own, speaker), split in seen.items() if own == name} | dict(partition.places)
        return replace(partition, places=tuple(sorted(pair for pair in found.items() if pair[0] in speakers)))

    return replace(state, partitions={name: placed(name, partition) for name, partition in state.partitions.items()})


def drawn_split(row, rule, places):
    by, shares = rule
    if row.speaker in dict(places):
        return dict(places)[row.speaker]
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


def _judged(state, split=None):
    """Each row, its record, and any reason that needs no other row's. With `split`, as if all were in that one."""
    for name, partition in state.partitions.items():
        for at, row in enumerate(partition.rows):
            text = TEXTS[row.text].translate(str.maketrans(state.settings["text.replace"]))
            own = split or own_split(row, partition) or drawn_split(row, state.rules[name], partition.places)
            record = Record(name, row.id, row.speaker, own, text, (row.sound, row.end))
            repeated, contested = at and partition.rows[at - 1].id == row.id, _is_contested(row, partition.rows)
            yield row, record, _reason(row, record, repeated, contested, state.settings)


def verdicts(state):
    """The accepted records, and each reject's partition, id and reason."""
    judged = list(_judged(state))
    held_out = [(row, record) for row, record, reason in judged if not reason and record.split != "train"]
    audio, whole, named = {record.audio for _, record in held_out}, set(), set()
    for row, record in held_out:
        whole |= {row.speaker} if goes_by_speaker(state, record.partition, row) else set()
        named |= {row.speaker} if own_split(row, state.partitions[record.partition]) else set()
    # A corpus's own splits may share a speaker.
    named -= {
        row.speaker
        for row, record, _ in judged
        if own_split(row, state.partitions[record.partition]) == "train" and not row.forgotten
    }
    accepted, rejects = [], []
    for row, record, reason in judged:
        is_bound = goes_by_speaker(state, record.partition, row) or own_split(row, state.partitions[record.partition])
        if reason or (
            record.split == "train" and (record.audio in audio or (is_bound and row.speaker in whole | named))
        ):
            rejects.append((record.partition, "" if reason == "forgotten" else record.id, reason or "leaked"))
        else:
            accepted.append(record)
    return accepted, sorted(rejects)


def _readmits(old, state):
    """The answers that the gate may give to whether a new `exclude.*` lets in what the old one kept out."""
    keys = ("exclude.ids", "exclude.speakers", "exclude.where")
    lapsing = {key: old[key] if state.settings[key] not in (old[key], [], None) else [] for key in keys}
    return {
        any(
            not reason and (is_excluded(row, lapsing) or (lapsing["exclude.where"] and row.speaker == "cy"))
            for row, _, reason in _judged(state, split)
        )
        for split in ("train", "test")
    }


def keeping_out(settings, later):
    """The settings, with all that the later ones exclude."""
    lists = {key: list(dict.fromkeys([*later[key], *settings[key]])) for key in ("exclude.ids", "exclude.speakers")}
    return settings | lists | {"exclude.where": later["exclude.where"] or settings["exclude.where"]}


def has_withdrawn(target, current):
    """Whether the rule now excludes a row that has another speaker in the target of a rollback."""
    now = {(name, row.id) for name, each in current.partitions.items() for row in each.rows if row.speaker == "cy"}
    then = {(name, row.id) for name, each in target.partitions.items() for row in each.rows if row.speaker != "cy"}
    return bool(current.settings["exclude.where"] and now & then)


def _refreshed(old, new, settings, damaged, confirmed=False):
    """What a partition may become when it is listed as `new`. None stands for a run that is stopped."""
    if confirmed or not old:
        return [new]
    ids, named = {row.id for row in new.rows}, [row for row in old.rows if not row.forgotten]
    limit, shrunk = settings["checks.max_removed"], len(named) - sum(not row.forgotten for row in new.rows)
    losses = [sum(row.id not in ids for row in named)]
    if damaged:  # the old ids may be lost, and only their number known
        losses += range(len(old.rows) + 1)
    was = {row.id: row for row in reversed(named)}
    replaced = sum(
        (row.sound, row.end) != (was[row.id].sound, was[row.id].end) for row in new.rows if row.id in was
    )  # at most
    outcomes = []
    for lost in losses:
        shortfall = max(old.shortfall + min(shrunk, lost), 0)
        is_eroded = shortfall > old.shortfall and shortfall > limit * (len(named) + old.shortfall)
        is_refused = bool(named) and (not new.rows or lost / len(named) > limit or is_eroded)
        outcomes += [None] if is_refused else [replace(new, shortfall=shortfall, replaced=old.replaced + replaced)]
        outcomes += [None] * (bool(named) and (max(lost, shortfall) + replaced + old.replaced) / len(named) > limit)
    return list(dict.fromkeys(outcomes))


def _has_audio(settings):
    return settings["shards.audio"] or not settings["shards.features"]


def _may_need_audio(partition, old, new):
    return (
        old["features.dim"] != new["features.dim"]
        or _has_audio(old) < _has_audio(new)
        or old["shards.features"] < new["shards.features"]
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
    rows = in_order(rows, splits)
    settings = base.settings | changes
    if changes.get("shards.audio") is False and not settings["shards.features"]:
        return [None]
    # What each partition may become. An empty one is dropped, and None stops the run.
    choices = {}
    if old or rows:
        listed = Partition(build.folder, rows, splits, places=old.places if old else ())
        choices[name] = _refreshed(old, listed, settings, damaged, build.confirm_removal)
    elif name and not build.dated:
        return [None]
    elif name and not (damaged and build.repair):
        return [base]
    for other, kept in base.partitions.items():
        if other != name:
            choices[other] = [kept]
            if (damaged and build.repair) or _may_need_audio(kept, base.settings, settings):
                listed = replace(kept, rows=in_order(sources.get(kept.folder, ()), kept.splits))
                choices[other] += _refreshed(kept, listed, settings, damaged) if listed != kept else []

    rules = ({name: (settings["split.by"], settings["split.shares"])} if rows else {}) | base.rules
    outcomes = [] if old or rows or not name else [base]
    for chosen in itertools.product(*choices.values()):
        if None in chosen:
            outcomes.append(None)
        else:
            state = State(settings, {key: each for key, each in zip(choices, chosen, strict=True) if each.rows}, rules)
            refusals = {False} if build.confirm_removal else _readmits(base.settings, state)
            outcomes += [None if refused else with_places(state, {}) for refused in refusals]
    return outcomes


def most_to_decode(base, state):
    """How many of the utterances of `state` may lack features in `base`."""

    def moved(name, row):
        """In another folder, a file is taken for the same only if the table says the same of it."""
        folders = {each.partitions[name].folder for each in (base, state) if name in each.partitions}
        return len(folders) > 1 and (row.text, row.speaker)

    def decoded(each):
        audio = _has_audio(each.settings) and _has_audio(state.settings)
        packs = each.settings["shards.features"] and state.settings["shards.features"]
        return {
            (name, row.id, row.file, row.end, row.mtime, moved(name, row), each.settings["features.dim"], audio, packs)
            for name, partition in each.partitions.items()
            for row in {row.id: row for row in reversed(partition.rows)}.values()  # the first of each id
            if isinstance(row.sound, int)
            and not (is_excluded(row, each.settings) or _is_contested(row, partition.rows))
        }

    return len(decoded(state) - decoded(base))
