"""Which split an utterance belongs to, where the corpus does not say.

Utterances that must stay together form a group: a speaker's, or else the segments of one recording. A hash of the
group's name draws its split. The partition's rule lists the exceptions, and only ever gains some, so nothing moves.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, codes, equals
from etl_lib.catalog.version import SplitRule
from etl_lib.columns.keys import PlacedBy, is_piece, is_segment, placed_by
from etl_lib.errors import UsageError
from etl_lib.schema.hashes import hash_cells, hash_names
from etl_lib.schema.kept import ORIGINAL_RECORDING, ORIGINAL_UTTERANCE
from etl_lib.settings import SplitSettings
from etl_lib.sources.listed import completed

# All that it reads.
COLUMNS = (
    *("id_hash", "speaker", "audio", "start", "end", "channel", "own_split", "source_reason", "cut_from"),
    *(ORIGINAL_UTTERANCE, ORIGINAL_RECORDING),
)

_GROUPS = pa.schema(
    [
        ("is_speaker", pa.bool_()),
        ("key", pa.uint64()),  # the hash by which the keys of any partition know the speaker or the file
        ("name", pa.uint64()),  # the hash that draws its split
        ("own_split", TEXT),
        ("split", TEXT),  # where a stored row is now; empty for a listed one
    ]
)


def first_rule(listing: Iterable[pa.Table], settings: SplitSettings) -> SplitRule:
    if settings.by == "speaker" and all(equals(rows["speaker"], "").all() for rows in listing):
        raise UsageError("split.by is speaker, but the source names no speakers. Add them, or set split.by=utterance.")
    if settings.by == "auto":
        return SplitRule(by="utterance", shares=settings.shares, why="the speakers are unknown")
    return SplitRule(by=settings.by, shares=settings.shares, why="as split.by says", asked=True, shared=())


@dataclass(frozen=True)
class Grouping:
    """The groups of one partition's rows."""

    root: str  # the source's folder
    cut_files: np.ndarray  # the hashes of the files that give several segments with no speaker
    groups: pa.Table  # each speaker and segmented file, once for each split that it has
    other_splits: frozenset[str]  # those of the rows that are in no group, and that the corpus names

    @property
    def drawn(self) -> pa.Table:
        """Return the groups that have a row with no split of its own."""
        return self.groups.filter(equals(self.groups["own_split"], ""))


def group(tables: Iterable[pa.Table], rule: SplitRule, root: str) -> Grouping:
    pieces, segments, splits, were_cut = [_GROUPS.empty_table()], [], set[str](), [np.zeros(0, np.uint64)]
    for table in tables:
        rows = completed(table, [*COLUMNS, "split"]).filter(~equals(table["audio"], ""))
        named, own = ~equals(rows["speaker"], "") & rule.keeps_speakers_whole, ~equals(rows["own_split"], "")
        by_recording = placed_by(rows, rule) == PlacedBy.RECORDING
        speakers = _distinct(rows.select(["speaker", "own_split", "split"]).filter(named & ~by_recording))
        pieces.append(_as_groups(True, hashes := hash_cells(speakers["speaker"]), hashes, speakers))
        cut = is_segment(rows) & (own | by_recording)
        some = rows.filter(cut & equals(rows["source_reason"], ""))
        by_id = _as_groups(False, hash_cells(some["audio"]), _utterance_names(some), some)
        were_cut.append(np.unique(np.asarray(by_id["key"])[is_piece(some)]))
        segments.append((by_id, _recording_names(some, root)))
        alone = _utterance_names(rows)[~named & ~own & ~cut]
        splits.update(_draw(alone, rule).unique().to_pylist(), rows["own_split"].filter(own).unique().to_pylist())
    drawn = [np.asarray(by_id["key"])[equals(by_id["own_split"], "")] for by_id, _ in segments]
    files, counts = np.unique(np.concatenate([np.zeros(0, np.uint64), *drawn]), return_counts=True)
    is_cut = (counts > 1) | np.isin(files, np.concatenate(were_cut))
    cut_files = files if rule.asked and rule.by == "recording" else files[is_cut]
    for by_id, names in segments:
        keys = np.asarray(by_id["key"])
        by_file = _as_groups(False, keys, np.where(np.isin(keys, cut_files), names, by_id["name"]), by_id)
        pieces.append(by_file.filter(np.isin(keys, files)))
    return Grouping(root, cut_files, _distinct(pa.concat_tables(pieces)), frozenset(splits))


def _as_groups(is_speaker: bool, keys: np.ndarray, names: np.ndarray, rows: pa.Table) -> pa.Table:
    return pa.table([np.full(len(rows), is_speaker), keys, names, rows["own_split"], rows["split"]], schema=_GROUPS)


def _distinct(rows: pa.Table) -> pa.Table:
    return rows.group_by(rows.column_names, use_threads=False).aggregate([])


def mended_splits(stored: Grouping) -> dict[int, str]:
    """Choose one split for each stored group, by its name. An earlier release may have put it in several.

    A group that is partly held out is held out whole, so that nothing moves into `train`. If that would take most of
    the groups there are no answers, and all of them are drawn anew.
    """
    found = defaultdict[int, set[str]](set)
    for name, split in zip(stored.drawn["name"].to_pylist(), stored.drawn["split"].to_pylist(), strict=True):
        found[name].add(split)
    if 2 * sum(len(splits) > 1 for splits in found.values()) > len(found):
        return {}
    return {name: max(splits - {"train"}, default="train") for name, splits in found.items()}


def assign_splits(rows: pa.Table, rule: SplitRule, grouping: Grouping) -> pa.ChunkedArray:
    """Return the corpus's own split where it has one, else the rule's."""
    names, ways = _utterance_names(rows), placed_by(rows, rule)
    whole = ways == PlacedBy.SPEAKER
    names[whole] = hash_cells(rows["speaker"].filter(whole))
    by_file = ways == PlacedBy.RECORDING
    if not (rule.asked and rule.by == "recording"):  # a clip that has its file to itself goes by its id
        by_file &= is_segment(rows)
        by_file[by_file] = np.isin(hash_cells(rows["audio"].filter(by_file)), grouping.cut_files)
    names[by_file] = _recording_names(rows.filter(by_file), grouping.root)
    return pc.if_else(pc.equal(rows["own_split"], ""), _draw(names, rule), rows["own_split"])


@dataclass(frozen=True)
class SplitConstraints:
    """What a partition's rule has to respect of the rest of the dataset."""

    splits: Mapping[int, str]  # by its name, the split that a group has already: in this partition, or in another
    settled: frozenset[int]  # the names of those that have it in this partition
    shared: frozenset[int]  # the speakers that other partitions split by utterance
    may_fill: bool  # whether nothing but this partition can give the dataset its splits, now or on a later date
    is_new: bool  # whether this is the partition's first version


def extended(rule: SplitRule, grouping: Grouping, around: SplitConstraints) -> SplitRule:
    """Return the rule, with the exceptions that the partition's groups call for."""
    drawn = grouping.drawn
    names, speakers = np.unique(drawn["name"]), set(drawn["name"].filter(drawn["is_speaker"]).to_pylist())
    elsewhere = {name: split for name, split in around.splits.items() if name not in around.settled}
    splits = dict(zip(names.tolist(), _draw(names, rule).to_pylist(), strict=True)) | elsewhere
    lacking = [split for split in rule.shares if split not in {*splits.values(), *grouping.other_splits}]
    shared = set(rule.shared or ())
    if not rule.asked:
        shared |= (speakers & around.shared) - around.settled
        if rule.shared is None and around.may_fill and lacking:
            shared |= speakers - elsewhere.keys()
    wanted = {name: split for name, split in around.splits.items() if name not in shared}
    if len(grouping.cut_files) and not (speakers or rule.asked) and around.is_new and around.may_fill:
        wanted |= _fillers({name: splits[name] for name in splits.keys() - elsewhere}, lacking)
    rule = _placing(rule, wanted)
    if rule.asked:
        return rule
    rule = rule.model_copy(update={"shared": tuple(sorted(shared))}) if speakers else rule
    return _described(rule, len(speakers - shared), len(speakers & shared), bool(len(grouping.cut_files)))


def _placing(rule: SplitRule, wanted: Mapping[int, str]) -> SplitRule:
    drawn = _draw(np.fromiter(wanted, np.uint64), rule).to_pylist()
    exceptions = {name: split for (name, split), own in zip(wanted.items(), drawn, strict=True) if split != own}
    return rule.model_copy(update={"placed": dict(sorted((rule.placed | exceptions).items()))})


def _fillers(recordings: Mapping[int, str], lacking: Sequence[str]) -> dict[int, str]:
    """Choose a recording for each split that drew none, as long as `train` keeps two."""
    if "train" in lacking:
        return dict.fromkeys(recordings, "train")
    spare = sorted(name for name, split in recordings.items() if split == "train")[2:]
    return dict(zip(spare, reversed(lacking), strict=False))


def _described(rule: SplitRule, whole: int, shared: int, has_recordings: bool) -> SplitRule:
    """Give the rule the `by` and `why` that users see. `whole` and `shared` count the speakers of each kind."""
    if whole:
        by, why = "speaker", "no voice that is held out is trained on"
        if shared:
            why = f"but the first speakers ({shared}) were too few to fill every split, and stay split by utterance"
    elif shared:
        by, why = "utterance", f"too few speakers ({shared}) to fill every split"
    elif rule.shared is None:
        by, why = "recording" if has_recordings else "utterance", "the speakers are unknown"
    elif has_recordings and rule.shared:
        by, why = "recording", f"too few speakers ({len(rule.shared)}) to fill every split"
    else:
        return rule
    return rule.model_copy(update={"by": by, "why": why})


def _by_original(names: np.ndarray, rows: pa.Table, column: str) -> np.ndarray:
    """Name each row that has an original for that, so that all its copies draw one split."""
    names, originals = names.copy(), completed(rows, [column])[column]
    is_copy = ~equals(originals, "")
    names[is_copy] = hash_cells(originals.filter(is_copy))
    return names


def _utterance_names(rows: pa.Table) -> np.ndarray:
    return _by_original(np.asarray(rows["id_hash"]), rows, ORIGINAL_UTTERANCE)


def _recording_names(rows: pa.Table, root: str) -> np.ndarray:
    """Hash each recording's path so that moving the corpus, or converting its audio, changes no hash."""

    def name(uri: str) -> str:
        below = uri.removeprefix(f"{root}/") if uri.startswith(f"{root}/") else "/".join(uri.split("/")[-2:])
        return posixpath.splitext(below)[0]

    file, distinct = codes(rows["audio"])
    names = _by_original(hash_names(map(name, distinct))[file], rows, ORIGINAL_UTTERANCE)
    return _by_original(names, rows, ORIGINAL_RECORDING)


def _draw(names: np.ndarray, rule: SplitRule) -> pa.Array:
    edges = np.cumsum(list(rule.shares.values()))[:-1]
    drawn = pa.array(list(rule.shares), TEXT).take(np.searchsorted(edges, (names & 0xFFFFFFFF) / 2**32, side="right"))
    exception = pc.index_in(names, pa.array(list(rule.placed), pa.uint64()))
    return pc.coalesce(pa.array(list(rule.placed.values()), TEXT).take(exception), drawn)
