"""Which earlier results still hold for a part's rows, and what is left to decode."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, among, blank, cleared, equals, same, with_columns, with_rows
from etl_lib.catalog.version import Version
from etl_lib.columns.function import DERIVED, ENCODING, JUDGING
from etl_lib.columns.index import AUDIO, FLAC, HEARING, INDEX
from etl_lib.schema.rows import LOCATION
from etl_lib.settings import DatasetSettings

# What a record is made of. While a part is planned, its rows also say what these were when the record was written.
RECORDED = {name: f"recorded_{name}" for name in ("samples_hash", "text", "split")}
# A later release may decode such audio, so it is tried again when that release first lists its partition.
UNDECODABLE = ("unreadable", "truncated")


def record_recipe(version: Version) -> tuple[object, ...]:
    """What every record depends on besides its own audio and text."""
    audio = version.settings.shards.audio and ENCODING.key(version)
    return version.settings.explicit().features, version.tokenizer, version.revisions.get("decoding", 1), audio


def outdates_every_part(base: Version, draft: Version) -> bool:
    """Whether the draft's settings, or this release, can give any row another result."""

    def grounds(version: Version) -> tuple[object, ...]:
        checks = version.settings.checks
        verdicts = checks.stride, checks.max_seconds, checks.listen, version.settings.exclude.where
        return *record_recipe(version), *verdicts, *(each.key(version) for each in DERIVED)

    return grounds(base) != grounds(draft) or is_misjudged(base)


def is_misjudged(version: Version) -> bool:
    """Whether its rows have the splits and verdicts of an earlier release."""
    return bool(version.partitions) and not JUDGING.items() <= version.revisions.items()


def match_listing(rows: pa.Table, old: pa.Table) -> pa.Table:
    """For each listed row that can be used, the old row of its id that could. For any other, nulls."""
    old = old.filter(equals(old["source_reason"], ""))
    positions = pc.index_in(rows["id"], old["id"])
    return old.take(pc.if_else(equals(rows["source_reason"], ""), positions, None))


def carry_over(partition: str, listed: pa.Table, earlier: pa.Table, splits: pa.ChunkedArray) -> pa.Table:
    """Index rows for the listed ones, with what is still known of their audio, text and record."""
    rows = with_columns(reopen(blank(INDEX, len(listed))), listed)
    for each in DERIVED:
        holds = same(listed, earlier, *each.inputs)
        rows = with_rows(rows, holds.nonzero()[0], earlier.select(each.outputs.names).filter(holds))
    known = same(listed, earlier, "id")
    record = reopen(earlier).select([*LOCATION.names, *RECORDED.values(), "arrival"])
    rows = with_rows(rows, known.nonzero()[0], record.filter(known))
    names = pa.repeat(pa.scalar(partition, TEXT), len(rows))
    return with_columns(rows, pa.table({"partition": names, "split": splits}))


def reopen(rows: pa.Table) -> pa.Table:
    """A part's stored rows, ready to be planned again."""
    return with_columns(rows, rows.select(list(RECORDED)).rename_columns(RECORDED))


def forget_outdated(rows: pa.Table, base: Version, draft: Version, damaged: Collection[str]) -> pa.Table:
    """Blank the results that new settings, a new release or a damaged file have put out of date."""
    everything = np.ones(len(rows), bool)
    for each in DERIVED:
        if each.key(base) != each.key(draft):
            rows = cleared(rows, everything, each.outputs)
    if record_recipe(base) != record_recipe(draft):
        rows = cleared(rows, everything, LOCATION)
    # A file that vanished between listing and decoding says nothing of its content, so that is not remembered.
    longer = draft.settings.checks.max_seconds != base.settings.checks.max_seconds
    retried = among(rows["audio_reason"], ["missing_audio", *(["too_long"] if longer else [])])
    rows = cleared(rows, retried | among(rows["pack"], damaged), AUDIO)
    blocks = (block.name for shard in base.shards if shard.path in damaged for block in shard.blocks)
    return cleared(rows, among(rows["flac_file"], [*damaged, *blocks]), FLAC)


def with_arrivals(rows: pa.Table, number: int) -> pa.Table:
    """The rows, which have their new AUDIO. Those whose samples have changed arrive in version `number`."""
    known = equals(rows["samples_hash"], rows[RECORDED["samples_hash"]])
    return with_columns(rows, pa.table({"arrival": np.where(known, rows["arrival"], number).astype(np.int32)}))


def with_flacs(rows: pa.Table, decoded: pa.Table | None, settings: DatasetSettings) -> pa.Table:
    """The rows, which have their new AUDIO, with the FLAC of those samples: the one they had, or else the `decoded`.

    Nothing is kept of the sound of an utterance that a setting excludes. The command keeps it, for `--undo`.
    """
    changed = ~equals(rows["samples_hash"], rows[RECORDED["samples_hash"]])
    rows = cleared(rows, (changed | is_named(rows, settings)) & ~equals(rows["flac_file"], ""), FLAC)
    if decoded is None:
        return rows
    needed = decoded.filter(equals(rows["flac_file"].take(decoded["row"]), ""))
    return with_rows(rows, np.asarray(needed["row"]), needed.select(FLAC.names))


def without_stale_scores(rows: pa.Table) -> pa.Table:
    kept = equals(rows["samples_hash"], rows[RECORDED["samples_hash"]]) & equals(rows["text"], rows[RECORDED["text"]])
    return cleared(rows, ~kept & ~equals(rows["fit"], ""), HEARING)


def is_excluded(rows: pa.Table, settings: DatasetSettings) -> np.ndarray:
    return is_named(rows, settings) | is_taken_out(rows, settings)


def is_named(rows: pa.Table, settings: DatasetSettings) -> np.ndarray:
    """Whether `exclude.ids` or `exclude.speakers` names each row."""
    return among(rows["id"], settings.exclude.ids) | among(rows["speaker"], settings.exclude.speakers)


def is_taken_out(rows: pa.Table, settings: DatasetSettings) -> np.ndarray:
    """Whether the exclude command has named each row of a part."""
    found, listed = np.zeros(len(rows), bool), settings.exclude.by_command
    for column in ("id", "speaker") if len(rows) else ():
        if names := listed.names(f"{column}s", rows["partition"][0].as_py()):
            found |= among(rows[column], names)
    return found


def needs_decoding(rows: pa.Table, settings: DatasetSettings) -> np.ndarray:
    lacking = equals(rows["frames"], 0) | (equals(rows["flac_file"], "") & settings.shards.audio)
    untried = lacking & equals(rows["audio_reason"], "")
    return untried & equals(rows["source_reason"], "") & ~is_excluded(rows, settings)
