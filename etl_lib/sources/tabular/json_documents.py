"""One JSON document as rows, read a row at a time: an array of rows, or an object of them by id or in arrays.

ijson is twice as fast, but refuses the NaN that pandas writes, respells numbers such as 1e3, and gives no line numbers.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from etl_lib.errors import DataError
from etl_lib.sources.tabular.lines import MAX_LINE, chunks
from etl_lib.sources.tree import Tree

MAX_ROW = 8 * MAX_LINE  # characters; a recording of many hours, with all of its segments
HOLDER = "\0"  # the field that is added to a row, for the name of the array or object that holds it
_SPACE = re.compile(r"[\s,]*")

Row = dict[str, Any]
Parse = Callable[[str, int], tuple[Any, int]]


class _Text:
    """This is a position in a file. Only the value that starts there is held in memory."""

    def __init__(self, tree: Tree, path: str, parse: Parse) -> None:
        self._chunks, self._uri, self._parse = chunks(tree, path), tree.store.uri(path), parse
        self._text, self._at, self.line = "", 0, 1

    def next(self) -> str:
        """Return the next character that is not a space or a comma, or nothing at the end."""
        while True:
            self._move(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read():
                return self._text[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        if is_next := self.next() == character:
            self._at += 1
        return is_next

    def value(self) -> Any:
        self.next()
        while True:
            try:
                value, end = self._parse(self._text, self._at)
                if end + 2 < len(self._text) or not self._read():  # a number may go on in the next chunk
                    self._move(end)
                    return value
            except RecursionError:
                raise self.fault("it is nested too deeply") from None
            except json.JSONDecodeError as error:
                is_cut = error.pos > len(self._text) - 10 or error.msg.startswith("Unterminated")
                if not (is_cut and self._read()):
                    self._move(error.pos)
                    raise self.fault(error.msg.removesuffix(" at").lower()) from None

    def name(self) -> str:
        """Read the name of an object's next field."""
        if not isinstance(name := self.value(), str) or not self.take(":"):
            raise self.fault("a name and a colon should stand here")
        return name

    def fault(self, cause: str) -> DataError:
        return DataError(f"{self._uri} line {self.line}: not valid JSON ({cause}). Correct it.")

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _read(self) -> bool:
        if len(self._text) - self._at > MAX_ROW:
            raise DataError(f"{self._uri} line {self.line}: a row may hold at most {MAX_ROW:,} characters. Divide it.")
        if more := next(filter(None, self._chunks), ""):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def document_rows(tree: Tree, path: str, parse: Parse, is_row: Callable[[Row], bool]) -> Iterator[tuple[int, Any]]:
    """Yield each row's line and value. `is_row` tells an object that is an utterance from one that holds utterances."""
    text = _Text(tree, path, parse)
    while text.next():
        yield from _rows(text, is_row)


def texts_by_name(tree: Tree, path: str, parse: Parse) -> Iterator[tuple[int, Row]]:
    """Yield the rows of an object such as {"a.wav": "its text"}."""
    text = _Text(tree, path, parse)
    text.take("{")
    while not text.take("}"):
        name = text.name()
        yield text.line, {"audio": name, "text": text.value()}


def _rows(text: _Text, is_row: Callable[[Row], bool]) -> Iterator[tuple[int, Any]]:
    if text.take("["):
        while not text.take("]"):
            yield text.line, text.value()
        return
    line, fields = text.line, dict[str, Any]()
    if not text.take("{"):
        raise text.fault("an array or an object should start here")
    while not text.take("}"):
        key = text.name()
        if text.next() == "[" and not is_row(fields):  # such as {"data": [...]} or {"train": [...]}
            yield from ((at, row | {HOLDER: key}) for at, row in _rows(text, is_row) if isinstance(row, dict))
            continue
        at, value = text.line, text.value()
        if isinstance(value, dict) and not is_row(fields) and not is_row({key: ""}):
            is_nested = not is_row(value) and all(isinstance(inner, dict) for inner in value.values())
            by_id = value.items() if is_nested else [(key, value)]
            yield from ((at, {"id": name} | row | {HOLDER: key * is_nested}) for name, row in by_id if is_row(row))
        elif len(fields) < 1000:
            fields[key] = value
    if is_row(fields):
        yield line, fields
