"""The forget command: erase utterances from every stored file of a dataset, and keep them out.

It is the one exception to immutability. The list of hashes is stored first, and all else follows from that list, so a
run that was killed is finished by the next. New files are written, then the versions are made to name them, and only
then are the old files deleted.
"""

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import chain, pairwise
from typing import Any

import pyarrow as pa

from etl_lib.catalog import history
from etl_lib.catalog.columns import among, equals
from etl_lib.catalog.files import REPAIR, DataFile, unique_name
from etl_lib.catalog.forgotten import Forgotten, read_forgotten, write_forgotten
from etl_lib.catalog.index import INDEX, scan_index
from etl_lib.catalog.version import FORMAT, Version
from etl_lib.errors import DataError, StorageError, UsageError
from etl_lib.repack.upgrade import with_keys
from etl_lib.runtime.leases import Busy, Lease, hold, live_leases
from etl_lib.storage import Store
from etl_lib.threads import ordered_map
from etl_lib.upkeep import mentions
from etl_lib.upkeep.erasure import GONE, Erasure, has_forgotten_rows, index_files, is_forgotten
from etl_lib.upkeep.expiry import give_way_to_writers, unneeded_files
from etl_lib.upkeep.learnt import clean_models
from etl_lib.upkeep.names import Name, current_version, place, unmatched
from etl_lib.wording import plural, some

log = logging.getLogger(__name__)

OUT_OF_REACH = (
    "the source, and any name in your corpus file, in exclude.where, or in a partition's name or path",
    "the weights, checkpoints and vocabularies of the models and listeners that learnt from the data",
    "loaders' caches, exports, saved reports, logs, and any other copy",
    "what the storage itself keeps: a bucket's soft delete or versioning, snapshots and backups",
)

_TWINS_SHOWN = 100
# Beside the data files: reports, notes, and what a killed write has left.
_RECORDS = re.compile(
    r"(reports/.+\.(html|csv)|(notes|copies)/\d+-[0-9a-f]{32}\.json|(\w+|.*/(stopped|hypotheses|language|verdicts))/\.[0-9a-f]{32}\.tmp)"
)


@dataclass(frozen=True)
class Plan:
    listed: Forgotten  # with the new names
    rows: pa.Table  # each utterance that goes, once
    twins: list[str]  # others that have the same samples, and stay
    erasure: Erasure
    altered: list[int]  # the versions that lose a row
    rewritten: list[int]  # those, and the ones that share a file with them or only mention a name
    damaged: list[int]  # old versions that cannot be rewritten, and so expire
    files: set[DataFile]  # those to replace
    is_done: bool  # whether an earlier run has done it all

    def summary(self) -> dict[str, Any]:
        return {
            "utterances": len(self.rows),
            "speakers": len(set(self.rows["speaker"].to_pylist()) - {""}),
            "hours": sum(self.rows["seconds"].to_pylist()) / 3600,
            "versions": self.altered,
            "expired": self.damaged,
            "files": len(self.files),
            "bytes": sum(file.size for file in self.files),
            "same_audio": self.twins,
            "already_done": self.is_done,
            "out_of_reach": list(OUT_OF_REACH),
        }


def plan(store: Store, names: Sequence[Name], anyway: bool = False) -> Plan:
    """Nothing is written. With `anyway`, a name that the dataset has never had is kept out too."""
    current, traces = current_version(store), history.find_traces(store)
    try:
        stored = read_forgotten(store, traces.forgotten, current)
    except DataError:
        if not (anyway and names):
            raise
        stored = Forgotten(requests=current.forgotten)
    kept = sorted((traces.versions | traces.copies) - traces.expired)
    listed, rows = _grown(store, stored, current, kept, names, anyway)
    if listed != stored or (len(rows) and stored.finished):
        listed = listed.model_copy(update={"requests": stored.requests + 1, "finished": False})

    watched = {name for _, table, column in mentions.hypotheses(store) for name in mentions.ids_in(table, column)}
    for version in history.readable(store, sorted(traces.versions | traces.copies)):
        watched |= mentions.excluded_names(version, listed)
    erasure, damaged = Erasure(store, listed, watched), list[int]()
    for version in history.readable(store, kept):
        with _unless_old(version, current, damaged):
            erasure.look_at(version)
    altered, rewritten, files = [], [], set[DataFile]()
    for version in history.readable(store, [number for number in kept if number not in damaged]):
        with _unless_old(version, current, damaged):
            files |= (outdated := erasure.outdated_files(version))
            altered += [version.number] * erasure.alters(version)
            rewritten += [version.number] * bool(outdated)
    twins = _same_audio(store, current, listed, rows)
    return Plan(listed, rows, twins, erasure, altered, rewritten, damaged, files, listed.finished)


@contextmanager
def _unless_old(version: Version, current: Version, damaged: list[int]) -> Iterator[None]:
    """Damage in the current version is an error, since a repair can mend it. An older one joins `damaged`."""
    try:
        yield
    except DataError as error:
        if version.number == current.number:
            raise
        damaged.append(version.number)
        log.warning(
            "Version %d cannot be rewritten, so it expires: %s", version.number, str(error).removesuffix(REPAIR)
        )


def _named_rows(store: Store, listed: Forgotten, numbers: Sequence[int]) -> pa.Table:
    """Of all the versions. A damaged index is passed over here, and dealt with when the erasure looks at it."""
    seen, found = set[DataFile](), [INDEX.empty_table().select(GONE)]
    for version in history.readable(store, numbers):
        for file, read in index_files(store, version):
            if file not in seen:
                seen.add(file)
                with suppress(DataError):
                    found.append((rows := read(GONE)).filter(is_forgotten(rows, listed)))
    return pa.concat_tables(found)


def _grown(
    store: Store, stored: Forgotten, current: Version, kept: list[int], names: Sequence[Name], anyway: bool
) -> tuple[Forgotten, pa.Table]:
    """The list with the names and their utterances' ids, and those utterances."""
    rows = _named_rows(store, stored.adding((name.kind, name.value, "") for name in names), kept)
    holders: dict[tuple[str, str], set[str]] = {(name.kind, name.value): set() for name in names}
    for row in rows.select(["id", "speaker", "partition"]).to_pylist():
        for key in (("ids", row["id"]), ("speakers", row["speaker"])):
            holders.get(key, set()).add(row["partition"])
    partitions = {*current.split_rules, *current.partitions}
    placed = {name: place(name, holders[name.kind, name.value], partitions) for name in names}
    # A name with no row may be on the list already, or in the reports of expired versions and stopped runs.
    rowless = [name for name in names if not placed[name]]
    traced = mentions.mentioned(store, {name.value for name in rowless if not holders[name.kind, name.value]})
    unknown = [name for name in rowless if not (stored.has(name.kind, name.value) or name.value in traced)]
    if unknown and not anyway:
        raise UsageError(f"{unmatched(unknown)} Nothing was changed. To keep such a name out too, add --anyway.")
    for name in rowless:
        placed[name] = name if name.partition in partitions else name._replace(partition="")
    listed = stored.adding(name[:3] for name in placed.values() if name)

    # The ids keep a speaker out even if the source stops naming speakers. An id that is now another's stays theirs.
    rows, others = rows.filter(is_forgotten(rows, listed)), set[tuple[str, str]]()
    for part in scan_index(store, current, ["partition", "id", "speaker"]):
        part = part.filter(among(part["id"], rows["id"]) & ~equals(part["speaker"], ""))
        others.update(_keys(part.filter(~is_forgotten(part, listed))))
    last = {key: at for at, key in enumerate(_keys(rows))}
    listed = listed.adding(("ids", name, partition) for partition, name in last.keys() - others if name)
    return listed, rows.take(pa.array(last.values(), pa.int64()))


def _keys(rows: pa.Table) -> Iterator[tuple[str, str]]:
    return zip(rows["partition"].to_pylist(), rows["id"].to_pylist(), strict=True)


def _same_audio(store: Store, current: Version, listed: Forgotten, gone: pa.Table) -> list[str]:
    hashes, twins = gone["samples_hash"].filter(~equals(gone["seconds"], 0)), list[str]()
    for rows in scan_index(store, current, ["partition", "id", "speaker", "samples_hash"]) if len(hashes) else ():
        rows = rows.filter(among(rows["samples_hash"], hashes))
        twins += [f"{name} (partition {key})" for key, name in _keys(rows.filter(~is_forgotten(rows, listed)))]
    return twins[:_TWINS_SHOWN]


def forget(store: Store, names: Sequence[Name], anyway: bool, show: Callable[[Plan], object]) -> Plan:
    """`show` is given the plan before anything changes."""
    current_version(store)
    while live_leases(store, "forget"):  # another is at work, or was killed a moment ago
        time.sleep(1)
    with hold(store, "forget") as lease:
        give_way_to_writers(store, lease)
        history.mend(store, traces := history.find_traces(store), thorough=True)
        show(planned := plan(store, names, anyway))
        if planned.is_done:
            return planned
        pinned = {terms.version for terms in live_leases(store, "train").values()}
        if busy := [number for number in (*planned.rewritten, *planned.damaged) if number in pinned]:
            raise Busy(
                f"A training job is reading {plural(len(busy), 'version')} that must be rewritten: "
                f"{some(list(map(str, busy)))}. Nothing was changed. Stop the job or let it finish, and run this again."
            )
        number, current = max(traces.forgotten, default=0), current_version(store)
        draft = _successor(store, planned, current)  # first, so that damage stops it before anything has changed
        write_forgotten(_guarded(lease), number + 1, planned.listed)
        if draft and not history.commit(_guarded(lease), draft):
            raise Busy(f"Another run has published version {draft.number}. Run this again.")
        for path, content in mentions.model_files(store, planned.listed, planned.erasure.surviving).items():
            _guarded(lease).write(path, content)
        clean_models(partial(_guarded, lease), planned.listed, set(planned.altered), planned.damaged, current)
        _rewrite_versions(lease, planned, draft or current)
        _sweep(lease)
        write_forgotten(_guarded(lease), number + 2, planned.listed.model_copy(update={"finished": True}))
    return planned


def _guarded(lease: Lease) -> Store:
    if not lease.unbroken:
        raise StorageError("Forget lost its lease and stopped, since a build may have started. Run it again.")
    return lease.store


def _successor(store: Store, planned: Plan, current: Version) -> Version | None:
    """A new version, so that a run under way starts over, and a release that knows no list refuses the dataset."""
    if not current.number or current.forgotten == planned.listed.requests:
        return None
    base = mentions.without_names(current, planned.listed, planned.erasure.surviving)
    draft = with_keys(store, planned.erasure.erase(base))
    draft = draft.next(current.number + 1, unique_name(), "forget", forgotten=planned.listed.requests)
    return mentions.reviewed(store, draft, with_keys(store, base), base)


def _rewrite_versions(lease: Lease, planned: Plan, current: Version) -> None:
    """The newest first: a report shows the exclusions of the version before, which must still be there to see."""
    store, erasure, listed = lease.store, planned.erasure, planned.listed
    expired, versions = history.expired_numbers(store), history.readable(store, history.version_numbers(store)[::-1])
    for version, previous in pairwise(chain(versions, [history.read_base(store, 0)])):
        if version.number == current.number and not erasure.knows(version):
            continue  # it has just been made
        new, before = (mentions.without_names(each, listed, erasure.surviving) for each in (version, previous))
        is_mentioned = new != version or before.settings != previous.settings
        if version.number not in expired and version.number not in planned.damaged:
            with _unless_old(version, current, planned.damaged):
                is_altered, new = erasure.alters(version), erasure.erase(new)
                if is_altered or is_mentioned:
                    new = with_keys(store, new.but(altered=datetime.now(UTC)) if is_altered else new)
                    new = mentions.reviewed(store, new, new, before)
        if version.number in planned.damaged:
            history.mark_expired(_guarded(lease), version.number)
        if version.number in (*expired, *planned.damaged) and (
            is_mentioned or not erasure.knows(version) or erasure.alters(version)
        ):
            new = mentions.without_details(new)
        if new != version:
            history.replace_version(_guarded(lease), new.but(format=FORMAT))
    early = history.read_base(store, 0)
    if (cleaned := mentions.without_names(early, listed, erasure.surviving).settings) != early.settings:
        history.write_early_exclusions(_guarded(lease), cleaned.exclude.by_command)


def _sweep(lease: Lease) -> None:
    """Delete all that no version names. Nothing says whom an unfinished run's files or a stopped run's report hold."""
    store, named, archives = lease.store, set[str](), set[str]()
    numbers, expired = history.version_numbers(store), history.expired_numbers(store)
    for version in history.readable(store, numbers):
        named.update(history.notes_of(store, version.number), filter(None, [version.report]))
        for name, partition in version.partitions.items():
            archives.update(partition.archives or () if has_forgotten_rows(version, name) else ())
    data = unneeded_files(store, history.readable(store, [number for number in numbers if number not in expired]))
    folders = ("reports", "notes", "copies", "versions", "models")
    records = (path for folder in folders for path in store.paths(folder) if _RECORDS.fullmatch(path))
    paths = [*data, *archives, *(path for path in records if path not in named)]
    list(ordered_map(lambda path: _guarded(lease).delete(path), paths, store.parallel_requests))
