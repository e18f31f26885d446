"""What recognisers write: the JSON of Whisper, whisper.cpp, WhisperX and their like, and CTM."""

import json
import re
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import groupby
from typing import Any

from etl_lib.settings.source import CHANNEL_NAMES
from etl_lib.sources.timed.cues import (
    NOTES,
    Cue,
    Transcript,
    Unreadable,
    are_words,
    joined,
    summary,
    whole_words,
    without_notes,
    without_silences,
)
from etl_lib.sources.timed.json_values import Json, as_number, confidence_of, make_cue, objects_in
from etl_lib.sources.timed.services import SERVICES_SIGN, read_services

# The start of a recogniser's file has one of these. Whisper's whole text stands first, and may fill that start.
RECOGNISERS_SIGN = (
    r'"(word_segments|systeminfo|offsets)"\s*:|"task"\s*:\s*"trans(cribe|late)"|"result"\s*:\s*\['
    r'|"segments"\s*:\s*\[\s*\{[^{}]*"(avg_logprob|words)"\s*:'
    r'|^\s*\{\s*"text"\s*:\s*"(?:[^"\\]|\\.)*+(\\?$|"\s*,\s*("language"[^,]*,\s*)?"(segments|chunks)")'
    f"|{SERVICES_SIGN}"
)
TIMES_SIGN = rf'"(start|start_time|timestamp|segments)"\s*:|{RECOGNISERS_SIGN}'  # a user's own script may write these

_NO_COLUMNS = ("id", "start", "end", "text", "speaker")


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
    if transcript := read_services(document):
        return transcript
    if objects_in(document, "transcription", "offsets"):
        return _whisper_cpp(document)
    language = document["language"] if isinstance(document.get("language"), str) else ""
    if chunks := objects_in(document, "chunks", "timestamp"):  # Hugging Face's pipeline
        cues = [make_cue(chunk["timestamp"][0], chunk["timestamp"][1], chunk["text"]) for chunk in chunks]
        return Transcript(joined(cues) if are_words(cues) else cues, language)
    if (segments := objects_in(document, "segments", "start")) and "text" in segments[0]:
        first_words = (word for segment in segments for word in (segment.get("words") or ())[:1])
        if "word_segments" in document or any("score" in word or "speaker" in word for word in first_words):
            return Transcript(joined(word for segment in segments for word in _aligned_words(segment)), language)
        cues = list(map(_segment, segments))
        return Transcript(joined(_aligned_words({"words": segments})) if are_words(cues) else cues, language)
    for name in ("word_segments", "words", "result", "segments"):
        if words := objects_in(document, name, "word"):
            return Transcript(joined(_aligned_words({"words": words})), language)
    return Transcript([]) if document.get("segments") == [] else None


def _segment(segment: Json) -> Cue:
    fields = {name: value for name, value in segment.items() if isinstance(value, str | int | float)}
    fields = {name: value for name, value in fields.items() if name not in _NO_COLUMNS}
    fields = summary(map(confidence_of, segment.get("words") or ())) | fields
    cue = make_cue(0, 0, segment["text"], segment.get("speaker"), fields)
    with suppress(TypeError, ValueError):  # times that are no numbers make only this segment a reject
        return cue._replace(start=as_number(segment["start"]), end=as_number(segment["end"]))
    return cue


def _aligned_words(segment: Json) -> list[Cue]:
    """Return a segment's words. WhisperX gives a number no times, so that takes all the room between its neighbours."""
    words = segment.get("words") or [{"word": segment["text"]}]
    shared = {name: as_number(value) for name, value in segment.items() if name.endswith("prob") and value == value}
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
            cues.append(make_cue(word["start"], word["end"], text, speaker, shared | confidence_of(word)))
    # In Chinese and Japanese its words are single characters, even those of 3.5 or iPhone.
    characters = re.findall(r" ?\S", f" {segment.get('text', '')}")
    if [cue.text for cue in cues] == list(map(str.strip, characters)):
        return whole_words([cue._replace(text=text) for cue, text in zip(cues, characters, strict=True)])
    return cues


def _whisper_cpp(document: Json) -> Transcript:
    cues = []
    for segment in document["transcription"]:
        start, end = (as_number(segment["offsets"][edge]) / 1000 for edge in ("from", "to"))
        tokens = [token for token in segment.get("tokens", ()) if not token["text"].startswith("[_")]
        speaker = None if segment.get("speaker") == "?" else segment.get("speaker")
        cues += (
            [make_cue(start, end, segment["text"], speaker, summary(map(confidence_of, tokens)))]
            if segment["text"]
            else []
        )
    cues = joined(whole_words(cues)) if are_words(cues) else cues  # as --max-len 1 gives
    return Transcript(cues, str(document.get("result", {}).get("language", "")))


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
            fields = confidence_of({"confidence": confidence})
            cue = make_cue(start, as_number(start) + as_number(length), cells[4], speaker, fields)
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
