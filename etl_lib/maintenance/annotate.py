"""The annotate command: a version with people's corrections, decisions and columns, by id. It needs no source."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from etl_lib.arrow import TEXT, with_columns
from etl_lib.building.runtime.run import Outcome
from etl_lib.building.steps.compute import Given
from etl_lib.catalog import history
from etl_lib.catalog.leases import hold
from etl_lib.catalog.version import Cause, Version
from etl_lib.checks.review import open_review
from etl_lib.columns.annotations import SCHEMA, SUBJECT, changed_ids, lapses, read_annotations, write_annotations
from etl_lib.columns.parts import reviewable
from etl_lib.columns.table import PublicColumns
from etl_lib.errors import UsageError
from etl_lib.maintenance.names import Name, current_version, extension_hint, place, spelled
from etl_lib.maintenance.sourceless import publish_edit
from etl_lib.report.suspects import read_stopped, redactor_for
from etl_lib.schema.added import NOTE, note_column
from etl_lib.schema.hashes import hash_names
from etl_lib.schema.kept import spellings
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import ANNOTATION
from etl_lib.sources.listed import MAX_TRANSCRIPT
from etl_lib.sources.tabular.plain_table import read_plain_table
from etl_lib.storage import Store
from etl_lib.unicode_forms import all_forms
from etl_lib.wording import shorten, some

log = logging.getLogger(__name__)

Row = dict[str, Any]
Key = tuple[str, str]  # a partition and an id

_MEANT = {"text": "given_text", "decision": "decision"}  # by its name in the file, each column that is no note
_COLUMNS = ["partition", *SUBJECT, "text", "given_text", "given_by", "source_reason"]


@dataclass(frozen=True)
class Sheet:
    """This is the file that the command is given."""

    name: str
    entries: list[tuple[Name, dict[str, str]]]  # each row's utterance, and its filled cells by their stored names
    notes: list[str]  # the names of the columns to attach
    passed_over: list[str]


@dataclass
class Annotated:
    outcome: Outcome = field(default_factory=lambda: Outcome(version=0, published=False))
    changed: int = 0  # how many utterances' annotations differ now
    waiting: int = 0  # how many of the utterances are a stopped run's, and so wait for the next build
    unknown: list[Name] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)


def annotate(store: Store, uri: str, undo: bool, given: Given, stopped: bool = False) -> Annotated:
    """`given` are the settings of the user's functions, for those that read what is corrected.

    With `stopped`, an id means the utterance as the last stopped run had it, even if the dataset has that id too.
    """
    sheet = _read_sheet(uri, current := current_version(store), undo)
    result = Annotated(passed_over=sheet.passed_over)
    if sheet.passed_over and not undo:
        log.warning("These columns are not attached, since the dataset has its own: %s.", some(sheet.passed_over, 20))

    def edit(base: Version) -> Version:
        result.changed, annotations = 0, dict(base.annotations)
        tables = _undone(store, base, sheet, result) if undo else _applied(store, base, sheet, stopped, result)
        for partition, rows in tables:
            before = base.annotations.get(partition)
            if changed := changed_ids(read_annotations(store, before), rows):
                result.changed += len(changed)
                columns = spellings((*(before.columns if before else ()), *sheet.notes)).values()
                annotations.pop(partition, None)
                if written := write_annotations(store, rows, columns):
                    annotations[partition] = written
        return base.but(annotations=annotations)

    with hold(store, "write"):  # or `expire` could take the new files before the run begins
        action = "annotate --undo" if undo else "annotate"
        if current.number:
            result.outcome = publish_edit(store, Cause(command="annotate"), action, edit, given)
        else:
            history.write_early_notes(store, current.settings.exclude.by_command, edit(current).annotations)
    return result


def _read_sheet(uri: str, version: Version, undo: bool) -> Sheet:
    lines, columns = read_plain_table(uri, "id")
    known = {name.casefold(): name for name in columns}
    if "id" not in known:
        raise UsageError(f"{uri} has no column named id. Its columns are {some(list(columns), 20) or 'none'}.")
    own = PublicColumns(version.but(annotations={}))
    others = [name for name in columns if name.casefold() not in ("id", "partition", "lapsed", *_MEANT)]
    is_our_list = "detail" in known and not known.keys().isdisjoint(["check", "reason"])  # as `show` prints
    notes = [
        name for name in others if not (own.spelling(name) or (is_our_list and name in ("check", "reason", "detail")))
    ]
    stored = {known[name]: _MEANT[name] for name in _MEANT if name in known} | {
        name: note_column(name) for name in notes
    }
    partitions = columns[known["partition"]] if "partition" in known else [""] * len(lines)
    entries = []
    for row, (line, name, partition) in enumerate(zip(lines, columns[known["id"]], partitions, strict=True)):
        cells = {key: cell for column, key in stored.items() if (cell := columns[column][row])}
        if "decision" in cells and (decision := cells.pop("decision")):
            if decision.lower() not in ("keep", "exclude"):
                raise UsageError(f"{uri} line {line}: the decision is {shorten(decision)!r}. Write keep or exclude.")
            cells["decision"] = decision.lower()
        if any(len(cell) > MAX_TRANSCRIPT for cell in cells.values()):
            raise UsageError(f"{uri} line {line}: a cell may have at most {MAX_TRANSCRIPT:,} characters.")
        if (name or cells) and (undo or "lapsed" not in known or not columns[known["lapsed"]][row]):
            entries.append((Name("ids", name, partition, line), cells))
    return Sheet(uri, entries, notes, [name for name in others if name not in notes])


def _placed(
    sheet: Sheet, found: Iterable[Key], partitions: Iterable[str], result: Annotated
) -> dict[Key, dict[str, str]]:
    """Return the cells for each of the utterances that the sheet's rows mean, among those that were `found`."""
    holders, cells_of = defaultdict[str, dict[str, str]](dict), defaultdict[Key, dict[str, str]](dict)
    for partition, stored in found:
        for form in all_forms([stored]):
            holders[form][partition] = stored
    result.unknown, partitions = [], set(partitions)
    for name, cells in sheet.entries:
        own = holders.get(name.value, {})
        if not (placed := place(name, set(own), partitions)):
            result.unknown.append(name)
            continue
        if not placed.partition and len(own) > 1:
            raise UsageError(
                f"{sheet.name} line {name.line}: {shorten(name.value)} is in the partitions {some(sorted(own))}. "
                "Say which is meant, in a column `partition`. Nothing was changed."
            )
        earlier = cells_of[partition := placed.partition or min(own), own[partition]]
        if any(earlier.get(column, cell) != cell for column, cell in cells.items()):
            raise UsageError(
                f"{sheet.name} line {name.line} says something else of {shorten(name.value)} than an earlier line. "
                "Remove one. Nothing was changed."
            )
        earlier |= cells
    return cells_of


def _report_unknown(sheet: Sheet, result: Annotated, what: str) -> None:
    if result.unknown and len(result.unknown) == len(sheet.entries):
        hint = extension_hint(result.unknown)
        raise UsageError(f"No {what} matches {spelled(result.unknown)}.{hint} Nothing was changed.")
    if result.unknown:
        log.warning("No %s matches %s. Those rows were passed over.", what, spelled(result.unknown))


def _applied(
    store: Store, base: Version, sheet: Sheet, stopped: bool, result: Annotated
) -> Iterator[tuple[str, pa.Table]]:
    """Yield each partition that the sheet names, with its annotations once the sheet's cells are laid over them."""
    listed, of_run = _utterances(store, base, {name.value for name, _ in sheet.entries}), read_stopped(store)
    suspects = {(row["partition"], row["id"]): row for row in (of_run.select(_COLUMNS).to_pylist() if of_run else ())}
    if stopped:
        utterances = listed | suspects
    else:
        ids = {name for _, name in listed}
        named = {(name.partition, name.value) for name, _ in sheet.entries}
        utterances = {key: row for key, row in suspects.items() if key[1] not in ids or key in named} | listed
    partitions = {*base.partitions, *base.dropped, *(partition for partition, _ in suspects)}
    cells_of = _placed(sheet, utterances, partitions, result)
    result.waiting = sum(utterances[key] is not listed.get(key) for key in cells_of)
    _report_unknown(sheet, result, "utterance")
    redact = redactor_for(base, of_run if result.waiting else None)
    for partition in sorted({partition for partition, _ in cells_of}):
        stored = read_annotations(store, base.annotations.get(partition))
        names = [name for own, name in cells_of if own == partition]
        subjects = pa.Table.from_pylist([utterances[partition, name] for name in names], SCHEMA)
        rows = {row["id"]: row for row in stored.to_pylist()}
        earlier = pa.Table.from_pylist([rows.get(name, {}) for name in names], stored.schema)
        for name, other_audio, other_text in zip(names, *lapses(subjects, earlier), strict=True):
            utterance, cells = utterances[partition, name], dict(cells_of[partition, name])
            # A manifest that was edited has every transcript, and those that stand as they were are no corrections.
            # In any other table, a machine's text that stands as it was is one that a person has confirmed.
            if cells.get("given_text") in (utterance["text"], utterance["given_text"] or utterance["raw_text"]):
                confirms = utterance["given_by"] not in ("", ANNOTATION) and "text_from" not in sheet.passed_over
                cells = cells if confirms else {key: cell for key, cell in cells.items() if key != "given_text"}
            cells = {key: cell if key == "decision" else redact(cell) for key, cell in cells.items()}
            kept = {} if other_audio else rows.get(name, {}) | ({"given_text": ""} if other_text else {})
            if cells.items() - kept.items() or ((other_audio or other_text) and cells_of[partition, name]):
                rows[name] = kept | {column: utterance[column] for column in SUBJECT} | cells
        notes = {*stored.column_names[len(SCHEMA) :], *map(note_column, sheet.notes)}
        yield partition, _as_table(rows.values(), notes)


def _undone(store: Store, base: Version, sheet: Sheet, result: Annotated) -> Iterator[tuple[str, pa.Table]]:
    """Yield the annotations without what the sheet's filled cells say. One of ids alone takes back all of theirs."""
    stored = {name: read_annotations(store, annotations) for name, annotations in base.annotations.items()}
    found = [(partition, name) for partition, rows in stored.items() for name in rows["id"].to_pylist()]
    cells_of = _placed(sheet, found, (*base.partitions, *base.dropped), result)
    _report_unknown(sheet, result, "annotation")
    has_cells = any(cells for _, cells in sheet.entries)
    for partition, table in stored.items():
        rows = {row["id"]: row for row in table.to_pylist()}
        for (own, name), cells in cells_of.items():
            if own == partition:
                rows[name] |= dict.fromkeys(cells if has_cells else table.column_names[len(SUBJECT) :])
        yield partition, _as_table(rows.values(), table.column_names[len(SCHEMA) :])


def _as_table(rows: Iterable[Row], notes: Iterable[str]) -> pa.Table:
    schema = pa.schema([*SCHEMA, *((name, TEXT) for name in sorted(notes))])
    said = [row for row in rows if any(row.get(name) for name in schema.names[len(SUBJECT) :])]
    return pa.Table.from_pylist(said, schema)


def _utterances(store: Store, version: Version, ids: set[str]) -> dict[Key, Row]:
    """Find the rows of these ids. Of two rows with one id, the one that is not a duplicate counts."""
    query = "select part, row from listed where id_hash in (from wanted) and reason <> 'forgotten'"
    with reviewable(store, version) as (source, keyed), open_review(source, keyed, keyed) as review:
        review.register(wanted=pa.table({"hash": hash_names(all_forms(ids))}))
        rows = review.fetch(review.table(query), _COLUMNS).to_pylist()
    return {(row["partition"], row["id"]): row for row in rows if row["source_reason"] != Reason.DUPLICATE_ID}


def _lapsed(store: Store, version: Version) -> dict[Key, str]:
    with reviewable(store, version) as (source, keyed), open_review(source, keyed, keyed) as review:
        rows = review.fetch(
            review.table("select part, row from listed where lapsed <> ''"), ["partition", "id", "lapsed"]
        )
    return {(row["partition"], row["id"]): row["lapsed"] for row in rows.to_pylist()}


def listed_annotations(store: Store) -> tuple[list[str], list[pa.Table]]:
    """Return the header and the rows of a table that `annotate` would take."""
    version = current_version(store)
    notes = [name for name, column in version.added_columns.items() if column.name.startswith(NOTE)]
    tables, lapsed = [], _lapsed(store, version)
    marks = ["lapsed"] if lapsed else []
    for partition, annotations in sorted(version.annotations.items()):
        rows = read_annotations(store, annotations)
        causes = pa.array([lapsed.get((partition, name), "") for name in rows["id"].to_pylist()], TEXT)
        rows = with_columns(rows, partition=partition, lapsed=causes)
        absent = {note_column(name): "" for name in notes if note_column(name) not in rows.column_names}
        columns = ["id", "partition", *_MEANT.values(), *map(note_column, notes), *marks]
        tables.append(with_columns(rows, **absent).select(columns))
    return ["id", "partition", *_MEANT, *notes, *marks], tables
