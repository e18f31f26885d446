"""Where an utterance's FLAC lies, with `shards.audio`. A version names one copy of it.

Decoding stages it in a file under audio/. An accepted utterance's then goes into its record, and from one record to
the next that replaces it. A reject has no record, so its part holds the FLAC in a file under audio/, for the day on
which its transcript is corrected.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa

from etl_lib.arrow import TEXT, among, equals, with_columns, with_rows
from etl_lib.audio import flac
from etl_lib.catalog.blocks import Blocks
from etl_lib.catalog.files import REPAIR, UNIQUE, DataFile, write_checked, write_file
from etl_lib.catalog.leases import live_leases
from etl_lib.catalog.version import Snapshot
from etl_lib.columns.flac import FLAC
from etl_lib.columns.packs import PACK_BYTES, read_checked
from etl_lib.errors import DataError, StorageError
from etl_lib.records.framing import FOOTER
from etl_lib.storage import Store
from etl_lib.threads import ordered_map

COLUMNS: tuple[str, ...] = ("id", *FLAC.outputs.names)


def located(rows: pa.Table, version: Snapshot) -> pa.Table:
    """Turn the rows' FLAC locations from blocks into the files of `version`, as `read_flacs` needs them."""
    if equals(rows["flac_file"], "").all():
        return rows
    file, offset = Blocks(version).in_files(rows["flac_file"], rows["flac_offset"])
    return with_columns(rows, pa.table({"flac_file": file, "flac_offset": offset}))


def read_flacs(store: Store, rows: pa.Table) -> list[memoryview]:
    return read_checked(store, *(rows[name].to_pylist() for name in COLUMNS if name != "flac_samples"))


def read_samples(store: Store, rows: pa.Table) -> Iterator[np.ndarray]:
    """Yield each row's samples, as float32 on the int16 scale."""
    for some in portions(rows):
        names, counts = some["id"].to_pylist(), some["flac_samples"].to_pylist()
        for name, count, content in zip(names, counts, read_flacs(store, some), strict=True):
            if not flac.decode_into(bytes(content), samples := np.empty(count, np.int16)):
                raise DataError(f"The stored audio of {name} does not hold its {count:,} samples. {REPAIR}")
            yield samples.astype(np.float32)


def portions(rows: pa.Table) -> Iterator[pa.Table]:
    """Yield the rows in order, as many at a time as have FLACs that fit in memory."""
    portion = np.cumsum(rows["flac_length"]) // PACK_BYTES
    return (rows.filter(portion == number) for number in np.unique(portion))


def in_records(rows: pa.Table) -> pa.Table:
    """Point each row that has a record at the FLAC inside it. That ends just before the record's checksum."""
    chosen = (~equals(rows["block"], "") & ~equals(rows["flac_file"], "")).nonzero()[0]
    offset, length, size = (np.asarray(rows[name])[chosen] for name in ("offset", "length", "flac_length"))
    locations = {"flac_file": rows["block"].take(chosen), "flac_offset": offset + length - FOOTER.size - size}
    return with_rows(rows, chosen, pa.table(locations))


def hold_rejects(
    store: Store, rows: pa.Table, base: Snapshot, earlier: Mapping[str, DataFile]
) -> tuple[pa.Table, tuple[DataFile, ...]]:
    """Store a part's rejects' FLACs, and return its rows and those files. Reuse `earlier` files with no waste."""
    rejects = ~equals(rows["reason"], "") & ~equals(rows["flac_file"], "")
    sums = rows.select(FLAC.outputs.names).filter(rejects).group_by("flac_file").aggregate([("flac_length", "sum")])
    used = dict(zip(sums["flac_file"].to_pylist(), sums["flac_length_sum"].to_pylist(), strict=True))
    held = [earlier[path] for path, size in used.items() if path in earlier and earlier[path].size == size]
    moving = (rejects & ~among(rows["flac_file"], [file.path for file in held])).nonzero()[0]
    if len(moving):
        paths, offsets = [], []
        for portion in portions(located(rows.select(COLUMNS).take(moving), base)):
            held.append(file := write_checked(store, "audio", ".bin", [b"".join(read_flacs(store, portion))]))
            paths += [file.path] * len(portion)
            offsets += [0, *np.cumsum(portion["flac_length"])[:-1]]
        rows = with_rows(rows, moving, pa.table({"flac_file": pa.array(paths, TEXT), "flac_offset": offsets}))
    return rows, tuple(held)


def unstage(store: Store, files: Collection[str], receipts: Collection[str]) -> None:
    """Delete what a run staged, once it has published and let go of its leases. What this leaves, `expire` frees.

    A rival run may have come by the same files through their receipts. So those go first, and the files only when there
    is no rival. Runs that overlap, as a backfill's do, each leave a list of theirs, and the last one deletes them all.
    """
    with suppress(StorageError, FileNotFoundError):
        list(ordered_map(store.delete, receipts, store.parallel_requests))
        lists = [path for path in store.paths("audio") if re.fullmatch(rf"audio/{UNIQUE}\.spent", path)]
        if live_leases(store, "write"):
            write_file(store, "audio", ".spent", "\n".join(files).encode())
            return
        list(ordered_map(store.delete, files, store.parallel_requests))
        for path in lists:
            spent = re.findall(rf"audio/{UNIQUE}\.bin", store.read(path).decode(errors="replace"))
            list(ordered_map(store.delete, [*spent, path], store.parallel_requests))
