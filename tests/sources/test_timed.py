"""Subtitles, recognisers' output, TextGrids and ELAN files."""

import json
import time
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etl_lib.errors import DataError
from etl_lib.settings import SourceSettings, TextSettings
from etl_lib.sources.read import read_tree
from etl_lib.sources.timed import reading
from etl_lib.sources.tree import list_source
from tests.sources.timed_files import (
    FILES,
    GERMAN,
    PHONES,
    SAID,
    TEXTS,
    WHISPER,
    WORDS,
    ctm,
    eaf,
    srt,
    textgrid,
    vtt,
    whisper_cpp,
    whisper_x,
)


@pytest.mark.parametrize("name", FILES)
def test_each_form_gives_the_same_segments(source, name):
    assert source.write({name: FILES[name]}, "talk.wav").cells("start end text") == SAID
    assert set(source.cells("reason")) == {""}
    assert "/" in name or name == "talk.txt" or source.cells("start end text", name) == SAID


@pytest.mark.parametrize(
    ("texts", "speakers", "words"),
    [
        (["<v.loud Ana Lima>a</v>", "<v Ben>b", "<v Ana Lima>c <v Ben>d"], ["Ana Lima", "Ben", ""], ["a", "b", "c d"]),
        (["Ana: a", "Ben de Wit: b", "Ana: note: c"], ["Ana", "Ben de Wit", "Ana"], ["a", "b", "note: c"]),
        (["- MAN (softly): a", "b", ">> Speaker 2:\nc"], ["MAN", "", "Speaker 2"], ["a", "b", "c"]),
        (["[SPEAKER_00]: a", "[SPEAKER_01]: b"], ["talk/SPEAKER_00", "talk/SPEAKER_01"], ["a", "b"]),
        (["田中：一", "佐藤：二", "田中：三"], ["田中", "佐藤", "田中"], ["一", "二", "三"]),
        (["Ana Lima: a", "Remember: b", "Ana Lima: c"], ["Ana Lima", "", "Ana Lima"], ["a", "Remember: b", "c"]),
        (
            ["<ruby>一<rp>(</rp><rt>いち</rt><rp>)</rp></ruby>二", "<ruby>三<rt>さん</ruby>四(し)五"],
            ["", ""],
            ["一二", "三四五"],
        ),
        (["It is 10:30", "He said: go", "Paris: a city"], [""] * 3, None),
        (["the rule is: a", "the rule is: b", "the rule is: c"], [""] * 3, None),
        (
            ["Lima, Ana: a", "ben.o@x.org: b", "Lima, Ana: c"],
            ["Lima, Ana", "ben.o@x.org", "Lima, Ana"],
            ["a", "b", "c"],
        ),
        (["Achtung: a", "Внимание: b", "Atención: c"], [""] * 3, None),
        (["我的意思是：一", "原因很简单：二", "原因很简单：三"], [""] * 3, None),
        (["السبب هو: a", "b", "السبب هو: c"], [""] * 3, None),
        (["Star Wars: a film", "call (555) 123"], [""] * 2, None),
        (["in the\nUSA: a", "b"], [""] * 2, ["in the USA: a", "b"]),
        (["<i>SO WE WENT</i>", "<i>AND CAME BACK</i>"], [""] * 2, ["SO WE WENT", "AND CAME BACK"]),
        (["-20 of them?\n-Yes.", "- It is\n-4"], [""] * 2, ["20 of them? Yes.", "It is -4"]),
        (["Да", "Давай\nже", "Нет"], [""] * 3, ["Да", "Давай же", "Нет"]),
        (["a b c d", "b c d e f", "d e f g"], [""] * 3, ["a b c d", "e f", "g"]),
        (["No.", "No.", "No. Stop."], [""] * 3, None),
        (["-4 degrees", "1984", "a < b &amp; c"], [""] * 3, ["-4 degrees", "1984", "a < b & c"]),
    ],
)
def test_names_are_speakers_and_a_colon_in_a_sentence_is_none(source, texts, speakers, words):
    assert source.write({"talk.vtt": vtt(texts)}, "talk.wav").cells("speaker") == speakers
    assert source.cells("text") == (words or texts)


def test_a_meeting_has_any_names_and_a_film_only_those_that_recur(source):
    def speakers(texts):
        cues = (f"0:{minute}:00 --> 0:{minute}:05\n{text}\n\n" for minute, text in enumerate(texts))
        return set(source.write({"call.transcript.vtt": "".join(cues)}, "call_1920x1080.mp4").cells("speaker"))

    assert speakers([f"Ana: a {number}" for number in range(20)] + ["iPhone de juan: b"]) == {"Ana", "iPhone de juan"}
    source.write({}, "call.m4a")
    assert speakers(["Ana: a", "Ben: b", "Ana: c", "Ben: d", "Das Problem: e", *"fghijklm"]) == {"Ana", "Ben", ""}
    assert set(source.cells("audio")) == {"call.m4a"}


def test_what_was_removed_is_counted(source):
    source.write({"talk.srt": srt(["(DOOR CLOSES)", "<i>a</i> [sighs]", "ANA: b"])}, "talk.wav")
    assert source.cells("text") == ["a", "b"]
    assert "notes on sounds (2), speakers' names (1), tags (2)" in source.passed_over()


def test_cues_that_stay_on_the_screen_end_where_the_next_begins(source):
    text = srt().replace("04.600", "07.000").replace("07.600", "10.000")
    assert source.write({"talk.srt": text}, "talk.wav").cells("end") == [5.5, 8.5, 10.6]


def in_language(source, language):
    tree = replace(list_source(source.root, SourceSettings(), None), text=TextSettings(language=language))
    return next(read_tree(tree).rows).to_pydict()


def test_several_languages_need_a_choice(source):
    source.write({"talk.en.vtt": vtt(), "talk.de-DE.vtt": vtt(["eins"]), "talk.info.json": "{}"}, "talk.mkv")
    with pytest.raises(DataError, match=r"several languages \(de, en\).*text.language.*source.lists"):
        source.corpus()
    assert source.cells("text language", lists="*.de-DE.vtt") == [("eins", "de-DE")]
    assert source.passed_over(lists="*.de-DE.vtt") == ""
    assert in_language(source, "en-GB")["raw_text"] == TEXTS
    assert in_language(source, "fr")["source_reason"] == ["missing_transcript"]


def test_a_folder_or_a_script_may_tell_the_languages_apart(source):
    source.write(
        {"en/talk.srt": srt(), "zh/talk.zh-Hans.srt": srt(["简"]), "zh/talk.zh-Hant.srt": srt(["繁"])}, "talk.wav"
    )
    with pytest.raises(DataError, match=r"several languages \(en, zh\).*'zh/\*'"):
        source.corpus()
    assert in_language(source, "en")["raw_text"] == source.cells("text", lists="en/*") == TEXTS
    assert in_language(source, "zh-TW")["raw_text"] == ["繁"]


def test_whispers_five_files_count_once_and_a_corrected_one_is_not_passed_over(source):
    files = {"talk.json": json.dumps(WHISPER), "talk.srt": srt(), "talk.vtt": vtt(), "talk.txt": "\n".join(TEXTS)}
    source.write(files | {"talk.tsv": "start\tend\ttext\n2500\t4600\tone two three\n"}, "talk.mp4", "talk.wav")
    assert source.cells("audio text kept:avg_logprob language") == [("talk.wav", text, "-0.2", "en") for text in TEXTS]
    assert source.passed_over() == ""
    assert "talk.srt were not read" in source.write({"talk.srt": srt(["won"])}).passed_over()
    assert source.cells("text", lists="*.srt") == ["won"]
    assert source.write({"talk.txt": "won too"}).cells("text end") == [("won too", -1)]


def test_a_song_or_a_length_does_not_make_whispers_plain_text_another(source):
    source.write({"talk.srt": srt(["♪ la la", "yes"]), "talk.txt": "♪ la la\nyes"}, "talk.wav")
    assert source.cells("text") == source.write({"talk.txt": "word " * 10**5}).cells("text") == ["yes"]


def test_a_segment_without_times_costs_only_itself(source):
    source.write({"talk.json": json.dumps(WHISPER).replace("2.5", "null")}, "talk.wav")
    assert sorted(source.cells("reason")) == ["", "", "bad_segment"]


def test_a_transcript_or_a_list_goes_before_the_alignments_beside_it(source):
    source.write({"talk.TextGrid": FILES["aligned/talk.TextGrid"], "list": "talk One, two.\n"}, "talk.wav")
    assert source.cells("id text") == [("talk", "One, two.")]
    assert source.write({"talk.lab": "One!"}).cells("id text") == [("talk", "One!")]
    assert "talk.TextGrid were not read" in source.passed_over()


def test_words_are_joined_at_changes_of_speaker_and_have_confidences(source):
    source.write({"talk.json": json.dumps(whisper_x("001111111"))}, "talk.wav")
    assert source.cells("text speaker kept:confidence")[:2] == [
        ("one two", "talk/SPEAKER_00", "0.5"),
        ("three", "talk/SPEAKER_01", "0.5"),
    ]


@pytest.mark.parametrize(("text", "pieces"), [("um pau sil 5 % & 3 €", str.split), ("我用iPhone了3.5年。", list)])
def test_no_word_or_sign_is_lost_in_joining(source, text, pieces):
    words = [{"word": word, "start": at / 4, "end": (at + 1) / 4, "score": 1} for at, word in enumerate(pieces(text))]
    document = {"segments": [{"start": 0, "end": 9, "text": text, "words": words}]}
    assert source.write({"talk.json": json.dumps(document)}, "talk.wav").cells("text") == [text]


def test_a_label_of_silence_may_be_a_word_where_pauses_are_blank(source):
    tiers = {"words": [(0, 1, ""), (1, 2, "bunu"), (2, 3, "sil"), (3, 4, ""), (4, 5, "5"), (5, 6, "%")]}
    assert source.write({"talk.TextGrid": textgrid(tiers)}, "talk.wav").cells("text") == ["bunu sil", "5 %"]


def test_phones_are_no_speech_under_any_name(source):
    tiers = {"Ana": [(place / 16, (place + 1) / 16, phone) for place, phone in enumerate("wʌntu")]}
    with pytest.raises(DataError, match=r"source\.tiers"):
        source.write({"talk.TextGrid": textgrid(tiers)}, "talk.wav").corpus()


def test_one_ctm_for_several_recordings_and_channels(source):
    long = "".join(f"c 1 {number / 2} {0.3 if number == 50 else 0.45} la\n" for number in range(100))
    source.write({"all.ctm": ctm("a", "A") + ctm("a", "B") + ctm("b") + long + ctm("d")}, "a.wav", "w/b.wav", "c.wav")
    rows = source.cells("audio channel start")
    assert {row[:2] for row in rows} == {("a.wav", 0), ("a.wav", 1), ("w/b.wav", -1), ("c.wav", -1)}
    assert [start for audio, _, start in rows if audio == "c.wav"] == [0, 25.5]
    assert "has words for d" in source.passed_over()


@pytest.mark.parametrize(
    "tiers",
    [
        {"Ana": SAID[::2], "Ben": SAID[1:2], "notes": [(0, 9, "a quiet room")]},
        {"Ana": SAID[::2], "Ben": SAID[1:2], "words": WORDS},
        {"Ana - words": WORDS[:3] + WORDS[6:], "Ana - phones": PHONES, "Ben - words": WORDS[3:6]},
        {
            "Ana_phrase-txt-abz": SAID[::2],
            "Ben_phrase-txt-abz": SAID[1:2],
            "interlinear-text-title-en": [(0, 9, "A b")],
        },
        {"Ana_utterance": SAID[::2], "Ben_utterance": SAID[1:2], "Ana_words": WORDS[:3], "Ana_translation": GERMAN},
    ],
)
def test_a_tier_is_a_speaker(source, tiers):
    source.write({"talk.TextGrid": textgrid(tiers)}, "talk.wav")
    assert source.cells("speaker text") == list(zip(["Ana", "Ben", "Ana"], TEXTS, strict=True))
    assert "These tiers were not read" in source.passed_over()


def test_a_speaker_may_interrupt_another(source):
    source.write({"talk.TextGrid": textgrid({"Ana": SAID, "Ben": [(3, 3.4, "mm")]})}, "talk.wav")
    assert source.cells("speaker") == ["Ana", "Ben", "Ana", "Ana"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("talk.TextGrid", textgrid({"Abui": SAID, "Deutsch": GERMAN})),
        ("talk.TextGrid", textgrid({"Abui": SAID, "fine": PHONES})),
        ("talk.eaf", eaf({'TIER_ID="Abui" PARTICIPANT="A"': SAID, 'TIER_ID="de" PARTICIPANT="A"': GERMAN})),
        ("talk.eaf", eaf({'TIER_ID="Abui"': SAID, 'TIER_ID="Deutsch"': GERMAN}).replace("default-lt", "speech")),
    ],
    ids=["translation", "phones", "participant", "type"],
)
def test_a_tier_in_doubt_stops_the_build(source, name, content):
    with pytest.raises(DataError, match=r"either Abui or .* source.tiers"):
        source.write({name: content}, "talk.wav").corpus()
    assert source.cells("text", tiers="abui") == TEXTS
    assert "source.tiers names none of its tiers" in source.cells("detail", tiers="x")[0]


def test_elans_offset_counts(source):
    content = eaf({'TIER_ID="default"': SAID}, 'MEDIA_URL="file:///a%20b.wav" TIME_ORIGIN="1000"')
    assert source.write({"story.eaf": content}, "media/a b.wav").cells("start speaker")[0] == (3.5, "")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("talk.srt", srt().replace("00:00:05.500", "00:xx"), "the times in line 6"),
        ("talk.srt", "just words", "no line of times"),
        ("talk.srt", srt(["é"]).encode("cp1252"), "source.encoding"),
        ("talk.json", json.dumps(WHISPER)[:-40], "not valid JSON"),
        ("talk.json", '{"segments": ' + "[" * 10**5, "another kind"),
        ("talk.json", json.dumps({"params": {"translate": True}} | whisper_cpp(SAID)), "a translation"),
        ("talk.ctm", "talk 1 a b c", "line 1 is not"),
        ("talk.TextGrid", textgrid({"Ana": SAID}, short=True)[:-9], "cut short"),
        ("talk.TextGrid", b"ooBinaryFile\x08TextGrid\0", "binary"),
        ("talk.eaf", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "XML entities"),
        ("talk.eaf", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'.encode("utf-16"), "XML entities"),
        ("talk.vtt", "x" * (reading.MAX_SUBTITLE_BYTES + 1), "over 8 MB"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_file_that_cannot_be_read_is_one_reject(source, name, content, cause):
    [(reason, detail)] = source.write({name: content}, "talk.wav").cells("reason detail")
    assert reason == "malformed_row"
    assert cause in detail


@pytest.mark.parametrize("piece", ["<", "<v ", "<rt>", "{\\", "(", "[", "♪", "* ", "A", "1:", "A:\n"])
def test_a_cue_takes_linear_time(source, piece):
    started = time.process_time()
    source.write({"talk.srt": srt([piece * 20_000, piece * 20_000 + "a"])}, "talk.wav").corpus()
    assert time.process_time() - started < 2


@pytest.fixture(scope="module")
def scratch(source_at, tmp_path_factory):
    return lambda: source_at(tmp_path_factory.mktemp("fuzz"))


PATCHES = ["", "\n", '"', "-1", "1e999", "null", "[]", "{}", "NaN", "-->", "<", ":", "\\ud800", "٣", "9" * 30, ","]


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(name for name in FILES if isinstance(FILES[name], str))), st.randoms(use_true_random=True)
)
def test_any_damage_gives_rows_or_a_message(scratch, name, random):
    content = FILES[name]
    for _ in range(random.randint(1, 3)):
        place = random.randrange(len(content))
        content = content[:place] + random.choice(PATCHES) + content[place + random.choice([0, 1, 3, 30]) :]
    try:
        rows = scratch().write({name: content}, "talk.wav").cells("start end reason")
    except DataError as error:
        rows = [(0, 0, str(error))]
    assert all(reason or end == -1 or 0 <= start < end for start, end, reason in rows)
