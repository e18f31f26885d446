"""Faults of a whole drop, in real speech. benchmarks/alarms.py tries more of them."""

import random
import shutil

import numpy as np
import pytest
import soundfile

import etl_lib
from benchmarks.alarms import FAULTS, cut, damaged, new_warnings
from etl_lib.audio.features import static_features
from etl_lib.audio.speech import swing
from etl_lib.checks.sound import STEADY
from etl_lib.settings import FeatureSettings
from tests.histories.commands import shown, succeed


@pytest.fixture(scope="module")
def sound(data, tmp_path_factory):
    """A dataset of LibriSpeech's speakers, and a drop of others."""
    *earlier, drop = (rows[:6] for rows in cut("LibriSpeech", random.Random(1))[:6])
    new_warnings(folder := tmp_path_factory.mktemp("sound"), 0, [row for rows in earlier for row in rows])
    return folder / "dataset", drop


@pytest.fixture
def drop(sound, tmp_path):
    shutil.copytree(sound[0], tmp_path / "dataset")
    return sound[1]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("16000 Hz labelled 22050", "1.4 times too fast"),
        ("16000 Hz labelled 8000", "2.0 times too slow"),
        ("8000 Hz labelled 16000", "times too fast"),
        ("hum", "no speech"),
        ("wind", "no speech"),
    ],
)
def test_a_faulty_drop_is_named_and_is_no_drift(drop, tmp_path, fault, words):
    check, damage = FAULTS[fault]
    found = new_warnings(tmp_path, 1, damaged(drop, damage, tmp_path / "audio"))
    assert words in found[check]
    assert not [name for name in found if name.endswith("_drift")]


@pytest.mark.parametrize("is_first", [False, True], ids=["later", "first build"])
def test_one_speaker_at_the_wrong_rate_is_marked_alone_until_gone(sound, tmp_path, is_first):
    def marked():
        table = etl_lib.open_dataset(dataset).table().to_pylist()
        return sorted(row["id"] for row in table if "wrong_rate" in row["findings"])

    dataset = tmp_path / "dataset" if is_first else shutil.copytree(sound[0], tmp_path / "dataset")
    rows = [row for drop in cut("an4", random.Random(1))[:3] for row in drop]
    own = [row for row in rows if row["speaker"] == rows[0]["speaker"]]
    wrong, ids = damaged(own, FAULTS["8000 Hz labelled 16000"][1], tmp_path / "audio"), [row["id"] for row in own]
    assert "times too fast" in new_warnings(tmp_path, 1, [*wrong, *rows[len(own) :]])["wrong_rate"]
    assert set() < set(found := marked()) <= set(ids)
    assert "its speaker plays" in succeed("show", dataset, "--findings")
    number = shown(dataset)["version"]
    assert "wrong_rate" not in new_warnings(tmp_path, 1, rows)
    assert marked() == []
    succeed("rollback", dataset, number)
    assert (marked(), shown(dataset)["green"]) == (found, False)
    succeed("forget", dataset, "--speaker", own[0]["speaker"], "--yes")
    assert "wrong_rate" not in {finding["check"] for finding in shown(dataset)["findings"]}


def test_a_first_build_at_the_wrong_rate_is_named(sound, tmp_path):
    assert "wrong_rate" not in {result["check"] for kind in ("findings", "skipped") for result in shown(sound[0])[kind]}
    found = new_warnings(tmp_path, 0, damaged(sound[1], FAULTS["22050 Hz labelled 16000"][1], tmp_path / "audio"))
    assert "too slow" in found["wrong_rate"]


def test_a_drops_warning_lasts_until_its_audio_is_corrected(drop, tmp_path):
    def marked():
        table = etl_lib.open_dataset(tmp_path / "dataset").table().to_pylist()
        return sorted(row["id"] for row in table if "level_drift" in row["findings"])

    quiet = damaged(drop, FAULTS["20 dB quieter"][1], tmp_path / "audio")
    assert list(new_warnings(tmp_path, 1, quiet)) == ["level_drift"]
    assert new_warnings(tmp_path, 1, [quiet[0] | {"text": quiet[0]["text"] + " AND"}, *quiet[1:]]) == {}
    assert marked() == sorted(row["id"] for row in drop)
    assert new_warnings(tmp_path, 1, [drop[0], *quiet[1:]]) == {}
    assert marked() == sorted(row["id"] for row in drop[1:])
    assert new_warnings(tmp_path, 1, drop) == {}
    assert marked() == []


@pytest.mark.parametrize("kind", ["mfcc", "fbank", "kaldi_fbank"])
def test_noise_is_steady_and_speech_in_as_much_noise_is_not(data, kind):
    samples, analysis = (
        soundfile.read(next((data / "LibriSpeech").rglob("*.flac")))[0],
        FeatureSettings(kind=kind).analysis,
    )

    def measured(samples):
        return swing(static_features((samples * 2**15).astype(np.float32), analysis), analysis)

    for noise, _ in (FAULTS[name][1](samples) for name in ("white noise", "brown noise", "hum", "wind")):
        assert 0 < measured(noise) < STEADY < measured(samples[: len(noise)] + noise * samples.std() / noise.std())
