"""Lines of a NeMo manifest that NeMo itself skips."""

import json

import pytest

import etl_lib
from tests.corpus import wav


def manifest(*rows):
    return "\n".join(json.dumps({"audio_filepath": "a.wav", "text": "yes"} | row) for row in rows)


@pytest.mark.parametrize("mark", [True, 1, "too noisy", ["noisy"], False, 0, 0.0, "", None])
def test_a_line_is_skipped_as_nemo_would(source, mark):
    source.write({"train.json": manifest({"_skipme": mark})}, "a.wav")
    [(reason, detail)] = source.cells("reason detail")
    assert (reason, "_skipme" in detail) == (("excluded", True) if mark else ("", False))


def test_a_skipped_line_does_not_displace_its_correction(source):
    source.write({"train.json": manifest({"_skipme": True, "text": "no"}, {})}, "a.wav")
    assert source.cells("text reason") == [("no", "duplicate_id"), ("yes", "")]


def test_skipped_lines_raise_nothing_else(source, tmp_path):
    rows = [{"audio_filepath": f"{name}.wav", "text": name} for name in "abcdefgh"]
    source.write({"train.json": manifest(*rows)} | {f"{name}.wav": wav(name) for name in "abcdefgh"})
    before = etl_lib.build(source.root, tmp_path / "dataset")
    skipped = [row | {"_skipme": True, "duration": 0.01} for row in rows[2:]]
    absent = {"audio_filepath": "absent.wav", "text": None, "_skipme": "lost"}
    source.write({"train.json": manifest(*rows[:2], *skipped, absent)})
    after = etl_lib.build(source.root, tmp_path / "dataset")
    assert after["rejects"] == {"excluded": 7}
    assert [finding["check"] for finding in after["findings"]] == [finding["check"] for finding in before["findings"]]
    assert etl_lib.open_dataset(tmp_path / "dataset").table()["id"].to_pylist() == ["a", "b"]
