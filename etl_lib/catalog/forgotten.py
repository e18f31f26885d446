"""Whom a dataset has forgotten: a list of salted hashes, and the nameless rows that stand for those utterances.

An id alone does not identify an utterance, since another may take it. So the list knows one in several ways, and any of
them keeps it out: by its speaker, by its very row, by its id together with its speaker or its words, by its samples,
and by its stretch of a recording. A source's row that has a forgotten piece stays out wherever it is not cut.
"""

import hashlib
import logging
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from etl_lib.arrow import among, blank, codes, equals, values_of, with_columns
from etl_lib.catalog import history
from etl_lib.catalog.stretches import Stretch
from etl_lib.catalog.version import Version
from etl_lib.errors import DataError
from etl_lib.records.framing import crc32c
from etl_lib.schema.findings import Notice
from etl_lib.schema.hashes import hash_names
from etl_lib.schema.rejects import Reason
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store
from etl_lib.unicode_forms import normalized

log = logging.getLogger(__name__)

UNFINISHED = (
    "A `speech-etl forget` is under way or was cut short, so some of what it erases may still be here. "
    "Unless it is still running, run it again with no names to finish it."
)
EVERYWHERE = ""  # the key of the hashes that hold in every partition

Kind = Literal["ids", "speakers"]
Row = Mapping[str, Any]

_PLACE = ("id", "speaker", "audio", "size", "stamp", "start", "end", "channel")
LISTING_COLUMNS = (*_PLACE, "raw_text")  # the columns by which the list knows a row before its audio is decoded

_DETAIL = "`speech-etl forget` erased it."
# A row with no split of its own would be drawn into one, which the corpus may not have.
_NAMELESS = {"source_reason": Reason.FORGOTTEN, "source_detail": _DETAIL, "own_split": "train"}
_JUDGED = {"reason": Reason.FORGOTTEN, "detail": _DETAIL, "split": "train"}
_WORDS_A_NAME = 24
_CHECKSUM = b'{"crc32c":"%08x"'


def canonical(name: str) -> str:
    """Return one spelling for all the Unicode forms of a name."""
    return normalized("NFKC", name)


class Probe(BaseModel, frozen=True):
    """A segment of a recording, and the hash of its samples. A file that has them there is that recording."""

    start: float
    end: float
    channel: int
    seconds: float
    samples: str


class Recording(BaseModel, frozen=True):
    """An audio file that has forgotten stretches. Another file of its size or its name may be a copy of it."""

    size: int
    name: str  # a hash
    stretches: frozenset[Stretch]
    probe: Probe | None = None  # None if none of those stretches was decoded


class Learner(BaseModel, frozen=True):
    """A model whose weights come from forgotten utterances."""

    request: int  # the last one that it was listed for
    certain: bool  # false if its version had expired, so that its rows could not be looked at


class Forgotten(BaseModel, frozen=True):
    """`ids`, `speakers` and `clips` hold their hashes under a partition's name, under a pattern, or EVERYWHERE."""

    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    requests: int = 0  # how often it has grown
    finished: bool = True  # whether every stored file is without them
    ids: dict[str, frozenset[str]] = {}  # those that stay out whatever their audio, since nothing else is known of them
    speakers: dict[str, frozenset[str]] = {}
    clips: dict[str, frozenset[str]] = {}  # what `marks` gives for each utterance
    samples: frozenset[str] = frozenset()
    uncut: frozenset[str] = frozenset()  # the `uncut_mark` of each source's row that has a forgotten piece
    recordings: dict[str, Recording] = {}  # by `file_hash`
    models: dict[str, Learner] = {}  # by name

    def hash(self, text: str) -> str:
        return hashlib.blake2b(text.encode(), digest_size=10, salt=bytes.fromhex(self.salt)).hexdigest()

    def name_hash(self, name: str) -> str:
        return self.hash(canonical(name))

    def file_hash(self, row: Row) -> str:
        return self.hash(f"{row['size']} {row['stamp']} {row['audio']}")

    def stem_hash(self, uri: str) -> str:
        return self.name_hash(uri.rpartition("/")[2].rsplit(".", 1)[0])

    def samples_hash(self, samples: bytes) -> str:
        return self.hash(samples.hex())

    def speaker_mark(self, name: str, speaker: str) -> str:
        return self.name_hash(f"{name}\0speaker\0{speaker}")

    def uncut_mark(self, partition: str, name: str, speaker: str, uri: str) -> str:
        """Return the hash that knows a source's row even while its file is absent or damaged."""
        return self.name_hash("\0".join((partition, name, speaker, self.stem_hash(uri))))

    def _words_mark(self, row: Row) -> str | None:
        words = re.sub(r"[\W_]+", "", canonical(row["raw_text"]).casefold())
        return self.name_hash(f"{row['id']}\0words\0{words}") if words else None

    def _place_mark(self, row: Row) -> str:
        return self.hash("\0".join(str(row[column]) for column in _PLACE))

    def marks(self, row: Row, by_id: bool) -> set[str]:
        """Return the hashes that keep this very row out and, if `by_id`, its id with other audio too.

        The hash of the id alone keeps nothing out. It tells which rows to look at, and which names to redact.
        """
        marks = {self.name_hash(row["id"]), self._place_mark(row)}
        if by_id:
            marks.update(
                filter(None, [row["speaker"] and self.speaker_mark(row["id"], row["speaker"]), self._words_mark(row)])
            )
        return marks

    def row_marks(self, rows: pa.Table) -> set[str]:
        """Return the hashes that keep just these rows out."""
        return {mark for row in rows.select(_PLACE).to_pylist() for mark in self.marks(row, by_id=False)}

    def adding(self, hashes: Iterable[tuple[Literal[Kind, "clips"], str, str]]) -> Self:
        """Return the list with more hashes, each given as its kind, its partition and the hash."""
        lists = {
            kind: {key: set(known) for key, known in getattr(self, kind).items()}
            for kind in ("ids", "speakers", "clips")
        }
        for kind, partition, hashed in hashes:
            if hashed not in lists[kind].get(EVERYWHERE, ()):
                lists[kind].setdefault(partition, set()).add(hashed)
        return self.model_validate(dict(self) | lists)

    def _is_among(self, name: str, hashes: frozenset[str]) -> bool:
        """Look for every Unicode form of the name, since an earlier release hashed whichever it was given."""
        if name.isascii():
            return self.hash(name) in hashes
        forms = {name, *(normalized(form, name) for form in ("NFC", "NFD", "NFKC", "NFKD"))}
        return not hashes.isdisjoint(map(self.hash, forms))

    def has(self, kind: Kind, name: str, partition: str | None = None) -> bool:
        """Tell whether something forgotten had this name in the partition or, for None, in any."""
        lists = (self.ids, self.clips) if kind == "ids" else (self.speakers,)
        return any(self._is_among(name, known) for hashes in lists for known in _holding(hashes, partition))

    def matches(self, rows: pa.Table, partition: str) -> np.ndarray:
        """Tell which of a partition's rows are forgotten. They need LISTING_COLUMNS, and any `samples_hash`."""
        found = np.zeros(len(rows), bool)
        ids, speakers, clips = (
            frozenset[str]().union(*_holding(hashes, partition)) for hashes in (self.ids, self.speakers, self.clips)
        )
        if speakers:
            which, names = codes(rows["speaker"])
            found |= np.fromiter((self._is_among(name, speakers) for name in names), bool)[which]
        if known := ids | clips:
            suspects = np.fromiter((self._is_among(name, known) for name in values_of(rows["id"])), bool) & ~found
            for position, row in _chosen(rows, suspects):
                mark = self.speaker_mark(row["id"], row["speaker"]) if row["speaker"] else self._words_mark(row)
                found[position] = self._is_among(row["id"], ids) or mark in clips or self._place_mark(row) in clips
        if self.uncut:
            cells = zip(*(values_of(rows[column]) for column in ("id", "speaker", "audio")), strict=True)
            found |= np.fromiter((self.uncut_mark(partition, *own) in self.uncut for own in cells), bool)
        if self.recordings:
            sizes = {recording.size for recording in self.recordings.values()}
            for position, row in _chosen(rows, among(rows["size"], sizes) & ~found):
                if recording := self.recordings.get(self.file_hash(row)):
                    found[position] = any(map(Stretch.of(row).reaches, recording.stretches))
        if self.samples and "samples_hash" in rows.column_names:
            hashes = map(self.samples_hash, values_of(rows["samples_hash"]))
            found |= np.fromiter((hashed in self.samples for hashed in hashes), bool)
        return found

    def without_stretches(self) -> Self:
        """Return the list without the recordings of which only some stretches are forgotten."""
        whole = {key: recording for key, recording in self.recordings.items() if Stretch() in recording.stretches}
        return self.model_copy(update={"recordings": whole, "uncut": frozenset()})

    def unnamed_in(self, settings: DatasetSettings) -> DatasetSettings:
        """Remove from `exclude.*` the names that are forgotten everywhere, or a corpus file would store them again."""
        lists = {
            kind: tuple(name for name in getattr(settings.exclude, kind) if not self._is_among(name, hashes))
            for kind in ("ids", "speakers")
            if (hashes := getattr(self, kind).get(EVERYWHERE))
        }
        return settings.model_copy(update={"exclude": settings.exclude.model_copy(update=lists)})

    def redact(self, text: str) -> str:
        """Return the text without the names that it mentions, as words or inside a path."""
        for start, end in reversed(list(self._mentions(text))):
            text = f"{text[:start]}[{Reason.FORGOTTEN}]{text[end:]}"
        return text

    def redacted(self, notices: Iterable[Notice]) -> tuple[Notice, ...]:
        return tuple(
            notice.model_copy(update={"topic": self.redact(notice.topic), "message": self.redact(notice.message)})
            for notice in notices
        )

    def _mentions(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the span of each forgotten name. Only hashes are known, so every run of words is tried."""
        lists, done = [*self.ids.values(), *self.speakers.values(), *self.clips.values()], 0
        words = [match.span() for match in re.finditer(r"[^\W_]+|\S", text)] if lists else []
        hashes = frozenset[str]().union(*lists)
        for at, (start, _) in enumerate(words):
            for _, end in reversed(words[at : at + _WORDS_A_NAME]) if start >= done else ():
                if self._is_among(text[start:end], hashes):
                    yield start, (done := end)
                    break


def _holding(hashes: Mapping[str, frozenset[str]], partition: str | None) -> Iterator[frozenset[str]]:
    """Yield the sets that hold in a partition or, for None, in any."""
    return (known for key, known in hashes.items() if partition is None or fnmatchcase(partition, key or "*"))


def _chosen(rows: pa.Table, mask: np.ndarray) -> Iterator[tuple[int, Row]]:
    """Yield the position and the LISTING_COLUMNS of each masked row."""
    batches = rows.select(LISTING_COLUMNS).filter(mask).to_batches(4096)
    return zip(mask.nonzero()[0].tolist(), (row for batch in batches for row in batch.to_pylist()), strict=True)


def nameless(rows: pa.Table, gone: np.ndarray) -> pa.Table:
    """Blank the rows of a listing or a part that are `gone`. They then have no id, and so come first."""
    if not gone.any():
        return rows
    count = int((gone := gone | equals(rows["source_reason"], Reason.FORGOTTEN)).sum())
    cells: dict[str, object] = dict(_NAMELESS)
    if "id_hash" in rows.column_names:
        cells["id_hash"] = int(hash_names([""])[0])
    if "partition" in rows.column_names:
        cells |= _JUDGED | {"partition": rows["partition"][0].as_py()}
    filled = {name: pa.repeat(pa.scalar(value, rows.schema.field(name).type), count) for name, value in cells.items()}
    if "cut_inputs" in rows.column_names:  # so that the same recording is not cut again
        filled["cut_inputs"] = rows["cut_inputs"].filter(gone).sort()
    return pa.concat_tables([with_columns(blank(rows.schema, count), pa.table(filled)), rows.filter(~gone)])


def _paths(number: int) -> tuple[str, str]:
    return f"forgotten/{number:06d}.json", f"forgotten/{number:06d}"


def _write(store: Store, path: str, listed: Forgotten) -> None:
    content = listed.model_dump_json().encode()[1:]
    store.write(path, _CHECKSUM % crc32c(content), b",", content)


def _read(store: Store, path: str) -> Forgotten | None:
    with suppress(FileNotFoundError):
        checksum, _, rest = store.read(path).partition(b",")
        if checksum == _CHECKSUM % crc32c(rest):
            return Forgotten.model_validate_json(b"{" + rest)
    return None


def write_forgotten(store: Store, number: int, listed: Forgotten) -> None:
    """Write the list twice, since nothing could make it again. Delete the earlier lists, which it includes."""
    for path in _paths(number):
        _write(store, path, listed)
    for earlier in history.forgotten_numbers(store) - {number}:
        for path in _paths(earlier):
            store.delete(path)


def mend_forgotten(store: Store, number: int, listed: Forgotten) -> None:
    for path in _paths(number):
        if not _read(store, path):
            _write(store, path, listed)


def read_forgotten(store: Store, numbers: set[int], version: Version) -> Forgotten:
    """Return the newest of the lists that have these numbers. If all are lost, `version` shows that there was one."""
    for path in _paths(max(numbers)) if numbers else ():
        if listed := _read(store, path):
            return listed
    if numbers or version.forgotten:
        raise DataError(
            f"The list of what was forgotten, in {store.uri('forgotten')}, is lost, and so is its copy. A build could "
            "bring those utterances back. Restore it, or give `speech-etl forget --anyway` all the names again."
        )
    return Forgotten()


def warn_if_unfinished(store: Store) -> None:
    if is_unfinished(store):
        log.warning(UNFINISHED)


def is_unfinished(store: Store) -> bool:
    """Tell whether a forget has stored its list, and has not yet erased all that the list names.

    Every reader asks, and a list may be large, so only its first bytes are read.
    """
    for path in _paths(max(numbers)) if (numbers := history.forgotten_numbers(store)) else ():
        with suppress(FileNotFoundError):
            if state := re.search(rb'"finished":(true|false)', store.read(path, 0, 256)):
                return state[1] == b"false"
    return False
