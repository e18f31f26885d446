"""What a layout is given to write, and what it offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from etl_lib.catalog.version import Version
from etl_lib.progress import Advance
from etl_lib.storage import Store
from etl_lib.storage.archives import Archives


@dataclass(frozen=True)
class SplitExport:
    """This holds the chosen utterances of one split, sorted by partition and id."""

    source: Store
    version: Version
    target: Store
    name: str
    rows: pa.Table
    all_rows: pa.Table  # of the whole export, for what its splits must agree on
    advance: Advance
    archives: Archives  # of the dataset's sources


@dataclass(frozen=True)
class Layout:
    files: str  # a regular expression for the paths of a split's files, with SPLIT for its name
    write: Callable[[SplitExport], Sequence[str]]  # returns what the user should know of the result
    columns: Sequence[str] | None = None  # of the index; None is the public table, which points to the audio
    folders: Sequence[str] = ("",)  # where its files lie
