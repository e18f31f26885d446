"""LJSpeech: `id|raw|normalised`, `id|text` or either order of text and speaker, with no header and bare quotes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from etl_lib.errors import DataError, UsageError
from etl_lib.sources.listed import Entry, Listed, from_list, malformed
from etl_lib.sources.locating.names import AUDIO_EXTENSION
from etl_lib.sources.tabular.delimited import find_header
from etl_lib.sources.tabular.headerless import are_alike, audio_place, is_phonetic
from etl_lib.sources.tabular.headers import NO_COLUMN, is_header
from etl_lib.sources.tabular.lines import files_that_fit, head, lines
from etl_lib.sources.tabular.tables import lists_by_content
from etl_lib.sources.tree import Tree

SIGN = "metadata.csv, or any file, with lines of id|text or path|text, and no header"
USUAL = r"\.cleaned$|(^|/)metadata_mls\.json$"  # VITS's phonemes, and M-AILABS's copy of each list
_EXTENSION = re.compile(f"{AUDIO_EXTENSION}$")
_M_AILABS = re.compile(
    r"(?:/(?P<locale>[a-z]{2}_[A-Z]{2}))?/by_book/(?:(?:fe)?male/(?P<speaker>[^/]+)|mix)/(?P<book>[^/]+)/"
)
_SAMPLE = 200  # lines that show what a third cell means

Places = tuple[int, int | None]  # of the text and of the speaker, among a line's cells


def find(tree: Tree) -> list[str]:
    pattern = r"(?i)\.(csv|txt)$" if tree.list_file or tree.settings.lists else r"(?i)(^|/)metadata\.(csv|txt)$"
    return files_that_fit(tree, tree.lists(pattern), lambda path: _fits(tree, path))


def guess(tree: Tree) -> list[str]:
    found = lists_by_content(tree)

    def is_a_file_list(path: str) -> bool:
        """Tell whether the lines are short and start with audio.

        Longer lines are for the layout `table`, which shows the cells and asks for their numbers.
        """
        rows = [[cell.strip(' "') for cell in line.split("|")] for line in head(tree, path)]
        is_short = 2 * sum(any(row[3:]) for row in rows) < len(rows) or bool(tree.settings.text_column)
        return is_short and audio_place(tree, [row[:1] for row in rows]) == 0

    return found if all(_fits(tree, path) and is_a_file_list(path) for path in found) else []


def _fits(tree: Tree, path: str) -> bool:
    first, settings = head(tree, path), tree.settings
    if ((settings.audio_column or "").isdecimal() and settings.audio_column != "1") or any(
        str(column).isdecimal()
        for column in (settings.start_column, settings.id_column, settings.split_column, settings.channel_column)
    ):
        return False  # it is for the layout `table`, which takes every column by number
    rows = sum(bool(re.match(r"[^|\t{]+\|", line)) for line in first)
    return rows > 0 and 2 * rows >= len(first) and not is_header(find_header(first, settings).names, settings)


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    books = {path: book for path in found if (book := _M_AILABS.search(tree.store.uri(path)))}
    readings = Counter(book["book"] for book in books.values())
    for path in found:
        entries = _entries(tree, path)
        if book := books.get(path):
            entries = _of_a_book(tree, entries, book, is_read_twice=readings[book["book"]] > 1)
        yield Listed(from_list(path, entries), path, ("wavs/", "wav/", ""), is_a_locale=bool(book))


def _of_a_book(tree: Tree, entries: Iterator[Entry], book: re.Match[str], is_read_twice: bool) -> Iterator[Entry]:
    """Give M-AILABS's entries the speaker and language of their folders. Two readings of a book share their ids."""
    speaker, language = book["speaker"] or "", (book["locale"] or "")[:2]
    for entry in entries:
        name = f"{speaker}-{entry.id}" if speaker and entry.id and is_read_twice else entry.id
        name = "" if tree.settings.id_column == NO_COLUMN else name
        yield entry._replace(id=name, speaker=entry.speaker or speaker, language=language)


def _entries(tree: Tree, path: str) -> Iterator[Entry]:
    remaining = _rows(tree, path)
    first = list(islice(remaining, _SAMPLE))
    chosen = _chosen_places(tree) or _guessed_places(tree, path, [cells for _, cells in first])
    text_place, speaker_place = chosen or _usual_places(first[0][1] if first else [])
    columns = {"audio": 0, "text": text_place, "speaker": speaker_place}
    tree.account.lists[path] = {cell: f"column_{place + 1}" for cell, place in columns.items() if place is not None}
    for number, cells in chain(first, remaining):
        if len(cells) < 2 or (any(cells[3:]) and not tree.settings.text_column):
            detail = "Write id|text or id|raw text|normalised text, or give source.text_column as a number."
            yield malformed(number, f"It has {len(cells)} cells. {detail}")
            continue
        text, speaker = ("".join(cells[place : place + 1]) if place else "" for place in chosen or _usual_places(cells))
        yield Entry(number, id=_EXTENSION.sub("", cells[0]), audio=cells[0], text=text, speaker=speaker)


def _rows(tree: Tree, path: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in lines(tree, path):
        cells = [cell.strip() for cell in line.split("|")]
        if cells[0].startswith('"'):  # no id does, unless a spreadsheet has quoted every cell
            cells = [cell.removeprefix('"').removesuffix('"').replace('""', '"') for cell in cells]
        if any(cells) and cells[0] != "sep=":
            yield number, cells


def _usual_places(cells: list[str]) -> Places:
    if len(cells) < 3 or not cells[2]:
        return 1, None
    # Multi-speaker file lists for Tacotron and VITS end in a number; a normalised text is never one.
    return (1, 2) if cells[2].isdecimal() and not cells[1].isdecimal() else (2, None)


def _chosen_places(tree: Tree) -> Places | None:
    text, speaker = tree.settings.text_column, tree.settings.speaker_column
    if not text and not speaker:
        return None
    if not re.fullmatch(f"[2-9] ([2-9]|{NO_COLUMN})", f"{text} {speaker or NO_COLUMN}"):
        raise UsageError(
            "In the ljspeech layout, source.text_column and source.speaker_column are numbers, and the second needs "
            "the first: for id|text|speaker, give 2 and 3."
        )
    return int(str(text)) - 1, int(speaker) - 1 if speaker and speaker != NO_COLUMN else None


def _guessed_places(tree: Tree, path: str, rows: list[list[str]]) -> Places | None:
    """Return where the text and the speaker are, unless the third of three cells is the second's normalised form."""
    pairs = [(cells[1][:100], cells[2][:100]) for cells in rows if _usual_places(cells) == (2, None) and cells[1]]
    if are_alike(pairs):
        return None
    second, third = zip(*pairs, strict=True)
    if 2 * sum(map(is_phonetic, third, second)) >= len(pairs) and not _may_be_speakers(second):
        message = f"The third cell of {path} holds phonemes, and was not read. To read it, set source.text_column=3."
        tree.account.pass_over("phonemes", message)
        return 1, None
    if _spaced(second) >= 0.5 and _spaced(third) == 0:
        return 1, 2
    if not _are_names(third) and _may_be_speakers(second):
        return (2, 1) if len(set(second)) < len(set(third)) else None
    are_numbers = all(re.fullmatch(r"\W*\d[\d\W]*\w{0,2}", cell) for cell in second)
    if are_numbers and len(set(second)) == len(set(third)) == len(set(pairs)):
        return None  # numbers, and how they are spoken
    if not _are_names(third):
        if 2 * sum(bool(re.search(r"\d", one)) or is_phonetic(one, other) for one, other in pairs) >= len(pairs):
            return None  # numbers in words, or the spelling of the second's phonemes
    elif not _are_names(second):
        return 1, 2
    raise DataError(
        f"{tree.store.uri(path)}: in a line such as …|{second[0]}|{third[0]}, either cell may be the transcript. Set "
        "source.text_column to 2 or 3, and source.speaker_column to the other if it is a speaker."
    )


def _may_be_speakers(cells: Sequence[str]) -> bool:
    """Tell whether the cells are names that repeat, or are single words of ASCII."""
    return _are_names(cells) and (len(set(cells)) < len(cells) or all(re.fullmatch(r"[!-~]+", cell) for cell in cells))


def _are_names(cells: Sequence[str]) -> bool:
    """Tell whether nearly all are a few words with no sentence's punctuation, and are short unless they are codes."""
    names = [cell for cell in cells if len(cell.split()) <= 3 and (cell.isascii() or len(cell) <= 30)]
    return sum(not re.search(r"[!?。？！]|\w{3}\.$", cell) for cell in names) >= 0.9 * len(cells)


def _spaced(cells: Sequence[str]) -> float:
    return sum(" " in cell for cell in cells) / len(cells)
