"""Timed words as each hosted recogniser writes them. A word is its start, end and text, and its speaker's number."""


def assembly_ai(words):
    listed = [
        {"text": text, "start": round(1000 * start), "end": round(1000 * end), "confidence": 0.5, "speaker": "AB"[who]}
        for start, end, text, who in words
    ]
    head = {"id": "7", "acoustic_model": "assemblyai_default", "language_code": "en_us", "audio_url": "talk.wav"}
    return head | {
        "status": "completed",
        "text": " ".join(word[2] for word in words),
        "words": listed,
        "utterances": None,
    }


def azure(words):
    phrases = [
        {
            "channel": 0,
            "speaker": first[3] + 1,
            "offsetInTicks": round(1e7 * first[0]),
            "durationInTicks": round(1e7 * (last[1] - first[0])),
            "nBest": [{"confidence": 0.5, "lexical": "no", "display": f"{first[2]} {middle[2]} {last[2]}"}],
        }
        for first, middle, last in zip(words[::3], words[1::3], words[2::3], strict=True)
    ]
    return {"source": "talk.wav", "combinedRecognizedPhrases": [], "recognizedPhrases": [*phrases, {"nBest": []}]}


def deepgram(*channels):
    def listed(start, end, text, who):
        return {"word": "no", "start": start, "end": end, "confidence": 0.5, "speaker": who, "punctuated_word": text}

    results = [{"alternatives": [{"transcript": "", "words": [listed(*word) for word in words]}]} for words in channels]
    return {"metadata": {"transaction_key": "deprecated"}, "results": {"channels": results}}


def eleven_labs(words):
    items = [{"text": "(laughter)", "start": 0.1, "end": 2.4, "type": "audio_event"}]
    for start, end, text, who in words:
        items.append({"text": text, "start": start, "end": end, "type": "word", "speaker_id": f"speaker_{who}"})
        items.append({"text": " ", "start": end, "end": end + 0.9, "type": "spacing"})
    text = " ".join(word[2] for word in words)
    return {"language_code": "eng", "language_probability": 0.9, "text": text, "words": items}


def google(words):
    """Version 1, as a finished operation."""
    plain = [
        {"startTime": f"{start}s", "endTime": f"{end}s", "word": text, "confidence": 0.5}
        for start, end, text, _ in words
    ]
    again = [word | {"speakerTag": who + 1} for word, (*_, who) in zip(plain, words, strict=True)]
    results = [{"alternatives": [{"words": listed}]} for listed in (plain[:4], [], plain[4:], again)]
    return {"name": "7", "done": True, "response": {"results": results}}


def google_2(words):
    """Version 2, with protobuf's own names and durations."""

    def time(seconds):
        return {"seconds": str(int(seconds)), "nanos": round(seconds % 1 * 1e9)}

    listed = [
        {
            "start_offset": time(start),
            "end_offset": time(end),
            "word": text,
            "speaker_label": str(who),
            "confidence": 0.5,
        }
        for start, end, text, who in words
    ]
    return {"results": [{"alternatives": [{"words": listed}], "language_code": "en-us"}]}


def rev(words):
    def monologue(start, end, text, who):
        word = {"type": "text", "value": text, "ts": start, "end_ts": end, "confidence": 0.5}
        return {"speaker": who, "elements": [word, {"type": "punct", "value": " "}]}

    return {"monologues": [monologue(*word) for word in words]}


SERVICES = {write.__name__: write for write in (assembly_ai, azure, deepgram, eleven_labs, google, google_2, rev)}
