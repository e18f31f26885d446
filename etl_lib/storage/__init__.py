"""Atomic reads and writes on a folder, on `gs://` or `s3://`, or on another fsspec URI."""

import os
import re

from etl_lib.errors import UsageError
from etl_lib.storage.folder import FolderStore
from etl_lib.storage.memory import IN_MEMORY, MemoryStore
from etl_lib.storage.store import FILES, Bytes, Store

__all__ = ["FILES", "Bytes", "Store", "absolute", "locate", "open_store"]

_SPELLINGS = {"gcs": "gs", "s3a": "s3"}


def absolute(uri: str | os.PathLike[str]) -> str:
    """Spell a URI in one way: a local one as an absolute path, and any with no slash at the end."""
    if not (text := os.fspath(uri)):
        raise UsageError("A path is empty. Give a folder, or a gs:// or s3:// URI.")
    if re.search("[\0\ud800-\udfff]", text):
        raise UsageError(f"The path {text!r} is not UTF-8 text. Rename it.")
    protocol, separator, rest = text.removeprefix("file://").partition("://")
    if not separator:
        return os.path.abspath(os.path.expanduser(protocol))
    return f"{_SPELLINGS.get(protocol, protocol)}://{rest.rstrip('/')}"


def open_store(uri: str | os.PathLike[str]) -> Store:
    """Return the store whose root is `uri`. Nothing is read or made yet."""
    root = absolute(uri)
    if "://" not in root:
        return FolderStore(root)
    if root.startswith(IN_MEMORY):
        return MemoryStore(root)
    from etl_lib.storage.gcs import GcsStore
    from etl_lib.storage.remote import RemoteStore
    from etl_lib.storage.s3 import S3Store

    return {"gs": GcsStore, "s3": S3Store}.get(root.partition("://")[0], RemoteStore)(root)


def locate(uri: str | os.PathLike[str]) -> tuple[Store, str]:
    """Return a file's folder, as a store, and its name there."""
    folder, _, name = absolute(uri).rpartition("/")
    return open_store(f"{folder}/"), name
