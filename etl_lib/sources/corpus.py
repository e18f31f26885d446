"""What every layout gives: one row an utterance, with no audio read."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from etl_lib.sources.account import Account


@dataclass(frozen=True)
class Corpus:
    layout: str
    root: str  # the source's folder
    language: str | None  # the locale of most rows, if they state one
    rows: Iterator[pa.Table]  # pieces of schema ROWS and the kept columns, sorted by id; they can be read once
    columns: tuple[str, ...] = ()  # the names of the kept columns
    account: Account = field(default_factory=Account, compare=False)
