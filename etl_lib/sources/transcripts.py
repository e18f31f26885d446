"""What is wrong with transcripts whatever their column is called: paths in their place, or several for one file."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from etl_lib.arrow import Column, codes, equals, texts, with_columns
from etl_lib.errors import DataError
from etl_lib.schema.rejects import Reason
from etl_lib.sources.cells import numbers, seconds
from etl_lib.sources.layouts.timed_text import entries_of
from etl_lib.sources.listed import Entry, max_transcript, reject
from etl_lib.sources.located import LocatedLists, SpooledList
from etl_lib.sources.locating.locate import choose_bases, relative, resolve
from etl_lib.sources.locating.names import AUDIO_EXTENSION
from etl_lib.sources.tabular.lines import NotText, small_text
from etl_lib.sources.timed.cues import Unreadable
from etl_lib.sources.timed.reading import refused, timed_entries
from etl_lib.sources.timed.subtitles import has_cues, read_subtitles
from etl_lib.sources.tree import Tree
from etl_lib.storage import Store
from etl_lib.storage.archives import open_folder
from etl_lib.wording import some

_SAMPLE = 20  # rows that show what a list's transcripts are
_PATH = re.compile(
    r"(\S+|.*[/\\].*)(\.(?i:txt|lab|trn|text|transcript|json|textgrid|eaf|cha|srt|vtt|xml|trs|stm|docx?|pdf|csv|tsv)"
    rf"|{AUDIO_EXTENSION})|\w+://\S+"
)
_CODE = re.compile(r"(?=.*\d)(?=.*[^\W\d_])\S{2,200}")
_PLAIN_TEXT = re.compile(r"(?i)\.(txt|lab|trn|text|transcript)$")


def read_transcript(tree: Tree, path: str) -> list[Entry]:
    """Read a file that holds one recording's text, as one entry or as one for each of its timed lines."""
    try:
        text = small_text(tree, path, 4 * max_transcript(tree.settings))
    except NotText:
        detail = (
            f"Its transcript is not {tree.settings.encoding.upper()} text. Save that as the others are or, if all "
            "share its encoding, set source.encoding to it, such as cp1252 or utf-16."
        )
        return [Entry(1, reason=Reason.MALFORMED_ROW, detail=detail)]
    if text is None:
        return [Entry(1, text=" " * (max_transcript(tree.settings) + 1))]  # refused as any transcript past the limit is
    if not has_cues(text):
        return entries_of(text)
    try:
        return timed_entries(tree, path, read_subtitles(text, tree.text.remove_tags), path)
    except Unreadable as fault:
        return [refused(fault)]


def text_base(rows: LocatedLists, spooled: SpooledList) -> str | None:
    """Return the folder that a list's transcripts start from, if they are paths of text files."""
    cells, tree = list(filter(None, rows.first_cells(spooled, "text", _SAMPLE))), rows.tree
    paths = [cell for cell in cells if len(cell) < 1024 and _PATH.fullmatch(cell)]
    column = tree.account.lists.get(spooled.path, {}).get("text", "text")
    if 2 * len(paths) <= len(cells):
        _account_for_names(rows, spooled, column)
        return None
    if not spooled.path:
        raise DataError(
            f"{tree.store.root}: its transcripts are paths such as {paths[0]:.80}. Give the folder that holds those "
            "files as the source."
        )
    if not all(map(_PLAIN_TEXT.search, paths)):
        raise DataError(
            f"{tree.store.uri(spooled.path)}: its {column:.40} holds paths such as {paths[0]:.80}, not transcripts, "
            "and only plain text files are read. Put the transcripts in the list, or name their column in "
            "source.text_column."
        )
    folders = [
        spooled.base,
        *choose_bases(
            replace(tree, settings=tree.settings.model_copy(update={"audio_root": None})),
            rows.finder,
            [replace(spooled.listed, audio_folders=("",))],
            [relative(texts(paths))],
        ),
    ]
    found = rows.finder.find([pa.table({"uri": resolve(texts(paths), folder)}) for folder in folders], guessing=True)
    return folders[int((found[1] >= 0).sum() >= (found[0] >= 0).sum())]


def _account_for_names(rows: LocatedLists, spooled: SpooledList, column: str) -> None:
    """Report a text column that only repeats file names.

    The transcript of yes.wav may well be "yes", but that of clip_7.wav is not "clip_7".
    """
    said, audio = (rows.first_cells(spooled, name, _SAMPLE) for name in ("text", "audio"))
    same = [text for text, path in zip(said, audio, strict=True) if _CODE.fullmatch(text) and text in path]
    if spooled.path and 2 * len(same) > len(said):
        rows.tree.account.pass_over(
            "names as text",
            f"The {column:.40} of {spooled.path} only repeats the names of its audio, such as {same[0]:.80}. If "
            "another column has the transcripts, name it in source.text_column.",
        )


def with_named_texts(rows: LocatedLists, base: str, piece: pa.Table) -> pa.Table:
    """Return the piece, with the content of the file that each transcript names."""
    tree, uris = rows.tree, resolve(piece["text"], base)
    [files] = rows.finder.find([pa.table({"uri": uris})])
    tree.account.is_within_tree &= bool(((files >= 0) & (files < len(tree.files))).all())

    def read(pair: tuple[str, bool]) -> Entry:
        uri, is_there = pair
        if not is_there:
            return Entry(1, reason=Reason.MISSING_TRANSCRIPT, detail=f"There is no file {uri:.500}. Restore it.")
        store, name = (
            (tree.store, uri.removeprefix(tree.prefix)) if uri.startswith(tree.prefix) else _outside(tree, uri)
        )
        first, *rest = read_transcript(replace(tree, store=store), name)
        if rest or first.start:
            return Entry(1, reason=Reason.BAD_SEGMENT, detail=f"{uri} holds times. Write a row for each segment.")
        if len(first.text) > (longest := max_transcript(tree.settings)):
            return Entry(1, reason=Reason.TEXT_TOO_LONG, detail=f"{uri} is over {longest:,} characters. Divide it.")
        return first

    paths = rows.finder.describe(uris, files)["path"].to_pylist()
    entries = list(tree.map(read, zip(paths, files >= 0, strict=True)))
    cells = {name: texts([getattr(entry, name) for entry in entries]) for name in ("text", "reason", "detail")}
    is_open = pc.equal(piece["reason"], "")
    if not tree.settings.needs_text:
        is_open = pc.and_(is_open, pc.not_equal(piece["text"], ""))
    return with_columns(piece, **{name: pc.if_else(is_open, column, piece[name]) for name, column in cells.items()})


def _outside(tree: Tree, uri: str) -> tuple[Store, str]:
    folder, _, name = uri.rpartition("/")
    return open_folder(f"{folder}/", tree.archives), name


class ConflictingTranscripts:
    """This finds whole files to which rows give different transcripts.

    At most one is right, and most likely each is for a segment.

    A row that repeats an id is left to be a duplicate, unless the list has columns that may be times.
    """

    def __init__(self, tree: Tree, pieces: Iterable[pa.Table], uses: np.ndarray) -> None:
        self._tree, found = tree, [np.zeros((0, 3), np.int64)]
        for piece in pieces if uses.max(initial=0) > 1 else ():
            files = np.array(piece["file"])
            piece = piece.filter((files >= 0) & (uses[files] > 1) & _are_whole(piece))
            piece = piece.filter(pc.and_(pc.not_equal(piece["text"], ""), pc.equal(piece["reason"], "")))
            said = _hashes(pc.replace_substring_regex(pc.utf8_lower(piece["text"]), r"[^\pL\pN]+", ""))
            named = ~equals(piece["id"], "") & (not tree.account.time_columns)
            found.append(np.column_stack([_keys(piece), np.where(named, _hashes(piece["id"]), said), said]))
        rows = np.concatenate(found)
        firsts = rows[np.unique(rows[:, :2], axis=0, return_index=True)[1]]
        keys, counts = np.unique(np.unique(firsts[:, ::2], axis=0)[:, 0], return_counts=True)
        self._keys = keys[counts > 1]

    def rejected(self, piece: pa.Table) -> pa.Table:
        if not len(self._keys):
            return piece
        columns = sorted(self._tree.account.time_columns)
        detail = (
            "Another row gives the same whole file another transcript. Keep one or, if they are its parts, name their "
            f"times{f' (perhaps {some(columns)})' if columns else ''} in source.start_column and source.end_column."
        )
        return reject(
            piece, pa.array(np.isin(_keys(piece), self._keys) & _are_whole(piece)), Reason.BAD_SEGMENT, detail
        )


def _are_whole(piece: pa.Table) -> np.ndarray:
    is_open = (seconds(piece["end"], -1) == -1) & (equals(piece["start"], "") | (numbers(piece["duration"], -1) == -1))
    return is_open & (seconds(piece["start"], 0) == 0)


def _keys(piece: pa.Table) -> np.ndarray:
    return _hashes(piece["channel"]) ^ np.array(piece["file"])


def _hashes(cells: Column) -> np.ndarray:
    positions, distinct = codes(cells)
    hashes = np.fromiter((xxhash.xxh64_intdigest(cell.encode()) for cell in distinct), np.uint64)
    return hashes.view(np.int64)[positions]
