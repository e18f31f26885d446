"""The folder `field-cases` of the real speech, each built to the end and held to its entry in expected.json."""

import json
from collections import defaultdict

import numpy as np
import soundfile
import soxr
from scipy.signal import correlate

from etl_lib.audio.decode import Segment, decode
from tests.corpus import index_rows
from tests.histories.commands import ask


def lag(row, timeline, start):
    """Return by how many seconds the row's sound is out of its place in the timeline."""
    with open(row["audio"], "rb") as file:
        [(_, clip)] = decode(file, [Segment(row["start"], row["end"])], 8000, 300)
    return abs((correlate(timeline, clip.samples).argmax() - len(clip.samples) + 1) / 8000 - start)


def test_each_case_has_its_right_result(data, tmp_path):
    folder = data / "field-cases"
    timeline = soxr.resample(*soundfile.read(folder / "timeline.flac", dtype=np.float32), 8000)
    for name, right in json.loads((folder / "expected.json").read_text()).items():
        settings = ["checks.require_train=false", *right.get("settings", [])]
        ask("build", folder / name, tmp_path / name, *(f"--set={setting}" for setting in settings))
        rows = sorted(index_rows(tmp_path / name), key=lambda row: (row["audio"], row["start"]))
        texts, splits = [row["text"] for row in rows], defaultdict(set)
        for row in rows:
            splits[row["text"]].add(row["split"])
        assert not any(row["reason"] for row in rows), name
        assert texts == right.get("texts", texts), name
        assert " ".join(texts) == right.get("all_words", " ".join(texts)), name
        assert len(rows) <= right.get("most", len(rows)), name
        assert "speakers" not in right or [row["speaker"] for row in rows] == right["speakers"], name
        assert "one_text" not in right or (len(splits) == 1 and texts[0][-1] != right.get("not_ending")), name
        assert "one_split_by_text" not in right or set(map(len, splits.values())) == {1}, name
        for row, (start, _) in zip(rows, right.get("sound", ()), strict=False):
            assert lag(row, timeline, start) < 0.06, name
        if "hypothesis" in right:
            (heard := tmp_path / "heard.csv").write_text(f"id,hypothesis\n{rows[0]['id']},{right['hypothesis']}\n")
            assert ask("evaluate", tmp_path / name, heard, "--split", rows[0]["split"])["results"][0]["cer"] == 0
