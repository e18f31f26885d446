"""Reading a table that a command is given: a spreadsheet, or a CSV as one or a shell saves it."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import pyarrow as pa

from etl_lib.errors import DataError, UsageError
from etl_lib.sources.tabular import spreadsheets
from etl_lib.sources.tabular.csv_rows import HEAD_LINES, BadQuotes, Header, parse_rows, possible_headers
from etl_lib.sources.tabular.headers import plain
from etl_lib.text.cells import restore
from etl_lib.text.decoding import Undecodable, decode_blocks, marked_encoding

MAX_BYTES = 256 * 2**20
_DELIMITERS = ",;\t|"  # a header of one column fits them all, and is given the first

IsHeader = Callable[[set[str]], bool]  # is given the plain names of a line's cells


def read_sheet(
    name: str, content: bytes, columns: Sequence[str], is_header: IsHeader, wanted: str, prose: str | None = None
) -> tuple[list[int], dict[str, list[str]]]:
    """Return each row's line, and the cells of each of the columns. Those of a column that is absent are empty.

    A caller need not read more than MAX_BYTES + 1 bytes. `wanted` says what a file with no header lacks. If the column
    `prose` stands last, it may hold commas without quotes.
    """
    return _read_text(name, _decoded(name, content, is_header), columns, is_header, wanted, prose)


def _read_text(
    name: str, text: str, columns: Sequence[str], is_header: IsHeader, wanted: str, prose: str | None
) -> tuple[list[int], dict[str, list[str]]]:
    if not (header := find_header(text, is_header)):
        raise UsageError(f"{name} has no {wanted}")
    if twice := [column for column in columns if header.names.count(column) > 1]:
        raise UsageError(f"{name} line {header.place + 1}: two columns are named {twice[0]}. Remove one.")
    try:
        rows = dict(_named_cells(name, text, header, prose))
    except BadQuotes as fault:
        raise UsageError(f"{name} line {fault.line}: {fault}. Check the quotes up to there.") from None
    return list(rows), {column: unescaped([row.get(column, "") for row in rows.values()]) for column in columns}


def read_whole_sheet(name: str, content: bytes, key: str) -> tuple[list[int], dict[str, list[str]]]:
    """Do as `read_sheet` does, for every column that has a name. The header is the first line that has `key`."""
    text = _decoded(name, content, lambda names: key in names)
    wanted = f"column named {key}. Give it a first line such as: {key},text"
    header = find_header(text, lambda names: key in names)
    spelled = next(rows_from(text, header.place, header.delimiter, strict=False))[1] if header else []
    names = {plain(cell): unescaped([cell.strip()])[0] for cell in spelled if plain(cell)}
    lines, columns = _read_text(name, text, list(names), lambda names: key in names, wanted, prose="text")
    return lines, {names[column]: cells for column, cells in columns.items()}


def _decoded(name: str, content: bytes, is_header: IsHeader) -> str:
    if spreadsheets.is_spreadsheet(content):
        try:
            return spreadsheets.as_text(name, content, lambda cells: is_header(set(map(plain, cells))))
        except DataError as error:
            raise UsageError(str(error)) from None
    if len(content) > MAX_BYTES:
        raise UsageError(
            f"{name} holds more than {MAX_BYTES // 2**20} MB, which is the limit. Leave out other columns."
        )
    encoding = marked_encoding(content)
    try:
        text = "".join(decode_blocks([content], encoding))
    except Undecodable as fault:
        raise UsageError(f"{fault.describe(name, encoding.upper())} Save it as CSV UTF-8.") from None
    return text


def find_header(text: str, is_header: IsHeader) -> Header | None:
    """Find the first line that is a header, by the delimiter that gives it the most cells. Its names are made plain."""
    lines = [line.rstrip() for line in islice(io.StringIO(text, ""), HEAD_LINES)]
    fitting = [header for header in possible_headers(lines, _DELIMITERS) if is_header(set(map(plain, header.names)))]
    if not fitting:
        return None
    place, delimiter, names = max(fitting, key=lambda header: (-header.place, len(header.names)))
    while not names[-1]:  # a spreadsheet pads short rows
        names.pop()
    return Header(place, delimiter, list(map(plain, names)))


def rows_from(text: str, place: int, delimiter: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Parse the rows from the line at `place`, counted from 0, to the end. Raises BadQuotes."""
    return parse_rows(islice(io.StringIO(text, ""), place, None), delimiter, place + 1, strict)


def unescaped(cells: list[str]) -> list[str]:
    """Remove the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return restore(pa.chunked_array([cells], pa.string())).to_pylist()


def _named_cells(name: str, text: str, header: Header, prose: str | None) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line, and its cells by the plain names of their columns."""
    width = len(header.names)
    for line, row in rows_from(text, header.place + 1, header.delimiter):
        cells = [cell.strip() for cell in row]
        if prose and any(extra := cells[width:]):
            if header.names[-1] != prose or re.fullmatch(r"-?\d*\.\d+", extra[-1]):
                raise UsageError(
                    f"{name} line {line} has more cells than there are columns. Name every column in the first line, "
                    f"and put the {prose} in quotes."
                )
            cells[width - 1 :] = [f"{header.delimiter} ".join(cells[width - 1 :])]
        if any(cells) and list(map(plain, cells[:width])) != header.names:  # joined files repeat their header
            yield line, dict(zip(header.names, cells, strict=False))
