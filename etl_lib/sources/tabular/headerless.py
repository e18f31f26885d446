"""Lists with no header. What each cell means is told from what it holds: one of them names audio."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import texts, with_columns
from etl_lib.schema.rejects import Reason
from etl_lib.sources.listed import completed, reject, with_origins
from etl_lib.sources.locating.names import AUDIO_EXTENSION, stems
from etl_lib.sources.tabular.csv_rows import cells_of
from etl_lib.sources.tabular.headers import NO_COLUMN, Head
from etl_lib.sources.tabular.lines import blocks
from etl_lib.sources.tree import Tree

_TIMES = r"(?P<start>\d+\.\d+)[ \t]+(?P<end>\d+\.\d+)"
_REST = r"(?:[ \t]+(?P<text>.*))?"
# Ways to write an utterance on a line, as messages show them. Python and Arrow both read these expressions.
_LINES = {
    "file channel speaker start end text": (  # NIST's STM, as in TED-LIUM
        r"(?P<audio>\S+)[ \t]+(?P<channel>\S+)[ \t]+(?P<speaker>\S+)[ \t]+(?P<start>\d+\.?\d*)[ \t]+(?P<end>\d+\.?\d*)"
        rf"(?:[ \t]+<(?:[^<> ]*,[^<> ]*|[Oo]|NA)>)?{_REST}"
    ),
    "sw2001A-ms98-a-0001 start end text": rf"(?P<id>sw(?P<call>\d{{4}})(?P<channel>[AB])-\S+)[ \t]+{_TIMES}{_REST}",
    "file start end text": rf"(?P<audio>[^\s|,;]+) +{_TIMES}{_REST}",
    "id file length text": rf"(?P<id>\S+) +(?P<audio>\S+{AUDIO_EXTENSION}) +\d+\.?\d* +(?P<text>.*)",  # wav2letter
    "id file text": rf"(?P<id>[^\s|,;]+) +(?P<audio>[^\s|,;]+{AUDIO_EXTENSION}) +(?P<text>.*)",
    "file length text": r"(?P<audio>[^\s|,;]+) +\d+\.\d+ +(?P<text>.*)",
    '( name "text" )': r'\( *(?P<audio>\S+) +"(?P<text>.*)" *\)',  # Festival, as in CMU Arctic
    "text (name)": r"(?P<text>.*)\((?P<audio>[^()\s]+)\)",  # Sphinx and sclite
}
# A name, and a text that runs to the end of the line.
_PAIRS = {
    "\t": r"(?P<audio>[^\t]+)(?:\t(?P<text>.*))?",
    ",": r"(?P<audio>[^,]+),(?P<text>.*?),*",
    ";": r"(?P<audio>[^;]+);(?P<text>.*?);*",
    ":": r"(?P<audio>[^:]+)::?(?P<text>.*)",
    " ": rf"(?P<audio>\S+){_REST}",
}
_PATTERNS = _LINES | {f"name{mark}text".replace("\t", "<tab>"): pattern for mark, pattern in _PAIRS.items()}
# A path, which may hold spaces. A few lines of such a list may have been given a text.
_PATH = "path"
_PATTERNS[_PATH] = rf'(?P<audio>[^\t]+?{AUDIO_EXTENSION}"?|[^\t]+)(?: *[\t,;|](?P<text>.*?)[,;]*)?'
_FLEURS = ["sentence_id", "file_name", "raw_transcription", "transcription", "graphemes", "num_samples", "gender"]
_AS_FLEURS = re.compile(r"\d+\t\S+\.wav(\t[^\t]*){3}\t\d+\t[A-Z]+")
_AS_A_CODE = re.compile(r"[^\s]*[\d_/-][^\s]*")
_NO_ROW = r"^;?([;,]|$)|^# |^sep=.?$"  # blank, a comment, or Excel's note of the delimiter
_IPA = re.compile("[ɐ-ʯˈˌː]")
_FEW_FILES = 10_000


def names_audio(tree: Tree, cells: Sequence[str]) -> list[bool]:
    """Tell whether each cell has the extension of audio, or is the name of an audio file in the source."""
    found = [bool(re.fullmatch(rf"[^\t|]+{AUDIO_EXTENSION}", cell)) for cell in cells]
    # Sorting a million names takes a second, which a README should not cost.
    is_worth_it = tree.audio_count < _FEW_FILES or _mostly([_AS_A_CODE.fullmatch(cell) for cell in cells])
    if any(found) or not any(cells) or not is_worth_it:
        return found
    return tree.audio_names.has([re.split(r"[/\\]", cell)[-1] for cell in cells])


def audio_place(tree: Tree, rows: Sequence[Sequence[str]]) -> int | None:
    """Return the column that names audio in most rows. One of file names goes before one of ids."""
    columns = list(enumerate(zip(*rows, strict=False)))[:50]
    columns.sort(key=lambda column: not re.search(f"{AUDIO_EXTENSION}$", column[1][-1]))
    return next((place for place, cells in columns if _mostly(names_audio(tree, cells))), None)


def guess(tree: Tree, first: Sequence[str]) -> Head | None:
    """Guess the columns from a file's first lines, if they name audio. The first may be a header of unknown names."""
    lines = [line.strip(" ") for line in first if not line.startswith(";;")]
    if _mostly([_AS_FLEURS.fullmatch(line) for line in lines]):
        return Head(_FLEURS, [line.split("\t") for line in lines if _AS_FLEURS.fullmatch(line)], delimiter="\t")
    if not tree.settings.needs_text and (head := _as_paths(tree, lines)):
        return head
    numbered = any(str(value).isdecimal() for name, value in tree.settings if name.endswith("_column"))
    if not numbered and not _mostly(["\t" in line and not re.search(r"\t(\S+\t){4}", line) for line in lines]):
        for notation in _LINES:
            if head := _in_notation(tree, lines, notation):
                return head
    for delimiter in "\t|,;: ":
        rows = [cells_of(line, delimiter) for line in lines]
        width = mode(max((at for at, cell in enumerate(row, 1) if cell), default=0) for row in rows) if rows else 0
        rows = [(row + [""] * width)[:width] for row in rows]
        chosen = tree.settings.audio_column or ""
        if width < 2 or (place := audio_place(tree, [row[:1] for row in rows] if delimiter in ": " else rows)) is None:
            if not (width > 1 and chosen.isdecimal() and delimiter not in ": "):
                continue
            place = min(int(chosen), width) - 1
        elif delimiter not in ": " and _is_a_header(tree, rows, place):
            return None
        is_pair = width == 2 or (
            delimiter != "\t" and _is_prose([line.partition(delimiter)[2] for line in lines], delimiter)
        )
        if place == 0 and delimiter != "|" and (is_pair or delimiter in ": ") and not numbered:
            return _in_notation(tree, lines, f"name{delimiter}text".replace("\t", "<tab>"))
        return Head([f"column_{number}" for number in range(1, width + 1)], rows, delimiter=delimiter)
    return None


def _in_notation(tree: Tree, lines: Sequence[str], notation: str) -> Head | None:
    rows = _parsed(texts(lines), notation)
    if not _mostly(names_audio(tree, rows["audio"].to_pylist())):
        return None
    return Head(rows.column_names, [list(row.values()) for row in rows.to_pylist()], notation=notation)


def _as_paths(tree: Tree, lines: Sequence[str]) -> Head | None:
    """Return the head of a list whose lines mostly hold a path and no other cell."""
    lines = [line for line in lines if not re.search(_NO_ROW, line)]
    if not (head := _in_notation(tree, lines, _PATH)):
        return None
    are_bare = [
        not text and (line[0] == '"' or not re.search(r"[,;|]\S", audio))
        for line, (audio, text) in zip(lines, head.rows, strict=True)
    ]
    has_header = not are_bare[0] and not names_audio(tree, head.rows[0][:1])[0]
    return head if _mostly(are_bare) and not has_header else None


def _is_a_header(tree: Tree, rows: list[list[str]], place: int) -> bool:
    """Tell whether the first row is a header. A title, in one cell, is not."""
    are_names = sum(map(bool, rows[0])) > 1 and all(re.fullmatch(r"(\D\S*( \S+){0,2})?", cell) for cell in rows[0])
    return are_names and not re.search(r"\d", rows[0][place]) and not names_audio(tree, [row[place] for row in rows])[0]


def _is_prose(rests: Sequence[str], delimiter: str) -> bool:
    """Tell whether the delimiter is punctuation here: it follows a letter, and a space follows it."""
    return not _mostly(
        [re.search(rf"{re.escape(delimiter)}\S|^\S*[\d_]\S*{re.escape(delimiter)}", rest) for rest in rests]
    )


def are_alike(pairs: Sequence[Sequence[str]]) -> bool:
    """Tell whether most pairs are a text and its normalised form."""

    def is_alike(raw: str, normalised: str) -> bool:
        if is_phonetic(normalised, raw):
            return False
        raw, normalised = raw.casefold(), normalised.casefold()
        words = set(re.findall(r"\w+", raw))
        shared = words.intersection(re.findall(r"\w+", normalised))
        return 2 * len(shared) >= len(words) or SequenceMatcher(None, raw, normalised).ratio() >= 0.6

    return not pairs or _mostly([is_alike(raw[:100], other[:100]) for raw, other in pairs])


def is_phonetic(text: str, spelled: str) -> bool:
    """Tell whether the text has signs of the IPA or SAMPA that its spelled form lacks, or is a row of sounds."""
    if set(_IPA.findall(text)).difference(spelled.lower()):
        return True
    sounds = text.split()
    if 2 * sum(bool(re.search(r"@|[a-z][A-Z]", word)) and word not in spelled for word in sounds) > len(sounds):
        return True
    are_single = all(re.fullmatch(r"[{}|/]|\{?[A-Za-z@:]{1,2}\d?\}?\W?|\W", sound) for sound in sounds)
    return (
        are_single and len(sounds) > 2 * len(spelled.split()) and not (spelled.isupper() or re.search(r"\d", spelled))
    )


def _mostly(signs: Sequence[object]) -> bool:
    return bool(signs) and 2 * sum(map(bool, signs)) >= len(signs)


def _parsed(lines: pa.Array, notation: str) -> pa.Table:
    """Split the lines into cells by the notation. A line in another notation has blank cells."""
    groups = pc.extract_regex(lines, f"^(?:{_PATTERNS[notation]})$")
    table = pa.Table.from_arrays(groups.flatten(), [field.name for field in groups.type])
    table = completed(table, table.column_names)
    table = with_columns(table, **{name: pc.utf8_trim_whitespace(table[name]) for name in table.column_names})
    if "call" in table.column_names:  # Switchboard's sw2001A is a side of sw02001.sph
        table = with_columns(table, audio=pc.replace_substring_regex(table["call"], r"^(\d)", r"sw0\1")).drop_columns(
            "call"
        )
    elif "speaker" in table.column_names:  # STM counts channels from 1, and calls that of a mono file NA
        channel = pc.index_in(table["channel"], texts(["1", "A", "2", "B"]))
        table = with_columns(table, channel=pc.fill_null(texts("0011").take(channel), ""))
    elif notation in ("name,text", "name;text", _PATH):
        table = with_columns(table, **{name: _unquoted(table[name]) for name in ("audio", "text")})
    elif notation == "name<tab>text":  # a quote is part of the text, unless a spreadsheet has quoted the name too
        text = pc.if_else(pc.starts_with(table["audio"], '"'), _unquoted(table["text"]), table["text"])
        table = with_columns(table, audio=_unquoted(table["audio"]), text=text)
    return table


def _unquoted(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, r'^"([^"]|"")*"$'), pc.utf8_trim_whitespace(inner), cells)


def read_lines(tree: Tree, path: str, notation: str) -> Iterator[pa.Table]:
    """Yield the pieces of a list in the notation. Where a line is a whole file, the name that it gives is the id."""
    for number, block in blocks(tree, path):
        lines = pc.utf8_trim_whitespace(pc.split_pattern(texts([block]), "\n").flatten())
        piece = with_columns(
            _parsed(lines, notation), line=pa.array(np.arange(len(lines)) + number), reason="", detail=""
        )
        piece = piece.filter(pc.invert(pc.match_substring_regex(lines, _NO_ROW)))
        if not tree.settings.needs_text:  # its ids are those that a table would give, since it may become one
            piece = with_columns(piece, text="") if tree.settings.text_column == NO_COLUMN else piece
        elif {"start", "id"}.isdisjoint(piece.column_names):
            piece = with_columns(piece, id=stems(piece["audio"]))
        detail = f"It is not `{notation}`, as the file's other lines are. Correct or remove it."
        yield with_origins(path, reject(piece, pc.equal(piece["audio"], ""), Reason.MALFORMED_ROW, detail))
