"""Choosing one of a recording's transcripts. Whisper writes five, and a video may have subtitles in many languages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from etl_lib.errors import DataError
from etl_lib.sources.listed import Entry, max_transcript
from etl_lib.sources.timed.cues import Transcript, Unreadable
from etl_lib.sources.timed.pairing import TimedFile
from etl_lib.sources.timed.reading import kind_of, read_timed, read_words, refused, timed_entries
from etl_lib.sources.transcripts import read_transcript
from etl_lib.sources.tree import Tree
from etl_lib.text.languages import code_of
from etl_lib.wording import some

_PREFERRED = ("eaf", "json", "vtt", "srt", "ass", "ssa", "textgrid", "ctm")
_OF_ALIGNERS = ("textgrid", "ctm")  # beside a plain transcript, these were most likely made from it
_MOST_COMPARED = 8
_TO_CHOOSE = "To choose, set source.lists, such as '*.{}'."


def chosen_entries(
    tree: Tree, audio: str, plain: str | None, files: Sequence[TimedFile]
) -> tuple[str, list[Entry]] | None:
    """Return the file that serves a recording and its entries, or None if no file is a transcript.

    A timed file serves unless the plain one has other words, and so may have been corrected.
    """
    files = sorted(
        _in_one_language(tree, files), key=lambda file: (_PREFERRED.index(kind_of(file.path)), len(file.path))
    )
    whole = read_transcript(tree, plain) if plain else []
    longest = max_transcript(tree.settings)
    is_sound = len(whole) == 1 and 0 < len(whole[0].text) <= longest and not whole[0].start and not whole[0].reason
    if plain and is_sound and kind_of(files[0].path) in _OF_ALIGNERS:
        _pass_over(tree, files[0].path, plain, "aligned")
        return plain, whole
    found = list(_transcripts(tree, files[:_MOST_COMPARED]))
    sound = [(path, read) for path, read in found if isinstance(read, Transcript)]
    sound.sort(key=lambda pair: not pair[1].cues)  # an empty file comes last
    faults = [(path, read) for path, read in found if isinstance(read, Unreadable)]
    if plain and (not sound or (is_sound and not _says(sound[0][1], whole[0].text))):
        for path, _ in found[:1]:
            _pass_over(tree, path, plain, "other words")
        return plain, whole
    if not sound:
        return (faults[0][0], [refused(faults[0][1])]) if faults else None
    (path, transcript), *others = sound
    for other in [
        *(name for name, _ in faults),
        *(name for name, read in others if _letters_of(read) != _letters_of(transcript)),
    ]:
        _pass_over(tree, other, path, "other words")
    return path, timed_entries(tree, path, transcript, audio)


def _in_one_language(tree: Tree, files: Sequence[TimedFile]) -> Sequence[TimedFile]:
    languages = sorted({code_of(file.language) for file in files})
    if len(languages) == 1:
        return files
    language = code_of(tree.text.language or "")
    if language not in languages and (language := "") not in languages:
        example = next(file.path for file in files if code_of(file.language) == languages[0])
        raise DataError(
            f"{tree.store.uri(example)}: its recording has transcripts in several languages ({some(languages, 10)}). "
            f"Name the one that is spoken in text.language, or its files in source.lists, such as "
            f"'*.{'.'.join(example.split('.')[-2:])}'.",
            summary="A recording has transcripts in several languages. Choose one with text.language or source.lists.",
        )
    chosen = [file for file in files if code_of(file.language) == language]
    _pass_over(
        tree, next(file.path for file in files if file not in chosen), chosen[0].path, "languages", bool(language)
    )
    return chosen


def _transcripts(tree: Tree, files: Sequence[TimedFile]) -> Iterator[tuple[str, Transcript | Unreadable]]:
    for path, language, transcript in files:
        try:
            if not transcript and kind_of(path) == "ctm":
                transcript = next(iter(read_words(tree, path).values()), Transcript([]))
            if transcript := transcript or read_timed(tree, path):
                yield path, replace(transcript, language=language or transcript.language)
        except Unreadable as fault:
            yield path, fault


def _says(transcript: Transcript, text: str) -> bool:
    """Tell whether a transcript has the words of a plain text, less any that were removed from it."""
    own, plain = _letters_of(transcript), _letters(text)
    rest = iter(plain)
    return own == plain or (transcript.removed.total() > 0 and all(letter in rest for letter in own))


def _letters(text: str) -> str:
    return re.sub(r"\[[^\[\]]*\]|\([^()]*\)|[\W_]", "", text.casefold())


def _letters_of(transcript: Transcript) -> str:
    return _letters(" ".join(cue.text for cue in transcript.cues))


def _pass_over(tree: Tree, unread: str, read: str, topic: str, usual: bool = False) -> None:
    why = " It has other words, or cannot be read." if topic == "other words" else ""
    ending = ".".join(unread.rpartition("/")[2].split(".")[1:][-2:])
    message = f"Files such as {unread} were not read, since {read} was.{why} {_TO_CHOOSE.format(ending)}"
    tree.account.pass_over(f"transcripts {topic}", message, usual)
