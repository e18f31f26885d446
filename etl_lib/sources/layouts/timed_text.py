"""A transcript file that may have times: labels from Audacity or HTK, or what a recogniser prints."""

import re

from etl_lib.schema.rejects import Reason
from etl_lib.sources.listed import Entry

_CLOCK = r"(?:\d{1,3}:){1,2}\d\d(?:[.,]\d+)?"
_DECIMAL = r"\d+[.,]\d+"
_TIME = rf"{_CLOCK}|{_DECIMAL}s?"
_EXACT = r"(?:\d{1,3}:){0,2}\d+\.\d+"
_TIMED = (
    re.compile(rf"[\[(] *({_TIME}) *(?:-+>?|–|,|to) *({_TIME}) *[\])]:?(.*)"),  # as Whisper prints
    re.compile(rf"({_TIME}) *-+> *({_TIME}):?(\s.*|)"),
    re.compile(rf"({_EXACT}) *[-–] *({_EXACT}):(\s.*|)"),
    re.compile(rf"({_EXACT}) *[,;|] *({_EXACT}) *[,;|](?! *\d+\.\d)(.*)"),
    re.compile(r"(\d+(?:[.,]\d+)?)\t(\d+[.,]\d+)(\t.*|)"),  # Audacity
    re.compile(rf"(\d+\.\d{{3,}}|{_CLOCK}[.,]\d+) +(\d+\.\d{{3,}}|{_CLOCK}[.,]\d+)( .*|)"),
)
_SPACED = re.compile(
    rf"({_TIME}|0)(?:\s+| *[-–] *)({_TIME})(\s.*|)"
)  # alone, such a line may be speech: "1.5 2.5 percent"
# Times in an unknown unit, or with no end: HTK's and TIMIT's labels, CTM, a TextGrid, "[00:12] words".
_OTHERWISE_TIMED = re.compile(
    rf"\d+\s+\d{{3,}}\s+[^\d\s]|[\[(]({_CLOCK}|{_DECIMAL})[\])]|\d+:\d\d:\d\d\b|{_DECIMAL}\s+\d+\s+[^\d\s]|{_CLOCK}$"
    r'|"?\d[\d.,E+-]*"?\t"?\d'
    rf"|(\S+\s+){{1,3}}\d+\.\d+\s+\d+\.\d+(\s|$)|(xmin|xmax|text|intervals)\b.*[=:]"
)
# A time among the words: Whisper's <|1.50|>, or a meeting's "Ann (00:12):".
_STAMP = re.compile(rf"<\|?{_EXACT}\|?>|[\[(]({_CLOCK}|{_EXACT} *- *{_EXACT})[\])]:|\[{_CLOCK}\]|#{_CLOCK}-\d#")
_TIMIT = re.compile(r"0 \d{4,} (?=[^\W\d])")  # its transcripts start with their first and last sample
_MAY_BE_TIMED = re.compile(r"\d(?:[:.,]|\s+)\d")
_UNKNOWN = (
    "Its transcript has times that cannot be read as segments. Remove them, or give start, end and text in seconds."
)


def entries_of(text: str) -> list[Entry]:
    """Return an entry for each timed line, or one for all of the text. Times never become words."""
    if not _MAY_BE_TIMED.search(text):
        return [Entry(1, text=" ".join(text.split()))]
    # Audacity puts a label's frequencies on a line of their own, after a backslash.
    lines = [(at, line.strip()) for at, line in enumerate(text.split("\n"), 1) if line.strip() and line[0] != "\\"]
    patterns = (*_TIMED, _SPACED) if len(lines) > 1 else _TIMED
    matches = [next(filter(None, (pattern.fullmatch(line) for pattern in patterns)), None) for _, line in lines]
    if all(match and "\t" not in match[3].strip() for match in matches):  # a fourth cell may be a speaker
        found = [_entry(at, *match.groups()) for (at, _), match in zip(lines, matches, strict=True) if match]
        return [entry for entry in found if entry.text] or [Entry(1)]
    timed = sum(bool(match or _OTHERWISE_TIMED.match(line)) for match, (_, line) in zip(matches, lines, strict=True))
    is_timit = _TIMIT.match(whole := " ".join(text.split()))
    is_timed = timed > 1 or (not is_timit and not lines[0][1][0].isalnum()) or any(matches)
    if (is_timed and 3 * timed >= len(lines)) or _STAMP.search(text):
        return [Entry(1, reason=Reason.BAD_SEGMENT, detail=_UNKNOWN)]
    return [Entry(1, text=whole[is_timit.end() :] if is_timit else whole)]


def _entry(line: int, start: str, end: str, text: str) -> Entry:
    start, end = (time.removesuffix("s").replace(",", ".") for time in (start, end))
    return Entry(line, text=" ".join(text.split()), start=start, end=end)
