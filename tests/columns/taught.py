"""Bare audio for the example's teacher, and what it must make of it."""

import shutil

import etl_lib
from tests.corpus import reasons, wav

CLIPS = {"118-47824-0002": "all that remained was to learn", "7367-86737-0000": "roman bandits"}


def bare_speech(folder, data):
    folder.mkdir(parents=True)
    for name in CLIPS:
        shutil.copyfile(next((data / "LibriSpeech").rglob(f"{name}.flac")), folder / f"{name}.flac")
    (folder / "noise.wav").write_bytes(wav("noise", 2))
    return folder


def assert_taught(dataset):
    assert reasons(dataset) == {"noise": "unsure"}
    for row, words in zip(etl_lib.open_dataset(dataset).table("train").to_pylist(), CLIPS.values(), strict=True):
        assert (words in row["text"], row["text_from"], 0.5 < row["teacher_confidence"] < 1) == (True, "teacher", True)
