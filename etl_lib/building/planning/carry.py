"""Which earlier results still hold for a part's rows, and what is left to decode. It is the same for every function."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, among, cleared, equals, flags, same, with_columns, with_rows
from etl_lib.catalog.version import Contents, Snapshot
from etl_lib.checks.exclusions import is_excluded
from etl_lib.columns.features import FEATURES
from etl_lib.columns.flac import FLAC
from etl_lib.columns.function import Function
from etl_lib.columns.index import completed
from etl_lib.columns.packs import IN_PACK
from etl_lib.columns.registry import AUDIO_FUNCTIONS, CLOCK, FUNCTIONS, JUDGING
from etl_lib.columns.user import users_functions
from etl_lib.schema.added import added_in
from etl_lib.schema.rows import CUT, LOCATION, ROWS, VERDICT
from etl_lib.sources.locating.names import CONTAINER_EXTENSION

RECORDED = ("samples_hash", "text", "split")  # what a record is made of
# A run works some inputs out again. So an opened part also says what those were when its results were stored.
_LATE_INPUTS = (name for function in FUNCTIONS for name in function.inputs if name not in ROWS.names)
_EARLIER = {name: f"earlier_{name}" for name in (*RECORDED, *_LATE_INPUTS)}


def record_recipe(version: Contents) -> tuple[object, ...]:
    """Return what every record depends on besides its own audio and text."""
    audio = version.settings.shards.has_audio and FLAC.recipe(version)
    features = version.settings.shards.features and version.settings.explicit().features
    return features, version.tokenizer, version.revisions.get(FEATURES.name), audio


def outdates_every_part(base: Contents, draft: Contents) -> bool:
    """Tell whether the draft's settings, or this release, can give any row another result."""

    def dependencies(version: Contents) -> tuple[object, ...]:
        settings = version.settings
        functions = ((function.recipe(version), function.runs_in(version)) for function in FUNCTIONS)
        users = [(name, function.recipe(version)) for name, function in users_functions(version).items()]
        features = settings.explicit().features  # a user's function may read them, though no record holds them
        verdicts = settings.checks.stride, settings.checks.max_seconds, settings.exclude.where, settings.rules
        return *record_recipe(version), features, *verdicts, *functions, users, _clock(version)

    return dependencies(base) != dependencies(draft) or is_misjudged(base)


def _clock(version: Contents) -> list[int | None]:
    return [version.revisions.get(name) for name in CLOCK]


def is_misjudged(version: Contents) -> bool:
    """Tell whether its rows have the splits and verdicts of an earlier revision."""
    return bool(version.partitions) and not JUDGING.items() <= version.revisions.items()


def match_listing(rows: pa.Table, old: pa.Table) -> pa.Table:
    """Give each listed row that can be used the old row of its id that could. Any other gets nulls."""
    usable = pc.if_else(equals(old["source_reason"], ""), old["id"], None)
    positions = pc.if_else(equals(rows["source_reason"], ""), pc.index_in(rows["id"], usable), None)
    is_in_place = len(rows) == len(old) and equals(positions, np.arange(len(old))).all()  # which spares a copy
    return old if is_in_place else old.take(positions)


def carry_over(partition: str, listed: pa.Table, earlier: pa.Table, splits: pa.ChunkedArray) -> pa.Table:
    """Make index rows of the listed ones, with the results and the records of the `earlier` rows of their ids."""
    names = pa.repeat(pa.scalar(partition, TEXT), len(listed))
    rows = reopen(completed(with_columns(listed, pa.table({"partition": names}))))
    rows = with_columns(rows, **{name: pa.nulls(len(rows), earlier[name].type) for name in added_in(earlier)})
    known = same(listed, earlier, "id")
    carried = reopen(earlier).drop_columns(["partition", "id_hash", "split", *VERDICT.names, *ROWS.names, *CUT.names])
    rows = with_rows(rows, known.nonzero()[0], carried if known.all() else carried.filter(known))
    return without_relisted(with_columns(rows, pa.table({"split": splits})), earlier)


def reopen(rows: pa.Table) -> pa.Table:
    """Make a part's stored rows ready to be planned again."""
    return with_columns(rows, rows.select(list(_EARLIER)).rename_columns(_EARLIER))


def is_unchanged(rows: pa.Table, *columns: str) -> np.ndarray:
    """Tell which rows of an opened part have these columns as they were stored."""
    return np.logical_and.reduce([equals(rows[name], rows[_EARLIER[name]]) for name in columns])


def without_relisted(rows: pa.Table, earlier: pa.Table) -> pa.Table:
    """Clear the results of the rows for which the source gives other inputs than in `earlier`."""
    for function in FUNCTIONS:
        if inputs := [name for name in function.inputs if name in ROWS.names]:
            rows = function.cleared(rows, ~same(rows, earlier, *inputs))
    return rows


def without_stale(rows: pa.Table, function: Function) -> pa.Table:
    """Clear a function's results where the run has changed an input. This must come before any new ones are merged."""
    inputs = [name for name in function.inputs if name not in ROWS.names]
    return function.cleared(rows, ~is_unchanged(rows, *inputs)) if inputs else rows


def without_outdated(rows: pa.Table, base: Snapshot, draft: Snapshot, damaged: Collection[str]) -> pa.Table:
    """Clear the results that new settings, a new release or a damaged file have put out of date."""
    lost = [*damaged, *(block.name for shard in base.shards if shard.path in damaged for block in shard.blocks)]
    for function in FUNCTIONS:
        outdated = function.is_outdated(rows, base.settings, draft.settings)
        outdated |= function.recipe(base) != function.recipe(draft)
        rows = function.cleared(
            rows, outdated | (among(rows[function.file_column], lost) if function.file_column else False)
        )
    if _clock(base) != _clock(draft):
        rows = FEATURES.cleared(rows, flags(pc.match_substring_regex(rows["audio"], f"{CONTAINER_EXTENSION}$")))
    rows = cleared(rows, np.full(len(rows), not draft.settings.shards.features), IN_PACK)
    return cleared(rows, np.full(len(rows), record_recipe(base) != record_recipe(draft)), LOCATION)


def with_arrivals(rows: pa.Table, number: int) -> pa.Table:
    """Note that the rows whose samples have changed arrive in the version of this number."""
    arrival = np.where(is_unchanged(rows, "samples_hash"), rows["arrival"], number).astype(np.int32)
    return with_columns(rows, pa.table({"arrival": arrival}))


def needs_decoding(rows: pa.Table, version: Contents) -> np.ndarray:
    lacking = [function.is_missing(rows) for function in AUDIO_FUNCTIONS if function.runs_in(version)]
    is_usable = equals(rows["audio_reason"], "") & equals(rows["source_reason"], "")
    return np.logical_or.reduce(lacking) & is_usable & ~is_excluded(rows, version.settings)
