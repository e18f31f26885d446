"""The one reader of rows: delimited text with a header or without, spreadsheets, JSON and Parquet."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import texts, with_columns
from etl_lib.errors import DataError
from etl_lib.schema.kept import KEPT
from etl_lib.schema.rejects import Reason
from etl_lib.settings import SourceSettings
from etl_lib.sources import kept
from etl_lib.sources.listed import completed, from_list, reject
from etl_lib.sources.locating.names import TIMED_EXTENSION
from etl_lib.sources.splits.split_names import MAY_NAME_A_SUBSET, OF_ALL_SPLITS, usual_subset
from etl_lib.sources.tabular import headerless, headers
from etl_lib.sources.tabular.csv_rows import cells_of
from etl_lib.sources.tabular.delimited import find_header, read_delimited
from etl_lib.sources.tabular.headers import Head
from etl_lib.sources.tabular.json_lines import is_json, json_head, read_json_table
from etl_lib.sources.tabular.lines import files_that_fit, head, is_spreadsheet
from etl_lib.sources.tabular.parquet import parquet_head, read_parquet
from etl_lib.sources.tabular.unused_columns import account_for_columns
from etl_lib.sources.timed.services import NAMES_ITS_AUDIO
from etl_lib.sources.tree import Tree
from etl_lib.text import cells

# Any file may be a list, but these are looked into first, and alone once a layout has been found.
LIST_NAME = (
    rf"(?i)(^|/)[^./]+$|{MAY_NAME_A_SUBSET}[^/]*\.(scp|spk|ctl)$"
    r"|\.(csv|[tp]sv|tab|txt|text|jsonl?|ndjson|parquet|\w*li?st|\w*ids?|stm|trn|trans\w*|data|manifest)(\.gz)?$"
    r"|\.(xlsx|ods)$"
)
_OWN_COLUMNS = {"id", "audio", "subset", "channel"}  # a manifest that this product wrote
_STRUCTURE = r"""^(\[\s*["'{].*["'}]\s*\]|\{\s*["'][^"']*["']\s*:.*\})$"""  # a list or an object, in JSON or Python
_WORDS = re.compile(r"[^\W\d_]\S* \S*[^\W\d_]|[^\W\x00-\u024f]{2}")  # two of them, or a script without spaces


def is_parquet(path: str) -> bool:
    return path.lower().endswith(".parquet")


def head_of(tree: Tree, path: str) -> Head:
    if is_parquet(path):
        return parquet_head(tree, path)
    if is_json(tree, path):
        return json_head(tree, path)
    first = head(tree, path)
    place, delimiter, names = find_header(first, tree.settings)
    if not headers.is_header(names, tree.settings) and (found := headerless.guess(tree, first)):
        return found
    rows = (cells_of(line, delimiter) for line in first[place + 1 :])
    return Head(names, [(row + [""] * len(names))[: len(names)] for row in rows if any(row)])


def prose_share(tree: Tree, path: str) -> float | None:
    """Return the share of the file's first rows that have several words, or None unless it lists audio with text."""
    if re.search(TIMED_EXTENSION, path):
        return None
    try:
        found = head_of(tree, path)
    except DataError:
        return None
    if len(found.rows) <= 1 and re.search(NAMES_ITS_AUDIO, "".join(head(tree, path))):
        return None
    places = headers.match(found.names, tree.settings)
    if "audio" not in places and headerless.audio_place(tree, found.rows) is None:
        return None
    said = [[row[places["text"]]] if "text" in places else row for row in found.rows]
    if OF_ALL_SPLITS.search(path) and all(usual_subset(row[-1]) for row in said):
        return None
    share = sum(any(map(_WORDS.search, row)) for row in said) / max(len(said), 1)
    has_letters = any(re.search(r"^[^/]*[^\W\d_]", cell) for row in said for cell in row)
    return share if share or ("text" in places and has_letters) else None


def lists_by_content(tree: Tree) -> list[str]:
    """Return the files that list audio with text, whatever they are called.

    Lists of sentences are preferred to those of single words, such as utt2spk.
    """
    shares: dict[str, float] = {}

    def fits(path: str) -> bool:
        if (share := prose_share(tree, path)) is not None:
            shares[path] = share
        return path in shares

    likely = tree.lists(LIST_NAME)
    found = sorted(
        files_that_fit(tree, likely, fits) + files_that_fit(tree, set(tree.lists("")).difference(likely), fits)
    )
    if tree.settings.lists:
        return found
    found = [path for path in found if not is_spreadsheet(path)] or found  # the others were most likely saved from it
    # A list of one short transcript is still a list, if it is named like the others or for a split.
    kinds = {_kind(path) for path in found if shares[path] > 0}
    return [path for path in found if not kinds or _kind(path) in kinds]


def _kind(path: str) -> str:
    return re.sub(rf"{MAY_NAME_A_SUBSET}|\d", "", path.rpartition("/")[2])


def read_table(tree: Tree, path: str, quoted: bool = True) -> Iterator[pa.Table]:
    """Yield a list's pieces. Unless `quoted`, a quote is an ordinary character in plain TSV."""
    found = head_of(tree, path)
    if found.notation:
        tree.account.lists[path] = {"line": found.notation}
        yield from headerless.read_lines(tree, path, found.notation)
        return
    tree = replace(tree, settings=_settled(tree, path, found))
    places = headers.match(found.names, tree.settings)
    tree.account.lists[path] = {cell: found.names[places[cell]] for cell in headers.USUAL if cell in places}
    for piece in _pieces(tree, path, found, quoted):
        yield _without_structures(piece, tree.account.lists[path].get("text", "text"))
    account_for_columns(tree, path, found, places)


def read_cells(tree: Tree, path: str, found: Head, cells: Sequence[str]) -> Iterator[pa.Table]:
    """Read only some cells of a table, which need not be a whole list of utterances."""
    places = headers.match(found.names, tree.settings)
    first = found.names[places[cells[0]]]
    chosen = {f"{cell}_column": headers.NO_COLUMN for cell in ("id", "start", "end", "speaker", "split")}
    chosen |= {f"{cell}_column": found.names[places[cell]] for cell in cells}
    settings = SourceSettings(
        encoding=tree.settings.encoding, keep_columns=(), **{"audio_column": first, "text_column": first} | chosen
    )
    return _pieces(replace(tree, settings=settings, other_columns=set()), path, found, quoted=True)


def _pieces(tree: Tree, path: str, found: Head, quoted: bool) -> Iterator[pa.Table]:
    if is_parquet(path):
        return read_parquet(tree, path)
    if is_json(tree, path):
        return from_list(path, read_json_table(tree, path))
    pieces = read_delimited(tree, path, quoted, found if found.delimiter else None)
    return map(_restored, pieces) if _OWN_COLUMNS.issubset(found.names) else pieces


def _settled(tree: Tree, path: str, found: Head) -> SourceSettings:
    """Return this list's settings, with a name for each column that is given by number or known by its content."""
    settings, names = tree.settings, found.names
    chosen = {
        key: names[int(value) - 1]
        for key, value in settings
        if key.endswith("_column") and found.delimiter and str(value).isdecimal() and 0 < int(value) <= len(names)
    }
    may_lack_text = bool(chosen) and not settings.needs_text  # the one other column may be what a number names
    places = headers.match(names, settings.model_copy(update=chosen))
    is_unknown = "audio" not in places and not settings.audio_column
    if is_unknown and (place := headerless.audio_place(tree, found.rows)) is not None:
        chosen["audio_column"] = names[place]
        if place == places.get("id"):
            chosen["id_column"] = names[place]
    if found.delimiter and "text" not in places and not settings.text_column and not may_lack_text:
        chosen["text_column"] = _only_text(tree.store.uri(path), found, chosen.get("audio_column"))
    return settings.model_copy(update=chosen)


def _only_text(uri: str, found: Head, audio: str | None) -> str:
    """Name the text column of a table with no header.

    Beside the audio there must be only a text, or a text and then its normalised form.
    """
    others = [place for place, name in enumerate(found.names) if name != audio]
    if len(others) == 1 or (
        len(others) == 2 and headerless.are_alike([[row[at] for at in others] for row in found.rows])
    ):
        return found.names[others[-1]]
    shown = ", ".join(f"{number}: {cell:.40}" for number, cell in enumerate(found.rows[-1][:12], 1))
    likely = max(others, key=lambda place: sum(bool(_WORDS.search(row[place])) for row in found.rows))
    raise DataError(
        f"{uri} has no header, and {len(found.names)} columns ({shown}). Give them by number, such as "
        f"source.text_column={likely + 1}, and likewise source.speaker_column, source.start_column and "
        "source.end_column if it has those."
    )


def _without_structures(piece: pa.Table, column: str) -> pa.Table:
    if (
        "text" not in piece.column_names
        or not pc.any(bad := pc.match_substring_regex(piece["text"], _STRUCTURE)).as_py()
    ):
        return piece
    detail = f"Its {column:.40} holds a list or an object, not a transcript. Write a row for each segment."
    piece = completed(piece, list(dict.fromkeys([*piece.column_names, "reason", "detail"])))
    return reject(piece, pc.fill_null(bad, False), Reason.MALFORMED_ROW, detail)


def _restored(piece: pa.Table) -> pa.Table:
    piece = with_columns(piece, **{name: cells.restore(piece[name]) for name in piece.column_names if name != "origin"})
    keys = kept.kept_in(piece)
    names = cells.restore(texts(key.removeprefix(KEPT) for key in keys)).to_pylist()
    return piece.rename_columns({key: KEPT + name for key, name in zip(keys, names, strict=True)})
