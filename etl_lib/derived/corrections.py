"""Results that an earlier release got wrong for a few rows.

A new revision in columns.py redoes every row, and publishes a version whatever comes of it. A correction redoes only
the rows that it may concern, and only in a partition where it changes one. So an upgrade alone changes nothing.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.audio.faults import AudioFault
from etl_lib.audio.streams import open_stream
from etl_lib.catalog.columns import among, cleared, equals, flags
from etl_lib.catalog.index import AUDIO, WORDS, scan_index
from etl_lib.catalog.version import Version
from etl_lib.derived.clips import open_audio
from etl_lib.derived.columns import revisions
from etl_lib.derived.words import with_text
from etl_lib.errors import StorageError
from etl_lib.storage import Store
from etl_lib.storage.archives import Archives
from etl_lib.text.normalize import CORRECTED_SPELLING


@dataclass(frozen=True, eq=False)
class Correction:
    name: str  # among a version's revisions, once a run has seen to it
    news: str
    columns: tuple[str, ...]  # that the two functions read
    suspects: Callable[[pa.Table], np.ndarray]
    changes_any: Callable[[pa.Table, Version, Archives], bool]  # of the suspects
    outputs: pa.Schema

    def undone(self, rows: pa.Table) -> pa.Table:
        return cleared(rows, self.suspects(rows), self.outputs)


def _is_read_now(rows: pa.Table, _: Version, archives: Archives) -> bool:
    for uri in pc.unique(rows["audio"]).to_pylist():
        # A source that is out of reach must not stop a build of another partition.
        with suppress(FileNotFoundError, StorageError), open_audio(uri, archives) as file, suppress(AudioFault):
            with open_stream(file, header_only=True) as stream:
                is_new = stream.is_new and not stream.cut
            if is_new:
                return True
    return False


def _is_spelled_otherwise(rows: pa.Table, version: Version, _: Archives) -> bool:
    untried = cleared(rows, np.ones(len(rows), bool), pa.schema([*WORDS, rows.field("reason")]))
    return not with_text(untried, version.settings.text)["text"].equals(rows["text"])


CORRECTIONS = (
    Correction(
        "codecs",
        "decodes audio that was rejected",
        ("audio", "audio_reason"),
        lambda rows: among(rows["audio_reason"], ["unreadable", "truncated"]),
        _is_read_now,
        AUDIO,
    ),
    Correction(
        "spelling",
        "has corrected how it normalises some transcripts",
        ("raw_text", "language", "reason", *WORDS.names),
        lambda rows: flags(pc.match_substring_regex(rows["raw_text"], CORRECTED_SPELLING)) & ~equals(rows["text"], ""),
        _is_spelled_otherwise,
        WORDS,
    ),
)


def due_corrections(store: Store, base: Version, archives: Archives) -> dict[str, set[Correction]]:
    """Those that change a row, for each partition."""
    due: dict[str, set[Correction]] = {}
    for each in (each for each in CORRECTIONS if each.name not in base.revisions):
        for rows in scan_index(store, base, ["partition", *each.columns]):
            suspects = rows.filter(each.suspects(rows))
            for name in pc.unique(suspects["partition"]).to_pylist():
                own = suspects.filter(equals(suspects["partition"], name))
                if each not in due.get(name, ()) and each.changes_any(own, base, archives):
                    due.setdefault(name, set()).add(each)
    return due


def seen_to() -> dict[str, int]:
    """The `revisions` of a version that this release has built."""
    return revisions() | {each.name: 1 for each in CORRECTIONS}
