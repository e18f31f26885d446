import io
from importlib.resources import files

import numpy as np
import pytest
import soundfile
import soxr

import etl_lib
from etl_lib.catalog import history
from etl_lib.checks import wrong_rate
from etl_lib.storage import open_store
from tests.corpus import NO_LISTENER, Corpus
from tests.report.made import CYRILLIC, HAN, reviewed, rows, warnings


def named(finding):
    return [line.partition(": ")[0] for line in finding.worst]


def published(dataset):
    return {finding.check: finding for finding in history.read_version(open_store(str(dataset))).findings}


def test_healthy_corpora_in_three_scripts_get_no_findings_together():
    parts = rows(2000), rows(2000, "zh", HAN, rate=4), rows(2000, "ru", CYRILLIC)
    assert warnings(*parts) == {}


@pytest.mark.parametrize("letters", [HAN, CYRILLIC], ids=["han", "cyrillic"])
def test_more_of_the_same_gets_no_findings(letters):
    old = rows(500, letters=letters, rate=4)
    assert warnings(old, rows(50, letters=letters, rate=4, prefix="more"), before=old) == {}


@pytest.mark.parametrize(
    ("check", "columns", "worst"),
    [
        ("long_transcripts", {"seconds": {3: 0.8, 7: 0.2}}, ["main-7", "main-3"]),
        ("short_transcripts", {"seconds": {3: 60, 7: 200}}, ["main-7", "main-3"]),
        ("clipping", {"clipped": {3: 0.02, 7: 0.3, 9: 0.002}}, ["main-7", "main-3"]),
        ("mixed_channels", {"apart": {3: 0.7, 7: 1.1, 9: 0.2}}, ["main-7", "main-3"]),
        ("upsampled", {"bandwidth": {3: 4250, 9: 7000}, "source_rate": {7: 8000}}, ["main-7", "main-3"]),
        ("shared_speakers", {"speaker": {0: "ann", 5: "ann", 1: "bo", 11: "bo", 6: "bo"}}, ["main-1", "main-0"]),
        ("duplicate_audio", {"samples_hash": dict.fromkeys([3, 4], bytes(range(16)))}, ["main-3", "main-4"]),
        ("shared_sentences", {"text": dict.fromkeys([1, 5], "the same long sentence read two times")}, ["main-1"]),
        (
            "rare_characters",
            {"text": {4: "one word here has a cyrillic letter in its wоrd"}},
            ["main-4"],
        ),
        (
            "empty_held_out",
            {"reason": lambda at: "silent" if at % 10 == 0 else ""},
            [f"main-{at}" for at in range(0, 50, 10)],
        ),
    ],
)
def test_a_fault_gives_its_finding_alone_with_the_worst_first(check, columns, worst):
    spaced = {
        "text": lambda at: (
            f"this is a sentence of the usual length with a tail {'abcdefghij'[at % 10] * (1 + at // 10)}"
        )
    }
    if "text" in columns:
        columns = {"text": lambda at, odd=columns["text"]: odd.get(at) or spaced["text"](at)}
    found = warnings(rows(**spaced | columns))
    assert list(found) == [check]
    assert named(found[check]) == worst


def test_a_corpus_that_is_wrong_throughout_is_caught():
    assert list(warnings(rows(rate=90))) == ["long_transcripts"]


def test_short_commands_repeat_by_design_sooner_than_sentences():
    assert (
        warnings(rows(seconds=1.2, text=lambda at: f"play track {'abcdefghij'[at % 67 // 10]} {'a' * (at % 67 % 10)}"))
        == {}
    )
    assert "shared_sentences" in warnings(
        rows(text=lambda at: f"a sentence of quite the usual length {'a' * (at % 67)}")
    )


def test_commands_repeat_by_design():
    assert warnings(rows(seconds=1, text=lambda at: ["turn on the light", "turn off the fan", "zero"][at % 3])) == {}


def test_what_the_split_rule_shares_is_no_finding():
    assert warnings(rows(own_split="", speaker="ann")) == {}


def test_rows_with_and_without_a_split_of_their_own():
    found = warnings(rows(own_split={4: ""}, origin={4: "extra.csv line 2"}))
    assert found["mixed_splits"].worst == ("main-4: in train, from extra.csv line 2",)
    assert warnings(rows(), rows(200, "other", own_split="")) == {}


def test_exclusions_that_match_nothing():
    settings = {"exclude.ids": ["main-3", "main-3.wav"], "exclude.speakers": ["other-s1", "Ann"]}
    found = warnings(rows(reason={3: "excluded"}), rows(200, "other", reason={1: "excluded"}), settings=settings)
    assert found["unmatched_exclusions"].worst == ("main-3.wav: in exclude.ids", "Ann: in exclude.speakers")


def test_new_faults_are_named_before_worse_old_ones():
    old = rows(clipped=0.5)
    finding = warnings(old, rows(2, prefix="more", clipped={1: 0.02}), before=old)["clipping"]
    assert named(finding)[0] == "more-1"
    assert "1 new in version 2" in finding.message
    assert len(finding.worst) == 5


@pytest.mark.parametrize(
    ("check", "columns", "word"),
    [
        ("duration_drift", {"seconds": 12}, "longer"),
        ("level_drift", {"level": 11}, "quieter"),
        ("tilt_drift", {"tilt": 15}, "duller"),
    ],
)
def test_a_small_bad_drop_is_not_diluted(check, columns, word):
    old, drop = rows(5000), rows(20, "drop", **columns)
    found = warnings(old, drop, before=old)
    assert list(found) == [check]
    assert word in found[check].message
    assert all(name.startswith("drop-") for name in named(found[check]))
    assert warnings(old, drop, before=old, settings={"features.kind": "fbank"}) == {}


def test_one_new_voice_is_not_drift():
    old = rows()
    assert warnings(old, rows(20, "drop", level=13, speaker="ann", own_split="train", split="train"), before=old) == {}


@pytest.mark.parametrize("columns", [{"source_rate": 48000}, {"rate": 3, "seconds": 1}], ids=["rate", "length"])
def test_another_corpus_is_not_drift(columns, monkeypatch):
    monkeypatch.setattr(wrong_rate, "judge", lambda *_: ())  # it reads features, which these rows lack
    old = rows()
    with reviewed(old, rows(40, "drop", level=11, tilt=15, **columns), before=old) as review:
        assert (review.draft.findings, review.draft.green) == ((), True)
        assert [each.check for each in review.draft.skipped if "another corpus" in each.why] == ["drift"]


def test_a_drop_too_small_to_judge_says_so_and_is_green():
    old = rows()
    with reviewed(old, rows(4, "drop", level=5), before=old) as review:
        assert review.draft.green
        assert [each.check for each in review.draft.skipped if "5 new utterances" in each.why] == [
            "drift",
            "wrong_rate",
        ]


def test_drift_is_judged_where_the_rate_cannot_be(monkeypatch):
    monkeypatch.setattr(wrong_rate, "_LEAST_SECONDS", 10**6)
    old = rows()
    with reviewed(old, rows(40, "drop", level=5), before=old) as review:
        assert [each.check for each in review.draft.findings] == ["level_drift"]
        assert "wrong_rate" in [each.check for each in review.draft.skipped]


def test_a_known_speaker_is_held_against_their_own_past():
    alone = {"speaker": "ann", "own_split": "train", "split": "train"}
    old = rows(level=lambda at: 15 + at % 3 / 10, **alone)
    assert "level_drift" in warnings(old, rows(20, "drop", level=13, **alone), before=old)


def test_another_language_brings_no_new_characters():
    old = rows()
    assert warnings(old, rows(20, "ru", CYRILLIC), before=old) == {}


def test_new_characters():
    old = rows()
    finding = warnings(old, rows(20, prefix="more", letters="etaoiné"), before=old)["new_characters"]
    assert "1 character that the first ones lacked" in finding.message
    assert "new in version 2): é (U+00E9)" in finding.message
    assert named(finding)[0].startswith("more-")


def test_an_id_under_two_dates():
    found = warnings(rows(50, "2026-01-01"), rows(50, "2026-01-02", prefix="2026-01-01")[:1], dated=True)
    assert found["repeated_ids"].worst[0].startswith("2026-01-01-0: also in 2026-01-01, with different audio")


def test_an_empty_train_split_that_the_gate_lets_pass():
    held_out = rows(split="test", own_split="test")
    assert list(warnings(held_out, settings={"checks.require_train": False})) == ["empty_train"]
    assert list(warnings(held_out, dated=True)) == ["empty_train"]
    assert warnings(held_out) == {}  # the gate's failure says it


@pytest.mark.parametrize("settings", [{"split.by": "speaker"}, {"split.shares": "80/10/10"}])
def test_split_settings_that_come_too_late(settings):
    found = warnings(rows(own_split=""), settings=settings)
    assert found["fixed_split_rule"].worst == ("main: stays split by utterance, 90/5/5",)
    assert warnings(rows(), settings=settings) == {}


@pytest.mark.slow
def test_the_sample_corpus_is_green(tmp_path):
    result = etl_lib.build(str(files("etl_lib") / "sample/corpus"), tmp_path / "data", settings=NO_LISTENER)
    assert (result["findings"], result["green"]) == ([], True)


def test_a_subword_vocabulary_that_falls_short(tmp_path):
    Corpus(str(tmp_path / "raw"), clips=20).build(str(tmp_path / "data"), {"text.tokenizer": "bpe"})
    assert "text.bpe_size=5000" in published(tmp_path / "data")["small_vocabulary"].message


def test_findings_stay_small_whatever_the_text():
    found = warnings(rows(id=lambda at: f"{'x' * 5000}{at}", text="ab " * 5000, speaker="y" * 5000, clipped=1))
    assert len(found) == 3
    assert all(len(finding.model_dump_json()) < 2500 for finding in found.values())


@pytest.mark.parametrize(
    ("corpus", "expected"),
    [
        ("LibriSpeech", {"empty_held_out"}),
        ("digits", {"shared_speakers", "upsampled"}),
        ("commonvoice/ru", set()),
        ("commonvoice/tw", set()),
        ("nemo", set()),
    ],
)
def test_real_corpora_get_only_what_is_true_of_them(data, tmp_path, corpus, expected):
    etl_lib.build(str(data / corpus), str(tmp_path / "data"), settings=NO_LISTENER)
    assert set(published(tmp_path / "data")) == expected


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda audio: audio, set()),
        (lambda audio: audio / 10, {"level_drift"}),
        (lambda audio: np.clip(audio * 20, -1, 1), {"level_drift", "clipping"}),
        (lambda audio: soxr.resample(soxr.resample(audio, 16000, 8000), 8000, 16000), {"upsampled", "tilt_drift"}),
    ],
    ids=["intact", "quiet", "clipped", "telephone"],
)
def test_real_speech_that_a_drop_damages(data, tmp_path, damage, expected):
    corpus, dataset = Corpus(str(tmp_path / "raw")), str(tmp_path / "data")
    chapters = sorted((data / "LibriSpeech").rglob("*.trans.txt"))
    for listings, change in ((chapters[::2], np.asarray), (chapters[1::2], damage)):
        for listing in listings:
            for line in listing.read_text().splitlines()[:2]:
                (name, text), file = line.split(" ", 1), io.BytesIO()
                soundfile.write(file, change(soundfile.read(listing.with_name(f"{name}.flac"))[0]), 16000, format="WAV")
                corpus.add(name, audio=file.getvalue(), text=text, speaker=name.split("-")[0], split="train")
        corpus.build(dataset, NO_LISTENER)
    assert set(published(dataset)) == {"empty_held_out", *expected}
