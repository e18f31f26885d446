"""The first stage of every build: whether there is anything to do. It reads the source and one version file."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import TypeVar

from etl_lib.building.changes.listing import Listing, files_digest, list_files, receipt_path
from etl_lib.building.cutting.recordings import ReadStored, StoredCuts
from etl_lib.building.planning.carry import outdates_every_part
from etl_lib.building.planning.splitting import first_rule
from etl_lib.building.runtime.request import BaseRequest, Request, is_ready, without_date
from etl_lib.building.runtime.run import Idle, Run
from etl_lib.catalog import history
from etl_lib.catalog.files import unique_name
from etl_lib.catalog.forgotten import UNFINISHED, Forgotten, read_forgotten
from etl_lib.catalog.migrate.defaults import TODAYS_DEFAULTS, chosen_settings
from etl_lib.catalog.verify import find_damage
from etl_lib.catalog.version import Cause, Draft, Partition, Version
from etl_lib.checks.rules import check_rules
from etl_lib.columns.index import read_partitions
from etl_lib.columns.registry import FUNCTIONS, MAPPED_FUNCTIONS, revisions
from etl_lib.columns.user import users_functions
from etl_lib.columns.user.order import check_functions, declared
from etl_lib.errors import DataError, UsageError
from etl_lib.schema.rejects import UNDECODABLE
from etl_lib.schema.rows import AUDIO_LAYOUT
from etl_lib.settings import FunctionSettings, Override, SourceSettings, resolve
from etl_lib.settings.exclude import ExcludeSettings
from etl_lib.settings.replacing import Replacing
from etl_lib.sources.account import READING
from etl_lib.storage import Store, open_store
from etl_lib.storage.archives import Archives
from etl_lib.text.tokenizers import tokenizer_key

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_VERSIONS_RECALLED = 30  # in which the cuts of a recording are sought, if the base has none


@dataclass(frozen=True)
class Survey:
    request: BaseRequest
    known_numbers: (
        history.StoredNumbers
    )  # the last of them is the base's, unless a repair has passed over lost versions
    base: Version  # less any parts that are lost
    draft: Draft  # with the run's settings and split rules, and as yet the base's data
    damaged: frozenset[str]  # the paths that a repair must replace
    archives: Archives
    idle: Idle | None = None
    listing: Listing | None = None
    receipt: str | None = None  # for the listing
    lapsing: ExcludeSettings = field(default_factory=ExcludeSettings)  # what the run gives up, unconfirmed
    given: Mapping[str, FunctionSettings] = field(default_factory=dict)  # the user's functions that it can call

    @cached_property
    def forgotten(self) -> Forgotten:
        return read_forgotten(open_store(self.request.dataset), self.known_numbers.forgotten, self.base)

    def stored_cuts(self, name: str) -> StoredCuts:
        return StoredCuts(next(readers := self._readers(name)), readers)

    def _readers(self, name: str) -> Iterator[ReadStored]:
        """Yield what reads a partition in the base, and then the parts that only earlier versions have."""
        store, kept = open_store(self.request.dataset), self.known_numbers.versions - self.known_numbers.expired
        numbers = sorted((number for number in kept if number < self.base.number), reverse=True)[:_VERSIONS_RECALLED]
        seen = set[int]()
        for version in chain([self.base], history.readable(store, numbers)):
            partition = version.partitions.get(name)
            parts = [(name, part) for part in partition.parts if part.id not in seen] if partition else []
            seen.update(part.id for _, part in parts)
            yield partial(read_partitions, store, version, parts)
            if not (partition and partition.settings.cuts):
                return

    def run(self, store: Store, run_id: str) -> Run:
        names = {"id": run_id, "attempt": f"{run_id}-{unique_name()[:8]}"}
        return Run(dataset=store.root, partition=self.request.partition, base=self.base.number, idle=self.idle, **names)


Surveyor = Callable[[Store, history.StoredNumbers, Archives], Survey]


def survey(
    store: Store, surveyor: Surveyor, then: Callable[[Survey], Result], archives: Archives | None = None
) -> Result:
    """Return what `then` makes of a survey. No lease is held, so both start again if the base is outdated meanwhile."""
    if "://" not in store.root and store.size("") is not None:
        raise UsageError(f"{store.root} is a file. A dataset is a folder.")
    archives = archives or Archives(store)
    while True:
        known_numbers = history.stored_numbers(store)
        try:
            result = then(surveyor(store, known_numbers, archives))
        except DataError:
            if not history.is_outdated(store, known_numbers):
                raise
        else:
            if not history.is_outdated(store, known_numbers):
                return result


def source_surveyor(request: Request) -> Surveyor:
    return partial(_survey, request)


def _survey(request: Request, store: Store, known_numbers: history.StoredNumbers, archives: Archives) -> Survey:
    if request.repair:
        base, damaged = _sound_base(store, known_numbers.last)
    else:
        base, damaged = (
            (history.read_version if known_numbers.last else history.read_base)(store, known_numbers.last),
            frozenset(),
        )
    settings = resolve(request.overrides, chosen_settings(store, base), _stored_source_settings(base, request))
    if settings.source.layout == AUDIO_LAYOUT and not base.number:  # bare audio is wanted for its samples
        settings = resolve(
            [Override(key="shards.audio", value=True, origin="default"), *request.overrides], settings.stored
        )
    if not is_ready(request.source, settings.source.ready):
        raise DataError(f"{request.source} is not ready: it has no {settings.source.ready}, which source.ready names.")
    cause = Cause(command="repair" if damaged else "build", partition=request.partition)
    if not (forgotten := read_forgotten(store, known_numbers.forgotten, base)).finished:
        log.warning(UNFINISHED)
    replacing = Replacing(forgotten.unnamed_in(settings.stored), base.settings, request.overrides, request.corpus)
    if not request.confirm_removal:
        replacing.refuse_to_drop()
    fresh = {
        "settings": replacing.with_givers(),
        "tokenizer": tokenizer_key(settings.text),
        "revisions": revisions() | TODAYS_DEFAULTS,
        "functions": declared(base.functions, settings.functions),
    }
    draft = base.next(known_numbers.last + 1, cause, f"{cause.command} {cause.partition}", packs=(), **fresh)
    given = {name: function for name, function in settings.functions.items() if function.call}
    found = Survey(request, known_numbers, base, draft, damaged, archives, given=given)
    if not request.confirm_removal:
        found = replace(found, lapsing=replacing.lapsing_exclusions())

    standing = _standing_contents(found, request, settings.source)
    trees = [list_files(store, request.source, settings.source, archives)]  # popped, so that Listing can free it
    if (
        standing
        and (files := files_digest(trees[0], draft.settings))
        and store.size(receipt_path(files, standing)) is not None
    ):
        return replace(found, idle="unchanged")
    cuts = partial(found.stored_cuts, request.partition)
    listing = Listing(request.partition, request.source, request.dated, trees.pop(), draft, forgotten, cuts)
    if not listing.listed and request.partition not in base.partitions:
        if not request.dated:
            raise UsageError(
                f"{request.source} does not exist or holds no utterances. Check the path.",
                summary=f"{request.source} does not exist or holds no utterances.",
            )
        return found if damaged else replace(found, idle="no_data")
    is_same = standing == listing.contents and not listing.uncut
    if standing and is_same and _notices_still_apply(base.partitions[request.partition], listing):
        receipt = listing.files and receipt_path(listing.files, standing)
        return replace(found, idle="unchanged", listing=listing, receipt=receipt)

    kept = (*base.columns_without(request.partition), *listing.columns)
    check_functions(draft, kept, given)
    check_rules(draft, base, kept)
    rules = base.split_rules
    if request.partition not in rules:  # a partition's first version fixes its rule
        rules = rules | {request.partition: first_rule(listing.parts, settings.split)}
    for function in FUNCTIONS:
        if base.revisions.get(function.name, function.revision) != function.revision:
            log.warning("This release has corrected its %s, so that is done again for every utterance.", function.name)
    receipt = listing.files and receipt_path(listing.files, listing.contents)
    return replace(found, draft=found.draft.but(split_rules=rules), listing=listing, receipt=receipt)


def _stored_source_settings(base: Version, request: Request) -> SourceSettings | None:
    """Return the partition's own settings or, for a new date, those of the latest date of the same series."""
    name = request.partition
    if request.dated and name not in base.partitions:
        dates = (other for other, partition in base.partitions.items() if partition.dated)
        name = max((other for other in dates if without_date(other) == request.corpus), default=name)
    return base.partitions[name].settings if name in base.partitions else None


def _standing_contents(found: Survey, request: Request, source: SourceSettings) -> tuple[str | None, ...] | None:
    """Return the partition's contents, if a change in them is the only possible reason to publish."""
    base, draft = found.base, found.draft
    known = base.partitions.get(request.partition)
    if not known or found.damaged or (known.source, known.settings) != (request.source, source):
        return None
    if known.reading < READING and any(reason in part.rejects for part in known.parts for reason in UNDECODABLE):
        return None
    unchanged = base.settings.explicit() == draft.settings.explicit() and not outdates_every_part(base, draft)
    functions = (*MAPPED_FUNCTIONS.values(), *users_functions(base, given=found.given).values())
    has_work = any(function.runs_in(base) and function.has_work(base) for function in functions)
    return known.contents if unchanged and not has_work else None


def _notices_still_apply(known: Partition, listing: Listing) -> bool:
    """Tell whether every stored notice still applies. A new one is only logged, since it is not worth a version."""
    stored = {notice.topic for notice in known.notices}
    now = listing.notices if "durations" in stored else listing.plain_notices
    for notice in now:
        if notice not in known.notices:
            log.warning("%s", notice.message)
    return stored <= {notice.topic for notice in now}


def _sound_base(store: Store, latest: int) -> tuple[Version, frozenset[str]]:
    """Return the newest version that can still be read, less its lost parts, and the paths that need replacing."""
    base = history.newest_sound(store, latest)
    lost = []
    try:
        if latest:
            history.read_version(store, latest)
    except DataError:
        lost.append(history.version_path(latest))
    damage = find_damage(store, base)
    for problem in damage.values():
        log.info("To repair: %s", problem)
    partitions = {
        name: partition.model_copy(
            update={"parts": tuple(part for part in partition.parts if part.index.path not in damage)}
        )
        for name, partition in base.partitions.items()
    }
    models = {name: model for name, model in base.models.items() if not (model.file and model.file.path in damage)}
    return base.but(partitions=partitions, models=models), frozenset({*damage, *lost})
