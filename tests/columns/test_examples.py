"""The two examples of functions, with their real models, and the manual's first one."""

import io
import re
from pathlib import Path

import pytest
import soundfile

import etl_lib
from tests.columns.taught import assert_taught, bare_speech
from tests.corpus import Corpus, reasons, wav
from tests.histories.commands import ask, succeed, table

ROOT = Path(__file__).parents[2]


@pytest.fixture
def examples():
    pytest.importorskip("transformers", reason="transformers is not installed")
    return ROOT / "examples"


def test_whisper_labels_bare_audio_and_a_rule_rejects_what_it_is_unsure_of(data, examples, dataset, tmp_path):
    command = "build", bare_speech(tmp_path / "bare", data), dataset, "--config", examples / "teacher.yaml"
    succeed(*command)
    assert_taught(dataset)
    assert not ask(*command)["published"]


def test_wav2vec2_finds_one_wrong_word_where_it_is_asked(data, examples, dataset, tmp_path):
    corpus, text = (
        Corpus(tmp_path / "corpus"),
        "All that remained was to {} how he had accomplished the apparent miracles.",
    )
    for name, clip, split, said in (
        ("wrong", "118-47824-0002", "test", text.format("know")),
        ("right", "163-122947-0000", "dev", "Chapter seven: our virtues."),
        ("unasked", "19-198-0000", "train", "Northanger Abbey"),
    ):
        corpus.add(name, audio=next((data / "LibriSpeech").rglob(f"{clip}.flac")).read_bytes(), text=said, split=split)
    corpus.build(dataset, config=examples / "second_opinion.yaml")
    assert [row["id"] for row in table("show", dataset, "--findings") if row["check"] == "doubted"] == ["wrong"]
    heard = {row["id"]: row["wav2vec2_text"] for row in etl_lib.open_dataset(dataset).utterances()}
    assert (heard["unasked"], "to learn how" in heard["wrong"]) == (None, True)


@pytest.mark.slow
def test_the_manuals_first_function_runs_as_shown(corpus, dataset, tmp_path):
    page = (ROOT / "docs/guides/functions.md").read_text()
    for name, language in (("measures.py", "python"), ("corpus.yaml", "yaml")):
        (tmp_path / name).write_text(re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1])
    soundfile.write(faint := io.BytesIO(), soundfile.read(io.BytesIO(wav("faint")))[0] / 100, 16000, format="WAV")
    corpus.add("faint", audio=faint.getvalue(), split="train")
    corpus.build(dataset, config=tmp_path / "corpus.yaml")
    assert reasons(dataset) == {"faint": "quiet"}
