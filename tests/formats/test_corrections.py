"""What the first release got wrong is redone by the next build, and nothing else is."""

import logging

import numpy as np
import pytest

from etl_lib.derived import audio
from tests.corpus import Corpus, index_rows, reasons, records, transcoded

pytestmark = pytest.mark.slow


def test_rejected_codecs_and_damaged_spelling_are_redone_once(first_release, tmp_path, monkeypatch, caplog):
    dataset, limit = tmp_path / "dataset", {"checks.max_rejected": 0.9}
    main, memos, catalan = (Corpus(tmp_path / name, 2, split="train") for name in ("main", "memos", "catalan"))
    main.add("broken", audio=b"RIFF....WAVE", text="a · b", split="train")
    memos.add("m4a", audio=transcoded(np.arange(8000, dtype=np.int16), "mp4", "aac"), split="train")
    catalan.edit("u000", text="col·le")
    catalan.edit("u001", text="#N/A")

    def old_build(corpus, name):
        first_release.succeed("build", corpus.uri, dataset, "--partition", name, "--set=checks.max_rejected=0.9")

    old_build(main, "main")
    assert not main.build(dataset)["published"]
    old_build(memos, "memos")
    old_build(catalan, "catalan")

    decoded, read = [], audio.read_clips
    monkeypatch.setattr(audio, "read_clips", lambda rows, *rest: decoded.append(len(rows)) or read(rows, *rest))
    with caplog.at_level(logging.WARNING):
        assert main.build(dataset)["extracted"] == sum(decoded) == 1
    assert "decodes audio that was rejected, so partition memos changes" in caplog.text
    assert "normalises some transcripts, so partition catalan changes" in caplog.text
    assert sorted(reasons(dataset)) == ["broken", "u001"]
    assert index_rows(dataset)[0]["text"] == "col·le"
    assert not main.build(dataset)["published"]
    for corpus, name in ((main, "main"), (memos, "memos"), (catalan, "catalan")):
        corpus.build(tmp_path / "fresh", limit, partition=name)
    assert [each[:4] for each in records(dataset)] == [each[:4] for each in records(tmp_path / "fresh")]
