"""JSON Lines. Every number stays text, as typed."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from etl_lib.corpora import headers, kept
from etl_lib.corpora.lines import HEAD_LINES, lines
from etl_lib.corpora.listed import Entry, malformed
from etl_lib.corpora.tree import Tree
from etl_lib.errors import DataError

JSON_NAME = r"(?i)\.(json|jsonl|ndjson)(\.gz)?$"
NOT_AN_OBJECT = "It is not one whole JSON object. Correct or remove the line."

_CONSTANTS = {"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}  # pandas means an empty cell by NaN
_parse = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=_CONSTANTS.get, strict=False).raw_decode


def parse(line: str) -> dict[str, Any] | None:
    """The object that a line holds, or None if it holds anything else."""
    line = line.strip().removesuffix(",")
    try:
        value, end = _parse(line)
    except (ValueError, RecursionError):
        return None
    return value if end == len(line) and isinstance(value, dict) else None


def objects(tree: Tree, path: str) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """The number and the object of each line that is not blank."""
    is_first = True
    for number, line in lines(tree, path):
        if text := line.strip():
            if is_first and (text == "{" or text.startswith("[")):
                raise DataError(
                    f"{tree.store.uri(path)}: it is one JSON document, not JSON Lines. "
                    "Write one object on each line, for example with jq -c '.[]'."
                )
            is_first = False
            yield number, parse(text)


def text_of(value: Any) -> str:
    """A value as a cell. Raises TypeError for a list or an object, other than Hugging Face's {"path": ...}."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, dict) and isinstance(value.get("path"), str):
        return value["path"]
    if isinstance(value, list | dict):
        raise TypeError
    return "" if value is None else json.dumps(value)


def scalars(row: dict[str, Any], names: dict[str, str]) -> dict[str, str]:
    """For each key of `names`, the row's value of that name as a cell. Lists and objects are left out."""
    return {key: text_of(row[name]) for key, name in names.items() if not isinstance(row[name], list | dict)}


def read_json_table(tree: Tree, path: str) -> Iterator[Entry]:
    """The entries of a file whose keys are a table's column names."""
    remaining = objects(tree, path)
    first = list(islice(remaining, HEAD_LINES))
    if first:
        names = list(dict.fromkeys(name for _, row in first for name in row or ()))
        if not names:
            raise DataError(f"{tree.store.uri(path)} line {first[0][0]}: {NOT_AN_OBJECT}")
        headers.require(names, tree.settings, f"{tree.store.uri(path)} line {first[0][0]}", once=False)

    @lru_cache(maxsize=64)
    def keys_for(names: tuple[str, ...]) -> list[dict[str, str]]:
        places = headers.match(names, tree.settings)
        both = places, kept.choose(tree, path, names, set(places.values()))
        return [{cell: names[place] for cell, place in each.items()} for each in both]

    for number, row in chain(first, remaining):
        if row is None:
            yield malformed(number, NOT_AN_OBJECT)
            continue
        keys, others = keys_for(tuple(row))
        try:
            entry = Entry(number, **{cell: text_of(row[key]) for cell, key in keys.items()}, kept=scalars(row, others))
        except TypeError:
            entry = malformed(number, "It has a list or an object where text or a number belongs. Correct the line.")
        if "text" not in keys and not entry.reason:
            entry = entry._replace(reason="missing_transcript", detail="The line has no transcript. Add one.")
        yield entry
