"""The cause that an alert and the Dataset tab give is useful, and quotes no transcript, speaker or id."""

import pickle

import pytest

import etl_lib
from etl_lib.errors import SpeechEtlError, Stopped, quoting_no_data
from etl_lib.storage import open_store
from speech_etl_airflow.outcomes import cause
from tests.corpus import Corpus


def failure(action):
    """Return the error, after a trip through pickle. Its own message must quote the data, and its cause must not."""
    with pytest.raises(SpeechEtlError) as caught:
        action()
    error = pickle.loads(pickle.dumps(caught.value))
    assert ("zebra" in str(error), "zebra" in cause(error)) == (True, False)
    return error


def test_too_many_rejects_are_counted(tmp_path):
    corpus = Corpus(tmp_path / "corpus", 1, split="train")
    corpus.add("zebra", audio=b"junk", split="train")
    error = failure(lambda: corpus.build(tmp_path / "dataset"))
    assert cause(error).startswith("1 of the 2 utterances of partition main were rejected")
    assert (error.checks, (tmp_path / "dataset" / error.report).exists()) == (("max_rejected",), True)


def test_an_exclusion_that_would_lapse_does_not_name_its_speaker(tmp_path):
    corpus = Corpus(tmp_path / "corpus", 2, split="train", speaker="ann")
    corpus.add("last", split="train", speaker="zebra")
    corpus.build(tmp_path / "dataset", {"exclude.where": "speaker = 'zebra'"})
    error = failure(lambda: corpus.build(tmp_path / "dataset", {"exclude.where": "speaker = 'bob'"}))
    assert "would let in utterances" in cause(error)


def test_a_table_that_cannot_be_read_does_not_show_its_cells(tmp_path):
    (tmp_path / "a.csv").write_text("audio,a zebra,other\na.wav,1,2\n")
    error = failure(lambda: etl_lib.build(tmp_path / "a.csv", tmp_path / "dataset"))
    assert "no column is known to hold the text" in cause(error)


def test_a_storage_fault_does_not_name_its_file(tmp_path):
    (tmp_path / "zebra.wav").mkdir()
    error = failure(lambda: open_store(tmp_path).read("zebra.wav"))
    assert cause(error) == f"Could not read files in {tmp_path}: Is a directory."


def test_a_message_is_sent_only_where_that_is_known_to_be_safe():
    assert "zebra" not in cause(etl_lib.DataError("a.csv line 2: a zebra is no time."))
    assert cause(Stopped("zebra", "reports/stopped/1.html", [("new", "zebra")])) == "The check new failed."
    with pytest.raises(etl_lib.UsageError) as caught, quoting_no_data():
        raise etl_lib.UsageError("Airflow has no such connection.")
    assert cause(caught.value) == "Airflow has no such connection."
