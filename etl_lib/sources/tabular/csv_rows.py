"""The one CSV dialect and the search for a header, for sources, for commands' files and for the toolkit."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

HEAD_LINES = 20  # a title may stand above the header, which is sought among this many lines


class Header(NamedTuple):
    place: int  # among the lines, from 0
    delimiter: str
    names: list[str]


class BadQuotes(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def parse_rows(
    lines: Iterable[str], delimiter: str, first_line: int = 1, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each row's last line, and its cells. A quoted cell may span lines. Raises BadQuotes."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            yield first_line - 1 + reader.line_num, cells
    except csv.Error as error:
        raise BadQuotes(first_line - 1 + reader.line_num, str(error)) from None


def parse_row(text: str, delimiter: str) -> list[str] | None:
    """Return the cells of one row, or None if its quotes break the rules of CSV."""
    with suppress(BadQuotes):
        [(_, cells)] = parse_rows([text.rstrip(" ")], delimiter)
        return cells
    return None


def cells_of(line: str, delimiter: str) -> list[str]:
    """Split a line into trimmed cells. If its quotes break the rules of CSV, they are ordinary characters."""
    return [cell.strip() for cell in parse_row(line, delimiter) or line.split(delimiter)]


def possible_headers(lines: Sequence[str], delimiters: str) -> Iterator[Header]:
    """Split each line that is not blank by each delimiter, for the caller to choose among."""
    for place, line in enumerate(lines):
        if line.strip():
            yield from (Header(place, delimiter, cells_of(line, delimiter)) for delimiter in delimiters)
