"""What the layouts that point to audio have in common.

They know an utterance's audio only by the columns in `AUDIO_COLUMNS`, so to point elsewhere is to replace those.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import either, with_columns
from etl_lib.export.split import SplitExport
from etl_lib.schema.kept import free_names

AUDIO_COLUMNS = ("audio", "start", "end", "channel", "source_rate")
# Ours is a count. NeMo and Lhotse's recipes take a field of this name for the transcript's token ids.
_LEFT_OUT = (*AUDIO_COLUMNS, "tokens")

Row = dict[str, Any]


def with_language(split: SplitExport) -> SplitExport:
    """Give `text.language` to the rows that state none."""
    if not (language := split.version.settings.text.language):
        return split
    return replace(split, rows=with_columns(split.rows, language=either(split.rows["language"], language)))


def pages(rows: pa.Table) -> Iterator[list[Row]]:
    return (page.to_pylist() for page in rows.to_batches(4096))


def json_lines(objects: list[Row]) -> bytes:
    # In ASCII, because these tools open a manifest in the locale's encoding.
    finite = ({key: None if cell in (math.inf, -math.inf) else cell for key, cell in row.items()} for row in objects)
    return "".join(f"{json.dumps(fields)}\n" for fields in finite).encode()


def is_segment(row: Row) -> bool:
    return row["start"] > 0 or row["end"] >= 0


def any_segment(rows: pa.Table) -> bool:
    return bool(pc.max(rows["start"]).as_py() > 0 or pc.max(rows["end"]).as_py() >= 0)


def any_channel(rows: pa.Table) -> bool:
    return bool(pc.max(rows["channel"]).as_py() >= 0)


def other_fields(row: Row, written: tuple[str, ...], taken: tuple[str, ...]) -> Row:
    """Return the cells that a layout has no place of its own for.

    A name that means something else there gets a prefix.
    """
    return {field: row[name] for name, field in _fields(tuple(row), written, taken) if row[name] is not None}


@lru_cache(maxsize=8)
def _fields(names: tuple[str, ...], written: tuple[str, ...], taken: tuple[str, ...]) -> list[tuple[str, str]]:
    others = [name for name in names if name not in _LEFT_OUT and name not in written]
    return list(zip(others, free_names(others, taken), strict=True))
