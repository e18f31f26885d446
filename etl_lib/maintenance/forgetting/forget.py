"""The forget command: erase utterances from every stored file of a dataset, and keep them out.

It is the one exception to immutability. The list of hashes is stored first, and all else follows from that list, so a
run that was killed is finished by the next. New files are written, then the versions are made to name them, and only
then are the old files deleted.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, pairwise
from typing import Any

from etl_lib.catalog import history
from etl_lib.catalog.files import REPAIR, DataFile
from etl_lib.catalog.forgotten import Forgotten, read_forgotten, write_forgotten
from etl_lib.catalog.leases import Busy, Lease, hold, live_leases
from etl_lib.catalog.migrate.index import needs_converting
from etl_lib.catalog.version import FORMAT, Cause, Draft, Snapshot, Version
from etl_lib.columns.parts import with_keys
from etl_lib.errors import DataError
from etl_lib.maintenance.expiry import give_way_to_writers
from etl_lib.maintenance.forgetting import learners, learnt, mentions, vocabulary
from etl_lib.maintenance.forgetting.erasure import Erasure, has_forgotten_rows
from etl_lib.maintenance.forgetting.hypotheses import cleaned_hypotheses
from etl_lib.maintenance.forgetting.named import Asked, Finder, Named, Row, find_named
from etl_lib.maintenance.forgetting.reach import grow
from etl_lib.maintenance.names import current_version
from etl_lib.maintenance.own_files import unneeded_data, unneeded_records
from etl_lib.storage import Store
from etl_lib.threads import ordered_map
from etl_lib.wording import plural, some

log = logging.getLogger(__name__)

OUT_OF_REACH = (
    "the source, and any name in your corpus file, in exclude.where, or in a partition's name or path",
    "the weights and checkpoints of the models that learnt from the data, the checks' own included",
    "loaders' caches, exports, saved reports, logs, and any other copy",
    "what the storage itself keeps: a bucket's soft delete or versioning, snapshots and backups",
)

_SHOWN = ["partition", "id", "speaker", "seconds", "raw_text"]


@dataclass(frozen=True)
class Plan:
    listed: Forgotten  # with what the request adds
    named: Named
    rows: list[Row]  # each utterance that goes, once, as it last was
    sharers: list[Row]  # the rows that have some of the same audio, and stay
    erasure: Erasure
    kept: list[int]  # the versions that can still be read afterwards
    altered: list[int]  # the versions that lose a row
    rewritten: list[int]  # those, and the ones that share a file with them or only mention a name
    damaged: list[int]  # old versions that cannot be rewritten, and so expire
    files: set[DataFile]  # those to replace
    in_use: set[str]  # forgotten names that must stay excluded, since other rows have them too
    pieces: frozenset[str]  # the subwords that no transcript will have
    listeners: list[str]  # the URIs of those that may have learnt from the rows

    @property
    def is_done(self) -> bool:
        return self.listed.finished

    def summary(self) -> dict[str, Any]:
        return {
            "utterances": len(self.rows),
            "speakers": len({row["speaker"] for row in self.rows} - {""}),
            "hours": sum(row["seconds"] for row in self.rows) / 3600,
            "erased": self.rows,
            "by_name_alone": [name.value for name in self.named.rowless],
            "other_case": sorted(self.named.other_case),
            "versions": self.altered,
            "expired": self.damaged,
            "files": len(self.files),
            "bytes": sum(file.size for file in self.files),
            "same_audio": sorted({"{id} (partition {partition})".format(**row) for row in self.sharers}),
            "models": [
                {"name": name, "certain": learner.certain}
                for name, learner in sorted(self.listed.models.items())
                if learner.request == self.listed.requests and not self.is_done
            ],
            "listeners": self.listeners,
            "already_done": self.is_done,
            "out_of_reach": list(OUT_OF_REACH),
        }

    def unmentioned(self, version: Version) -> Version:
        """Return the version without the names and words that it has outside its data files."""
        return vocabulary.without_words(mentions.without_names(version, self.listed, self.in_use), self.pieces)


def plan(store: Store, asked: Asked) -> Plan:
    """Work out all that would change. Nothing is written."""
    current, known_numbers = current_version(store), history.stored_numbers(store)
    try:
        stored = read_forgotten(store, known_numbers.forgotten, current)
    except DataError:
        if not (asked.anyway and asked.names):
            raise
        stored = Forgotten(requests=current.forgotten)
    kept = sorted((known_numbers.versions | known_numbers.copies) - known_numbers.expired)
    finder = Finder(store, stored, current, kept)
    listed, sharers = grow(finder, named := find_named(finder, asked))

    erasure, damaged = Erasure(store, listed), list[int]()
    for version in history.readable(store, kept):
        with _noting_old_damage(version, current, damaged):
            erasure.scan(version)
    rows = {(row["partition"], row["id"], row["speaker"]): row for row in erasure.gone.select(_SHOWN).to_pylist()}
    listed = mentions.with_excluded_ids(store, kept, listed, current)

    altered, rewritten, files = [], [], set[DataFile]()
    for version in history.readable(store, [number for number in kept if number not in damaged]):
        with _noting_old_damage(version, current, damaged):
            files |= (outdated := erasure.outdated_files(version))
            altered += [version.number] * erasure.alters(version)
            # A version of an older format gets a new index if so much as a mention in it changes.
            rewritten += [version.number] * bool(outdated or needs_converting(version))
    kept, excluded, pieces = [number for number in kept if number not in damaged], set[str](), set[str]()
    for version in history.readable(store, sorted(known_numbers.versions | known_numbers.copies)):
        excluded |= mentions.excluded_names(version, listed)
        pieces |= vocabulary.learnt_pieces(version)
    unspoken = vocabulary.unspoken(store, kept, listed, pieces)
    has_subwords = asked.subwords and vocabulary.without_words(current, unspoken) != current
    if listed != stored or ((rows or has_subwords) and stored.finished):
        listed = listed.model_copy(update={"requests": stored.requests + 1, "finished": False})
    if not listed.finished:
        listed = learners.with_models(store, listed, named, erasure, kept)
    return Plan(
        listed=listed,
        named=named,
        rows=[rows[key] for key in sorted(rows)],
        sharers=sharers,
        erasure=erasure,
        kept=kept,
        altered=altered,
        rewritten=rewritten,
        damaged=damaged,
        files=files,
        in_use=mentions.still_in_use(store, kept, listed, excluded),
        pieces=unspoken,
        listeners=learners.find_listeners(store, named, erasure, kept),
    )


@contextmanager
def _noting_old_damage(version: Version, current: Snapshot, damaged: list[int]) -> Iterator[None]:
    """Add an old version to `damaged` if the block finds damage. Raise for the current one, which can be repaired."""
    try:
        yield
    except DataError as error:
        if version.number == current.number:
            raise
        damaged.append(version.number)
        log.warning(
            "Version %d cannot be rewritten, so it expires: %s", version.number, str(error).removesuffix(REPAIR)
        )


def forget(store: Store, asked: Asked, show: Callable[[Plan], object]) -> Plan:
    """Erase what was asked for. `show` is given the plan before anything changes."""
    current_version(store)
    while live_leases(store, "forget"):  # another is at work, or was killed a moment ago on another machine
        time.sleep(1)
    with hold(store, "forget") as lease:
        give_way_to_writers(store, lease)
        history.mend(store, known_numbers := history.stored_numbers(store), thorough=True)
        show(planned := plan(store, asked))
        if planned.is_done:
            return planned
        pinned = {terms.version for terms in live_leases(store, "train").values()}
        if busy := [number for number in (*planned.rewritten, *planned.damaged) if number in pinned]:
            raise Busy(
                f"A training job is reading {plural(len(busy), 'version')} that must be rewritten: "
                f"{some(list(map(str, busy)))}. Nothing was changed. Stop the job or let it finish, and run this again."
            )
        number, current = max(known_numbers.forgotten, default=0), current_version(store)
        draft = _successor(store, planned, current)  # first, so that damage stops it before anything has changed
        write_forgotten(lease.held_store, number + 1, planned.listed)
        if draft and not history.commit(lease.held_store, draft):
            raise Busy(f"Another run has published version {draft.number}. Run this again.")
        _clean_models(lease, planned)
        _rewrite_versions(lease, planned, draft or current)
        expired, models = history.expired_numbers(store), learnt.find_models(store)
        outdated = {name: own for name, own in models.items() if not own or own.altered or own.number in expired}
        learnt.learn_again(lease, outdated, current_version(store))
        _sweep(lease)
        write_forgotten(lease.held_store, number + 2, planned.listed.model_copy(update={"finished": True}))
    return planned


def _clean_models(lease: Lease, planned: Plan) -> None:
    """Clean the models' files. Do so before the versions are rewritten, while those still have the ids and words.

    A model keeps the pieces of data that has only expired, since it must still be able to write those words.
    """
    models = learnt.find_models(lease.store)
    for path, content in cleaned_hypotheses(lease.store, models, planned.kept, planned.listed):
        lease.held_store.write(path, content)
    learnt.remove_words(lease, models, planned.listed, vocabulary.spoken_in(planned.erasure.gone, planned.pieces))


def _successor(store: Store, planned: Plan, current: Version) -> Draft | None:
    """Draft a new version, so that a run under way starts over, and a release that knows no list refuses it."""
    if not current.number or current.forgotten == planned.listed.requests:
        return None
    base = planned.unmentioned(current)
    erased = with_keys(store, planned.erasure.erase(base))
    draft = erased.next(current.number + 1, Cause(command="forget"), "forget", forgotten=planned.listed.requests)
    return mentions.reviewed(store, draft, with_keys(store, base), base)


def _rewrite_versions(lease: Lease, planned: Plan, current: Snapshot) -> None:
    """Rewrite the newest first: a report shows the exclusions of the version before, which must still be there."""
    store, erasure = lease.store, planned.erasure
    expired, versions = history.expired_numbers(store), history.readable(store, history.version_numbers(store)[::-1])
    for version, previous in pairwise(chain(versions, [history.read_base(store, 0)])):
        if version.shortened or (version.number == current.number and not erasure.knows(version)):
            continue  # it names nobody, or has just been made
        new, before = planned.unmentioned(version), planned.unmentioned(previous)
        is_mentioned = new != version or before.settings != previous.settings
        if version.number not in expired and version.number not in planned.damaged:
            with _noting_old_damage(version, current, planned.damaged):
                is_altered, new = erasure.alters(version), erasure.erase(new)
                if is_altered or is_mentioned:
                    new = with_keys(store, new.but(altered=datetime.now(UTC)) if is_altered else new)
                    new = Version.of(mentions.reviewed(store, new, new, before))
        if version.number in planned.damaged:
            history.mark_expired(lease.held_store, version.number)
        if version.number in (*expired, *planned.damaged) and (
            is_mentioned or not erasure.knows(version) or erasure.alters(version)
        ):
            new = mentions.without_details(new)
        if new != version:
            history.replace_version(lease.held_store, new.but(format=FORMAT))
    early = history.read_base(store, 0)
    cleaned = planned.unmentioned(early).but(annotations={} if current.number else erasure.annotations(early))
    if cleaned != early:
        history.write_early_notes(lease.held_store, cleaned.settings.exclude.by_command, cleaned.annotations)


def _sweep(lease: Lease) -> None:
    """Delete all of ours that no version names. Nothing says whom an unfinished run's files or a stopped one's hold."""
    store, archives = lease.store, set[str]()
    numbers, expired = history.version_numbers(store), history.expired_numbers(store)
    for version in history.readable(store, numbers):
        for name, partition in version.partitions.items():
            archives.update(partition.archives or () if has_forgotten_rows(version, name) else ())
    kept = history.readable(store, [number for number in numbers if number not in expired])
    data = unneeded_data(store, chain(kept, [history.read_base(store, 0)]))
    paths = [*data, *archives, *unneeded_records(store)]
    list(ordered_map(lambda path: lease.held_store.delete(path), paths, store.parallel_requests))
