"""The listener's score: how well an utterance's transcript fits its audio. See docs/reference/listener.md."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, among, codes, counts, equals, with_columns, with_rows
from etl_lib.catalog.files import read_file
from etl_lib.catalog.version import Contents, Model, Part, Snapshot
from etl_lib.columns.function import JudgedDraft, MappedFunction, Work
from etl_lib.columns.listening import stored, utterances
from etl_lib.listener.verdicts import CUT, FITS, LONG, UNHEARD, UNSURE, WRONG, judge
from etl_lib.schema.rejects import Reason
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store
from etl_lib.storage.archives import Archives

_UNIT_SECONDS = 1200
_LEAST_PEERS = 6


class Listening(MappedFunction):
    name = stored.NAME
    inputs = ("samples_hash", "text")  # a later listener leaves a score alone
    outputs = pa.schema(
        [
            *utterances.SCORES,
            ("delay", pa.float32()),  # if its file's cues are off there, how many seconds after its words it comes
            ("fit", TEXT),  # one of listener/verdicts.py
        ]
    )
    marker = "fit"
    keys = pa.schema(
        [
            ("mismatch", pa.float32()),  # 0 unless the listener has named it
            ("shift", pa.int8()),
            ("delay", pa.float32()),
            ("untold", pa.bool_()),  # whether the listener has no verdict on it
        ]
    )
    activity = "Listening"
    unit_columns = (*utterances.INPUTS, "cue_of", "start")
    model_folder = stored.FOLDER

    def is_enabled(self, settings: DatasetSettings) -> bool:
        return settings.checks.listen

    def make_keys(self, rows: pa.Table) -> Mapping[str, Any]:
        named = np.where(among(fits := _verdicts(rows), [WRONG, CUT]), np.asarray(rows["mismatch"]), 0)
        named = np.where(among(fits, [WRONG]) & ~equals(rows["delay"], 0), np.maximum(named, 1), named)
        untold = among(fits, [UNHEARD, UNSURE])
        return {"mismatch": named, "shift": rows["shift"], "delay": rows["delay"], "untold": untold}

    def tally(self, rows: pa.Table, accepted: np.ndarray) -> dict[str, int]:
        return counts(_verdicts(rows).filter(accepted & ~equals(_verdicts(rows), UNHEARD)))

    def has_work(self, version: Snapshot) -> bool:
        listener = stored.listener_of(version)
        is_waiting = any(stored.is_waiting(part, [UNHEARD]) for part in version.parts)
        return stored.needs_new_listener(version) or bool(listener and listener.file and is_waiting)

    def prepare(self, judged: JudgedDraft) -> tuple[Model | None, Iterable[pa.Table]]:
        from etl_lib.columns.listening.choosing import choose_listener

        listener, is_new = choose_listener(judged)
        # Score the unsure rows again only with a new listener: the same one would give the same answer.
        fits = [UNHEARD, UNSURE] if is_new else [UNHEARD]
        parts = [part for part in judged.draft.parts if listener and listener.file and stored.is_waiting(part, fits)]
        return listener.as_model() if listener else None, _in_units(judged, parts, fits)

    @contextmanager
    def worker(self, store: Store, version: Contents, archives: Archives, threads: int) -> Iterator[Work]:
        from threadpoolctl import threadpool_limits

        from etl_lib.listener.network import Network

        file, analysis = version.models[self.name].file, version.settings.features.analysis
        assert file, "there are tasks only with a listener that can hear"
        network = Network.from_bytes(read_file(store, file))

        def work(unit: pa.Table) -> pa.Table:
            heard = utterances.read_utterances(store, unit, analysis)
            delays = utterances.delays_of(network, unit, heard, analysis)
            return with_columns(utterances.score_all(network, heard), delay=delays)

        with threadpool_limits(1, "blas"):  # its threads would fight the workers for the cores
            yield work

    def merge(self, rows: pa.Table, results: pa.Table, version: Contents) -> pa.Table:
        """Give the rows their scores, and verdicts that set each score against those of its peers."""
        positions, least_level = np.asarray(results["row"]), stored.Listener.of(version.models[self.name]).level
        rows = _with_delays_of_files(with_rows(rows, positions, results.select([*utterances.SCORES.names, "delay"])))
        scored = ~self.is_missing(rows) & among(rows["reason"], ["", Reason.MISMATCH])
        scored[positions] = True
        scored &= ~(is_off := ~equals(rows["delay"], 0))
        ratio, looks_cut, shift = (np.asarray(rows[name])[scored] for name in ("mismatch", "looks_cut", "shift"))
        fits = np.where(is_off, WRONG, UNHEARD).astype(object)
        is_long = np.asarray(pc.utf8_length(rows["text"]))[scored] >= LONG
        fits[scored] = judge(ratio, looks_cut, shift, is_long, _peers(rows.filter(scored)), least_level)
        heard = np.where(fits[positions] == FITS, "", results["heard"].to_numpy())  # stored only for doubtful rows
        verdicts = pa.table({"fit": fits[positions], "heard": heard}).cast(rows.select(["fit", "heard"]).schema)
        return with_rows(rows, positions, verdicts)


LISTENING = Listening()


def _verdicts(rows: pa.Table) -> pa.ChunkedArray:
    """A row with no transcript has nothing to doubt, and a person's `keep` overrules the listener."""
    return pc.if_else(utterances.is_settled(rows), FITS, rows["fit"])


def _with_delays_of_files(rows: pa.Table) -> pa.Table:
    """Give a cue that was heard alone, as a corrected one is, the delay that most cues of its file have."""
    delays = np.asarray(rows["delay"]).copy()
    if not (unknown := np.isnan(delays)).any():
        return rows
    files = codes(rows["audio"])[0]
    delays[unknown] = 0
    for file in np.intersect1d(files[unknown], files[delays != 0]):
        delays[unknown & (files == file)] = np.median(delays[~unknown & (files == file)])
    return with_columns(rows, delay=delays)


def _in_units(judged: JudgedDraft, parts: Sequence[Part], fits: Sequence[str]) -> Iterator[pa.Table]:
    for number, part in enumerate(parts):
        # A file's cues stay together, to be judged as a whole.
        rows = utterances.rows_to_hear(judged, part, fits).sort_by([("cue_of", "ascending"), ("start", "ascending")])
        unit = (number << 32) + (np.cumsum(np.asarray(rows["seconds"])) // _UNIT_SECONDS).astype(np.int64)
        yield with_columns(rows, pa.table({"unit": unit}))


def _peers(rows: pa.Table) -> np.ndarray:
    """Return a label for each set of rows that should be equally easy to hear: a speaker's, in one language.

    Speakers with few rows are pooled, those whose audio is new apart from the others.
    """
    (language, _), (speaker, speakers) = codes(rows["language"]), codes(rows["speaker"])
    voice = np.unique(language * len(speakers) + speaker, return_inverse=True)[1]
    known = ~equals(rows["speaker"], "") & (np.bincount(voice)[voice] >= _LEAST_PEERS)
    return np.where(known, voice, -1 - 2 * language - equals(rows["fresh"], True))
