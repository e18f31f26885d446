"""The JSON of the hosted recognisers."""

import json

import pytest

from tests.sources.services import SERVICES, deepgram, google, rev
from tests.sources.timed_files import (
    SAID,
    SPOKEN,
    TEXTS,
)


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("service", SERVICES)
def test_a_services_speakers_are_its_recordings_own_and_its_confidence_is_a_column(source, service, indent):
    content = json.dumps(SERVICES[service](SPOKEN), indent=indent)
    source.write({"a.json": content, "b.json": content}, "a.wav", "b.wav")
    assert source.cells("start end text") == SAID * 2
    speakers = source.cells("speaker")
    assert [speakers.index(name) for name in speakers] == [0, 1, 0, 3, 4, 3]
    assert set(source.cells("channel")) == {-1}
    assert service == "eleven_labs" or set(source.cells("kept:confidence")) == {"0.5"}


def test_a_services_channels_are_read_apart(source):
    content = json.dumps(deepgram(SPOKEN[:3], SPOKEN[:3]))
    rows = source.write({"a.json": content}, "a.wav").cells("channel speaker text")
    assert rows == [(0, "a/spk_0_0", TEXTS[0]), (1, "a/spk_1_0", TEXTS[0])]


@pytest.mark.parametrize("service", SERVICES)
def test_a_recording_in_which_a_service_heard_nothing_has_no_text(source, service):
    files = {"a.json": json.dumps(SERVICES[service](SPOKEN)), "b.json": json.dumps(SERVICES[service]([]))}
    assert source.write(files, "a.wav", "b.wav").cells("audio text reason")[3:] == [("b.wav", "", "")]


def test_googles_repeated_words_come_once(source):
    document = google(SPOKEN)
    document["response"]["results"] += google(SPOKEN)["response"]["results"][-1:]
    assert source.write({"a.json": json.dumps(document)}, "a.wav").cells("start end text") == SAID


def test_an_utterance_ends_where_rev_did_not_understand(source):
    document = rev(SPOKEN[:3])
    document["monologues"][1]["elements"] = [{"type": "unknown", "value": "<inaudible>"}]
    assert source.write({"a.json": json.dumps(document)}, "a.wav").cells("text") == ["one", "three"]


def test_eleven_labs_letters_are_one_word_where_it_gives_no_space(source):
    said = "これはiPhone 15です。"
    items = [
        {"text": letter, "start": at / 10, "end": (at + 1) / 10, "type": "spacing" if letter == " " else "word"}
        for at, letter in enumerate(said)
    ]
    content = json.dumps({"words": items, "text": said, "languageProbability": 1})
    assert source.write({"a.json": content}, "a.wav").cells("start end text") == [(0, 1.4, said)]


@pytest.mark.parametrize("field", ["speech_model", "language_probability", "jobName"])
def test_a_clips_own_json_may_share_a_name_with_a_services(source, field):
    content = json.dumps({field: "1", "text": "one two"})
    assert source.write({"a.json": content, "b.json": content}, "a.wav", "b.wav").cells("text") == ["one two"] * 2


def test_googles_words_without_times_are_refused_with_the_option(source):
    content = json.dumps(google([(0, 0, "one", 0)]))
    assert "enableWordTimeOffsets" in source.write({"a.json": content}, "a.wav").cells("detail")[0]
