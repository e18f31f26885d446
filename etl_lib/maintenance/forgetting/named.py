"""Finding the rows that a request to forget names, in all kept versions."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from etl_lib.arrow import among, codes, equals, values_of
from etl_lib.catalog import history
from etl_lib.catalog.files import DataFile
from etl_lib.catalog.forgotten import EVERYWHERE, Forgotten, Kind, canonical
from etl_lib.catalog.version import Version
from etl_lib.columns.table import PublicColumns
from etl_lib.errors import DataError, UsageError
from etl_lib.maintenance.forgetting import mentions
from etl_lib.maintenance.forgetting.scanning import IDENTITY, distinct_files, is_forgotten
from etl_lib.maintenance.names import Name, is_literal, is_recording, place, spelled, unmatched
from etl_lib.schema.rejects import Reason
from etl_lib.storage import Store
from etl_lib.wording import shorten, some

# A row has IDENTITY, its `seconds` and the numbers of the `versions` that hold it. One that is named also has `within`:
# the patterns of the partitions that the request is for, or none for all. It has `whole_file` if its file is named,
# and `whole_row` if it is named by the id of the source's row that it was cut from.
Row = dict[str, Any]

_CELLS = [*IDENTITY, "seconds", "reason", "cut_from", "cut_audio"]
_COLUMNS: dict[str, Kind] = {"id": "ids", "cut_from": "ids", "speaker": "speakers"}
# An id that is a place and no name: a small number, the line of a list, or a numbered cell of a Parquet file.
_POSITION = re.compile(r"(?s)((.*[/ ])?\d{1,7}|.*\.parquet/[^/]+/\d+-[^/]*)(@[\d.]+-[\d.]*)?(#\d+)?")


@dataclass(frozen=True)
class Asked:
    """What the user wants forgotten."""

    names: Sequence[Name] = ()
    recordings: Sequence[str] = ()  # patterns of audio files
    where: str | None = None
    partitions: Sequence[str] = ()  # patterns. With none, all partitions are meant
    anyway: bool = False  # whether a name that the dataset has never had is kept out too
    subwords: bool = False  # whether learnt subwords that no transcript has are reason enough to run

    def __bool__(self) -> bool:
        return bool(self.names or self.recordings or self.where is not None)


@dataclass
class Named:
    rows: list[Row] = field(default_factory=list)
    # The names that stay out whatever rows they have, each with the partition or the pattern that it is for.
    names: list[Name] = field(default_factory=list)
    rowless: list[Name] = field(default_factory=list)  # those of them that no kept version has
    other_case: set[str] = field(default_factory=set)  # names that differ from a given one only in case, and stay


def is_within(partition: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatchcase(partition, pattern) for pattern in patterns)


def grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> dict[Hashable, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def have_other_speakers(one: Row, other: Row) -> bool:
    return bool(one["speaker"] and other["speaker"]) and canonical(one["speaker"]) != canonical(other["speaker"])


def is_decoded(row: Row) -> bool:
    return any(row["samples_hash"])


def is_position(row: Row) -> bool:
    return bool(_POSITION.fullmatch(row["id"]))


class Finder:
    """It passes over rows that are on the list already, and over a damaged index, which the erasure deals with."""

    def __init__(self, store: Store, stored: Forgotten, current: Version, kept: Sequence[int]) -> None:
        self.store, self.stored, self.current, self._kept = store, stored, current, kept
        self.partitions = {*current.split_rules, *current.partitions}  # all that there have ever been
        self._holders, self._columns = defaultdict[DataFile, set[int]](set), set[str]()
        for version in history.readable(store, kept):
            self._columns.update(version.columns)
            for part in version.parts:
                self._holders[part.index].add(version.number)

    def find(self, columns: Sequence[str], choose: Callable[[pa.Table], np.ndarray]) -> list[Row]:
        """Return the rows that `choose` picks by these columns."""
        found = []
        for _, file, read in distinct_files(self.store, self._kept):
            with suppress(DataError):
                if (chosen := choose(read(columns))).any():
                    found += self._rows(file, read(_CELLS).filter(chosen))
        return found

    def _rows(self, file: DataFile, rows: pa.Table) -> list[Row]:
        rows = rows.filter(~equals(rows["reason"], Reason.FORGOTTEN) & ~is_forgotten(rows, self.stored))
        return [row | {"versions": self._holders[file]} for row in rows.to_pylist()]

    def meeting(self, where: str, within: Sequence[str]) -> list[Row]:
        """Find the rows that meet a filter. An utterance goes by its newest row, which may be a correction."""
        from etl_lib.filters import parse_filter  # DuckDB is slow to import

        public = PublicColumns(self.current, sorted(self._columns))
        rule = parse_filter(where, public.schema)
        if "findings" in rule.columns:
            raise UsageError("--where cannot read findings. Give --from what `show --findings` prints.")
        found, earlier, newer = [], [], defaultdict[str, np.ndarray](lambda: np.zeros(0, np.uint64))
        for _, file, read in distinct_files(self.store, self._kept):
            with suppress(DataError):
                rows = read([*_CELLS, "id_hash", "split", *public.needed_for(rule.columns)])
                for name in (name for name in codes(rows["partition"])[1] if is_within(name, within)):
                    own = rows.filter(equals(rows["partition"], name))
                    has_newer = np.isin(hashes := np.asarray(own["id_hash"]), newer[name])
                    newer[name] = np.union1d(newer[name], hashes)
                    meets = rule.mask(public.cells(own, rule.columns))
                    found += self._rows(file, own.select(_CELLS).filter(meets & ~has_newer))
                    earlier += self._rows(file, own.select(_CELLS).filter(meets & has_newer))
        return [*found, *self._displaced(earlier)]

    def _displaced(self, earlier: list[Row]) -> Iterator[Row]:
        """Yield the rows whose id has gone to other audio, if that has another speaker or the id is a position."""
        ids, samples = ({row[column] for row in earlier} for column in ("id", "samples_hash"))

        def choose(rows: pa.Table) -> np.ndarray:
            return among(rows["id"], ids) | among(rows["samples_hash"], samples)

        related = self.find(["id", "samples_hash"], choose) if earlier else []
        key, sound = itemgetter("partition", "id"), itemgetter("partition", "samples_hash")
        by_id, by_samples, file = grouped(related, key), grouped(related, sound), itemgetter("audio", "size", "stamp")
        for row in filter(is_decoded, earlier):
            others = (*by_id.get(key(row), ()), *by_samples.get(sound(row), ()))
            if all(
                is_decoded(other)
                and sound(other) != sound(row)
                and file(other) != file(row)
                and (is_position(row) or have_other_speakers(row, other))
                for other in others
                if max(other["versions"]) > max(row["versions"])
            ):
                yield row


def find_named(finder: Finder, asked: Asked) -> Named:
    """Find what the request names. Raise UsageError for what matches nothing, or may mean more than intended."""
    for pattern in () if asked.anyway else asked.partitions:
        if not any(fnmatchcase(name, pattern) for name in finder.partitions):
            known = some(sorted(finder.partitions), 20) or "none yet"
            raise UsageError(f"The dataset has no partition that matches {pattern!r}. Its partitions are {known}.")
    named, rows = _by_names(finder, asked), _of_recordings(finder, asked)
    if asked.where is not None and not (rows := finder.meeting(asked.where, asked.partitions)):
        _refuse_unless_resuming(finder, "No utterance of a kept version meets --where.")
    named.rows += [row | {"within": asked.partitions} for row in rows]
    return named


def _refuse_unless_resuming(finder: Finder, problem: str) -> None:
    """Raise UsageError, unless an unfinished forget may have erased these rows already and has to finish."""
    if finder.stored.finished:
        raise UsageError(f"{problem} Nothing was changed. `show --manifest` lists the utterances.")


def _distinct_mask(column: pa.ChunkedArray, test: Callable[[str], bool]) -> np.ndarray:
    which, values = codes(column)
    return np.fromiter(map(test, values), bool, len(values))[which]


def _of_recordings(finder: Finder, asked: Asked) -> list[Row]:
    if not asked.recordings:
        return []

    def is_meant(uri: str) -> bool:
        return any(is_recording(uri, pattern) for pattern in asked.recordings)

    rows = finder.find(["audio"], lambda rows: _distinct_mask(rows["audio"], is_meant))
    rows = [row | {"whole_file": True} for row in rows if is_within(row["partition"], asked.partitions)]
    files = {row["audio"] for row in rows}
    for pattern in asked.recordings:
        if not any(is_recording(uri, pattern) for uri in files):
            _refuse_unless_resuming(finder, f"No utterance's audio matches {pattern!r}.")
    # The same path may have held another's recording before.
    newest = defaultdict[str, int](int)
    for row in rows:
        newest[row["audio"]] = max(newest[row["audio"]], *row["versions"])
    return [row for row in rows if newest[row["audio"]] in row["versions"]]


def _folded(name: str) -> str:
    return canonical(name).casefold()


def _rows_by_name(finder: Finder, names: Iterable[Name]) -> dict[tuple[Kind, str], list[Row]]:
    """Return the rows that have each name in any case, by its kind and its folded spelling. Each gains `name`."""
    found: dict[tuple[Kind, str], list[Row]] = {(name.kind, _folded(name.value)): [] for name in names}

    def choose(rows: pa.Table) -> np.ndarray:
        by_id = np.fromiter((("ids", _folded(name)) in found for name in values_of(rows["id"])), bool, len(rows))
        by_id |= _distinct_mask(rows["cut_from"], lambda name: ("ids", _folded(name)) in found)
        return by_id | _distinct_mask(rows["speaker"], lambda name: ("speakers", _folded(name)) in found)

    for row in finder.find(list(_COLUMNS), choose) if found else ():
        for column, kind in _COLUMNS.items():
            named = row | {"name": row[column], "whole_row": column == "cut_from"}
            found.get((kind, _folded(row[column])), []).append(named)
    return found


def _by_names(finder: Finder, asked: Asked) -> Named:
    named, candidates, given = Named(), _rows_by_name(finder, asked.names), set[str]()
    unknown: dict[Name, list[Row]] = {}  # each with the rows that have its name, but are not what was asked for
    for name in asked.names:
        alike = candidates[name.kind, _folded(name.value)]
        given.add(canonical(name.value))
        named.other_case.update(row["name"] for row in alike if is_within(row["partition"], asked.partitions))
        namesakes = [row for row in alike if canonical(row["name"]) == canonical(name.value)]
        rows = _of_speaker(name, [row for row in namesakes if is_within(row["partition"], asked.partitions)])
        placed = place(name, {row["partition"] for row in rows}, finder.partitions)
        stated = (
            placed.partition if placed else name.partition if is_literal(name.partition, finder.partitions) else None
        )
        if stated and not is_within(stated, asked.partitions):
            raise UsageError(
                f"Line {name.line} is for the partition {stated}, which --partition leaves out. Remove one."
            )
        within = (stated,) if stated else asked.partitions
        rows = [row for row in rows if placed and is_within(row["partition"], within)]
        scoped = [name._replace(partition=key) for key in within or (EVERYWHERE,)]
        if name.kind == "ids":
            named.rows += [row | {"within": within} for row in _meant_by_id(finder, name, rows, within)]
        elif rows:
            named.rows += [row | {"within": within} for row in rows]
            named.names += scoped
        if not rows and not _is_listed(finder, name, within):
            unknown[name] = namesakes
            named.rowless.append(name)
            named.names += scoped
    named.other_case = {name for name in named.other_case if canonical(name) not in given}
    if not asked.anyway:
        _refuse_unknown(finder, unknown, named.other_case)
    return named


def _of_speaker(name: Name, rows: list[Row]) -> list[Row]:
    """Return the rows of the speaker that a CSV gives beside an id. Failing those, the ones that name no speaker."""
    if not name.speaker:
        return rows
    theirs = [row for row in rows if canonical(row["speaker"]) == canonical(name.speaker)]
    return theirs or [row for row in rows if not row["speaker"]]


def _is_listed(finder: Finder, name: Name, within: Sequence[str]) -> bool:
    """Tell whether an earlier request has covered the name. A speaker counts only if it covered as many partitions."""
    if name.kind == "speakers":
        return all(finder.stored.has(name.kind, name.value, key) for key in within or (EVERYWHERE,))
    partitions = [key for key in {*finder.partitions, *within} if is_within(key, within)] if within else [None]
    return any(finder.stored.has(name.kind, name.value, key) for key in partitions)


def _meant_by_id(finder: Finder, name: Name, rows: list[Row], within: Sequence[str]) -> Iterator[Row]:
    """Yield the utterance that had the id last, since an earlier version may give it to another."""
    partitions = sorted({row["partition"] for row in rows})
    if len(partitions) > 1 and not within:
        raise UsageError(
            f"{f'Line {name.line}: the' if name.line else 'The'} id {shorten(name.value)!r} is in the partitions "
            f"{some(partitions, 10)}. Nothing was changed. Say which with --partition or a column named partition; "
            "--partition '*' means all of them."
        )
    for partition in partitions:
        own = [row for row in rows if row["partition"] == partition]
        newest = max(number for row in own for number in row["versions"])
        # If the id was forgotten before, what an older version still has under it is another utterance.
        if newest == finder.current.number or name.speaker or not finder.stored.has("ids", name.value, partition):
            yield from (row for row in own if newest in row["versions"])


def _refuse_unknown(finder: Finder, unknown: dict[Name, list[Row]], other_case: set[str]) -> None:
    """Raise UsageError for names that no kept row has, unless a report mentions them or they were forgotten."""
    traced = mentions.mentioned(finder.store, {name.value for name, namesakes in unknown.items() if not namesakes})
    names = [name for name in unknown if name.value not in traced and not _was_erased(finder, name)]
    if disputed := [name for name in names if name.speaker and unknown[name]]:
        rows = unknown[name := disputed[0]]
        assert name.speaker
        owners = some(sorted({f"{row['speaker'] or 'nobody'} in {row['partition']}" for row in rows}), length=80)
        raise UsageError(
            f"No utterance has both the id and the speaker of {spelled(disputed)}. The first is given to "
            f"{shorten(name.speaker)!r}, but belongs to {owners}. Nothing was changed. Correct or remove those rows."
        )
    if names:
        hint = f" In another case it has {some(sorted(other_case))}." if other_case else ""
        raise UsageError(
            f"{unmatched(names)}{hint} Nothing was changed. If only expired versions had such a name, or it has yet to "
            "arrive, add --anyway."
        )


def _was_erased(finder: Finder, name: Name) -> bool:
    """Tell whether it is a speaker who was forgotten in some partitions, and so is no typo when named for all."""
    return name.kind == "speakers" and finder.stored.has(name.kind, name.value)
