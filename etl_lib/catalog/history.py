"""The series of a dataset's versions: finding, reading and adding to it."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import NamedTuple

from pydantic import ValidationError

from etl_lib.catalog import version_file
from etl_lib.catalog.files import REPAIR, DataFile, describe, is_intact, read_file, unique_name
from etl_lib.catalog.version import Annotations, Draft, Head, Snapshot, Version
from etl_lib.errors import DataError, StorageError, UsageError
from etl_lib.settings.exclude import Excluded, ExcludeSettings
from etl_lib.storage import Store
from etl_lib.threads import ordered_map

log = logging.getLogger(__name__)

_EARLY = "notes/000000.json"


def version_path(number: int) -> str:
    return f"versions/{number:06d}.json"


def _copy_path(number: int) -> str:
    """Return the path of a version's copy. Nothing else could restore its vocabulary and split rules."""
    return f"copies/{number:06d}.json"


def _numbers(store: Store, folder: str) -> set[int]:
    """Return the numbers that name our files in a folder, and not those of a user's files named for a date."""
    own = re.compile(rf"{folder}/(0\d{{5}})(\.json)?" if folder == "forgotten" else rf"{folder}/(\d{{6,7}})(\.json)?")
    return {int(match[1]) for path in store.paths(folder) if (match := own.fullmatch(path))}


def version_numbers(store: Store) -> list[int]:
    """Return the numbers of the versions that have their own file or its copy."""
    return sorted(_numbers(store, "versions") | _numbers(store, "copies"))


def latest_number(store: Store) -> int:
    """Return the current version's number, or 0 before the first."""
    return max(version_numbers(store), default=0)


class StoredNumbers(NamedTuple):
    """The numbers in each folder that shows a version to have been published, and those of the lists in `forgotten`."""

    versions: set[int]
    copies: set[int]
    published: set[int]
    expired: set[int]
    forgotten: set[int]

    @property
    def last(self) -> int:
        """Return the highest number ever used, even by a version that is lost. An expired version had a successor."""
        return max(0, *self.versions, *self.copies, *self.published, max(self.expired, default=-1) + 1)


def stored_numbers(store: Store) -> StoredNumbers:
    return StoredNumbers(
        *ordered_map(lambda folder: _numbers(store, folder), StoredNumbers._fields, store.parallel_requests)
    )


def is_outdated(store: Store, numbers: StoredNumbers) -> bool:
    """Tell whether the last version has expired since, or `forget` has run. Either may have deleted its files."""
    return numbers.last in expired_numbers(store) or numbers.forgotten != forgotten_numbers(store)


def is_taken(store: Store, number: int) -> bool:
    return store.size(version_path(number)) is not None or store.size(_copy_path(number)) is not None


def expired_numbers(store: Store) -> set[int]:
    return _numbers(store, "expired")


def forgotten_numbers(store: Store) -> set[int]:
    return _numbers(store, "forgotten")


def mark_expired(store: Store, number: int) -> None:
    store.write(f"expired/{number:06d}.json")  # empty, so that it needs no block of a full disk


def _read(store: Store, path: str) -> Version:
    content = store.read(path)
    try:
        return _decode(store, path, content)
    except DataError:
        if (now := store.read(path)) == content:
            raise
        return _decode(store, path, now)  # `forget` or `expire` has just replaced it, and deleted its old notes


def _decode(store: Store, path: str, content: bytes, mending: bool = False) -> Version:
    def read_notes(notes: DataFile) -> bytes:
        twins = notes, notes.model_copy(update={"path": _copy_of(notes.path)})
        try:
            sound = read_file(store, twins[0])
        except DataError:
            sound = read_file(store, twins[1], f"So is {store.uri(notes.path)}, of which it is a copy. {REPAIR}")
        for twin in twins if mending else ():
            if not is_intact(store, twin):
                store.write(twin.path, sound)
        return sound

    return version_file.decode(content, store.uri(path), read_notes)


def _copy_of(notes: str) -> str:
    return notes.replace("notes/", "copies/")


def read_version(store: Store, number: int | None = None) -> Version:
    """Read version `number`, or the current one. Its data may have expired: `open_version` refuses those."""
    if number is None:
        number = latest_number(store)
    for path in (version_path(number), _copy_path(number)):
        with suppress(FileNotFoundError):
            return _read(store, path)
    if not (last := stored_numbers(store).last):
        raise UsageError(f"There is no dataset at {store.root}. `speech-etl build` makes one.")
    if number > last:
        raise UsageError(f"{store.root} has no version {number}. Its versions are 1 to {last}.")
    remedy = "Build with --repair to publish a sound version." if number in (0, last) else "Name another version."
    raise DataError(f"{store.uri(version_path(number or last))} is missing, and so is its copy. {remedy}")


def read_base(store: Store, number: int) -> Version:
    """Return the version that new work starts from: for number 0 the empty one, and for a damaged file its copy."""
    if not number:
        return _with_stray_exclusions(store, Version(number=0), [_EARLY])
    try:
        return read_version(store, number)
    except DataError as damage:
        try:
            return _read(store, _copy_path(number))
        except FileNotFoundError:
            raise damage from None


def newest_sound(store: Store, number: int) -> Version:
    """Read as `read_base` does, but pass over unreadable and shortened versions. Keep what exclusions survive."""
    notes = list[str]()
    for earlier in range(number, 0, -1):
        try:
            if not (version := read_base(store, earlier)).shortened:
                return _with_stray_exclusions(store, version, notes)
        except DataError:
            log.warning("Version %d and its copy are both lost, and so are its partitions and new token ids.", earlier)
            notes[:0] = (
                path for name in ("notes", "copies") for path in store.paths(name) if f"/{earlier:06d}-" in path
            )
    return _with_stray_exclusions(store, read_base(store, 0), notes)


def _with_stray_exclusions(store: Store, version: Version, paths: Iterable[str]) -> Version:
    """Return the version, which also excludes all that these notes do."""
    exclude = version.settings.exclude
    for path in paths:
        with suppress(FileNotFoundError, ValidationError):
            notes = version_file.Notes.model_validate_json(store.read(path))
            stray, version = notes.exclude, version.but(annotations=version.annotations | notes.annotations)
            lists = exclude.by_command.model_dump()
            for kind, found in stray.by_command:
                lists[kind] |= {key: sorted({*names, *lists[kind].get(key, ())}) for key, names in found.items()}
            exclude = stray.and_also(exclude).model_copy(update={"by_command": Excluded.model_validate(lists)})
    return version.but(settings=version.settings.model_copy(update={"exclude": exclude}))


def write_early_notes(store: Store, listed: Excluded, annotations: dict[str, Annotations]) -> None:
    """Keep the exclude command's list and the annotations for a dataset that has no version yet."""
    notes = version_file.Notes(exclude=ExcludeSettings(by_command=listed), annotations=annotations)
    store.write(_EARLY, notes.model_dump_json().encode())


def mend(store: Store, numbers: StoredNumbers, thorough: bool = False) -> None:
    """Put back each missing version file or copy from its twin. With `thorough`, each damaged one too."""
    for number in sorted(numbers.versions | numbers.copies if thorough else numbers.versions ^ numbers.copies):
        paths = version_path(number), _copy_path(number)
        sound = {path: content for path in paths if (content := _sound_content(store, path))}
        for path in paths:
            if sound and path not in sound:
                store.write(path, *sound.values())
                log.info("Restored %s from %s.", store.uri(path), *sound)


def _sound_content(store: Store, path: str) -> bytes | None:
    with suppress(FileNotFoundError, DataError):
        _decode(store, path, content := store.read(path), mending=True)
        return content
    return None


def readable(store: Store, numbers: Iterable[int]) -> Iterator[Version]:
    """Yield those of the versions that are whole in their own file or in its copy."""
    for number in numbers:
        with suppress(DataError):
            yield read_base(store, number)


def heads(store: Store, numbers: Iterable[int]) -> Iterator[Head]:
    """Yield the readable versions' heads. Only each file's first line is read, so a large dataset is no slower."""

    def read(number: int) -> list[Head]:
        with suppress(FileNotFoundError):
            if head := version_file.decode_head(store.read(version_path(number), 0, version_file.HEAD_BYTES)):
                return [head]
        return [version.head for version in readable(store, [number])]

    return chain.from_iterable(ordered_map(read, numbers, store.parallel_requests))


def open_version(store: Store, number: int | None = None) -> Version:
    """Return a version whose data can be read."""
    version = read_version(store, number)
    if version.shortened or (number is not None and number in expired_numbers(store)):
        raise UsageError(
            f"Version {version.number} of {store.root} has expired. `speech-etl log` lists those that are kept."
        )
    return version


@contextmanager
def reading(store: Store, version: Snapshot) -> Iterator[None]:
    """Wrap reads of a version's data in this, so that a file that was deleted on purpose is not called damage."""
    try:
        yield
    except DataError:
        name = f"Version {version.number} of {store.root}"
        if version.number in expired_numbers(store):
            raise DataError(f"{name} has expired since it was opened. Open one that `speech-etl log` lists.") from None
        for stored in readable(store, [version.number]) if forgotten_numbers(store) else ():
            if stored.commit == version.commit and set(stored.files) != set(version.files):
                raise DataError(
                    f"{name} has been rewritten by `speech-etl forget` since it was opened. Nothing is damaged: "
                    "open it again."
                ) from None
        raise


def _encode(store: Store, version: Snapshot) -> bytes:
    def write_notes(notes: bytes) -> DataFile:
        path = f"notes/{version.number:06d}-{unique_name()}.json"
        for twin in (path, _copy_of(path)):
            store.write(twin, notes)
        return describe(path, notes)

    return version_file.encode(version, write_notes)


def notes_of(store: Store, number: int) -> list[str]:
    """Return the paths of a version's notes and of their copy, if it has any."""
    named = []
    for path in (version_path(number), _copy_path(number)):
        with suppress(FileNotFoundError, ValueError):
            if notes := json.loads(store.read(path)).get("notes"):
                named += [notes["path"], _copy_of(notes["path"])]
    return named


def replace_version(store: Store, version: Version) -> None:
    """Overwrite a version, its copy first, so that a `forget` or `expire` that is cut short does both again."""
    content = _encode(store, version)
    for path in (_copy_path(version.number), version_path(version.number)):
        store.write(path, content)


def commit(store: Store, version: Draft) -> bool:
    """Make `version` current. False if a rival took its number first."""
    content = _encode(store, version)
    try:
        store.create(version_path(version.number), content)
    except (FileExistsError, StorageError) as error:
        # A write whose answer was lost may have landed, and its own retry then finds the name taken.
        if version.number not in version_numbers(store):
            raise StorageError(f"Version {version.number} was not published. {error}") from error
        if read_version(store, version.number).commit != version.commit:
            return False
    with suppress(StorageError):  # the version is published, with or without these
        store.write(_copy_path(version.number), content)
        store.write(f"published/{version.number:06d}")  # keeps the number taken, should both files be lost
    return True
