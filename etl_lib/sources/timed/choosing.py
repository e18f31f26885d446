"""Choosing one of a recording's transcripts. Whisper writes five, and a video may have subtitles in many languages."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from etl_lib.errors import DataError
from etl_lib.schema.rejects import Reason
from etl_lib.sources.listed import MAX_TRANSCRIPT, Entry
from etl_lib.sources.timed.cues import Transcript, Unreadable
from etl_lib.sources.timed.pairing import TimedFile
from etl_lib.sources.timed.reading import kind_of, read_timed, read_words, refused, timed_entries
from etl_lib.sources.transcripts import read_transcript
from etl_lib.sources.tree import Tree
from etl_lib.text.languages import code_of, is_language, script_of
from etl_lib.wording import some

_PREFERRED = ("eaf", "json", "vtt", "srt", "ass", "ssa", "textgrid", "ctm")
_OF_ALIGNERS = ("textgrid", "ctm")  # beside a plain transcript, these were most likely made from it
_MOST_COMPARED = 8


def chosen_entries(
    tree: Tree, audio: str, plain: str | None, files: Sequence[TimedFile]
) -> tuple[str, list[Entry]] | None:
    """Return the file that serves a recording and its entries, or None if no file is a transcript.

    A timed file serves unless the plain one has other words, and so may have been corrected.
    """
    if not (chosen := _in_one_language(tree, files)):
        detail = (
            f"Its transcript is in {files[0].language}, and text.language is {tree.text.language}. Add one in that "
            "language or, if this one is what was said, name the transcripts in source.lists."
        )
        return None if plain else (files[0].path, [Entry(1, reason=Reason.MISSING_TRANSCRIPT, detail=detail)])
    files = sorted(chosen, key=lambda file: (_PREFERRED.index(kind_of(file.path)), len(file.path)))
    whole = read_transcript(tree, plain) if plain else []
    is_sound = (
        len(whole) == 1 and 0 < len(whole[0].text) <= MAX_TRANSCRIPT and not whole[0].start and not whole[0].reason
    )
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
    """Return the files in `text.language`, else those that state none, else all if they share the only language."""
    folders = [posixpath.basename(posixpath.dirname(file.path)) for file in files]
    if len(set(folders)) > 1 and all(map(is_language, folders)):  # en/talk.srt and de/talk.srt
        files = [file._replace(language=file.language or folder) for file, folder in zip(files, folders, strict=True)]
    wanted = tree.text.language or ""
    own = [file for file in files if wanted and code_of(file.language) == code_of(wanted)]
    own = [file for file in own if script_of(file.language) == script_of(wanted)] or own
    chosen = own or [file for file in files if not file.language]
    if not chosen and wanted and not (tree.settings.lists or tree.list_file):
        return []
    if not chosen and len(languages := sorted({code_of(file.language) for file in files})) > 1:
        other = next(file for file in files if code_of(file.language) != code_of(files[0].language))
        raise DataError(
            f"{tree.store.uri(other.path)}: its recording has transcripts in several languages "
            f"({some(languages, 10)}). Name the one that is spoken in text.language, or its files in source.lists, "
            f"such as '{_pattern(other.path, files[0].path)}'.",
            summary="A recording has transcripts in several languages. Choose one with text.language or source.lists.",
        )
    if chosen and (unread := [file for file in files if file not in chosen]):
        _pass_over(tree, unread[0].path, chosen[0].path, "languages", usual=bool(own))
    return chosen or files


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
    remedy = f"To choose, set source.lists, such as '{_pattern(unread, read)}'."
    message = f"Files such as {unread} were not read, since {read} was.{why} {remedy}"
    tree.account.pass_over(f"transcripts {topic}", message, usual)


def _pattern(path: str, other: str) -> str:
    """Return a pattern for `source.lists` that fits one of a recording's transcripts, and not the other."""
    (folder, name), (other_folder, other_name) = posixpath.split(path), posixpath.split(other)
    shared = re.sub(r"[\W_]?[^\W_]*$", "", posixpath.commonprefix([name, other_name]))
    return f"{folder}/*" if folder and folder != other_folder else f"*{name.removeprefix(shared)}"
