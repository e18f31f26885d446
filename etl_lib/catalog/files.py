"""Data files: written once under a unique name, and known by their size and checksum."""

import uuid
from collections.abc import Iterable, Iterator, Sequence

from pydantic import BaseModel

from etl_lib.errors import DataError
from etl_lib.records.framing import crc32c
from etl_lib.storage import Bytes, Store
from etl_lib.threads import ordered_map

REPAIR = "Run `speech-etl verify`, then build with --repair."
# Matches what `unique_name` gives. A random UUID has two fixed places, which tell it from nearly any checksum's digits.
UNIQUE = "[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}"
_PIECES_AT_ONCE = 4
_PIECE_BYTES = 8 * 2**20
_HELD_BYTES = 160 * 2**20  # room for a shard of the default size


class DataFile(BaseModel, frozen=True):
    path: str  # relative to the dataset, so that a dataset can be copied or moved
    size: int
    crc32c: int


def unique_name() -> str:
    """Return a random name. A hash of the inputs could replace a published file, with another CPU's bytes."""
    return uuid.uuid4().hex


def describe(path: str, *chunks: Bytes) -> DataFile:
    return DataFile(path=path, size=sum(map(len, chunks)), crc32c=crc32c(*chunks))


def write_file(store: Store, folder: str, suffix: str, *chunks: Bytes) -> DataFile:
    file = describe(f"{folder}/{unique_name()}{suffix}", *chunks)
    store.write(file.path, *chunks)
    return file


def stream_file(store: Store, folder: str, suffix: str, chunks: Iterable[Bytes]) -> DataFile:
    """Write a file of any size as its chunks come."""
    path, size, crc = f"{folder}/{unique_name()}{suffix}", 0, 0

    def summed() -> Iterator[Bytes]:
        nonlocal size, crc
        for chunk in chunks:
            size, crc = size + len(chunk), crc32c(chunk, start=crc)
            yield chunk

    store.write_stream(path, summed(), _HELD_BYTES)
    return DataFile(path=path, size=size, crc32c=crc)


def write_checked(store: Store, folder: str, suffix: str, chunks: Iterable[Bytes]) -> DataFile:
    """Write a file as `stream_file` does, and read it back."""
    check_file(store, file := stream_file(store, folder, suffix, chunks), "Nothing was published. Run again.")
    return file


def read_file(store: Store, file: DataFile, remedy: str = REPAIR) -> bytes:
    """Return the file's content. Raises DataError if it is missing or is not what was written."""
    (content,) = read_pieces(store, file, [0], remedy)
    return content


def read_pieces(store: Store, file: DataFile, starts: Sequence[int], remedy: str = REPAIR) -> Iterator[bytes]:
    """Yield the file's content, cut at `starts`. Its size and checksum are checked only after the last piece."""
    size = crc = 0
    ranges = zip(starts, [*starts[1:], None], strict=True)
    threads = min(store.parallel_requests, len(starts), _PIECES_AT_ONCE)
    try:
        for piece in ordered_map(lambda edges: store.read(file.path, *edges), ranges, threads):
            size, crc = size + len(piece), crc32c(piece, start=crc)
            yield piece
    except FileNotFoundError:
        problem = "is missing"
    else:
        if size != file.size:
            problem = f"is damaged: it holds {size:,} bytes, not {file.size:,}"
        elif crc != file.crc32c:
            problem = "is damaged: its checksum is wrong"
        else:
            return
    raise DataError(f"{store.uri(file.path)} {problem}. {remedy}".rstrip(), summary=f"{file.path} {problem}.")


def check_file(store: Store, file: DataFile, remedy: str = REPAIR) -> None:
    """Raise DataError as `read_file` does, but hold little of the file at a time."""
    for _ in read_pieces(store, file, range(0, max(file.size, 1), _PIECE_BYTES), remedy):
        pass


def is_intact(store: Store, file: DataFile) -> bool:
    try:
        check_file(store, file)
    except DataError:
        return False
    return True
