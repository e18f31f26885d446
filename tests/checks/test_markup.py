import re

import pytest

from etl_lib.catalog.history import open_version
from etl_lib.checks.lists import list_findings
from etl_lib.settings import SourceSettings, TextSettings, read_overrides
from etl_lib.sources.read import read_corpus
from etl_lib.storage import open_store
from etl_lib.text.notation import notation_finder
from tests.corpus import Corpus, index_rows, reasons

TYPED = ["we [laughter-sold] it", "the(2) sea is(2) the(2)", "it 's {NOISE}", "#NAME?", "nan", "red"]


def markup(result):
    return next((each for each in result["findings"] if each["check"] == "markup"), None)


def test_the_warning_gives_rules_that_end_it(tmp_path):
    corpus, dataset = Corpus(tmp_path / "raw", 6, seconds=1, split="train", text=TYPED.__getitem__), tmp_path / "data"
    found = markup(corpus.build(dataset, {"checks.max_rejected": 0.5}))
    assert found["utterances"] == 3
    assert (
        "first: pronunciation numbers, 3 (2 × “the(2)” becomes “the 2”, 1 × “is(2)” becomes “is 2”)" in found["message"]
    )
    assert "“[laughter-sold]” is removed" in found["message"]
    assert reasons(dataset) == {"u003": "empty_text"}
    assert "spreadsheet" in index_rows(dataset)[3]["detail"]
    store = open_store(dataset)
    listed = [row for rows in list_findings(store, open_version(store)) for row in rows.to_pylist()]
    details = {row["id"]: row["detail"] for row in listed if row["check"] == "markup"}
    assert details["u002"] == "“it 's” becomes “it s”, “{NOISE}” becomes “noise”"

    corpus.add("more", split="train")
    assert markup(corpus.build(dataset))["utterances"] == 3
    [rules] = read_overrides(assignments=["text.patterns=" + re.search(r"means: (\{.*\})\.", found["message"])[1]])
    result = corpus.build(dataset, {rules.key: rules.value})
    assert (markup(result), result["extracted"]) == (None, 0)
    assert [row["text"] for row in index_rows(dataset)][1:4] == ["we sold it", "the sea is the", "it's"]


@pytest.mark.parametrize(
    "name", ["digits", "LibriSpeech", "five-hours", "an4", "commonvoice", "ljspeech", "nemo", "audiofolder"]
)
def test_healthy_corpora_have_none(data, name):
    rows = [row for rows in read_corpus(str(data / name), SourceSettings()).rows for row in rows.to_pylist()]
    assert rows
    assert [found for row in rows for found in notation_finder(TextSettings(), row["language"])(row["raw_text"])] == []
