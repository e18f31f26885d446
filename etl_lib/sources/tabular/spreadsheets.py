"""A spreadsheet as tab-separated text, with each cell as it is shown. From there on it is read as any table is.

openpyxl reads .xlsx, since the quicker python-calamine gives no cell's format: 007 would be 7, and 1:30 an hour and a
half. An .ods file holds what each cell shows, and that is read here.
"""

import datetime
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any
from xml.etree.ElementTree import Element

from etl_lib.errors import DataError
from etl_lib.sources.tabular.csv_rows import HEAD_LINES
from etl_lib.sources.tabular.shown import shown_cell, shown_time
from etl_lib.sources.xml_files import without_entities, xml_events
from etl_lib.storage.packed import FREE_BYTES, MAX_EXPANSION
from etl_lib.wording import some

SPREADSHEET_NAME = r"(?i)\.(xls[xm]?|ods)$"
MAX_BYTES = 256 * 2**20  # of the file, of what it unpacks to, and of its cells' text
MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 2**20, 2**14, 20_000_000
_ZIP, _OLD_OR_LOCKED = b"PK\3\4", b"\xd0\xcf\x11\xe0"
_BLOCK = 2**16
_TABLE, _OFFICE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office", "text")
)

Row = tuple[list[str], int]  # the cells, and how often the row stands there
Sheets = Iterator[tuple[str, Iterable[Row]]]  # the names and rows of those that are not hidden


class _TooLarge(Exception):
    """The message is what the spreadsheet has too much of."""


def is_spreadsheet(content: bytes) -> bool:
    return content.startswith((_ZIP, _OLD_OR_LOCKED))


def as_text(uri: str, content: bytes, is_header: Callable[[list[str]], bool]) -> str:
    """Return a line for each row of the sheet that has a header or, if none has, of the first with any cell."""
    if content.startswith(_OLD_OR_LOCKED):
        raise DataError(f"{uri} is in Excel's old format, or has a password. Save it as .xlsx, with no password.")
    try:
        with zipfile.ZipFile(_within_limits(content)) as archive, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions that it would not save
            sheets = _filled(_ods(archive) if "content.xml" in archive.namelist() else _xlsx(archive, content))
    except _TooLarge as excess:
        raise DataError(f"{uri}: {excess}, which is the limit for a spreadsheet. Save the table as CSV.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError, RuntimeError, ArithmeticError, ValueError,
            LookupError, TypeError, AttributeError) as error:  # fmt: skip
        raise DataError(
            f"{uri}: not a whole spreadsheet ({str(error)[:200]}). Save it again, as .xlsx or .ods."
        ) from None
    tables = [name for name, rows in sheets.items() if any(map(is_header, islice(filter(None, rows), HEAD_LINES)))]
    if len(tables := tables or list(sheets)) > 1:
        raise DataError(
            f"{uri}: each of its sheets {some(tables)} may be the table. Save each as a file of its own, or hide or "
            "delete all but one."
        )
    rows = sheets[tables[0]] if tables else []
    width = max(map(len, rows), default=0)
    return "".join("\t".join(map(_quoted, row)) + '\t""' * (width - len(row)) + "\n" if row else "\n" for row in rows)


def _within_limits(content: bytes) -> io.BytesIO:
    if len(content) > MAX_BYTES:
        raise _TooLarge(f"it is over {MAX_BYTES // 2**20} MB")
    with zipfile.ZipFile(file := io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > min(MAX_BYTES, FREE_BYTES + MAX_EXPANSION * len(content)):
        raise _TooLarge(f"it expands more than {MAX_EXPANSION} times or to over {MAX_BYTES // 2**20} MB")
    return file


def _filled(sheets: Sheets) -> dict[str, list[list[str]]]:
    """Return the rows of each sheet that has any, without the empty cells at their ends."""
    filled, cells, characters = {}, 0, 0
    for name, counted in sheets:
        rows, blank, width = list[list[str]](), 0, 0
        for row, times in counted:
            cells, characters = cells + len(row) * times, characters + sum(map(len, row)) * times
            while row and not row[-1]:
                row.pop()
            count, width = len(rows) + blank + times if row else 0, max(width, len(row))
            if max(cells, count * width) > MAX_CELLS or count > MAX_ROWS or characters > MAX_BYTES:
                raise _TooLarge(f"it has over {MAX_ROWS:,} rows, {MAX_CELLS:,} cells or {MAX_BYTES:,} characters")
            if row:
                rows += [list[str]()] * blank + [row] * times
            blank = 0 if row else blank + times  # a sheet may end in a million empty rows
        if rows:
            filled[name] = rows
    return filled


def _quoted(cell: str) -> str:
    return '"' + re.sub(r"[\0\t\r\n]+", " ", cell).replace('"', '""') + '"'


def _blocks(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    with archive.open(name) as member:
        yield from iter(partial(member.read, _BLOCK), b"")


def _xlsx(archive: zipfile.ZipFile, content: bytes) -> Sheets:
    import openpyxl

    for name in archive.namelist():
        if not re.search(r"/media/|\.(bin|vml|jpe?g|png|wmf|emf)$", name):
            for _ in without_entities(_blocks(archive, name)):
                pass
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    return ((sheet.title, _xlsx_rows(sheet)) for sheet in book.worksheets if sheet.sheet_state == "visible")


def _xlsx_rows(sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some programs state a wrong size, and rows past it would be left out
    rows, blank = sheet.iter_rows(), 0
    for row in islice(rows, MAX_ROWS):
        if not row:
            blank += 1
            continue
        yield [], blank
        yield ["" if cell.value is None else unescape(shown_cell(cell.value, cell.number_format)) for cell in row], 1
        blank = 0
    if next(rows, None) is not None:
        raise _TooLarge(f"it has over {MAX_ROWS:,} rows")


def _ods(archive: zipfile.ZipFile) -> Sheets:
    events, hidden = xml_events(_blocks(archive, "content.xml"), "start", "end"), set[str]()
    for event, element in events:
        if (
            event == "end"
            and element.tag.endswith("}style")
            and element.find(f"*[@{_TABLE}display='false']") is not None
        ):
            hidden.update(value for key, value in element.items() if key.endswith("}name"))
        elif event == "start" and element.tag == f"{_TABLE}table" and element.get(f"{_TABLE}style-name") not in hidden:
            yield element.get(f"{_TABLE}name", ""), _ods_rows(events, element)


def _ods_rows(events: Iterator[tuple[str, Element]], table: Element) -> Iterator[Row]:
    for event, element in events:
        if element is table:
            return
        if event == "end" and element.tag == f"{_TABLE}table-row":
            cells, blank = list[str](), 0
            for cell in element:
                times = max(1, int(cell.get(f"{_TABLE}number-columns-repeated", 1)))
                if not (text := _ods_cell(cell)):
                    blank += times
                    continue
                if len(cells) + blank + times > MAX_COLUMNS:
                    raise _TooLarge(f"it has over {MAX_COLUMNS:,} columns")
                cells, blank = cells + [""] * blank + [text] * times, 0
            yield cells, max(1, int(element.get(f"{_TABLE}number-rows-repeated", 1)))
            element.clear()


def _ods_cell(cell: Element) -> str:
    """Return what the cell shows, but a date and a number as the product reads them in any locale."""
    text = " ".join(map(_ods_text, cell.findall(f"{_TEXT}p")))
    kind, value = cell.get(f"{_OFFICE}value-type"), cell.get(f"{_OFFICE}value")
    if kind == "date":
        return cell.get(f"{_OFFICE}date-value", text).removesuffix("T00:00:00").replace("T", " ")
    if time := re.fullmatch(r"PT(\d+)H(\d+)M([\d.]+)S", cell.get(f"{_OFFICE}time-value", "")):
        length = datetime.timedelta(hours=int(time[1]), minutes=int(time[2]), seconds=float(time[3]))
        return (
            text
            if text and not length.microseconds and text.count(":") > bool(length.seconds % 60)
            else shown_time(length, "hh:mm:ss")
        )
    if kind == "float" and value is not None and (not text or re.fullmatch(r"-?[\d.,'’\s]+", text)):
        is_the_same = (
            re.fullmatch(r"-?\d+([.,]\d+)?", text) and abs(float(text.replace(",", ".")) - float(value)) <= 0.5
        )
        return text.replace(",", ".") if is_the_same else shown_cell(float(value), "General")
    return text or value or cell.get(f"{_OFFICE}string-value", "")


def _ods_text(element: Element) -> str:
    if element.tag in (f"{_TEXT}s", f"{_TEXT}tab", f"{_TEXT}line-break"):
        return " "
    inner = (_ods_text(child) + (child.tail or "") for child in element if child.tag != f"{_TEXT}ruby-text")
    return (element.text or "") + "".join(inner)
