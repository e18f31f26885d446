"""Gives utterances one at a time, as plain dictionaries. It holds one part of the index and a few records at once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from etl_lib.errors import DataError
from etl_lib.loader.batches import Shape, Utterances, collate
from etl_lib.loader.cache import RecordCache
from etl_lib.loader.holds import Hold, Origin
from etl_lib.loader.split import Selection, SplitIndex
from etl_lib.loader.table import Rows
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.storage.archives import Archives
from etl_lib.storage.memory import IN_MEMORY

Utterance = dict[str, Any]

_ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class Fields:
    """This says what each dictionary has."""

    columns: Mapping[str, str]  # the table's spelling of each key
    features: bool
    audio: bool


def read_utterances(
    origin: Origin, rows: Rows, passing: np.ndarray | None, fields: Fields, cache: RecordCache | None
) -> Iterator[Utterance]:
    """Yield the rows that are `passing`, or all. The version is held meanwhile."""
    hold, groups = Hold(origin), _groups(rows, passing, fields, cache)
    try:
        while True:
            with hold.reading():
                if (group := next(groups, None)) is None:
                    return
            yield from group
    finally:
        hold.release()


def _groups(
    rows: Rows, passing: np.ndarray | None, fields: Fields, cache: RecordCache | None
) -> Iterator[list[Utterance]]:
    """Yield the chosen utterances, a few at a time."""
    settings, archives, first = rows.version.settings, Archives(rows.store), 0
    has_samples = fields.audio and settings.shards.has_audio
    names = list(dict.fromkeys(fields.columns.values()))
    # Findings come from checks across the whole dataset, which must not run again for each part.
    findings = rows.table(["findings"])["findings"] if "findings" in names else None
    for part in rows.by_part():
        sources = part.read(["id", "source_rate", *FINGERPRINT])
        own = slice(first, first := first + len(sources))
        if not len(chosen := np.arange(len(sources)) if passing is None else np.flatnonzero(passing[own])):
            continue
        table = part.table([name for name in names if name != "findings"] or ["id"])
        if findings is not None:
            table = table.append_column("findings", findings[own])
        needs_records = fields.features or has_samples
        records = SplitIndex(part, cache).select(Selection(), audio=has_samples) if needs_records else None
        for items in np.split(chosen, range(_ROWS_AT_ONCE, len(chosen), _ROWS_AT_ONCE)):
            stored = table.take(items).to_pydict()
            cells = {key: stored[name] for key, name in fields.columns.items()}
            if records:
                cells |= _from_records(records, items, fields.features)
            if fields.audio:
                if not has_samples:
                    cells["audio"] = _from_source(part, sources.take(items), archives)
                cells["sample_rate"] = [settings.features.sample_rate] * len(items)
            yield [{key: column[row] for key, column in cells.items()} for row in range(len(items))]


def _from_records(records: Utterances, items: np.ndarray, features: bool) -> dict[str, list[np.ndarray]]:
    frames, tokens, samples = (sizes := records.lengths(items)).longest()
    batch = collate(records, items, sizes, Shape(len(items), frames, tokens), samples)
    padded = {"feat": (batch.feat, batch.feat_len), "token": (batch.token, batch.token_len)} if features else {}
    if batch.audio is not None and batch.audio_len is not None:
        padded["audio"] = batch.audio, batch.audio_len
    # Copies, so that an utterance that the caller keeps does not keep the others in memory.
    return {
        key: [np.array(row[:length]) for row, length in zip(array, lengths, strict=True)]
        for key, (array, lengths) in padded.items()
    }


def _from_source(rows: Rows, sources: pa.Table, archives: Archives) -> list[np.ndarray]:
    from etl_lib.audio.faults import AudioFault
    from etl_lib.columns.clips import read_samples  # the decoders are slow to import

    clips, samples = read_samples(sources, rows.version.settings, archives), []
    for place, source in enumerate(sources.to_pylist()):
        if isinstance(clip := clips[place], AudioFault):
            is_gone = source["audio"].startswith(IN_MEMORY)
            cause = "it was in a table in memory. Build from that again." if is_gone else clip.detail
            raise DataError(
                f"The audio of {source['id']} cannot be read from {source['audio']}: {cause} With shards.audio=true, "
                "a dataset keeps its own copy."
            )
        samples.append(clip)
    return samples
