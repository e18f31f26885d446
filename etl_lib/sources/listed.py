"""What a layout hands over: utterances as its files state them, before their audio is looked for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, Column, join, with_columns
from etl_lib.schema.rejects import Reason
from etl_lib.settings.source import SourceSettings

MAX_TRANSCRIPT = 100_000  # characters; an hour of speech has about 55,000
MAX_CUT_TRANSCRIPT = 2_000_000  # with source.cut_seconds
MAX_NAME = 1024  # characters of an id, a path, a speaker or a split

_SHARED_NAMES = ("audio", "speaker", "split", "subset", "language")
_ALWAYS = ["line", "audio"]
_BATCH_ROWS = 2**14
_BATCH_CHARACTERS = 2**22


class Entry(NamedTuple):
    """An entry is one utterance of a list. Every cell is text as typed, and empty where the corpus does not say."""

    line: int
    id: str = ""
    audio: str = ""
    text: str = ""
    speaker: str = ""
    split: str = ""
    subset: str = ""
    start: str = ""
    end: str = ""
    duration: str = ""  # counts only with a start
    channel: str = ""
    language: str = ""
    raw_text: str = ""  # only in the product's own manifests, whose `text` is normalised
    reason: str = ""  # why the layout cannot use it
    detail: str = ""
    kept: Mapping[str, str] = MappingProxyType({})  # by the keys that `kept.choose` gives


CELLS = Entry._fields[1:-1]
ENTRIES = pa.schema([("line", pa.int64()), *((name, TEXT) for name in CELLS)])


@dataclass(frozen=True)
class Listed:
    """A layout hands over one of these for each list of utterances."""

    pieces: Iterable[pa.Table]  # of bounded size, read once; `origin`, `audio`, any other CELLS, and kept columns
    # A relative audio path is tried against the list file's folder, then that folder's parents.
    # None if the paths come from the tree.
    list_file: str | None = None
    audio_folders: Sequence[str] = ("",)  # where the audio may lie, below that base
    name: str | None = None  # what the corpus calls this subset, if the list file's own name does not say
    is_a_locale: bool = False  # or another subset that is no split, so that pooling it with others is no news
    has_lengths: bool = False  # whether its own tools read only as much of a file as its `duration` says


def max_transcript(settings: SourceSettings) -> int:
    return MAX_CUT_TRANSCRIPT if settings.cut_seconds else MAX_TRANSCRIPT


def malformed(line: int, detail: str, id: str = "") -> Entry:
    return Entry(line, id=id, reason=Reason.MALFORMED_ROW, detail=detail)


def collect(entries: Iterable[Entry]) -> Iterator[pa.Table]:
    """Yield the entries as columns, in pieces. A piece lacks the columns that none of its entries uses."""
    batch, characters = [], 0
    for entry in entries:
        if len(entry.text) > MAX_CUT_TRANSCRIPT:
            entry = entry._replace(text=entry.text[: MAX_CUT_TRANSCRIPT + 1])
        names = len(entry.audio) + len(entry.speaker) + len(entry.split) + len(entry.subset) + len(entry.language)
        if names > MAX_NAME:  # a recording's segments all share these, so one long name would be copied for each
            entry = entry._replace(**{name: getattr(entry, name)[: MAX_NAME + 1] for name in _SHARED_NAMES})
        batch.append(entry)
        characters += len(entry.text) + len(entry.id) + min(names, len(_SHARED_NAMES) * MAX_NAME)
        if entry.kept:
            characters += sum(map(len, entry.kept.values()))
        if len(batch) == _BATCH_ROWS or characters > _BATCH_CHARACTERS:
            yield _as_table(batch)
            batch, characters = [], 0
    if batch:
        yield _as_table(batch)


def from_list(path: str, entries: Iterable[Entry]) -> Iterator[pa.Table]:
    """Return a text file's entries as pieces, with their origins."""
    return (with_origins(path, piece) for piece in collect(entries))


def completed(piece: pa.Table, names: Sequence[str]) -> pa.Table:
    """Return these columns of the piece, with an empty cell for whatever it lacks."""
    blank = pa.repeat(pa.scalar("", TEXT), len(piece))
    cells = {name: piece[name] if name in piece.column_names else blank for name in names}
    return pa.table({name: pc.fill_null(column, "") if column.null_count else column for name, column in cells.items()})


def with_origins(path: str, table: pa.Table) -> pa.Table:
    return with_columns(table, origin=join(f"{path} line ", table["line"]))


def _as_table(batch: Sequence[Entry]) -> pa.Table:
    columns = zip(ENTRIES, zip(*batch, strict=True), strict=False)
    try:
        used = {
            field.name: pa.array(cells, field.type) for field, cells in columns if any(cells) or field.name in _ALWAYS
        }
        for key in set().union(*(entry.kept for entry in batch)):
            used[key] = pa.array([entry.kept.get(key, "") for entry in batch], TEXT)
    except UnicodeEncodeError:
        return _as_table([_encodable(entry) for entry in batch])
    return pa.table(used)


def _encodable(entry: Entry) -> Entry:
    try:
        "".join(entry[1:-1]).encode()
    except UnicodeEncodeError:
        return malformed(entry.line, "It holds half of a surrogate pair, which is no character. Correct the escape.")
    # In a kept column it costs no utterance: it stays the escape that it was typed as.
    kept = {key: value.encode(errors="backslashreplace").decode() for key, value in entry.kept.items()}
    return entry._replace(kept=kept)


def reject(table: pa.Table, chosen: Column, reason: str, detail: str | Callable[[pa.Table], Column]) -> pa.Table:
    """Give the chosen rows this reason, unless they have one."""
    chosen = pc.and_(chosen, pc.equal(table["reason"], ""))
    if not pc.any(chosen).as_py():
        return table
    return with_columns(
        table,
        reason=pc.if_else(chosen, reason, table["reason"]),
        detail=pc.if_else(chosen, detail if isinstance(detail, str) else detail(table), table["detail"]),
    )
