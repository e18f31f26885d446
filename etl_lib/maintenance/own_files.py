"""The names of all the files that `forget` and `expire` may delete. Whatever else lies in a dataset is the user's."""

import re
from collections.abc import Iterable

from etl_lib.catalog import history
from etl_lib.catalog.files import UNIQUE
from etl_lib.catalog.version import Version
from etl_lib.columns.registry import MAPPED_FUNCTIONS
from etl_lib.storage import Store

_DRAFT = rf"\.{UNIQUE}\.tmp"  # what a killed write leaves in a folder
_DATA = {
    "manifests": rf"{UNIQUE}\.csv",
    "features": rf"{UNIQUE}\.npy",
    "audio": rf"{UNIQUE}\.(bin|spent)",
    "annotations": rf"{UNIQUE}\.parquet",
    "index": rf"{UNIQUE}\.parquet",
    "keys": rf"{UNIQUE}\.parquet",
    "counts": rf"{UNIQUE}\.parquet",
    **{function.model_folder: rf"{UNIQUE}\.npz" for function in MAPPED_FUNCTIONS.values() if function.model_folder},
    "shards": rf"{UNIQUE}\.tfrecord",
    "receipts": r"[0-9a-f]{32}\.(parquet|listing|archive)",
    "work": rf"{UNIQUE}-[0-9a-f]{{8}}-[\w-]+\.(json|parquet|tar|archive)",
}
_MODEL = r"[0-9a-f]{16}-\d+"  # a hash and a count
_MODEL_FOLDERS = rf"models/(verdicts|{_MODEL}(/hypotheses|/language)?)"

# In these three, the group is the number of the version that the file belongs to, or that its run wanted.
REPORT = re.compile(rf"reports/(\d{{6,}})-{UNIQUE}\.html")
STOPPED_REPORT = re.compile(rf"reports/stopped/\d{{8}}T\d{{6}}\.\d{{6}}Z-(\d{{6,}})-{UNIQUE}\.html")
NOTES = re.compile(rf"(?:notes|copies)/(\d{{6,}})-{UNIQUE}\.json")
STOPPED_LISTS = "reports/stopped/findings.csv", "reports/stopped/rejects.csv", "reports/stopped/suspects.parquet"
_DRAFTS = re.compile(rf"(reports|reports/stopped|notes|copies|versions|{_MODEL_FOLDERS})/{_DRAFT}")


def sizes(store: Store, folder: str) -> dict[str, int]:
    """Return the size of each file that lies directly in a folder, by path."""
    files = store.files(folder, recursive=False)
    return dict(zip(files["path"].to_pylist(), files["size"].to_pylist(), strict=True))


def unneeded_data(store: Store, versions: Iterable[Version]) -> dict[str, int]:
    """Return the size of each data file, receipt and scratch file that none of the versions names, by path."""
    needed = set[str]()
    for version in versions:
        needed.update(file.path for file in version.files)
        needed.update(path for partition in version.partitions.values() for path in partition.archives or ())
    return {
        path: size
        for folder, name in _DATA.items()
        for path, size in sizes(store, folder).items()
        if path not in needed and re.fullmatch(rf"{folder}/({name}|{_DRAFT})", path)
    }


def model_names(store: Store) -> list[str]:
    """Return the names of the folders that training jobs were given, finished or not."""
    return sorted({match[1] for path in store.paths("models") if (match := re.match(rf"models/({_MODEL})/", path))})


def reports_and_notes(store: Store) -> list[str]:
    """List the reports and notes of every version and stopped run."""
    paths = (path for folder in ("reports", "reports/stopped", "notes", "copies") for path in sizes(store, folder))
    kinds = REPORT, STOPPED_REPORT, NOTES
    return [path for path in paths if path in STOPPED_LISTS or any(kind.fullmatch(path) for kind in kinds)]


def unneeded_records(store: Store) -> list[str]:
    """List the reports and notes that no version names, and what killed writes have left beside them."""
    named = set[str]()
    for version in history.readable(store, history.version_numbers(store)):
        named.update(history.notes_of(store, version.number), filter(None, [version.report]))
    folders = "reports", "notes", "copies", "versions", "models"
    drafts = [path for folder in folders for path in store.paths(folder) if _DRAFTS.fullmatch(path)]
    return [*drafts, *(path for path in reports_and_notes(store) if path not in named)]
