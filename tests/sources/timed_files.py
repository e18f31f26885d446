"""The same three utterances in every timed format."""

import json

from tests.sources.services import SERVICES

SPANS = [(2.5, 4.6), (5.5, 7.6), (8.5, 10.6)]
TEXTS = ["one two three", "four five six", "seven eight nine"]
SAID = [(*span, text) for span, text in zip(SPANS, TEXTS, strict=True)]
WORDS = [
    (round(start + 0.7 * place, 1), round(start + 0.7 * place + 0.7, 1), word)
    for start, _, text in SAID
    for place, word in enumerate(text.split())
]
SPOKEN = [(*word, place // 3 % 2) for place, word in enumerate(WORDS)]  # by two speakers in turn


def srt(texts=TEXTS, between="\n\n", times="00:00:{:06.3f} --> 00:00:{:06.3f}", numbered=True):
    cues = zip(range(1, 4), SPANS, texts, strict=False)
    return between.join(f"{number}\n" * numbered + f"{times.format(*span)}\n{text}" for number, span, text in cues)


def vtt(texts=TEXTS, between="\n\n"):
    return f"WEBVTT{between}" + srt(texts, between, "00:{:06.3f} --> 00:{:06.3f} align:start", numbered=False)


ASS = r"""[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:05.50,0:00:07.60,Default,Ben,0,0,0,,four\Nfive\hsix
Dialogue: 0,0:00:02.50,0:00:04.60,Default,Ana,0,0,0,,{\i1}one {a remark}two three
Dialogue: 1,0:00:02.50,0:00:04.60,Default,Ana,0,0,0,,{\bord4}one two three
Comment: 0,0:00:02.50,0:00:04.60,Default,,0,0,0,,check this
Dialogue: 0,0:00:03.00,0:00:04.00,Sign,,0,0,0,,EXIT
Dialogue: 0,0:00:03.00,0:00:04.00,TS-Sign_big,,0,0,0,,WAY OUT
Dialogue: 0,0:00:03.00,0:00:04.00,OP_Romaji,,0,0,0,,la la
Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,{\p1}m 0 0 l 9 9
Dialogue: 0,0:00:08.50,0:00:10.60,Default,Ana,0,0,0,,seven eight nine
"""
WHISPER = {
    "text": " ".join(TEXTS),
    "segments": [
        {"id": 0, "start": start, "end": end, "text": f" {text}", "tokens": [1], "avg_logprob": -0.2}
        for start, end, text in SAID
    ],
    "language": "en",
}


def whisper_cpp(cues):
    offsets = [({"from": round(1000 * start), "to": round(1000 * end)}, text) for start, end, text in cues]
    segments = [{"offsets": edges, "text": f" {text}", "tokens": [{"text": text, "p": 0.5}]} for edges, text in offsets]
    return {"systeminfo": "AVX = 1", "result": {"language": "en"}, "transcription": segments}


def whisper_x(speakers="000000000"):
    words = [
        {"word": word, "start": start, "end": end, "score": 0.5, "speaker": f"SPEAKER_0{speaker}"}
        for (start, end, word), speaker in zip(WORDS, speakers, strict=True)
    ]
    words[4] = {"word": "five"}
    return {"segments": [{"start": 2.5, "end": 10.6, "text": " ".join(TEXTS), "words": words}], "word_segments": words}


AMAZON = {
    "jobName": "job-7",
    "results": {
        "transcripts": [{"transcript": " ".join(TEXTS)}],
        "speaker_labels": {
            "segments": [{"items": [{"start_time": str(word[0]), "speaker_label": "spk_0"} for word in WORDS]}]
        },
        "items": [
            {"start_time": str(start), "end_time": str(end), "alternatives": [{"confidence": "0.5", "content": word}]}
            for start, end, word in WORDS
        ],
    },
}


def ctm(name="talk", channel="1"):
    return "".join(f"{name} {channel} {start} {end - start:.2f} {word} 0.5\n" for start, end, word in WORDS)


def textgrid(tiers, short=False):
    def value(name, text):
        return f"{text}\n" if short else f"    {name} = {text} \n"

    text = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n' + value("xmin", 0) + value("xmax", 12)
    text += f"<exists>\n{len(tiers)}\n" if short else f"tiers? <exists> \nsize = {len(tiers)} \nitem []: \n"
    for number, (name, cues) in enumerate(tiers.items(), 1):
        text += f"item [{number}]:\n" * (not short) + value("class", '"IntervalTier"') + value("name", f'"{name}"')
        text += value("xmin", 0) + value("xmax", 12) + value("intervals: size", len(cues))
        for place, (start, end, label) in enumerate(cues, 1):
            text += f"intervals [{place}]:\n" * (not short) + value("xmin", start) + value("xmax", end)
            text += value("text", f'"{label}"')
    return text.rstrip()


def eaf(tiers, media='MEDIA_URL="file:///C:/field/talk.wav"'):
    """`tiers` has each one's attributes, and its cues or, for one that refers to the first tier, its texts."""
    slots, body = [], ""
    for number, (attributes, cues) in enumerate(tiers.items()):
        body += f'<TIER LINGUISTIC_TYPE_REF="default-lt" {attributes}>'
        for place, cue in enumerate(cues):
            if isinstance(cue, str):
                kind, where, text = "REF", f'ANNOTATION_REF="a0_{place}"', cue
            else:
                kind, text = "ALIGNABLE", cue[2]
                where = f'TIME_SLOT_REF1="ts{len(slots)}" TIME_SLOT_REF2="ts{len(slots) + 1}"'
                slots += cue[:2]
            body += f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="a{number}_{place}" {where}>'
            body += f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></{kind}_ANNOTATION></ANNOTATION>"
        body += "</TIER>"
    order = "".join(f'<TIME_SLOT TIME_SLOT_ID="ts{n}" TIME_VALUE="{round(1000 * at)}"/>' for n, at in enumerate(slots))
    header = f"<HEADER><MEDIA_DESCRIPTOR {media}/></HEADER><TIME_ORDER>{order}</TIME_ORDER>"
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT>{header}{body}</ANNOTATION_DOCUMENT>'


def rolling():
    cues = []
    for (start, end, text), last in zip(SAID, [" ", *TEXTS], strict=False):
        stamped = text.replace(" ", "<00:00:03.200><c> ", 1) + "</c>"
        cues += [(start, end - 0.01, f"{last}\n{stamped}"), (end - 0.01, end, f"{text}\n ")]
    return "WEBVTT\n\n" + "".join(f"00:{start:06.3f} --> 00:{end:06.3f}\n{text}\n\n" for start, end, text in cues)


def growing():
    shown = [
        (*word[:2], " ".join(text.split()[: place % 3 + 1]))
        for place, word in enumerate(WORDS)
        for text in [TEXTS[place // 3]]
    ]
    return "".join(f"00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{text}\n\n" for start, end, text in shown)


PHONES = [(start, end, word[0]) for start, end, word in WORDS]
GERMAN = [(*span, "eins zwei drei") for span in SPANS]
FILES = {
    "talk.srt": srt(),
    "talk.SRT": srt(between="\n"),
    "talk.en.srt": "\ufeff" + srt().replace("\n", "\r\n\r\n"),
    "talk.English.srt": srt(times="0:00:{:04.1f}->0:00:{:04.1f}", numbered=False).encode("utf-16"),
    "talk_en.srt": srt(
        ["(sighs) <i>one two</i> three", "{\\an8}- four [door\nslams] five\n- six", "♪ la ♪\nseven eight nine"]
    ),
    "subs/talk.vtt": vtt(between="\n"),
    "talk.transcript.vtt": vtt().replace("five ", "five\n\n\n").replace("\n00:08", "\nNOTE so\n-- so\n\nc3/1-0\n00:08"),
    "talk.en-orig.vtt": rolling(),
    "talk.live.srt": growing(),
    "talk (English).srt": srt() + "\n\n4\n\x1a",
    "talk-eng.srt": srt()[2:],
    "talk.en-US-x-autogen.vtt": vtt(between="\n").replace("\n00:0", "\ncue-1\n00:0"),
    "talk.spaced.vtt": vtt().replace("\n00:0", "\n1f/2-0\n\n00:0"),
    "talk.words.srt": "".join(f"0:0:{start} --> 0:0:{end}\n{word}\n\n" for start, end, word in WORDS),
    "talk.sdh.srt": srt(["DOOR CLOSES\n-one two three", "# la la\nfour five six", "&rlm;- seven eight nine"]),
    "talk.own.json": json.dumps([dict(zip(("start", "end", "text"), word, strict=True)) for word in WORDS]),
    "talk.full.json": json.dumps(whisper_cpp(SAID)).encode().replace(b'"one two three"', b'"\xe4\xbd"'),
    "talk.txt": srt(),
    "talk.ass": ASS,
    "talk.ssa": ASS.replace(" ", "\xa0").replace("Layer", "Marked").replace("Name", "Actor"),
    "talk.json": json.dumps(WHISPER),
    "talk.wav.json": json.dumps(whisper_cpp([(0, 2, "[BLANK_AUDIO]"), *SAID]), indent=1),
    "talk.words.json": json.dumps(whisper_cpp(WORDS)),
    "out/talk.json": json.dumps(whisper_x()),
    "asrOutput.json": json.dumps(AMAZON),
    **{f"{name}/talk.json": json.dumps(write(SPOKEN)) for name, write in SERVICES.items()},
    "talk.vosk.json": json.dumps(
        {"result": [dict(zip(("start", "end", "word"), word, strict=True)) for word in WORDS]}
    ),
    "talk.hf.json": json.dumps({"chunks": [{"timestamp": cue[:2], "text": cue[2]} for cue in SAID]}),
    "talk.ctm": ";; made up\ntalk 1 0 2.5 <eps>\n" + ctm(),
    "decode/all.ctm": ctm(),
    "talk.TextGrid": textgrid({"phones": PHONES, "words": WORDS, "utterances": SAID, "translation": GERMAN}),
    "talk.textgrid": textgrid({"Ana": [(0, 2.5, ""), *SAID], "words": WORDS}, short=True).encode("utf-16"),
    "aligned/talk.TextGrid": textgrid({"words": [("1e-05", 2.5, "sil"), *WORDS], "phones": PHONES}),
    "talk.maus.TextGrid": textgrid({"ORT-MAU": WORDS, "KAN-MAU": WORDS, "MAU": PHONES}),
    "talk.eaf": eaf({'TIER_ID="Phrase"': SAID, 'TIER_ID="en" PARENT_REF="Phrase"': ["a b"] * 3}),
    "story.eaf": eaf(
        {
            'TIER_ID="ref@A"': [(*span, "story.001") for span in SPANS],
            'TIER_ID="tx@A" PARENT_REF="ref@A"': TEXTS,
            'TIER_ID="ft@A" PARENT_REF="ref@A"': ["a b"] * 3,
        }
    ),
}
