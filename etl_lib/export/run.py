"""Choosing what to export, and keeping the folder to one export."""

import json
import re
from dataclasses import dataclass

import pyarrow as pa

from etl_lib.arrow import counts, equals
from etl_lib.catalog.forgotten import UNFINISHED, is_unfinished
from etl_lib.catalog.history import open_version, reading
from etl_lib.catalog.version import Version
from etl_lib.errors import DataError, UsageError
from etl_lib.export.audio import public_table
from etl_lib.export.features import CSV_NPY, TFRECORD
from etl_lib.export.lhotse import LHOTSE
from etl_lib.export.nemo import NEMO
from etl_lib.export.parquet import PARQUET
from etl_lib.export.split import Layout, SplitExport
from etl_lib.loader.table import Names, Rows, as_names, check_split, matching_partitions
from etl_lib.progress import track
from etl_lib.storage import Store, open_store
from etl_lib.storage.archives import Archives
from etl_lib.threads import ordered_map

LAYOUTS = {"nemo": NEMO, "lhotse": LHOTSE, "parquet": PARQUET, "tfrecord": TFRECORD, "csv-npy": CSV_NPY}
FORMAT = 1
INVENTORY = "export.json"


@dataclass(frozen=True)
class Exported:
    version: int
    counts: dict[str, int]  # of each split
    notes: list[str]


def export(
    dataset: str,
    folder: str,
    layout: str,
    number: int | None = None,
    splits: Names = None,
    partitions: Names = None,
    where: str | None = None,
) -> Exported:
    """Make `folder` hold the version in `layout`. It may hold an earlier export, which is replaced, and other files."""
    source, target = open_store(dataset), open_store(folder)
    version = open_version(source, number)
    if is_unfinished(source):  # an export is out of its reach
        raise DataError(f"{UNFINISHED} Nothing was exported.")
    rows = _choose(source, version, LAYOUTS[layout], splits, partitions, where)
    found = counts(rows["split"])
    sizes = {name: found[name] for name in version.splits if name in found}
    if wrong := [name for name in sizes if not re.fullmatch(r"\w[\w .+-]*", name)]:
        raise DataError(f"The split {wrong[0]!r} cannot be part of a file name. Rename it in the corpus.")
    present, earlier = _own_files(target, layout, list(sizes))

    def write_inventory(names: list[str], complete: bool) -> None:
        facts = {"format": FORMAT, "complete": complete, "layout": layout, "splits": names, "dataset": source.root}
        facts |= {"version": version.number, "partitions": partitions, "where": where, "vocabulary": version.vocabulary}
        target.write(INVENTORY, json.dumps(facts, indent=1, ensure_ascii=False).encode())

    # First, so that a run that is cut short leaves a folder that the next one may clear.
    write_inventory(list(dict.fromkeys([*sizes, *earlier])), complete=False)
    # A glob over the files of two exports would give records twice.
    list(ordered_map(target.delete, present, target.parallel_requests))
    notes, archives = list[str](), Archives(source)
    with reading(source, version), track("Exporting", len(rows), "records") as advance:
        for name in sizes:
            own = rows.filter(equals(rows["split"], name))
            notes += LAYOUTS[layout].write(SplitExport(source, version, target, name, own, rows, advance, archives))
    write_inventory(list(sizes), complete=True)
    return Exported(version.number, sizes, list(dict.fromkeys(notes)))


def _choose(
    source: Store, version: Version, layout: Layout, splits: Names, partitions: Names, where: str | None
) -> pa.Table:
    exact = None if partitions is None else matching_partitions(version, partitions)
    tables = []
    for split in (None,) if splits is None else as_names(splits, "--split"):
        if split is not None:
            check_split(source, version, split)
        rows = Rows(source, version, split, exact)
        passing = None if where is None else rows.passing(where)
        table = public_table(rows) if layout.columns is None else rows.read(["split", *layout.columns])
        tables.append(table if passing is None else table.filter(passing))
    chosen = pa.concat_tables(tables)
    if not len(chosen) and (splits, partitions, where) != (None, None, None):
        raise UsageError("No utterance fits --split, --partition and --where together. Widen the selection.")
    return chosen


def _own_files(target: Store, layout: str, splits: list[str]) -> tuple[list[str], list[str]]:
    """Return the files and splits of an earlier export. Raises UsageError if anyone else's files are in the way."""
    try:
        inventory = json.loads(target.read(INVENTORY))
        earlier_layout, earlier = inventory["layout"], list(map(str, inventory["splits"]))
    except FileNotFoundError:
        earlier_layout, earlier = layout, []
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{target.uri(INVENTORY)} is not from an export. Move it, or choose another folder.") from None
    if earlier_layout != layout:
        raise UsageError(f"{target.root} holds an export as {earlier_layout}. Choose another folder.")
    folders = (target.files(folder, recursive=False) for folder in LAYOUTS[layout].folders)
    paths = [path for files in folders for path in files["path"].to_pylist()]
    own = _matching(paths, layout, earlier)
    if others := sorted(set(_matching(paths, layout, splits)).difference(own)):
        raise UsageError(f"{target.uri(others[0])} is not from an export. Move it, or choose another folder.")
    return own, earlier


def _matching(paths: list[str], layout: str, splits: list[str]) -> list[str]:
    rule = LAYOUTS[layout].files.replace("SPLIT", f"({'|'.join(map(re.escape, splits))})")
    return sorted(filter(re.compile(rule).fullmatch, paths)) if splits else []
