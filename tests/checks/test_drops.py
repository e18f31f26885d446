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
    ],
)
def test_a_faulty_drop_is_named_and_is_no_drift(drop, tmp_path, fault, words):
    check, damage = FAULTS[fault]
    found = new_warnings(tmp_path, 1, damaged(drop, damage, tmp_path / "audio"))
    assert words in found[check]
    assert not [name for name in found if name.endswith("_drift")]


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

    for noise, _ in (FAULTS[name][1](samples) for name in ("white noise", "brown noise", "hum")):
        assert 0 < measured(noise) < STEADY < measured(samples[: len(noise)] + noise * samples.std() / noise.std())
