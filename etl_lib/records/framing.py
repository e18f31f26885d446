"""The TFRecord container: each record is a length, its checksum, the payload, and the payload's checksum."""

import gzip
import struct
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import BinaryIO, TypeVar

import google_crc32c
import numpy as np

from etl_lib.errors import DataError
from etl_lib.storage import Bytes, locate

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
MAX_RECORD_BYTES = 2**29  # 300 s of 256 filters with deltas take 92 MB

Checksum = TypeVar("Checksum", int, np.ndarray)


class DamagedRecord(ValueError):
    """This says what is wrong with a record; the caller knows where it lies."""


def crc32c(*chunks: Bytes, start: int = 0) -> int:
    crc = start
    for chunk in chunks:
        # The C extension refuses a memoryview, but takes a NumPy view of it, which copies nothing.
        crc = google_crc32c.extend(crc, chunk if type(chunk) is bytes else np.frombuffer(chunk, np.uint8))
    return crc


def masked_crc(*chunks: Bytes) -> int:
    return mask(crc32c(*chunks))


def mask(crc: Checksum) -> Checksum:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(2**12)
def header(size: int) -> bytes:
    return HEADER.pack(size, masked_crc(size.to_bytes(8, "little")))


def frame(payload: Sequence[Bytes]) -> list[Bytes]:
    """Return the chunks of one record, around the chunks of its payload."""
    size = sum(map(len, payload))
    if size > MAX_RECORD_BYTES:
        raise DataError(f"A record of {size:,} bytes is past the limit of {MAX_RECORD_BYTES:,}.")
    return [header(size), *payload, FOOTER.pack(masked_crc(*payload))]


@lru_cache(2**10)  # small records have few sizes, and this is a third of their cost
def _payload_size(start: bytes) -> int:
    if len(start) < HEADER.size:
        raise DamagedRecord("the file ends inside the record's header")
    size, checksum = HEADER.unpack_from(start)
    if checksum != masked_crc(start[:8]):
        raise DamagedRecord("the checksum of the record's length is wrong")
    if size > MAX_RECORD_BYTES:
        raise DamagedRecord(f"the record holds {size:,} bytes, past the limit of {MAX_RECORD_BYTES:,}")
    return size


def _checked(payload: Bytes, footer: Bytes) -> memoryview:
    if len(footer) < FOOTER.size:
        raise DamagedRecord("the file ends inside the record")
    if FOOTER.unpack(footer)[0] != mask(crc32c(payload)):
        raise DamagedRecord("the checksum of the record's data is wrong")
    return memoryview(payload)


def unframe(data: Bytes) -> memoryview:
    """Return the checked payload of the record that `data` starts with. Raises DamagedRecord."""
    view = memoryview(data)
    end = HEADER.size + _payload_size(bytes(view[: HEADER.size]))
    return _checked(view[HEADER.size : end], view[end : end + FOOTER.size])


def framed_size(payload: Bytes) -> int:
    return HEADER.size + len(payload) + FOOTER.size


def damage_at(uri: str, number: int, offset: int, problem: object) -> DataError:
    """Return the error for record `number`, counted from 1, which starts at byte `offset`."""
    return DataError(f"{uri}, record {number} at byte {offset}: {problem}.")


def is_gzip(start: bytes) -> bool:
    """Tell whether the file is gzipped.

    A plain file can start with GZIP's magic number too, as its first record's length: the checksum tells.
    """
    return start[:3] == b"\x1f\x8b\x08" and start[8 : HEADER.size] != FOOTER.pack(masked_crc(start[:8]))


def scan(file: BinaryIO, uri: str) -> Iterator[memoryview]:
    """Yield the checked payloads of a plain or GZIP file. Offsets in errors count uncompressed bytes."""
    compressed = is_gzip(file.read(HEADER.size))
    file.seek(0)
    read = gzip.GzipFile(fileobj=file).read if compressed else file.read
    number, offset = 1, 0
    try:
        while start := read(HEADER.size):
            payload = _checked(read(_payload_size(start)), read(FOOTER.size))
            yield payload
            number, offset = number + 1, offset + framed_size(payload)
    except DamagedRecord as problem:
        raise damage_at(uri, number, offset, problem) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as problem:
        raise damage_at(uri, number, offset, f"the GZIP stream is damaged ({problem})") from None


def read_records(uri: str) -> Iterator[memoryview]:
    """Yield the checked payloads of the file at `uri`, streamed. Raises FileNotFoundError if it is absent."""
    store, name = locate(uri)
    with store.open(name) as file, store.faults("read", name):
        yield from scan(file, uri)
