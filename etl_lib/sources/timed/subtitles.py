"""SubRip, WebVTT and SubStation. FFmpeg finds the cues, and this leaves only what is said in them."""

import html
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import regex

from etl_lib.sources.timed.cues import NOTES, Cue, Transcript, Unreadable, are_words, joined, without_notes
from etl_lib.sources.timed.speaker_labels import with_speakers
from etl_lib.text.languages import UNSPACED

_CLOCK = r"(?:(\d{1,3}):)?(\d{1,4}):(\d\d?)(?:(?:[.,]|:(?=\d{3}))(\d{1,9}))?"
_TIMES = re.compile(rf"{_CLOCK}\s*[-–—]+ ?>\s*{_CLOCK}(?:\s+\w+:\S+)*")
_MEANT_AS_TIMES = re.compile(r"\W{0,3}\d+[:.]\d[^>]{0,30}->|[^>]{0,30}->\s*\d+:\d\d:|\d+:\d\d:\d\d[.,]\d+\W*\d+:\d\d:")
_NOT_A_CUE = re.compile(r"NOTE(\s|$)|STYLE$|REGION$|WEBVTT")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]*)>|^\[([^\[\]\n]{1,40})\]:", re.MULTILINE)  # the second is WhisperX's
_RUBY = re.compile(r"(?i)<(r[tp])\b[^<>]*>(?:[^<]|</?[cibu]\b[^<>]*>)*(?:</\1>)?")
_MARKUP = re.compile(r"</?(?:[A-Za-z]|\d+:\d)[^<>]*>|\{(?:\\|[A-Za-z]:)[^{}]*\}")
_BREAK = re.compile(r"\\[Nn]|<br ?/?>")
_CUE_NAME = re.compile(r"(?=.*\d)[\w/.-]{1,80}")
_UNSEEN = re.compile("[\u200e\u200f\u202a-\u202e\ufeff\x1a]")  # marks of direction, and of a file's start or end
# The names of SubStation's styles for text in the picture, and for songs.
_NOT_SPOKEN = re.compile(r"(?<![A-Za-z])(?:OP|ED|(?i:signs?|titles?|songs?|lyrics?|karaoke|credits?))(?![a-z])")
_TURN, _TURN_OR_MINUS = re.compile(r"^(?:>>+|[-–—](?!\d))\s*"), re.compile(r"^(?:>>+|[-–—])\s*")
_NOTE_IN_CAPITALS = regex.compile(r"\A\p{Lu}[\p{Lu} ]{5,}+(?=\n[-\p{Lu}]|\Z)")  # DOOR CLOSES, as the BBC writes
_WORD_GOES_ON = regex.compile(rf"(?!{UNSPACED})\w")
_TOUCHING_SECONDS = 0.1


class _Caption(NamedTuple):
    """This is a cue as it is shown."""

    start: float
    end: float
    typed: str
    lines: list[str]  # without markup
    voices: list[str]


def has_cues(text: str) -> bool:
    return ">" in text and any(_TIMES.fullmatch(line.strip()) for line in text.split("\n", 100)[:100])


def read_subtitles(text: str, removes_notes: bool) -> Transcript:
    """Read a file in any of the three formats. Raises Unreadable."""
    removed, text = Counter[str](), _UNSEEN.sub("", text).replace("\xa0", " ")
    is_substation = re.search(r"(?im)^\[(Script Info|Events)\]", text) and not has_cues(text)
    cues = _substation(text, removed) if is_substation else _demuxed(_as_webvtt(text), "webvtt")
    captions = _unrolled([_caption(cue, removed) for cue in cues], removed)
    capitals_stand_out = 2 * sum(any(map(str.islower, "".join(caption.lines))) for caption in captions) > len(captions)
    said = []
    for caption in captions:
        words = "\n".join(caption.lines)
        if removes_notes:
            words, count = _NOTE_IN_CAPITALS.subn("", words) if capitals_stand_out else (words, 0)
            removed[NOTES] += count
            words = without_notes(words, removed)
        said.append((Cue(caption.start, caption.end, _without_dashes(words)), caption.voices))
    language = re.search(r"(?m)^Language: *([\w-]{2,20}) *$", text[:200])
    spoken = [cue for cue in with_speakers(said, removed) if any(map(str.isalnum, cue.text))]
    spoken = joined(spoken) if are_words(spoken) else _one_at_a_time(spoken)
    return Transcript(spoken, language[1] if language else "", removed)


def _without_dashes(text: str) -> str:
    """Remove the marks of a new turn. Before a digit a dash is a minus sign, unless one touches a word too."""
    lines = [line.strip() for line in text.split("\n")]
    turn = _TURN_OR_MINUS if any(re.match(r"[-–—][^\d\s]", line) for line in lines) else _TURN
    return "\n".join(filter(None, (" ".join(turn.sub("", line).split()) for line in lines)))


def _as_webvtt(text: str) -> str:
    """Lay SubRip or WebVTT out as FFmpeg needs it: it stops at a stray blank line, and misreads unpadded times."""
    lines = [line.strip() for line in text.split("\n")]
    is_webvtt, is_numbered, is_in_cue = text.lstrip().startswith("WEBVTT"), None, False
    tidy, last = ["WEBVTT"], None  # `last` is the place of the last line that is not blank
    for place, line in enumerate(lines):
        if times := _TIMES.fullmatch(line):
            has_number = last is not None and (
                lines[last].isdecimal() or (is_webvtt and _CUE_NAME.fullmatch(lines[last]))
            )
            is_numbered = bool(has_number) if is_numbered is None else is_numbered
            has_name = (is_webvtt or has_number) and last == place - 1 and not lines[place - 2]
            if is_in_cue and ((has_number and is_numbered) or has_name) and not tidy[-1].startswith("\n"):
                tidy.pop()
            start, end = _milliseconds(*times.groups()[:4]), _milliseconds(*times.groups()[4:])
            tidy.append(f"\n{_clock(start)} --> {_clock(max(start, end))}")  # FFmpeg would guess a better end
            is_in_cue = True
        elif _MEANT_AS_TIMES.match(line):
            raise Unreadable(f"the times in line {place + 1} are not such as 00:01:02,500 --> 00:01:04,000")
        elif is_webvtt and _NOT_A_CUE.match(line) and not lines[place - 1]:
            is_in_cue = False
        elif line and is_in_cue:
            tidy.append(line)
        last = place if line else last
    if is_numbered and last and lines[last].isdecimal() and not lines[last - 1] and "-->" not in "".join(tidy[-2:]):
        tidy.pop()  # the number of a cue that was never written
    if is_numbered is None and last is not None and not is_webvtt:
        raise Unreadable("it has no line of times, such as 00:01:02,500 --> 00:01:04,000")
    return "\n".join(tidy) + "\n"


def _milliseconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> int:
    return ((int(hours or 0) * 60 + int(minutes)) * 60 + int(seconds)) * 1000 + round(float(f".{fraction or 0}") * 1000)


def _clock(milliseconds: int) -> str:
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest / 1000:06.3f}"


def _demuxed(text: str, name: str) -> list[Cue]:
    import av

    options = {"format_whitelist": name, "protocol_whitelist": "none"}
    try:
        with av.open(io.BytesIO(text.encode()), "r", format=name, container_options=options) as container:
            unit = container.streams[0].time_base or 0
            times = ((packet, packet.pts, packet.duration or 0) for packet in container.demux())
            return [
                Cue(float(start * unit), float((start + length) * unit), bytes(packet).decode(errors="replace"))
                for packet, start, length in times
                if start is not None
            ]
    except av.FFmpegError as error:
        raise Unreadable(error.strerror) from None


def _substation(text: str, removed: Counter[str]) -> Iterator[Cue]:
    stated = re.search(r"(?im)^Format:.{0,40}\bEnd *,(.*\bText) *$", text)
    fields = stated[1] if stated else "Style,Name,MarginL,MarginR,MarginV,Effect,Text"
    names = ["order", "layer", *fields.lower().replace(" ", "").replace("actor", "name").split(",")]
    events, seen = _demuxed(text, "ass"), set[tuple[float, float, str]]()
    removed["cues whose times cannot be read"] += max(0, len(set(re.findall(r"(?m)^Dialogue:.*", text))) - len(events))
    for event in events:
        cells = dict(zip(names, event.text.split(",", len(names) - 1), strict=False))
        if _NOT_SPOKEN.search(cells.get("style", "")) or re.search(r"\\p[1-9]", cells.get("text", "")):
            removed["signs, songs and drawings"] += 1
            continue
        words, count = re.subn(r"\{[^{}]*\}", "", cells.get("text", ""))
        removed["tags"] += count
        if (event.start, event.end, words) in seen:
            removed["repeated lines"] += 1  # an outline or a shadow is the same words in another layer
        else:
            seen.add((event.start, event.end, words))
            yield event._replace(text=words, speaker=cells.get("name", "").strip())


def _caption(cue: Cue, removed: Counter[str]) -> _Caption:
    text = _BREAK.sub("\n", cue.text).replace("\\h", " ")
    voices = [html.unescape(tagged or bracketed).strip() for tagged, bracketed in _VOICE.findall(text)]
    text, readings = _RUBY.subn("", _VOICE.sub(" ", text).replace("</v>", ""))
    text, tags = _MARKUP.subn("", text)
    removed.update({"ruby readings": readings, "tags": tags})
    lines = [" ".join(line.split()) for line in _UNSEEN.sub("", html.unescape(text)).split("\n")]
    return _Caption(cue.start, cue.end, cue.text, list(filter(None, lines)), list(filter(None, [cue.speaker, *voices])))


def _carried(before: _Caption, after: _Caption) -> int:
    """Return how many characters at a caption's start repeat the last lines or words of the one before."""
    text, is_touching = " ".join(after.lines), after.start - before.end < _TOUCHING_SECONDS
    words = " ".join(before.lines[-1:]).split()[-30:]
    tails = [before.lines[first:] for first in range(max(0, len(before.lines) - 5), len(before.lines))]
    for tail in map(" ".join, tails + [words[first:] for first in range(1, len(words) - 2)]):
        if text.startswith(tail) and not _WORD_GOES_ON.match(text, len(tail)) and (is_touching or text != tail):
            return len(tail)
    return 0


def _unrolled(captions: list[_Caption], removed: Counter[str]) -> list[_Caption]:
    """Give each line once, if the captions roll: each then shows the last one's line again, with the new words."""
    pairs = list(pairwise(captions))
    carried = [_carried(before, after) for before, after in pairs]
    # A line that is merely said twice is no sign of it.
    rolled = [
        after for (before, after), count in zip(pairs, carried, strict=True) if count and before.typed != after.typed
    ]
    if 3 * len(rolled) < len(pairs) or sum(len(caption.lines) for caption in rolled) < 2:
        return captions
    unrolled = captions[:1]
    for (before, caption), count in zip(pairs, carried, strict=True):
        removed["repeated lines"] += count > 0
        lines = caption.lines
        if count and count < len(before.lines[-1]):  # the words slide along one line
            count, lines = 0, [" ".join(lines)[count:].strip()]
        while lines and count >= len(lines[0]):
            count, lines = count - len(lines[0]) - 1, lines[1:]
        if count > 0 or (caption.lines and not lines):  # the last line goes on, or is still shown
            *old, growing = unrolled[-1].lines or [""]
            lines = [*old, growing + "".join(lines[:1])[max(count, 0) :], *lines[1:]]
            unrolled[-1] = unrolled[-1]._replace(end=caption.end, lines=lines)
        else:
            unrolled.append(caption._replace(lines=lines))
    return unrolled


def _one_at_a_time(cues: Sequence[Cue]) -> list[Cue]:
    """End each cue where the next begins, if nearly all overlap: those stay on the screen while the next is said."""
    overlaps = [before.start < after.start < before.end for before, after in pairwise(cues)]
    if len(overlaps) < 2 or sum(overlaps) < 0.7 * len(overlaps) or any(cue.speaker for cue in cues):
        return list(cues)
    cut = (cue._replace(end=cues[place + 1].start) if overlaps[place] else cue for place, cue in enumerate(cues[:-1]))
    return [*cut, cues[-1]]
