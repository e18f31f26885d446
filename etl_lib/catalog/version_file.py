"""A version as bytes: its file, of any released format, and the notes that hold whatever names a person."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ValidationError

from etl_lib.catalog.files import DataFile
from etl_lib.catalog.migrate.fields import migrated, migrated_head
from etl_lib.catalog.version import FORMAT, Annotations, Head, Snapshot, Version
from etl_lib.errors import DataError, UsageError
from etl_lib.records.framing import crc32c
from etl_lib.schema.findings import Finding, Notice
from etl_lib.settings.exclude import ExcludeSettings

HEAD_BYTES = 2048  # more than any first line takes

_FORMAT = re.compile(rb'\{"format":(\d{1,9}),')
_OWN = ("findings", "memory", "annotations")  # the fields of the notes that a version has under the same name
_CHECKSUM = b',"%s_crc32c":%10d'


class Notes(BaseModel, frozen=True):
    """The fields of a version that can hold an id, a speaker or a transcript, or that must outlast its loss."""

    exclude: ExcludeSettings = ExcludeSettings()
    findings: tuple[Finding, ...] = ()
    memory: dict[str, Any] = {}
    annotations: dict[str, Annotations] = {}
    notices: dict[str, tuple[Notice, ...]] = {}  # by partition


class _Stored(Version, frozen=True):
    notes: DataFile | None = None


def encode(version: Snapshot, write_notes: Callable[[bytes], DataFile]) -> bytes:
    """Encode one JSON object on two lines, the head and the rest. Each ends with the checksum of all before it."""
    notices = {name: partition.notices for name, partition in version.partitions.items() if partition.notices}
    notes = Notes(notices=notices, exclude=version.settings.exclude, **{name: getattr(version, name) for name in _OWN})
    stored = _Stored.of(version, notes=write_notes(notes.model_dump_json().encode()) if notes != Notes() else None)
    elsewhere: dict[str, Any] = dict.fromkeys((*Head.model_fields, *Notes.model_fields), True) | {
        "settings": {"exclude"},
        "partitions": {"__all__": {"notices"}},
    }
    head = _sealed(version.head.model_dump_json().encode()[:-1], b"head")
    rest = stored.model_dump_json(exclude=elsewhere, exclude_none=True).encode()[1:-1]
    return _sealed(head + b",\n" + rest, b"file") + b"}"


def decode(content: bytes, uri: str, read_notes: Callable[[DataFile], bytes]) -> Version:
    try:
        if _format(content) == FORMAT and _is_whole(content):
            stored = _parsed(content)
        else:
            stored = _Stored.model_validate(migrated(_earlier_fields(content, uri)))
        notes = Notes.model_validate_json(read_notes(stored.notes)) if stored.notes else None
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise UsageError(f"{uri} was written by a newer release: this one cannot use its {key}. Upgrade.") from None
    if not notes:
        return Version.of(stored)
    partitions = stored.partitions | {
        name: stored.partitions[name].model_copy(update={"notices": notices}) for name, notices in notes.notices.items()
    }
    settings = stored.settings.model_copy(update={"exclude": notes.exclude})
    return Version.of(stored, partitions=partitions, settings=settings, **{name: getattr(notes, name) for name in _OWN})


@lru_cache(maxsize=1)
def _parsed(content: bytes) -> _Stored:
    """Parse a file once, though each step of a run reads it."""
    return _Stored.model_validate_json(content)


def decode_head(start: bytes) -> Head | None:
    """Decode a file's first bytes. Return None if they are damaged or of a newer format; `decode` tells which."""
    line = start.partition(b",\n")[0]
    is_readable = _is_sealed(line, b"head") and (_format(line) or FORMAT) <= FORMAT
    return Head.model_validate(migrated_head(json.loads(line + b"}"))) if is_readable else None


def _format(start: bytes) -> int | None:
    return int(match[1]) if (match := _FORMAT.match(start)) else None


def _is_whole(content: bytes) -> bool:
    return content.endswith(b"}") and _is_sealed(content[:-1], b"file")


def _sealed(content: bytes, name: bytes) -> bytes:
    return content + _CHECKSUM % (name, crc32c(content))


def _is_sealed(content: bytes, name: bytes) -> bool:
    return content == _sealed(content[: -len(_CHECKSUM % (name, 0))], name)


def _earlier_fields(content: bytes, uri: str) -> dict[str, Any]:
    try:
        fields = json.loads(content)
        if fields["format"] > FORMAT:
            raise UsageError(f"{uri} has format {fields['format']}, but this release reads {FORMAT}. Upgrade.")
        whole = _is_whole(content) or fields.pop("checksum") == crc32c(json.dumps(fields, sort_keys=True).encode())
    except (ValueError, KeyError, TypeError):
        whole = False
    if not whole:
        raise DataError(f"{uri} is damaged: its checksum is wrong. Build with --repair to publish a sound version.")
    return fields
