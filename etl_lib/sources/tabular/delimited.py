"""CSV and its kin, as people and spreadsheets save them."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, dropwhile, groupby, islice
from operator import attrgetter, itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from etl_lib.arrow import TEXT, texts, with_columns
from etl_lib.schema.kept import KEPT
from etl_lib.settings import SourceSettings
from etl_lib.sources import kept
from etl_lib.sources.listed import CELLS, Entry, collect, malformed, with_origins
from etl_lib.sources.locating.names import AUDIO_EXTENSION
from etl_lib.sources.tabular import headers
from etl_lib.sources.tabular.csv_rows import HEAD_LINES, Header, parse_row, possible_headers
from etl_lib.sources.tabular.lines import Line, blocks, split_lines
from etl_lib.sources.tree import Tree

_DELIMITERS = "\t,;|"
_MAX_CELL_LINES = 50
_MAX_REGULAR_COLUMNS = 200
_NAMES_AUDIO = re.compile(rf"{AUDIO_EXTENSION}\b")


def find_header(first: Sequence[str], settings: SourceSettings) -> Header:
    """Choose the first line that is a header or, if none is, the one with the most known names."""
    for _, of_one_line in groupby(possible_headers(first, _DELIMITERS), attrgetter("place")):
        if found := [header for header in of_one_line if headers.is_header(header.names[:1000], settings)]:
            return max(found, key=lambda header: len(header.names))

    def likeness(header: Header) -> tuple[int, int]:
        return len(headers.match(header.names[:1000], settings)), len(header.names)

    return max(possible_headers(first, _DELIMITERS), key=likeness, default=Header(0, ",", []))


def read_delimited(tree: Tree, path: str, quoted: bool, made_up: headers.Head | None) -> Iterator[pa.Table]:
    """Return a table's pieces, by its own header or one that is `made_up` for it."""
    remaining = dropwhile(lambda block: not block[1].strip(), blocks(tree, path))
    number, text = next(remaining, (1, ""))
    first = text.split("\n")
    filled = list(islice((place for place, line in enumerate(first) if line.strip()), HEAD_LINES))
    if not filled:
        return iter(())
    if made_up and made_up.delimiter:
        names, delimiter, number = made_up.names, made_up.delimiter, number - 1
    else:
        choice, delimiter, names = find_header([first[place] for place in filled], tree.settings)
        quoted = quoted or delimiter != "\t" or '"' in first[filled[choice]]  # a spreadsheet has saved it again
        number, first = number + filled[choice], first[filled[choice] + 1 :]
    places = headers.require(names, tree.settings, f"{tree.store.uri(path)} line {max(number, 1)}")
    places |= kept.choose(tree, path, names, set(places.values()))
    body = chain([(number + 1, "\n".join(first))], remaining)
    least = _least(places) if tree.settings.needs_text else places["audio"] + 1
    pieces = (with_origins(path, piece) for piece in _pieces(body, names, places, delimiter, quoted, least))
    return pieces if delimiter == "," else map(_with_decimal_points, pieces)


def _pieces(
    body: Iterator[Line], names: list[str], places: dict[str, int], delimiter: str, quoted: bool, least: int
) -> Iterator[pa.Table]:
    for block in body:
        if (piece := _regular(block, names, places, delimiter, quoted)) is not None:
            yield piece
            continue
        rest = split_lines(chain([block], body))
        unquoted = ((number, line.split(delimiter)) for number, line in rest)
        rows = _rows(rest, delimiter, _least(places)) if quoted else unquoted
        yield from collect(_entries(rows, names, places, delimiter, least))


def _with_decimal_points(piece: pa.Table) -> pa.Table:
    times = {"start", "end", "duration"}.intersection(piece.column_names)
    return with_columns(piece, **{name: pc.replace_substring(piece[name], ",", ".") for name in times})


def _regular(block: Line, names: list[str], places: dict[str, int], delimiter: str, quoted: bool) -> pa.Table | None:
    """Parse a block with Arrow, if its every line is one well-formed row. Return None for any other block."""
    mark = f"\\x{ord(delimiter):02x}"
    cell = f'(?: *(?:[^" {mark}][^{mark}]*)?|"(?:[^"]|"")*")' if quoted else f"[^{mark}]*"
    rows = pc.split_pattern(texts([block[1]]), "\n").flatten()
    if len(names) > _MAX_REGULAR_COLUMNS or not names[-1] or not block[1]:
        return None
    if not pc.all(pc.match_substring_regex(rows, f"^{cell}(?:{mark}{cell}){{{len(names) - 1}}}$")).as_py():
        return None
    content, columns = block[1].encode(), [str(place) for place in range(len(names))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=columns),
        pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char='"' if quoted else False),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, TEXT)),
    )
    cells = {name: pc.utf8_trim_whitespace(table[place]) for name, place in places.items()}
    if pc.any(pc.is_in(cells["audio"], texts(["", names[places["audio"]]]))).as_py():
        return None
    return pa.table(cells | {"line": pa.array(np.arange(len(table)) + block[0])})


def _entries(
    rows: Iterable[tuple[int, list[str]]], names: list[str], places: dict[str, int], delimiter: str, least: int
) -> Iterator[Entry]:
    width = max(place for place, name in enumerate(names) if name) + 1
    pick: Callable[[list], tuple] = itemgetter(-1, *(places.get(cell, -2) for cell in CELLS), -3)
    others = {key: place for key, place in places.items() if key.startswith(KEPT)}
    audio, audio_name = places["audio"], names[places["audio"]]
    for number, raw in rows:
        cells: list = [cell.strip() for cell in raw]
        if not any(cells):
            continue
        if len(cells) != width:
            if len(cells) < least or any(cells[width:]):
                detail = f"It has {len(cells)} cells, and the header {width}. Put quotes around a cell that holds"
                yield malformed(number, f"{detail} {delimiter!r}, or correct the row.")
                continue
            cells += [""] * (width - len(cells))
        if cells[audio] == audio_name and cells[:width] == names[:width]:  # the header again, in joined files
            continue
        cells += ({key: cells[place] for key, place in others.items()}, "", number)
        yield Entry._make(pick(cells))


def _least(places: dict[str, int]) -> int:
    """Return the fewest cells that hold a row's audio and text."""
    return max(places["audio"], places.get("text", 0)) + 1


def _rows(remaining: Iterator[Line], delimiter: str, least: int) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's cells. A quote that does not follow the rules of CSV is an ordinary character."""
    ahead: deque[Line] = deque()
    for first in remaining:
        if '"' not in first[1]:
            yield first[0], first[1].split(delimiter)
            continue
        ahead.append(first)
        while ahead:
            number, line = ahead.popleft()
            cells = parse_row(line, delimiter) or _continued(line, ahead, remaining, delimiter, least)
            yield number, cells or line.split(delimiter)


def _continued(
    line: str, ahead: deque[Line], remaining: Iterator[Line], delimiter: str, least: int
) -> list[str] | None:
    """Return the cells of a row whose quoted cell runs over several lines. A stray quote never swallows another row."""
    ahead.extend(islice(remaining, max(0, _MAX_CELL_LINES - len(ahead))))
    taken = [line]
    for _, following in ahead:
        if _NAMES_AUDIO.search(following.partition('"')[0]):
            return None
        taken.append(following)
        if '"' in following and (cells := parse_row("\n".join(taken), delimiter)):
            if _are_rows(taken, cells, delimiter, least):
                return None
            for _ in taken[1:]:
                ahead.popleft()
            return cells
    return None


def _are_rows(taken: list[str], cells: list[str], delimiter: str, least: int) -> bool:
    """Tell whether lines that parse as one row are more likely several, between two stray quotes."""
    if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
        return True
    if naming_audio := sum(bool(_NAMES_AUDIO.search(line)) for line in taken):
        return naming_audio > 1
    return sum(line.count(delimiter) + 1 >= least for line in taken) > 1
