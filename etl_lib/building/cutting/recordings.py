"""Which files of a listing are recordings to cut, and the rows that take their place."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import among, blank, digest, equals, grouped, join, values_of, with_columns
from etl_lib.audio.decode import measure_seconds
from etl_lib.building.changes.redacting import redacted_listing
from etl_lib.catalog.forgotten import Forgotten
from etl_lib.catalog.version import Draft
from etl_lib.columns.clips import open_audio
from etl_lib.columns.listening.stored import listener_of
from etl_lib.errors import DataError
from etl_lib.schema.hashes import hash_names
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import CUT, FINGERPRINT, ROWS, listed_ids
from etl_lib.settings import SourceSettings
from etl_lib.sources.corpus import Corpus
from etl_lib.spill import Spool, sort_tables
from etl_lib.storage.archives import Archives
from etl_lib.threads import ordered_map

CUT_ROWS = pa.schema([*ROWS, *CUT])
# A recording is one channel of one file. To be cut, it is a table of its listed rows and of those that are `stored`.
RECORDING = pa.schema([*CUT_ROWS, ("stored", pa.bool_()), ("seconds", pa.float64())])

_OWN = ["id", "start", "end", "raw_text", "source_reason", "source_detail", *CUT.names]  # a piece inherits the rest
_PROBES_AT_ONCE = 8

ReadStored = Callable[[Sequence[str]], Iterable[pa.Table]]  # gives these columns of a partition's stored rows


class StoredCuts:
    """This holds what a partition's stored rows say of its recordings."""

    def __init__(self, read: ReadStored, earlier: Iterable[ReadStored]) -> None:
        """`earlier` reads the versions before the base, from the newest. It is used only by `recall`."""
        self._rows, self._places = Spool(), defaultdict[str, list[int]](list)
        self._earlier, self._recalled = earlier, defaultdict[str, list[int]](list)
        self._inputs_by_id, files, lengths = dict[str, str](), [np.zeros(0, np.uint64)], [np.zeros(0)]
        for rows in read([*CUT_ROWS.names, "seconds"]):
            is_whole = equals(rows["start"], 0) & equals(rows["end"], -1)
            seconds = np.maximum(rows["cut_seconds"], np.where(is_whole, rows["seconds"], 0))
            files.append(_file_hashes(rows.filter(seconds > 0)))
            lengths.append(seconds[seconds > 0])
            cut = rows.select(CUT_ROWS.names).filter(~equals(rows["cut_inputs"], ""))
            self._inputs_by_id.update(zip(values_of(listed_ids(cut)), values_of(cut["cut_inputs"]), strict=True))
            for inputs, own in grouped(cut, cut["cut_inputs"]):
                self._places[inputs].append(self._rows.append(own))
        self._inputs_by_id.pop("", None)
        self._files, self._lengths = pa.array(np.concat(files)), pa.array(np.concat(lengths))

    def seconds(self, rows: pa.Table) -> np.ndarray:
        """Return the length of each row's file, or NaN if it has not been decoded as it is now."""
        return np.array(self._lengths.take(pc.index_in(_file_hashes(rows), self._files)), float)

    def of_inputs(self, *inputs: str) -> pa.Table:
        tables = (self._rows[place] for own in inputs for place in self._places.get(own, ()))
        return pa.concat_tables([CUT_ROWS.empty_table(), *tables])

    def of_rows(self, listed: pa.Table) -> pa.Table:
        """Return what these rows were cut into, whatever has changed in them since."""
        rows = self.of_inputs(*sorted({self._inputs_by_id.get(name, "") for name in values_of(listed["id"])}))
        return rows.filter(among(listed_ids(rows), listed["id"]))

    def recall(self, ids: set[str]) -> None:
        """Seek these rows' last cuts in earlier versions, since a recording may have been absent or unreadable."""
        for read in self._earlier if ids else ():
            with suppress(DataError):  # an old version may be damaged, or have expired meanwhile
                for rows in read(CUT_ROWS.names):
                    rows = rows.select(CUT_ROWS.names).filter(among(listed_ids(rows), ids) & _is_cut(rows))
                    for name, own in grouped(rows, listed_ids(rows)):
                        self._recalled[name].append(self._rows.append(own))
            if not (ids := ids - self._recalled.keys()):
                return

    def last_cuts(self, listed: pa.Table) -> pa.Table:
        """Return the pieces that these rows last had, and what was left out between them."""
        rows = self.of_rows(listed)
        recalled = (self._rows[place] for name in values_of(listed["id"]) for place in self._recalled.get(name, ()))
        return pa.concat_tables([rows.filter(_is_cut(rows)), *recalled])


class Recordings:
    """This sorts a source's rows into recordings and clips. Each recording is known by a digest of its inputs."""

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: SourceSettings,
        stored: StoredCuts,
        draft: Draft,
        forgotten: Forgotten,
        archives: Archives,
    ) -> None:
        self.name, self.columns, self.settings = name, corpus.columns, settings
        self._stored, self._forgotten = stored, forgotten
        self.clips, self._recordings, self._cuts = Spool(), Spool(), Spool()
        self._inputs, self._cut_places = list[str](), dict[str, int]()
        with Spool() as listed:
            files = set[str]()
            for rows in corpus.rows:
                listed.append(rows := with_columns(rows, blank(CUT, len(rows)), seconds=self._measure(rows, archives)))
                files.update(values_of(_channels(rows.filter(is_to_cut(rows, settings)))))
            for rows in self._by_recording(listed, pa.array(files, ROWS.field("audio").type)):
                rows = redacted_listing(rows, name, draft.settings, draft.settings.text.redact)
                inputs = rows.select(["id", *FINGERPRINT, "raw_text", "language", "source_reason"])
                self._inputs.append(digest(inputs, settings.cut_seconds, settings.retime, settings.needs_text))
                self._recordings.append(with_columns(rows, cut_inputs=self._inputs[-1]))
        # One that was left for want of a listener is tried again once there may be one, or more to learn from.
        listener = listener_of(draft)
        self._waiting = {inputs for inputs in self._inputs if len(stored.of_inputs(unheard(inputs)))}
        self.uncut = [at for at, inputs in enumerate(self._inputs) if not len(stored.of_inputs(inputs))]
        if not (listener and listener.file) and len(self.uncut) == len(self._waiting):
            self.uncut = []
        new = (rows.filter(is_to_cut(rows, settings)) for rows in self.uncut_rows(only_new=True))
        stored.recall({name for rows in new for name in values_of(rows["id"])})

    @property
    def is_settled(self) -> bool:
        """Tell whether only a change of the source could change the rows."""
        return not (self.uncut or self._waiting)

    def _measure(self, rows: pa.Table, archives: Archives) -> np.ndarray:
        """Return how long each row is. Only a whole file that is new to the dataset is opened for that."""
        start, end, most = np.asarray(rows["start"]), np.asarray(rows["end"]), self.settings.cut_seconds
        ends = np.where(end < 0, self._stored.seconds(rows), end)
        if most and len(unknown := (np.isnan(ends) & equals(rows["source_reason"], "")).nonzero()[0]):
            uris, enough = rows["audio"].take(unknown).to_pylist(), start[unknown] + most
            archives.unpack(uris)
            ends[unknown] = list(
                ordered_map(partial(_measured, archives), zip(uris, enough, strict=True), _PROBES_AT_ONCE)
            )
        return np.nan_to_num(ends - start).round(6)

    def _by_recording(self, listed: Spool, files: pa.Array) -> Iterator[pa.Table]:
        """Yield the rows of each of these files' channels, in order of time. The other rows are the `clips`."""
        places = defaultdict[str, list[int]](list)
        with Spool() as spool:
            for rows in listed:
                chosen = among(channels := _channels(rows), files) & equals(rows["source_reason"], "")
                self.clips.append(rows.filter(~chosen))
                for channel, own in grouped(rows.filter(chosen), channels.filter(chosen)):
                    places[channel].append(spool.append(own))
            for own_places in places.values():
                rows = pa.concat_tables(map(spool.__getitem__, own_places))
                yield rows.sort_by([("start", "ascending"), ("end", "ascending")])

    def uncut_rows(self, only_new: bool = False) -> Iterator[pa.Table]:
        """Yield the listed rows of each recording that is to be cut or, with `only_new`, of each that never was."""
        for listed in map(self._recordings.__getitem__, self.uncut):
            if not only_new or not len(self._stored.last_cuts(listed)):
                yield listed

    def to_cut(self) -> Iterator[pa.Table]:
        """Yield each recording that has no cuts for its inputs, as RECORDING. Forgotten rows have no words there."""
        for listed in self.uncut_rows():
            gone = self._forgotten.without_stretches().matches(listed, self.name)
            cells = {"source_reason": Reason.FORGOTTEN, "raw_text": "", "speaker": "", "id": ""}
            listed = with_columns(listed, **{key: pc.if_else(gone, cell, listed[key]) for key, cell in cells.items()})
            stored = self._stored.last_cuts(listed)
            yield pa.concat_tables(
                [
                    with_columns(listed, stored=np.zeros(len(listed), bool)).select(RECORDING.names),
                    with_columns(stored, stored=np.ones(len(stored), bool), seconds=np.zeros(len(stored))),
                ]
            )

    def take(self, cuts: Iterable[pa.Table]) -> None:
        """Take the rows that each recording of `to_cut` has been cut into."""
        for at, rows in zip(self.uncut, cuts, strict=True):
            self._cut_places[self._inputs[at]] = self._cuts.append(rows.select(CUT_ROWS.names))
        self.uncut = []

    def rows(self) -> Iterator[pa.Table]:
        """Yield the clips and the recordings' rows, sorted by id. One that is yet to be cut has its old rows."""
        tables = chain(map(self._as_cut, self._recordings), self.clips)
        return sort_tables((rows.drop_columns("seconds") for rows in tables), ["id"])

    def _as_cut(self, listed: pa.Table) -> pa.Table:
        inputs = listed["cut_inputs"][0].as_py()
        if inputs in self._cut_places:
            cut = self._cuts[self._cut_places[inputs]]
        elif not len(cut := self._stored.of_inputs(inputs, unheard(inputs)) or self._stored.of_rows(listed)):
            return listed
        origins = pc.fill_null(pc.index_in(listed_ids(cut), listed["id"]), 0)  # a forgotten row has none
        inherited = listed.drop_columns(_OWN).take(origins)  # or each piece would have a copy of the whole text
        return with_columns(inherited, cut.select(_OWN)).select(listed.column_names)


def is_to_cut(rows: pa.Table, settings: SourceSettings) -> np.ndarray:
    """Tell which rows are too long, or are to be moved. They need their `seconds`."""
    has_text, is_long = ~equals(rows["raw_text"], ""), np.asarray(rows["seconds"]) > (settings.cut_seconds or np.inf)
    return is_cue(rows, settings) | (
        is_long & (has_text | (not settings.needs_text)) & equals(rows["source_reason"], "")
    )


def is_cue(rows: pa.Table, settings: SourceSettings) -> np.ndarray:
    """Tell which rows are to be moved to where their text is spoken."""
    is_usable = ~equals(rows["raw_text"], "") & equals(rows["source_reason"], "")
    return is_usable & (np.asarray(rows["end"]) >= 0) & settings.retime


def unheard(inputs: str) -> str:
    """Return the `cut_inputs` of a recording for which no listener could be trained."""
    return f"{inputs} unheard"


def _is_cut(rows: pa.Table) -> np.ndarray:
    return ~equals(rows["cut_audio"], "")


def _measured(archives: Archives, wanted: tuple[str, float]) -> float:
    with suppress(FileNotFoundError), open_audio(wanted[0], archives) as file:
        return measure_seconds(file, wanted[1])
    return 0


def _channels(rows: pa.Table) -> pa.ChunkedArray:
    return join(rows["audio"], "#", rows["channel"])


def _file_hashes(rows: pa.Table) -> np.ndarray:
    return hash_names(values_of(join(rows["audio"], " ", rows["size"], " ", rows["stamp"])))
