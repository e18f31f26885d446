import re
import shutil
from pathlib import Path

import pytest

from etl_lib import DataError
from etl_lib.catalog.history import latest_number
from etl_lib.storage import open_store
from tests.corpus import Corpus, splits_of


def test_too_many_rejects_publish_nothing_but_a_report(corpus, dataset):
    corpus.add("a", "b", "c", audio=b"junk", split="train")
    with pytest.raises(DataError, match=r"(?s)3 of the 23 utterances.*3 unreadable.*a: unreadable") as stopped:
        corpus.build(dataset)
    assert latest_number(open_store(dataset)) == 0
    assert "unreadable" in Path(re.search(r"report is (\S+)", str(stopped.value))[1]).read_text()
    result = corpus.build(dataset, {"checks.max_rejected": 0.2})
    assert (result["accepted"], result["extracted"]) == (20, 0)


def test_what_the_user_excludes_does_not_count_against_the_corpus(corpus, dataset):
    assert corpus.build(dataset, {"exclude.ids": list(corpus.rows)[:8]})["rejects"] == {"excluded": 8}


def test_an_empty_training_split_fails_unless_that_is_meant(tmp_path, dataset):
    corpus = Corpus(tmp_path / "corpus", 3, split="test")
    with pytest.raises(DataError, match="train split is empty"):
        corpus.build(dataset)
    assert corpus.build(dataset, {"checks.require_train": False})["accepted"] == 3


def test_a_speaker_may_not_end_up_in_two_splits(tmp_path, dataset):
    first, second = (Corpus(tmp_path / name, 12, speaker=lambda number: f"s{number}") for name in "ab")
    first.build(dataset, {"split.by": "speaker"}, partition="a")
    assert second.build(dataset, {"split.shares": "20/40/40"}, partition="b")["accepted"] == 24
    assert {len(splits) for splits in splits_of(dataset).values()} == {1}


def test_a_large_removal_needs_confirming_each_time(corpus, dataset):
    corpus.build(dataset)
    corpus.remove("u000", "u001", "u002", "u003")
    assert corpus.build(dataset)["accepted"] == 16
    corpus.remove("u004", "u005", "u006", "u007")
    with pytest.raises(DataError, match=r"lost 4 of the 16.*--confirm-removal"):
        corpus.build(dataset)
    assert corpus.build(dataset, confirm_removal=True)["accepted"] == 12
    corpus.remove("u010", "u011", "u012", "u013")
    with pytest.raises(DataError, match="lost 4 of the 12"):
        corpus.build(dataset)


def test_a_vanished_source_publishes_nothing_until_confirmed(corpus, dataset, tmp_path):
    Corpus(tmp_path / "other", 3, split="train").build(dataset, partition="other")
    corpus.build(dataset, {"checks.max_removed": 1})
    shutil.rmtree(corpus.uri)
    with pytest.raises(DataError, match=r"has vanished.*--confirm-removal"):
        corpus.build(dataset)
    result = corpus.build(dataset, confirm_removal=True)
    assert (result["version"], result["listed"], list(result["partitions"])) == (3, 3, ["other"])


def test_a_tokenizer_that_has_nothing_to_train_on_does_not_hide_the_reason(tmp_path, dataset):
    with pytest.raises(DataError, match="3 unreadable"):
        Corpus(tmp_path / "corpus", 3, audio=b"junk", split="train").build(dataset, {"text.tokenizer": "bpe"})
