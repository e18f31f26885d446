"""What every reader of a timed transcript gives, and what they share: joining words, and removing notes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from types import MappingProxyType
from typing import NamedTuple

import regex

from etl_lib.text.languages import UNSPACED

PAUSE_SECONDS = 0.5  # between words, this ends an utterance
LONGEST_SECONDS = 30  # words that run on for longer are divided at a shorter pause
NOTES, SONGS = "notes on sounds", "lines of song"  # kinds of what is removed

_NOTE = regex.compile(
    r"[(（](?![\d\s.,%+−-]+[)）])[^()（）]*[)）]|\[[^\[\]]*\]|[【［][^【】［］]*[】］]|(?<!\S)\*[^*\n]+\*(?!\S)"
)
_SONG = regex.compile(r"[♪♫♬¶]+(?:[^♪♫♬¶]*[♪♫♬¶]+|[^\n]*)|(?m:^# (?:[^#]*#$|[^\n]*))")
# What aligners write for silence, in a list of words.
_SILENCE = regex.compile(r"(?i)!sil|sp|<(sil\w*|eps|p:?|/?s|blank|b)>|\{(sl|sp)\}|[^\p{L}\p{N}\p{Sc}%°&]*")
_SILENCE_OR_WORD = {"sil", "SIL", "pau", "PAU"}  # Turkish and Portuguese have these words
_WORD_START = regex.compile(rf" |{UNSPACED}")
_SPACE_INSIDE = regex.compile(rf"(?<={UNSPACED}) | (?={UNSPACED})")


class Unreadable(Exception):
    """The file is not what its name says. The message is the cause."""


class Cue(NamedTuple):
    """A cue is a word or an utterance, with its times in seconds."""

    start: float
    end: float  # -1 is the recording's end
    text: str
    speaker: str = ""
    channel: int | None = None
    fields: Mapping[str, str] = MappingProxyType({})  # they become columns


@dataclass
class Transcript:
    cues: list[Cue]
    language: str = ""
    removed: Counter[str] = field(default_factory=Counter)  # what was no speech, by its kind
    unread_tiers: Sequence[str] = ()
    # The names that it gives its recordings, each with the time in that recording at which the transcript begins.
    recordings: Mapping[str, float] = field(default_factory=dict)


def without_notes(text: str, removed: Counter[str]) -> str:
    """Remove the notes on sounds, such as (sighs), and the lines of song, and count them."""
    for kind, pattern in ((NOTES, _NOTE), (SONGS, _SONG)):
        text, count = pattern.subn(
            lambda match: " " * (not regex.match(UNSPACED, match.string[match.end() :][:1])), text
        )
        removed[kind] += count
    return text


def without_silences(cues: Sequence[Cue]) -> list[Cue]:
    """Leave out the labels of silence. A word is one only if it stands first or last, or no pause is left blank."""
    labelled = [cue for cue in cues if cue.text.strip()]
    silences = _SILENCE_OR_WORD
    if any(_pause(*pair) >= PAUSE_SECONDS for pair in pairwise(labelled)):
        silences = silences & {labelled[0].text, labelled[-1].text}
    return [cue for cue in labelled if cue.text not in silences and not _SILENCE.fullmatch(cue.text.strip())]


def are_words(cues: Sequence[Cue]) -> bool:
    """Tell whether nearly all cues are one short word, and most follow another at once."""
    words = sum(" " not in cue.text.strip() and cue.end - cue.start < 1 for cue in cues)
    runs = sum(abs(_pause(*pair)) < 0.1 for pair in pairwise(cues))
    return words >= 0.9 * len(cues) and 2 * runs >= len(cues) > 2


def whole_words(pieces: list[Cue]) -> list[Cue]:
    """Add each piece that starts with no space to the word before it, but for a letter of a script without spaces."""
    starts = [_WORD_START.match(piece.text) for piece in pieces]
    if not any(starts):
        return pieces
    words: list[Cue] = []
    for piece, start in zip(pieces, starts, strict=True):
        if start or not words:
            words.append(piece)
        else:  # punctuation may be given all of a pause
            end = piece.end if any(map(str.isalnum, piece.text)) else words[-1].end
            words[-1] = words[-1]._replace(end=end, text=words[-1].text + piece.text)
    return words


def joined(words: Iterable[Cue]) -> list[Cue]:
    """Join each channel's words into utterances, at pauses and changes of speaker."""
    channels = defaultdict[int | None, list[list[Cue]]](list)
    for word in sorted((word for word in words if word.text.strip()), key=lambda word: word.start):
        runs = channels[word.channel]
        if not runs or word.speaker != runs[-1][-1].speaker or _pause(runs[-1][-1], word) >= PAUSE_SECONDS:
            runs.append([])
        runs[-1].append(word)
    return [_utterance(short) for runs in channels.values() for run in runs for short in _divided(run)]


def _pause(before: Cue, after: Cue) -> float:
    return round(after.start - before.end, 3)


def _divided(words: list[Cue]) -> Iterator[list[Cue]]:
    if len(words) < 2 or words[-1].end - words[0].start <= LONGEST_SECONDS:
        yield words
        return
    middle = range(max(1, len(words) // 4), len(words) - len(words) // 4)
    place = max(middle, key=lambda place: (_pause(words[place - 1], words[place]), -abs(2 * place - len(words))))
    yield from _divided(words[:place])
    yield from _divided(words[place:])


def _utterance(words: Sequence[Cue]) -> Cue:
    text = _SPACE_INSIDE.sub("", " ".join(word.text.strip() for word in words))
    fields = summary(word.fields for word in words)
    return words[0]._replace(end=max(word.end for word in words), text=text, fields=fields)


def summary(words: Iterable[Mapping[str, str | float]]) -> dict[str, str]:
    """Return the mean of each of the words' fields, which are numbers, and their least confidence."""
    values = defaultdict[str, list[float]](list)
    for fields in words:
        for name, value in fields.items():
            values[name].append(float(value))
    means = {name: f"{fmean(numbers):.4g}" for name, numbers in values.items()}
    return means | ({"least_confidence": f"{min(values['confidence']):.4g}"} if "confidence" in values else {})
