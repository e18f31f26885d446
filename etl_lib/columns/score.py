"""Listening: from an utterance's features and text to how well they fit. docs/listening.md gives the method."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import among, codes, equals, with_rows
from etl_lib.columns import packs
from etl_lib.columns.function import DECOYS, NEIGHBOURS
from etl_lib.columns.index import HEARING
from etl_lib.listener.network import Network, cepstra
from etl_lib.listener.scoring import Utterance, score
from etl_lib.listener.verdicts import FITS, LONG, judge
from etl_lib.settings.features import Analysis
from etl_lib.storage import Store

INPUTS = ("samples_hash", "text", *DECOYS, *NEIGHBOURS.values())  # all that a score depends on, beside the listener
COLUMNS = (*packs.COLUMNS, *INPUTS, "id_hash", "seconds")

_SCORES = pa.schema([*(each for each in HEARING if each.name != "fit")])
_ROWS_AT_ONCE = 256
_LEAST_PEERS = 6


def read_utterances(store: Store, rows: pa.Table, analysis: Analysis) -> list[Utterance]:
    return [
        Utterance(
            cepstra(static, analysis),
            row["text"],
            [row[name] for name in DECOYS if row[name]],
            {shift: row[name] for shift, name in NEIGHBOURS.items() if row[name] not in ("", row["text"])},
        )
        for start in range(0, len(rows), _ROWS_AT_ONCE)
        for some in [rows.slice(start, _ROWS_AT_ONCE)]
        for row, static in zip(some.to_pylist(), packs.read_static(store, some, analysis.dim), strict=True)
    ]


def score_all(network: Network, utterances: Sequence[Utterance]) -> pa.Table:
    scores = [score(network, each) for each in utterances]
    columns = [(each.ratio, int(each.looks_cut), each.shift, each.heard) for each in scores]
    return pa.table(list(zip(*columns, strict=True)), schema=_SCORES)


def with_fits(rows: pa.Table, scores: pa.Table, least_level: float) -> pa.Table:
    """All of a part's rows, with the new `scores` of some and the verdicts on those."""
    positions = np.asarray(scores["row"])
    rows = with_rows(rows, positions, scores.select(_SCORES.names))
    scored = ~equals(rows["fit"], "") & among(rows["reason"], ["", "mismatch"])
    scored[positions] = True
    ratio, looks_cut, shift = (np.asarray(rows[name])[scored] for name in ("mismatch", "looks_cut", "shift"))
    fits = np.full(len(rows), "", object)
    is_long = np.asarray(pc.utf8_length(rows["text"]))[scored] >= LONG
    fits[scored] = judge(ratio, looks_cut, shift, is_long, _peers(rows.filter(scored)), least_level)
    heard = np.where(fits[positions] == FITS, "", scores["heard"].to_numpy())  # only a doubt is worth the room
    verdicts = pa.table({"fit": fits[positions], "heard": heard}).cast(rows.select(["fit", "heard"]).schema)
    return with_rows(rows, positions, verdicts)


def _peers(rows: pa.Table) -> np.ndarray:
    """A label for each set of rows that should be equally easy to hear: a speaker's, in one language.

    Speakers with few rows are pooled, those whose audio is new apart from the others.
    """
    (language, _), (speaker, speakers) = codes(rows["language"]), codes(rows["speaker"])
    voice = np.unique(language * len(speakers) + speaker, return_inverse=True)[1]
    known = ~equals(rows["speaker"], "") & (np.bincount(voice)[voice] >= _LEAST_PEERS)
    return np.where(known, voice, -1 - 2 * language - equals(rows["fresh"], True))
