"""Reading a version's files back and naming each that is damaged or missing."""

import io
from contextlib import suppress

from etl_lib.catalog.files import DataFile, check_file
from etl_lib.catalog.version import Shard, Version
from etl_lib.errors import DataError
from etl_lib.progress import track
from etl_lib.records.framing import scan
from etl_lib.storage import Store
from etl_lib.threads import ordered_map, usable_cores


def find_damage(store: Store, version: Version) -> dict[str, str]:
    """Say what is wrong with each file that is not as it was published, by path."""
    files, damage = version.files, {}
    with track("Verifying", len(files), "files") as advance:
        problems = ordered_map(lambda file: _problem(store, file), files, min(usable_cores(), 8))
        for file, problem in zip(files, problems, strict=True):
            if problem:
                damage[file.path] = problem
            advance(1)
    return damage


def _problem(store: Store, file: DataFile) -> str | None:
    try:
        check_file(store, file, remedy="")
    except DataError as error:
        return (_shard_problem(store, file) if isinstance(file, Shard) else None) or str(error)
    return None


def _shard_problem(store: Store, shard: Shard) -> str | None:
    """Say where in a damaged shard the damage lies, if its records show it."""
    uri = store.uri(shard.path)
    with suppress(FileNotFoundError):
        try:
            records = sum(1 for _ in scan(io.BytesIO(store.read(shard.path)), uri))
        except DataError as error:
            return str(error)
        if records != shard.records:
            return f"{uri} holds {records:,} records, but was published with {shard.records:,}."
    return None


def absent_files(store: Store, files: list[DataFile]) -> list[str]:
    """Return the paths of those that are missing or have another size. No content is read."""
    sizes = ordered_map(lambda file: store.size(file.path), files, store.parallel_requests)
    return [file.path for file, size in zip(files, sizes, strict=True) if size != file.size]
