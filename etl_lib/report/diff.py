"""What differs between two versions. Only the parts that differ are read."""

from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, among, equals, flags, same
from etl_lib.catalog.version import Changes, Snapshot, Tally
from etl_lib.columns.index import INDEX, accepted, read_partitions, scan_index
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store

_COMPARED = ("samples_hash", "text", "speaker", "split")
_COLUMNS = ("partition", "id", "reason", "seconds", *_COMPARED)


class Difference(NamedTuple):
    """Accepted rows. A row has changed if its audio, normalised text, speaker or split has."""

    added: pa.Table
    changed: pa.Table
    removed: pa.Table
    changes: Changes


def compare(store: Store, before: Snapshot, after: Snapshot) -> Difference:
    old, new = _rows_only_in(store, before, after), _rows_only_in(store, after, before)
    old_names, new_names = _full_names(old), _full_names(new)
    match = pc.index_in(new_names, old_names)
    known = flags(pc.is_valid(match))
    added, removed = new.filter(~known), old.filter(~among(old_names, new_names))
    changed = new.filter(known & ~same(new, old.take(match), *_COMPARED))
    # Whether a speaker came or went depends on all the other parts too. For neighbours the later one has it counted.
    stored = after.changes
    counted = (len(added), len(changed), len(removed)) == tuple(tally.utterances for _, tally in stored)
    if after.number == before.number + 1 and counted:
        came, went = stored.added.speakers, stored.removed.speakers
    else:
        came, went = _count_absent_speakers(store, new, old, before), _count_absent_speakers(store, old, new, after)
    changes = Changes(
        added=_tally(added, came), changed=_tally(changed, len(_speakers(changed))), removed=_tally(removed, went)
    )
    return Difference(added, changed, removed, changes)


def _rows_only_in(store: Store, version: Snapshot, other: Snapshot) -> pa.Table:
    shared = {part.index.path for part in other.parts}
    parts = [
        (name, part)
        for name, partition in version.partitions.items()
        for part in partition.parts
        if part.index.path not in shared
    ]
    nothing = INDEX.empty_table().select(_COLUMNS)
    return pa.concat_tables([nothing, *map(accepted, read_partitions(store, version, parts, _COLUMNS))])


def _full_names(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["partition"], rows["id"], pa.scalar("/", TEXT))


def _speakers(rows: pa.Table) -> pa.Array:
    return pc.unique(rows["speaker"].filter(~equals(rows["speaker"], "")))


def _count_absent_speakers(store: Store, rows: pa.Table, likely: pa.Table, version: Snapshot) -> int:
    """Return how many speakers of `rows` have no accepted utterance in `version`, of whose rows `likely` are some."""
    absent = _speakers(rows)
    absent = absent.filter(~among(absent, likely["speaker"]))
    for part in scan_index(store, version, ["speaker", "reason"]) if len(absent) else ():
        absent = absent.filter(~among(absent, accepted(part)["speaker"]))
    return len(absent)


def _tally(rows: pa.Table, speakers: int) -> Tally:
    return Tally(utterances=len(rows), seconds=pc.sum(rows["seconds"]).as_py() or 0, speakers=speakers)


def changed_settings(before: DatasetSettings, after: DatasetSettings) -> dict[str, tuple[Any, Any]]:
    """Return each setting that differs in meaning, with its old and new value."""
    old, new = (settings.explicit().model_dump(mode="json") for settings in (before, after))
    return {
        f"{section}.{name}": (old[section].get(name), new[section].get(name))
        for section in new
        for name in {**old[section], **new[section]}
        if old[section].get(name) != new[section].get(name)
    }
