"""Packs: the static coefficients of many utterances, one after another in a float32 `[frames, dim]` .npy file."""

import io

import numpy as np
import pyarrow as pa

from etl_lib.arrow import TEXT
from etl_lib.catalog.files import REPAIR, DataFile, write_file
from etl_lib.errors import DataError
from etl_lib.records.framing import crc32c
from etl_lib.storage import Store
from etl_lib.storage.ranges import Range, read_ranges

IN_PACK = pa.schema(
    [
        ("pack", TEXT),  # empty with shards.features=false
        ("pack_offset", pa.int64()),  # in bytes
        ("pack_crc32c", pa.uint32()),  # of this utterance's bytes alone
    ]
)
COLUMNS = ("id", "frames", *IN_PACK.names)
HEADER_BYTES = 128  # NumPy pads its header to this
PACK_BYTES = 64 * 2**20  # the most that a worker holds before it writes

_MAX_GAP = 2**16  # reading this much in vain is cheaper than another request


def write_pack(store: Store, arrays: list[np.ndarray]) -> tuple[DataFile, list[dict[str, str | int]]]:
    """Return the new pack, and each array's location in it as the index gives it."""
    header = io.BytesIO()
    shape = sum(map(len, arrays)), arrays[0].shape[1]
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    chunks = [array.data.cast("B") for array in arrays]
    pack = write_file(store, "features", ".npy", header.getvalue(), *chunks)
    offsets = np.cumsum([header.tell(), *map(len, chunks[:-1])]).tolist()
    return pack, [
        {"pack": pack.path, "pack_offset": offset, "pack_crc32c": crc32c(chunk)}
        for offset, chunk in zip(offsets, chunks, strict=True)
    ]


def read_packed(store: Store, rows: pa.Table, dim: int) -> list[np.ndarray]:
    ids, frames, packs, offsets, checksums = (rows[name].to_pylist() for name in COLUMNS)
    contents = read_checked(store, ids, packs, offsets, [4 * dim * count for count in frames], checksums)
    return [np.frombuffer(content, "<f4").reshape(-1, dim) for content in contents]


def read_checked(
    store: Store, ids: list[str], paths: list[str], offsets: list[int], lengths: list[int], checksums: list[int]
) -> list[memoryview]:
    """Return each utterance's bytes. Raises DataError if a file is missing, or is damaged there."""
    ranges = [Range(path, at, at + length) for path, at, length in zip(paths, offsets, lengths, strict=True)]
    try:
        contents = read_ranges(store, ranges, _MAX_GAP)
    except FileNotFoundError as error:
        raise DataError(f"{store.uri(error.args[0])} is missing. {REPAIR}") from None
    for name, path, content, checksum in zip(ids, paths, contents, checksums, strict=True):
        if crc32c(content) != checksum:
            raise DataError(f"{store.uri(path)} is damaged: the checksum of {name} is wrong. {REPAIR}")
    return contents
