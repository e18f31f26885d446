"""A CSV that a command is given, as a spreadsheet or a shell saves it."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import pyarrow as pa

from etl_lib.errors import UsageError
from etl_lib.sources.tabular.headers import plain
from etl_lib.text.cells import restore

MAX_BYTES = 256 * 2**20
_HEAD_ROWS = 20  # a title may stand above the header


def read_sheet(
    name: str,
    content: bytes,
    columns: Sequence[str],
    is_header: Callable[[set[str]], bool],
    wanted: str,
    prose: str = "",
) -> tuple[list[int], dict[str, list[str]]]:
    """Each row's line, and the cells of each of the columns. Those of a column that is absent are empty.

    Of a longer file than MAX_BYTES, one byte more is enough. `wanted` says what a file with no header lacks. If the
    column `prose` stands last, it may hold commas without quotes.
    """
    if len(content) > MAX_BYTES:
        raise UsageError(
            f"{name} holds more than {MAX_BYTES // 2**20} MB, which is the limit. Leave out other columns."
        )
    try:
        text = sheet_text(content)
    except UnicodeError:
        raise UsageError(f"{name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    if not (found := find_header(text, is_header)):
        raise UsageError(f"{name} has no {wanted}")
    number, delimiter, header = found
    if twice := [column for column in columns if header.count(column) > 1]:
        raise UsageError(f"{name} line {number}: two columns are named {twice[0]}. Remove one.")
    rows = dict(_rows(name, text, number, delimiter, header, prose))
    cells = {
        column: pa.chunked_array([[row.get(column, "") for row in rows.values()]], pa.string()) for column in columns
    }
    return list(rows), {column: restore(each).to_pylist() for column, each in cells.items()}


def sheet_text(content: bytes, errors: str = "strict") -> str:
    """PowerShell's > writes UTF-16, and so does Excel's "Unicode Text"."""
    return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8", errors).replace(
        "\ufeff", ""
    )


def find_header(text: str, is_header: Callable[[set[str]], bool]) -> tuple[int, str, list[str]] | None:
    """Its line, its delimiter, and the plain names of its columns."""
    for number, line in enumerate(islice(io.StringIO(text, ""), _HEAD_ROWS), 1):
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            if is_header(set(header := list(map(plain, line.rstrip().rstrip(delimiter).split(delimiter))))):
                return number, delimiter, header
    return None


def _rows(
    name: str, text: str, skipped: int, delimiter: str, header: list[str], prose: str
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells by the plain names of their columns."""
    reader = csv.reader(
        islice(io.StringIO(text, ""), skipped, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if prose and any(extra := cells[len(header) :]):
                if header[-1] != prose or re.fullmatch(r"-?\d*\.\d+", extra[-1]):
                    raise UsageError(
                        f"{name} line {skipped + reader.line_num} has more cells than there are columns. Name every "
                        f"column in the first line, and put the {prose} in quotes."
                    )
                cells[len(header) - 1 :] = [f"{delimiter} ".join(cells[len(header) - 1 :])]
            if any(cells) and list(map(plain, cells[: len(header)])) != header:  # which stands again in joined files
                yield skipped + reader.line_num, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise UsageError(f"{name} line {skipped + reader.line_num}: {error}. Check the quotes up to there.") from None
