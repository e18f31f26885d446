"""Whom a dataset has forgotten: a list of salted hashes, and the nameless rows that stand for those utterances."""

import hashlib
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from etl_lib.catalog.columns import blank, codes, equals, values_of, with_columns
from etl_lib.catalog.keys import hash_names
from etl_lib.catalog.version import Version
from etl_lib.corpora.account import Notice
from etl_lib.errors import DataError
from etl_lib.records.framing import crc32c
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store

FORGOTTEN = "forgotten"  # the reason of a nameless row
UNFINISHED = "A `speech-etl forget` was cut short. Run it again, with no names, to finish it."

Kind = Literal["ids", "speakers"]

_DETAIL = "`speech-etl forget` erased it."
# A row with no split of its own would be drawn into one, which the corpus may not have.
_NAMELESS = {"source_reason": FORGOTTEN, "source_detail": _DETAIL, "own_split": "train"}
_JUDGED = {"reason": FORGOTTEN, "detail": _DETAIL, "split": "train"}
_WORDS_A_NAME = 24
_CHECKSUM = b'{"crc32c":"%08x"'


class Forgotten(BaseModel, frozen=True):
    """The hashes are by partition, and those under "" are for every partition."""

    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    requests: int = 0  # how often it has grown
    finished: bool = True  # whether every stored file is without them
    ids: dict[str, frozenset[str]] = {}
    speakers: dict[str, frozenset[str]] = {}

    def hash(self, name: str) -> str:
        return hashlib.blake2b(name.encode(), digest_size=10, salt=bytes.fromhex(self.salt)).hexdigest()

    def adding(self, names: Iterable[tuple[Kind, str, str]]) -> Self:
        """With these too, each given as its kind, its name and its partition."""
        lists = {kind: {key: set(each) for key, each in getattr(self, kind).items()} for kind in ("ids", "speakers")}
        for kind, name, partition in names:
            if (hashed := self.hash(name)) not in lists[kind].get("", ()):
                lists[kind].setdefault(partition, set()).add(hashed)
        return self.model_validate(dict(self) | lists)

    def has(self, kind: Kind, name: str) -> bool:
        """For any partition."""
        hashed = self.hash(name)
        return any(hashed in each for each in getattr(self, kind).values())

    def names(self, rows: pa.Table, partition: str) -> np.ndarray:
        """Whether it names each of a partition's rows."""
        found = np.zeros(len(rows), bool)
        for column, lists in (("id", self.ids), ("speaker", self.speakers)):
            if hashes := lists.get("", frozenset()) | lists.get(partition, frozenset()):
                which, values = codes(rows[column]) if column == "speaker" else (slice(None), values_of(rows[column]))
                found |= np.fromiter((self.hash(each) in hashes for each in values), bool)[which]
        return found

    def unnamed_in(self, settings: DatasetSettings) -> DatasetSettings:
        """A corpus file may go on excluding someone who is forgotten everywhere. That must not store the name again."""
        lists = {
            kind: tuple(name for name in getattr(settings.exclude, kind) if self.hash(name) not in hashes)
            for kind, hashes in (("ids", self.ids.get("", ())), ("speakers", self.speakers.get("", ())))
        }
        return settings.model_copy(update={"exclude": settings.exclude.model_copy(update=lists)})

    def redact(self, text: str) -> str:
        """The text without the names that it mentions, as words or inside a path."""
        for start, end in reversed(list(self._mentions(text))):
            text = f"{text[:start]}[{FORGOTTEN}]{text[end:]}"
        return text

    def redacted(self, notices: Iterable[Notice]) -> tuple[Notice, ...]:
        return tuple(
            each.model_copy(update={"topic": self.redact(each.topic), "message": self.redact(each.message)})
            for each in notices
        )

    def _mentions(self, text: str) -> Iterator[tuple[int, int]]:
        """Only hashes are known, so every run of words is tried."""
        lists, done = [*self.ids.values(), *self.speakers.values()], 0
        words = [match.span() for match in re.finditer(r"[^\W_]+|\S", text)] if lists else []
        hashes = frozenset[str]().union(*lists)
        for at, (start, _) in enumerate(words):
            for _, end in reversed(words[at : at + _WORDS_A_NAME]) if start >= done else ():
                if self.hash(text[start:end]) in hashes:
                    yield start, (done := end)
                    break


def nameless(rows: pa.Table, gone: np.ndarray) -> pa.Table:
    """Rows of a listing or of a part, with nothing left of those that are `gone`. Having no id, those come first."""
    if not gone.any():
        return rows
    count = int((gone := gone | equals(rows["source_reason"], FORGOTTEN)).sum())
    cells: dict[str, object] = _NAMELESS | {"id_hash": int(hash_names([""])[0])}
    if "partition" in rows.column_names:
        cells |= _JUDGED | {"partition": rows["partition"][0].as_py()}
    filled = {name: pa.repeat(pa.scalar(value, rows.schema.field(name).type), count) for name, value in cells.items()}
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
    """Twice, since nothing could make it again. Each list holds all the earlier ones, so those go."""
    for path in _paths(number):
        _write(store, path, listed)
    for path in store.paths("forgotten"):
        if path not in _paths(number):
            store.delete(path)


def mend_forgotten(store: Store, number: int, listed: Forgotten) -> None:
    for path in _paths(number):
        if not _read(store, path):
            _write(store, path, listed)


def read_forgotten(store: Store, numbers: set[int], version: Version) -> Forgotten:
    """The newest of the lists that have these numbers. `version` is the witness, should all be lost."""
    for path in _paths(max(numbers)) if numbers else ():
        if listed := _read(store, path):
            return listed
    if numbers or version.forgotten:
        raise DataError(
            f"The list of what was forgotten, in {store.uri('forgotten')}, is lost, and so is its copy. A build could "
            "bring those utterances back. Restore it, or give `speech-etl forget --anyway` all the names again."
        )
    return Forgotten()
