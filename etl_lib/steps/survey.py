"""The first look of every build: the source's listing, set against the current version. It writes nothing."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import pyarrow as pa

from etl_lib.catalog import history
from etl_lib.catalog.columns import among, counts, equals
from etl_lib.catalog.index import INDEX, read_index
from etl_lib.catalog.verify import find_damage
from etl_lib.catalog.version import SplitRule, Version
from etl_lib.errors import DataError, UsageError
from etl_lib.settings import DatasetSettings, SourceSettings, resolve
from etl_lib.steps.listing import Listing, is_known_listing, list_files, read_listing
from etl_lib.steps.refresh import carry_over, forget_outdated, needs_decoding
from etl_lib.steps.request import Request, is_ready
from etl_lib.steps.run import Idle
from etl_lib.steps.splitting import choose_rule
from etl_lib.storage import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Survey:
    request: Request
    traces: history.Traces  # the last of them is the base's, unless a repair has passed over lost versions
    base: Version
    settings: DatasetSettings
    damaged: frozenset[str]
    idle: Idle | None = None
    listings: dict[str, Listing] = field(default_factory=dict)
    before: pa.Table = field(default_factory=INDEX.empty_table)  # the base's index; not read for an idle run


def survey(store: Store, request: Request) -> Survey:
    """It holds no lease, so it starts again if its base was superseded and expired meanwhile."""
    if "://" not in store.root and store.size("") is not None:
        raise UsageError(f"{store.root} is a file. A dataset is a folder.")
    while True:
        traces = history.find_traces(store)
        try:
            found = _survey(store, request, traces)
        except DataError:
            if history.latest_number(store) <= traces.last:
                raise
        else:
            if traces.last not in history.expired_numbers(store):
                return found


def _survey(store: Store, request: Request, traces: history.Traces) -> Survey:
    latest = traces.last
    if request.repair:
        base, damaged = _sound_base(store, latest)
    else:
        base, damaged = history.read_version(store, latest) if latest else history.read_base(store, 0), frozenset()
    settings = resolve(request.overrides, base.settings, _stored_source_settings(base, request))
    if not is_ready(request.source, settings.source.ready):
        raise DataError(f"{request.source} is not ready: it has no {settings.source.ready}, which source.ready names.")
    found = Survey(request, traces, base, settings.stored, damaged)

    known, standing = base.partitions.get(request.partition), _standing_digest(found, settings.source)
    tree = list_files(store, request.source, settings.source)
    if standing and is_known_listing(store, tree, standing):
        return replace(found, idle="unchanged")
    listing = read_listing(tree, request.source, request.dated)
    if known or len(listing.rows):
        found = replace(found, listings={request.partition: listing})
    elif not request.dated:
        raise UsageError(f"{request.source} does not exist or holds no utterances. Check the path.")
    elif not damaged:
        return replace(found, idle="no_data")
    if listing.digest == standing:
        return replace(found, idle="unchanged")
    return _with_other_listings(store, replace(found, before=base_index(store, base, damaged)))


def _stored_source_settings(base: Version, request: Request) -> SourceSettings | None:
    """The partition's own or, for a new date, those of the latest date of the same series."""
    name = request.partition
    if request.dated and name not in base.partitions:
        series = slice(-len("YYYY-MM-DD"))
        dates = (each for each, other in base.partitions.items() if other.dated)
        name = max((each for each in dates if each[series] == request.partition[series]), default="")
    return base.partitions[name].settings if name in base.partitions else None


def _standing_digest(found: Survey, source: SourceSettings) -> str | None:
    """The digest of the partition's rows, if a change in those rows is the only possible reason to publish."""
    known = found.base.partitions.get(found.request.partition)
    if not known or found.damaged or (known.source, known.settings) != (found.request.source, source):
        return None
    return known.digest if found.base.settings.explicit() == found.settings.explicit() else None


def _sound_base(store: Store, latest: int) -> tuple[Version, frozenset[str]]:
    """The newest version that can still be read, and the paths that need replacing."""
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
    return base, frozenset({*damage, *lost})


def _with_other_listings(store: Store, found: Survey) -> Survey:
    """List each other partition that has audio to decode, or new audio could be paired with an old transcript."""
    others = found.base.partitions.keys() - found.listings.keys()
    if others and not _index_is_lost(found.base, found.damaged):
        index = forget_outdated(found.before, found.base.settings, found.settings, found.damaged)
        others &= counts(index["partition"].filter(needs_decoding(index, found.settings))).keys()
    listings = dict(found.listings)
    for name in sorted(others):
        other = found.base.partitions[name]
        listings[name] = read_listing(list_files(store, other.source, other.settings), other.source, other.dated)
    return replace(found, listings=listings)


def _index_is_lost(base: Version, damaged: Collection[str]) -> bool:
    return any(part.path in damaged for part in base.index)


def base_index(store: Store, base: Version, damaged: Collection[str]) -> pa.Table:
    return INDEX.empty_table() if _index_is_lost(base, damaged) else read_index(store, base)


def split_rules(found: Survey) -> dict[str, SplitRule]:
    """A partition's first version fixes its rule."""
    return found.base.split_rules | {
        name: choose_rule(listing.rows, found.settings.split, listing.dated)
        for name, listing in found.listings.items()
        if name not in found.base.split_rules
    }


def refreshed_index(found: Survey) -> pa.Table:
    """The index with the listed partitions brought up to date, and every result that still holds kept."""
    before, rules = found.before, split_rules(found)
    parts = [before.filter(~among(before["partition"], found.listings))]
    for name, listing in found.listings.items():
        known, corpus = found.base.partitions.get(name), listing.corpus
        old = before.filter(equals(before["partition"], name))
        parts.append(carry_over(name, listing, old, known.root if known else corpus.root, rules[name]))
    index = pa.concat_tables(parts)
    if len(found.base.partitions.keys() | found.listings.keys()) > 1:
        index = index.sort_by("partition")  # stable, so each partition stays sorted by id
    return forget_outdated(index, found.base.settings, found.settings, found.damaged)
