"""What recognisers write: the JSON of Whisper, whisper.cpp, WhisperX, Amazon Transcribe and their like, and CTM."""

import json
import math
import re
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import groupby
from typing import Any

import regex

from etl_lib.settings.source import CHANNEL_NAMES
from etl_lib.sources.timed.cues import (
    NOTES,
    Cue,
    Transcript,
    Unreadable,
    are_words,
    joined,
    summary,
    without_notes,
    without_silences,
)
from etl_lib.text.languages import UNSPACED

# The start of a recogniser's file has one of these. Whisper's whole text stands first, and may fill that start.
RECOGNISERS_SIGN = (
    r'"(word_segments|jobName|systeminfo|offsets)"\s*:|"task"\s*:\s*"trans(cribe|late)"|"result"\s*:\s*\['
    r'|"segments"\s*:\s*\[\s*\{[^{}]*"(avg_logprob|words)"\s*:'
    r'|^\s*\{\s*"text"\s*:\s*"(?:[^"\\]|\\.)*+(\\?$|"\s*,\s*("language"[^,]*,\s*)?"(segments|chunks)")'
)
TIMES_SIGN = rf'"(start|start_time|timestamp|segments)"\s*:|{RECOGNISERS_SIGN}'  # a user's own script may write these

_CONFIDENCES = ("score", "probability", "confidence", "conf", "p")
_WORD_START = regex.compile(rf" |{UNSPACED}")
_NO_COLUMNS = ("id", "start", "end", "text", "speaker")

Json = dict[str, Any]


def read_json(text: str, removes_notes: bool) -> Transcript | None:
    """Return None for a document that is no recogniser's. Raises Unreadable."""
    try:
        transcript = _document(json.loads(text, strict=False))
    except json.JSONDecodeError as error:
        raise Unreadable(f"line {error.lineno} is not valid JSON") from None
    except KeyError as error:
        raise Unreadable(f"a segment or a word has no {error}") from None
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError, RecursionError):
        raise Unreadable("a segment or a word has a field of another kind than its recogniser writes") from None
    if transcript and removes_notes:  # such as [BLANK_AUDIO] or (music)
        cues = (cue._replace(text=without_notes(cue.text, transcript.removed)) for cue in transcript.cues)
        transcript.cues = [cue for cue in cues if any(map(str.isalnum, cue.text))]
    return transcript


def _document(document: Any) -> Transcript | None:
    document = {"segments": document} if isinstance(document, list) else document
    if not isinstance(document, dict):
        return None
    options = document.get("params")
    if document.get("task") == "translate" or (isinstance(options, dict) and options.get("translate") is True):
        raise Unreadable("it is a translation, and not what was said", "Run the recogniser to transcribe.")
    if isinstance(results := document.get("results"), dict) and "items" in results:
        return Transcript(joined(_amazon_words(results)), str(results.get("language_code") or ""))
    if _lists(document, "transcription", "offsets"):
        return _whisper_cpp(document)
    language = document["language"] if isinstance(document.get("language"), str) else ""
    if chunks := _lists(document, "chunks", "timestamp"):  # Hugging Face's pipeline
        cues = [_cue(chunk["timestamp"][0], chunk["timestamp"][1], chunk["text"]) for chunk in chunks]
        return Transcript(joined(cues) if are_words(cues) else cues, language)
    if (segments := _lists(document, "segments", "start")) and "text" in segments[0]:
        first_words = (word for segment in segments for word in (segment.get("words") or ())[:1])
        if "word_segments" in document or any("score" in word or "speaker" in word for word in first_words):
            return Transcript(joined(word for segment in segments for word in _aligned_words(segment)), language)
        cues = list(map(_segment, segments))
        return Transcript(joined(_aligned_words({"words": segments})) if are_words(cues) else cues, language)
    for name in ("word_segments", "words", "result", "segments"):
        if words := _lists(document, name, "word"):
            return Transcript(joined(_aligned_words({"words": words})), language)
    return Transcript([]) if document.get("segments") == [] else None


def _lists(document: Json, name: str, field: str) -> list[Json]:
    """Return the document's list of that name, if it is one of objects with that field."""
    value = document.get(name)
    return value if value and isinstance(value, list) and isinstance(value[0], dict) and field in value[0] else []


def _cue(start: Any, end: Any, text: Any, speaker: Any = None, fields: Json | None = None) -> Cue:
    """Make a cue of a document's values. A speaker that is a number or a letter is spelled as Amazon's are."""
    name = "" if speaker is None else str(speaker)
    cells = {key: value if isinstance(value, str) else json.dumps(value) for key, value in (fields or {}).items()}
    label = f"spk_{name}" if name.isdecimal() or len(name) == 1 else name
    return Cue(_number(start), -1 if end is None else _number(end), "" + text, label, fields=cells)


def _number(value: Any) -> float:
    if not abs(number := float(value)) < 1e12:
        raise ValueError(value)
    return number


def _confidence(word: Json) -> Json:
    value = next((float(word[name]) for name in _CONFIDENCES if word.get(name) is not None), math.nan)
    return {"confidence": _number(value)} if math.isfinite(value) else {}


def _segment(segment: Json) -> Cue:
    fields = {name: value for name, value in segment.items() if isinstance(value, str | int | float)}
    fields = {name: value for name, value in fields.items() if name not in _NO_COLUMNS}
    fields = summary(map(_confidence, segment.get("words") or ())) | fields
    cue = _cue(0, 0, segment["text"], segment.get("speaker"), fields)
    with suppress(TypeError, ValueError):  # times that are no numbers make only this segment a reject
        return cue._replace(start=_number(segment["start"]), end=_number(segment["end"]))
    return cue


def _aligned_words(segment: Json) -> list[Cue]:
    """Return a segment's words. WhisperX gives a number no times, so that takes all the room between its neighbours."""
    words = segment.get("words") or [{"word": segment["text"]}]
    shared = {name: _number(value) for name, value in segment.items() if name.endswith("prob") and value == value}
    runs = [list(run) for _, run in groupby(words, lambda word: word.get("start") is None)]
    speaker, cues = segment.get("speaker"), []
    for place, run in enumerate(runs):
        if run[0].get("start") is None:
            start = runs[place - 1][-1]["end"] if place else segment["start"]
            end = runs[place + 1][0]["start"] if place + 1 < len(runs) else segment["end"]
            run = [word | {"start": start, "end": end} for word in run]
        for word in run:
            speaker = word.get("speaker", speaker)
            text = word["word"] if "word" in word else word["text"]
            cues.append(_cue(word["start"], word["end"], text, speaker, shared | _confidence(word)))
    # In Chinese and Japanese its words are single characters, even those of 3.5 or iPhone.
    characters = re.findall(r" ?\S", f" {segment.get('text', '')}")
    if [cue.text for cue in cues] == list(map(str.strip, characters)):
        return _whole_words([cue._replace(text=text) for cue, text in zip(cues, characters, strict=True)])
    return cues


def _whisper_cpp(document: Json) -> Transcript:
    cues = []
    for segment in document["transcription"]:
        start, end = (_number(segment["offsets"][edge]) / 1000 for edge in ("from", "to"))
        tokens = [token for token in segment.get("tokens", ()) if not token["text"].startswith("[_")]
        speaker = None if segment.get("speaker") == "?" else segment.get("speaker")
        cues += (
            [_cue(start, end, segment["text"], speaker, summary(map(_confidence, tokens)))] if segment["text"] else []
        )
    cues = joined(_whole_words(cues)) if are_words(cues) else cues  # as --max-len 1 gives
    return Transcript(cues, str(document.get("result", {}).get("language", "")))


def _whole_words(pieces: list[Cue]) -> list[Cue]:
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


def _amazon_words(results: Json) -> list[Cue]:
    labels = results.get("speaker_labels")
    turns = labels["segments"] if isinstance(labels, dict) else ()
    speakers = {item["start_time"]: item["speaker_label"] for turn in turns for item in turn["items"]}
    channels = (results.get("channel_labels") or {}).get("channels", [])
    words: list[Cue] = []
    for channel in channels if len(channels) > 1 else [results]:
        number = int(channel["channel_label"].removeprefix("ch_")) if "channel_label" in channel else None
        for item in channel["items"]:
            best = item["alternatives"][0]
            if "start_time" in item:
                speaker = item.get("speaker_label") or speakers.get(item["start_time"])
                word = _cue(item["start_time"], item["end_time"], best["content"], speaker, _confidence(best))
                words.append(word._replace(channel=number))
            elif words:  # punctuation
                words[-1] = words[-1]._replace(text=words[-1].text + best["content"])
    return words


def read_ctm(text: str) -> dict[str, Transcript]:
    """Return each recording's transcript, from lines of `recording channel start length word`. Raises Unreadable."""
    lines = defaultdict[str, list[tuple[str, Cue]]](list)
    removed = defaultdict[str, Counter[str]](Counter)
    for number, line in enumerate(text.split("\n"), 1):
        if not (cells := line.split()) or cells[0].startswith((";;", "#")):
            continue
        try:
            _, channel, start, length, word, *rest = (cell.replace(",", ".") for cell in cells)
            confidence, _, speaker = (None if cell in ("NA", "<NA>", "-") else cell for cell in [*rest, *"---"][:3])
            fields = _confidence({"confidence": confidence})
            cue = _cue(start, _number(start) + _number(length), cells[4], speaker, fields)
        except ValueError:
            raise Unreadable(f"line {number} is not `recording channel start length word confidence`") from None
        if word[0] + word[-1] == "[]":
            removed[cells[0]][NOTES] += 1
        else:
            lines[cells[0]].append((channel, cue))
    return {
        name: Transcript(joined(without_silences(_on_channels(words))), removed=removed[name])
        for name, words in lines.items()
    }


def _on_channels(words: list[tuple[str, Cue]]) -> list[Cue]:
    """Give the words their channels, if they have several. Those are A and B, or count from 0 or 1."""
    names = {name: CHANNEL_NAMES.get(name.lower(), name) for name, _ in words}
    if len(names) > 1 and not all(name.isdecimal() and len(name) < 4 for name in names.values()):
        raise Unreadable("its channels are not numbers, or A and B")
    first = int("0" not in names.values())
    return [cue._replace(channel=int(names[name]) - first) if len(names) > 1 else cue for name, cue in words]
