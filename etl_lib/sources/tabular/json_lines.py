"""JSON Lines and JSON documents. Every number stays text, as typed."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from etl_lib.errors import DataError
from etl_lib.schema.rejects import Reason
from etl_lib.sources import kept
from etl_lib.sources.listed import Entry, malformed
from etl_lib.sources.locating.names import AUDIO_EXTENSION
from etl_lib.sources.splits.split_names import plain_subset, usual_subset
from etl_lib.sources.tabular import headers
from etl_lib.sources.tabular.csv_rows import HEAD_LINES
from etl_lib.sources.tabular.headerless import audio_place
from etl_lib.sources.tabular.json_documents import HOLDER, Row, document_rows, texts_by_name
from etl_lib.sources.tabular.lines import head, lines
from etl_lib.sources.tree import Tree

JSON_NAME = r"(?i)\.(json|jsonl|ndjson)(\.gz)?$"
NOT_AN_OBJECT = "It is not one whole JSON object. Correct or remove the line."

_SKIPPED = "Its _skipme is set, so NeMo skips it too. To use it, remove that field."
_ZERO = re.compile(r"-?0(\.0+)?")
_NESTED = {list, dict}
_INSIDE = ".\t"  # joins the names of an object and its field; the tab tells it from a name that has a dot
_NAME = re.compile(r'[{,]\s*"([^"]+)"\s*:')
_PAIRS = re.compile(r'\{\s*"[^"]*[\d./_-][^"]*"\s*:\s*"')  # the first field has a text, under what may name a file
_CONSTANTS = {"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}  # pandas means an empty cell by NaN
_parse = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=_CONSTANTS.get, strict=False).raw_decode

Cells = Callable[[tuple[str, ...]], dict[str, str]]  # for a row's names, the one that holds each cell


def parse(line: str) -> dict[str, Any] | None:
    """Return the object that a line holds, or None if it holds anything else."""
    line = line.strip().removesuffix(",")
    try:
        value, end = _parse(line)
    except (ValueError, RecursionError):
        return None
    return value if end == len(line) and isinstance(value, dict) else None


def is_json(tree: Tree, path: str) -> bool:
    return bool(re.search(JSON_NAME, path) or re.match(r"\s*(\[\s*)?\{|\s*\[\s*$", "".join(head(tree, path)[:1])))


def objects(tree: Tree, path: str, is_row: Callable[[Row], bool] = lambda _: True) -> Iterator[tuple[int, Row | None]]:
    """Return the line and the object of each row, or None where it is no object. For `is_row`, see `document_rows`."""
    first = [line.strip() for line in head(tree, path)]
    parsed = list(map(parse, first))
    pairs = _PAIRS.match(start := "".join(first)[:2000]) and not any(parsed[1:])
    if pairs and audio_place(tree, [[name] for name in _NAME.findall(start)]) == 0:
        return texts_by_name(tree, path, _parse)
    is_document = first and first[0][0] in "[{" and (first[0][0] == "[" or first[0] == "{" or not any(parsed))
    holds_rows = (
        len(first) == 1 and parsed[0] and not is_row(parsed[0]) and _NESTED & set(map(type, parsed[0].values()))
    )
    if is_document or holds_rows:
        rows = document_rows(tree, path, _parse, is_row)
        return ((number, row if isinstance(row, dict) else None) for number, row in rows)
    return ((number, parse(line)) for number, line in lines(tree, path) if line.strip())


def text_of(value: Any) -> str:
    """Return a value as a cell. Raises TypeError for a list or an object."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | dict):
        raise TypeError
    return "" if value is None else json.dumps(value)


def scalars(row: dict[str, Any], names: dict[str, str]) -> dict[str, str]:
    """Return, for each key of `names`, the row's value of that name as a cell. Lists and objects are left out."""
    return {key: text_of(row[name]) for key, name in names.items() if not isinstance(row[name], list | dict)}


def utterances(tree: Tree, rows: str | Iterable[tuple[int, Row | None]]) -> Iterator[tuple[int, Row | None]]:
    """Yield a file's rows, or the given ones, flattened, and with a row for each segment that a recording lists."""

    @lru_cache(maxsize=256)
    def cells(names: tuple[str, ...]) -> dict[str, str]:
        return {cell: names[place] for cell, place in headers.match(names, tree.settings).items()}

    def is_row(row: Row) -> bool:
        names_audio = any(isinstance(value, str) and re.search(f"{AUDIO_EXTENSION}$", value) for value in row.values())
        return names_audio or not cells(tuple(row)).keys().isdisjoint(("audio", "text"))

    for number, row in objects(tree, rows, is_row) if isinstance(rows, str) else rows:
        if row is None or (HOLDER not in row and _NESTED.isdisjoint(map(type, row.values()))):
            yield number, row
        else:
            yield from ((number, _flattened(tree, segment, cells)) for segment in _segments(row, cells))


def _segments(row: Row, cells: Cells) -> list[Row]:
    if isinstance(holder := row.pop(HOLDER, None), str) and plain_subset(holder):  # as in {"train": [...]}
        row = {"split": holder} | row
    own = cells(tuple(row))
    for key, segments in () if "text" in own and not isinstance(row[own["text"]], list) else row.items():
        are_objects = isinstance(segments, list) and segments and all(isinstance(segment, dict) for segment in segments)
        if are_objects and {"text", "start"} <= cells(tuple(segments[0])).keys():
            of_the_whole = {key, *(own.get(cell) for cell in ("id", "start", "end", "duration"))}
            shared = {name: value for name, value in row.items() if name not in of_the_whole}
            return [shared | _of_a_segment(segment) for segment in segments]
    return [row]


def _of_a_segment(segment: Row) -> Row:
    """Return a segment's own id, split and other fields.

    Whisper numbers each recording's segments from 0. GigaSpeech lists the subsets that each is in: ["{DEV}"].
    """
    segment = {name: value for name, value in segment.items() if name != "id" or not str(value).isdecimal()}
    if isinstance(subsets := segment.get("subsets"), list) and subsets:
        segment = {"split": next(filter(usual_subset, map(str, subsets)), "train")} | segment
    return {"id": segment.pop("sid")} | segment if "sid" in segment else segment


def _flattened(tree: Tree, row: Row, cells: Cells) -> Row:
    """Lift the fields of inner objects into the row.

    A field of an inner object can be named as `outer.inner`. Those beside the audio's path count as the row's.
    """
    audio, flat = cells(tuple(row)).get("audio"), dict(row)
    for name, value in row.items():
        if isinstance(value, dict):
            inner = cells(tuple(value)) if name == audio else {}
            lifted = {key: value[key] for cell, key in inner.items() if cell in ("start", "end", "duration", "channel")}
            flat = lifted | flat | {f"{name}{_INSIDE}{key}": value[key] for key in value if key not in lifted}
            if not tree.settings.id_column:  # by its name, audio.id would be taken for the utterance's
                flat.pop(f"{name}{_INSIDE}id", None)
            if "audio" in inner:
                flat[name] = flat.pop(f"{name}{_INSIDE}{inner['audio']}")
    return flat


def json_head(tree: Tree, path: str) -> headers.Head:
    return head_of_rows(utterances(tree, path))


def head_of_rows(numbered: Iterable[tuple[int, Row | None]]) -> headers.Head:
    rows = [row for _, row in islice(numbered, HEAD_LINES) if row]
    names = list(dict.fromkeys(name for row in rows for name in row))[:1000]

    def cell(value: Any) -> str:
        shown = "" if isinstance(value, dict) else str(value) if isinstance(value, list) else text_of(value)
        return shown.encode(errors="replace").decode()

    return headers.Head(
        [cell(name).replace(_INSIDE, ".") for name in names], [[cell(row.get(name)) for name in names] for row in rows]
    )


def read_json_table(tree: Tree, path: str) -> Iterator[Entry]:
    """Yield the entries of a file whose keys are a table's column names."""
    remaining = utterances(tree, path)
    first = list(islice(remaining, HEAD_LINES))
    if first:
        names = list(dict.fromkeys(name.replace(_INSIDE, ".") for _, row in first for name in row or ()))
        if not names:
            raise DataError(f"{tree.store.uri(path)} line {first[0][0]}: {NOT_AN_OBJECT}")
        headers.require(names, tree.settings, f"{tree.store.uri(path)} line {first[0][0]}", once=False)
    yield from read_rows(tree, path, chain(first, remaining))


def read_rows(tree: Tree, path: str, rows: Iterable[tuple[int, Row | None]]) -> Iterator[Entry]:
    @lru_cache(maxsize=64)
    def keys_for(names: tuple[str, ...]) -> list[dict[str, str]]:
        places = headers.match(names, tree.settings)
        outer = ["" if _INSIDE in name else name for name in names]
        both = places, kept.choose(tree, path, outer, set(places.values()))
        return [{cell: names[place] for cell, place in chosen.items()} for chosen in both]

    for number, row in rows:
        if row is None:
            yield malformed(number, NOT_AN_OBJECT)
            continue
        keys, others = keys_for(tuple(row))
        try:
            entry = Entry(number, **{cell: text_of(row[key]) for cell, key in keys.items()}, kept=scalars(row, others))
        except TypeError:
            name = next(key for key in keys.values() if type(row[key]) in _NESTED)
            entry = malformed(number, f"Its {name:.40} is a list or an object, not text or a number. Correct the line.")
        if _is_skipped(row):
            entry = entry._replace(reason=Reason.EXCLUDED, detail=_SKIPPED)
        elif "text" not in keys and not entry.reason and tree.settings.needs_text:
            entry = entry._replace(reason=Reason.MISSING_TRANSCRIPT, detail="The line has no transcript. Add one.")
        yield entry


def _is_skipped(row: Row) -> bool:
    """Tell whether NeMo would skip the row. Numbers are parsed as text, so a zero has to be recognised as false."""
    mark = row.get("_skipme")
    return bool(mark) and "audio_filepath" in row and not _ZERO.fullmatch(str(mark))
