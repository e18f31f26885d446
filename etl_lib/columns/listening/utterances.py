"""From index rows to what the listener hears, and from its scores to columns."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, among, counts, equals, join, with_columns
from etl_lib.catalog.version import Part
from etl_lib.columns import flac_files, statics
from etl_lib.columns.function import JudgedDraft
from etl_lib.listener.rivals import DECOYS, NEIGHBOURS, RIVALS, with_rivals
from etl_lib.schema.rows import UNLABELLED
from etl_lib.settings.features import Analysis
from etl_lib.storage import Store

if TYPE_CHECKING:  # a run that hears nothing should not load them
    from etl_lib.listener.network import Network
    from etl_lib.listener.recordings.cues import Cue
    from etl_lib.listener.scoring import Utterance

INPUTS = ("samples_hash", "text", *RIVALS)  # all that a score depends on, beside the listener
SCORES = pa.schema(
    [
        ("mismatch", pa.float32()),  # about 0 if the transcript fits the audio, and about 1 if it is another's
        ("looks_cut", pa.int8()),  # 1 if the audio ends in speech, with text left over
        ("shift", pa.int8()),  # if a nearby row's transcript fits instead, how many rows below it stands
        ("heard", TEXT),  # empty if the transcript fits
    ]
)
_STORED = (*statics.COLUMNS, "samples_hash", "text", "id_hash", "seconds", "start")
_OF_CUES = ("audio", "channel", "end", "cut_inputs")
_ROWS_AT_ONCE = 256


def is_settled(rows: pa.Table) -> np.ndarray:
    return equals(rows["split"], UNLABELLED) | equals(rows["decision"], "keep")


def rows_to_hear(judged: JudgedDraft, part: Part, fits: Sequence[str] | None) -> pa.Table:
    """Return the part's accepted rows that have one of those fits, or any for None, with all that listening needs.

    `cue_of` names the file of a segment that has its times from the source, and is empty for any other row.
    """
    rows = judged.read(part, [*_STORED, "origin", "language", "reason", "fit", "split", "decision", *_OF_CUES])
    is_cue = (np.asarray(rows["end"]) >= 0) & equals(rows["cut_inputs"], "")
    rows = with_columns(rows, cue_of=pc.if_else(is_cue, join(rows["audio"], "#", rows["channel"]), ""))
    chosen = equals(rows["reason"], "") & ~is_settled(rows) & (fits is None or among(rows["fit"], fits))
    rows = with_rivals(rows).select([*_STORED, *RIVALS, "cue_of", "part", "row"]).filter(chosen).sort_by("id_hash")
    return flac_files.located(rows, judged.base)


def read_utterances(store: Store, rows: pa.Table, analysis: Analysis) -> list["Utterance"]:
    from etl_lib.listener.network import cepstra
    from etl_lib.listener.scoring import Utterance

    return [
        Utterance(
            cepstra(static, analysis),
            row["text"],
            [row[name] for name in DECOYS if row[name]],
            {shift: row[name] for shift, name in NEIGHBOURS.items() if row[name] not in ("", row["text"])},
        )
        for start in range(0, len(rows), _ROWS_AT_ONCE)
        for some in [rows.slice(start, _ROWS_AT_ONCE)]
        for row, static in zip(some.to_pylist(), statics.read_static(store, some, analysis), strict=True)
    ]


def score_all(network: "Network", utterances: Sequence["Utterance"]) -> pa.Table:
    from etl_lib.listener.scoring import score

    scores = [score(network, utterance) for utterance in utterances]
    rows = [(found.ratio, int(found.looks_cut), found.shift, found.heard) for found in scores]
    return pa.table(list(zip(*rows, strict=True)), schema=SCORES)


def cues_by_file(rows: pa.Table, utterances: Sequence["Utterance"]) -> Iterator[tuple[np.ndarray, list["Cue"]]]:
    """Yield the positions and the cues of each file that has several among these rows, in order of time."""
    from etl_lib.listener.recordings.cues import LEAST_CUES, Cue

    starts = np.asarray(rows["start"])
    for file in (file for file, count in counts(rows["cue_of"]).items() if file and count >= LEAST_CUES):
        own = equals(rows["cue_of"], file).nonzero()[0]
        own = own[np.argsort(starts[own])]
        yield own, [Cue(starts[at], utterances[at]) for at in own.tolist()]


def delays_of(network: "Network", rows: pa.Table, utterances: Sequence["Utterance"], analysis: Analysis) -> np.ndarray:
    """Return each row's `delay`. It is NaN for a cue that has too few others beside it here."""
    found = np.where(is_clip := equals(rows["cue_of"], ""), 0, np.nan).astype(np.float32)
    if is_clip.all():
        return found
    from etl_lib.listener.recordings.cues import delays  # it loads Numba and SciPy

    for positions, cues in cues_by_file(rows, utterances):
        found[positions] = delays(network, cues, 1000 / analysis.step_ms)
    return found
