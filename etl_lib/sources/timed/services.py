"""The JSON of the hosted recognisers. Each function returns None for a document that is not its service's."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from etl_lib.sources.timed.cues import NOTES, Cue, Transcript, Unreadable, joined, whole_words
from etl_lib.sources.timed.json_values import Json, as_number, confidence_of, make_cue, objects_in

# The start of a service's file has one of these. AssemblyAI's and Azure's name their audio, as a table's row does.
NAMES_ITS_AUDIO = r'^(?=.*"audio_url").*"(acoustic|speech)_model"|"combinedRecognizedPhrases"'
SERVICES_SIGN = (
    r'"(jobName|transaction_key|language_probability|languageProbability|monologues)"\s*:'
    r'|"(results|channels)"\s*:\s*\[\s*\{[^{}]*"alternatives"'
    f"|{NAMES_ITS_AUDIO}"
)
_TICKS = 10**7  # in a second


def read_services(document: Json) -> Transcript | None:
    readers = _amazon, _assembly_ai, _azure, _deepgram, _eleven_labs, _google, _rev
    return next(filter(None, (read(document) for read in readers)), None)


def _on_channels(cues: list[Cue]) -> list[Cue]:
    """Keep the channels only if there is more than the first, since a service calls a mix of all of them that too."""
    return cues if any(cue.channel for cue in cues) else [cue._replace(channel=None) for cue in cues]


def _with_mark(words: list[Cue], punctuation: str) -> None:
    if words:
        words[-1] = words[-1]._replace(text=words[-1].text + punctuation.strip(" ¿¡"))


def _amazon(document: Json) -> Transcript | None:
    if not (isinstance(results := document.get("results"), dict) and "items" in results):
        return None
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
                word = make_cue(item["start_time"], item["end_time"], best["content"], speaker, confidence_of(best))
                words.append(word._replace(channel=number))
            else:
                _with_mark(words, best["content"])
    return Transcript(joined(words), str(results.get("language_code") or ""))


def _assembly_ai(document: Json) -> Transcript | None:
    """Its times are in milliseconds, and its channels count from 1. Speaker 1A is the first of channel 1."""
    if not {"audio_url", "status", "words"} <= document.keys():
        return None
    if document["status"] != "completed":
        raise Unreadable("its status is not `completed`", "Run the recogniser again, and save its final result.")
    words = []
    for word in document["words"] or ():
        speaker = word.get("speaker") and re.sub(r"^\d+[A-Z]$", r"spk_\g<0>", str(word["speaker"]))
        cue = make_cue(word["start"] / 1000, word["end"] / 1000, word["text"], speaker, confidence_of(word))
        words.append(cue._replace(channel=int(word.get("channel") or 1) - 1))
    return Transcript(joined(_on_channels(words)), str(document.get("language_code") or ""))


def _azure(document: Json) -> Transcript | None:
    if "recognizedPhrases" not in document:
        return None
    cues, phrases = [], [phrase for phrase in document["recognizedPhrases"] if phrase.get("nBest")]
    for phrase in phrases:
        start, best = phrase["offsetInTicks"], phrase["nBest"][0]
        end = start + phrase["durationInTicks"]
        cue = make_cue(start / _TICKS, end / _TICKS, best["display"], phrase.get("speaker"), confidence_of(best))
        cues.append(cue._replace(channel=int(phrase.get("channel", 0))))
    return Transcript(_on_channels(cues), _sole(phrase.get("locale") for phrase in phrases))


def _deepgram(document: Json) -> Transcript | None:
    """It numbers the speakers of each channel anew."""
    results = document.get("results")
    if not (isinstance(results, dict) and (channels := objects_in(results, "channels", "alternatives"))):
        return None
    words = []
    for number, channel in enumerate(channels):
        for word in channel["alternatives"][0]["words"]:
            speaker = word.get("speaker")
            speaker = f"spk_{number}_{speaker}" if speaker is not None and len(channels) > 1 else speaker
            text = word.get("punctuated_word") or word["word"]
            words.append(
                make_cue(word["start"], word["end"], text, speaker, confidence_of(word))._replace(channel=number)
            )
    return Transcript(joined(_on_channels(words)), _sole(channel.get("detected_language") for channel in channels))


def _eleven_labs(document: Json) -> Transcript | None:
    """Its list of words has the spaces and the sounds too. A sound becomes a note, as in subtitles."""
    document, items = _camel_case(document), objects_in(document, "words", "type")
    is_silent = "languageProbability" in document and (document.get("words"), document.get("text")) == ([], "")
    if not is_silent and not (items and items[0]["type"] in ("word", "spacing", "audio_event")):
        return None
    # Where the items spell out the whole text, those with no space between them are one word, as in iPhone in Japanese.
    has_spaces = "".join(item["text"] for item in items) == document.get("text")
    words, sounds, space = [], [], " "
    for item in map(_camel_case, items):
        if item["type"] == "word":
            speaker = item.get("speakerId") and item["speakerId"].removeprefix("speaker_")
            fields = {"logprob": as_number(item["logprob"])} if item.get("logprob") is not None else {}
            words.append(make_cue(item["start"], item["end"], space + item["text"], speaker, fields))
        elif item["type"] == "audio_event":
            sounds.append(make_cue(item["start"], item["end"], f"({item['text'].strip('()[] ')})"))
        space = "" if has_spaces and item["type"] == "word" else " "
    return Transcript([*joined(whole_words(words)), *sounds], str(document.get("languageCode") or ""))


def _google(document: Json) -> Transcript | None:
    """Its clients spell a key as startTime or start_time, and leave out whatever is zero."""
    response = document["response"] if isinstance(document.get("response"), dict) else document
    results = [_camel_case(result) for result in objects_in(response, "results", "alternatives")]
    bests = [(result.get("alternatives") or [{}])[0] for result in results]
    if not results or any(best.keys() - {"transcript", "confidence", "words"} for best in bests):
        return None
    words: dict[tuple, Cue] = {}  # to give the speakers, a result repeats the words of those before it
    for result, best in zip(results, bests, strict=True):
        channel = int(result.get("channelTag") or 1) - 1
        for word in map(_camel_case, best.get("words") or ()):
            start, end = (_seconds(word.get(f"{edge}Time") or word.get(f"{edge}Offset")) for edge in ("start", "end"))
            text = word["word"].partition("|")[0].lstrip("▁")  # after the bar, a Japanese word has its reading
            fields = confidence_of(word) if word.get("confidence") else {}
            cue = make_cue(start, end, text, word.get("speakerLabel") or word.get("speakerTag") or None, fields)
            words[channel, start, end, "".join(filter(str.isalnum, text.lower()))] = cue._replace(channel=channel)
    if (words or any(best.get("transcript") for best in bests)) and not any(word.end for word in words.values()):
        raise Unreadable("it has no times for its words", "Run the recogniser with enableWordTimeOffsets.")
    language = _sole(result.get("languageCode") for result in results)
    return Transcript(joined(_on_channels(list(words.values()))), language)


def _camel_case(fields: Json) -> Json:
    return {re.sub("_(.)", lambda letter: letter[1].upper(), key): value for key, value in fields.items()}


def _seconds(time: Any) -> float:
    """Read protobuf's Duration, which is "1.5s", or its seconds and nanoseconds apart."""
    if isinstance(time, dict):
        return int(time.get("seconds") or 0) + (time.get("nanos") or 0) / 1e9
    return float(time.removesuffix("s")) if time else 0


def _rev(document: Json) -> Transcript | None:
    """An utterance ends where something was not understood."""
    if not (monologues := objects_in(document, "monologues", "elements")) and document.get("monologues") != []:
        return None
    runs: list[list[Cue]] = [[]]
    for speaker, item in ((turn.get("speaker"), item) for turn in monologues for item in turn["elements"]):
        if item["type"] == "text":
            runs[-1].append(make_cue(item["ts"], item["end_ts"], item["value"], speaker, confidence_of(item)))
        elif item["type"] == "punct":
            _with_mark(runs[-1], item["value"])
        else:
            runs.append([])
    removed = Counter({NOTES: len(runs) - 1})
    return Transcript([cue for words in runs for cue in joined(words)], removed=removed)


def _sole(languages: Iterable[Any]) -> str:
    """Return the one language that is stated, or none if there are several."""
    return str(stated.pop()) if len(stated := set(filter(None, languages))) == 1 else ""
