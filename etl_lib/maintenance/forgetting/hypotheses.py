"""Taking the rows of utterances that have left the dataset out of models' hypotheses."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from etl_lib.arrow import among
from etl_lib.catalog.forgotten import Forgotten
from etl_lib.catalog.version import Version
from etl_lib.maintenance.forgetting.scanning import judged_rows
from etl_lib.sources.tabular.csv_rows import BadQuotes
from etl_lib.sources.tabular.sheets import find_header, rows_from, unescaped
from etl_lib.storage import Store
from etl_lib.text.decoding import marked_encoding


class _Place(NamedTuple):
    """Where a kept version has an id."""

    partition: str
    split: str
    is_forgotten: bool


@dataclass(frozen=True)
class _Sheet:
    path: str
    header: list[str]  # the plain names of its columns
    rows: list[list[str]]  # with the header, as it was written, first

    def cells(self, column: str) -> list[str]:
        """Return a column's cells, without the apostrophe that keeps a spreadsheet from running one."""
        at = self.header.index(column) if column in self.header else None
        cells = ("" if at is None else "".join(row[at : at + 1]).strip() for row in self.rows[1:])
        return unescaped([cell.encode(errors="replace").decode() for cell in cells])


def hypotheses_paths(store: Store, model: str) -> list[str]:
    folder = f"models/{model}/hypotheses"
    return [path for path in store.paths(folder) if re.fullmatch(rf"{folder}/[^/]+\.csv", path)]


def _sheets(store: Store, model: str) -> Iterator[_Sheet]:
    """Yield each of the model's files that has a column of ids."""
    for path in hypotheses_paths(store, model):
        with suppress(BadQuotes, UnicodeError):
            # Rows must be erased even from a file with stray bytes or quotes, which `evaluate` would refuse.
            content = store.read(path)
            text = content.decode(marked_encoding(content), "surrogateescape").replace("\ufeff", "")
            if header := find_header(text, {"id"}.issubset):
                rows = rows_from(text, header.place, header.delimiter, strict=False)
                yield _Sheet(path, header.names, [cells for _, cells in rows if cells])


def cleaned_hypotheses(
    store: Store, models: Mapping[str, Version | None], kept: Collection[int], listed: Forgotten
) -> Iterator[tuple[str, bytes]]:
    """Yield the path and new content of each file to clean. `models` gives the version that each learnt from.

    A row stays if a kept version has its utterance, and that is not forgotten. Any other may have been anyone's.
    """
    ids = {name for model in models for sheet in _sheets(store, model) for name in sheet.cells("id")}
    places = defaultdict[str, set[_Place]](set)
    for rows, gone in judged_rows(store, kept, listed, ["split"]) if ids else ():
        wanted = among(rows["id"], ids)
        for row, is_gone in zip(
            rows.select(["id", "partition", "split"]).filter(wanted).to_pylist(), gone[wanted], strict=True
        ):
            places[row["id"]].add(_Place(row["partition"], row["split"], bool(is_gone)))
    for model, version in models.items():
        for sheet in _sheets(store, model):
            split = PurePosixPath(sheet.path).stem
            cells = zip(sheet.cells("id"), sheet.cells("partition"), strict=True)
            stays = [_stays(places[name], version, partition, split) for name, partition in cells]
            if not all(stays):
                left = (row for row, keep in zip(sheet.rows, [True, *stays], strict=True) if keep)
                csv.writer(text := io.StringIO(), lineterminator="\n").writerows(left)
                yield sheet.path, text.getvalue().encode(errors="surrogateescape")


def _stays(places: Collection[_Place], version: Version | None, partition: str, split: str) -> bool:
    """Tell whether a row stays. Only the partitions that it can mean count, since others may reuse its id."""
    if version:
        meant = [partition] if partition in version.languages else version.languages
        places = [at for at in places if at.partition in meant and (at.split == split or split not in version.splits)]
    elif partition:
        places = [at for at in places if at.partition == partition]
    return bool(places) and not any(at.is_forgotten for at in places)
