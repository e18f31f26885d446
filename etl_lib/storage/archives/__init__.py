"""Zip and tar files as folders: the member `a.wav` of `/data/corpus.zip` has the URI `/data/corpus.zip/a.wav`."""

from etl_lib.storage.archives.as_store import ArchiveStore, open_folder
from etl_lib.storage.archives.reader import ARCHIVE_EXTENSION, IN_A_TABLE, Archives, contents_path

__all__ = ["ARCHIVE_EXTENSION", "IN_A_TABLE", "ArchiveStore", "Archives", "contents_path", "open_folder"]
