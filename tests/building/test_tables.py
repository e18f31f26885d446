"""A table in memory as the source."""

import logging
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile

import etl_lib
from etl_lib.export.run import export
from tests.corpus import Corpus, wav

TEXTS = ["red", "green", "blue"]
OTHER_FEATURES = {"features.dim": 10}


@pytest.fixture
def clips(tmp_path, monkeypatch):
    """The names of three files in the working folder."""
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        (tmp_path / f"{name}.wav").write_bytes(wav(name))
    return ["a.wav", "b.wav", "c.wav"]


def ids(dataset):
    return etl_lib.open_dataset(dataset).table()["id"].to_pylist()


def test_a_frame_of_paths_is_incremental(clips, tmp_path, caplog):
    frame = pd.DataFrame({"audio": clips, "text": TEXTS, "split": "train", "snr": [1.5, None, 3]})
    assert etl_lib.build(frame.iloc[[2, 1]], "dataset")["version"] == 1
    assert etl_lib.build(frame.iloc[[2, 1]].reset_index(drop=True), "dataset")["version"] == 1
    with caplog.at_level(logging.INFO, "etl_lib"):
        etl_lib.build(frame, "dataset")
    assert "1 need decoding" in caplog.text
    assert ids("dataset") == ["a", "b", "c"]

    [utterance] = etl_lib.open_dataset("dataset").utterances("train", audio=True, where="snr > 2")
    assert (utterance["text"], utterance["sample_rate"], utterance["audio"].dtype) == ("blue", 16000, np.float32)
    np.testing.assert_array_equal(utterance["audio"], soundfile.read("c.wav", dtype="float32")[0])
    (tmp_path / "c.wav").unlink()
    with pytest.raises(etl_lib.DataError, match="The audio of c cannot be read"):
        list(etl_lib.open_dataset("dataset").utterances(audio=True))


def test_another_partition_finds_a_tables_files(clips, tmp_path):
    etl_lib.build({"audio": clips, "text": TEXTS, "split": ["train"] * 3}, "dataset")
    Corpus(tmp_path / "other", 1, split="train").build("dataset", OTHER_FEATURES, partition="other")
    assert [row["feat"].shape[1] for row in etl_lib.open_dataset("dataset").utterances()] == [10] * 4


def test_a_hugging_face_dataset_of_bytes_and_paths(clips, tmp_path, caplog, monkeypatch):
    import datasets

    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    cells = [{"bytes": wav(seed), "path": "x.wav"} for seed in "xy"] + [{"bytes": None, "path": "c.wav"}]
    data = datasets.Dataset.from_dict({"audio": cells, "text": TEXTS, "split": ["train"] * 3})
    data = data.cast_column("audio", datasets.Audio())
    for _ in range(2):
        assert etl_lib.build(data.select([2, 1]).with_format("arrow")[:], "dataset")["version"] == 1
    before = ids("dataset")
    with caplog.at_level(logging.INFO, "etl_lib"):
        etl_lib.build(data.with_format("arrow")[:], "dataset")
    assert "1 need decoding" in caplog.text
    assert (len(ids("dataset")), set(before) < set(ids("dataset"))) == (3, True)
    assert not any(temporary.iterdir())
    assert not any(wav("x")[100:200] in path.read_bytes() for path in tmp_path.glob("dataset/**/*") if path.is_file())

    other = Corpus(tmp_path / "other", 1, split="train")
    assert other.build("dataset", partition="other")["version"] == 3
    with pytest.raises(etl_lib.UsageError, match="was a table in memory"):
        other.build("dataset", OTHER_FEATURES, partition="other")
    with pytest.raises(etl_lib.DataError, match="was in a table in memory"):
        list(etl_lib.open_dataset("dataset").utterances(audio=True))
    with pytest.raises(etl_lib.DataError, match="was in a table in memory"):
        export("dataset", "out", "nemo")

    etl_lib.build(data.with_format("arrow")[:], "dataset", settings={"shards.audio": True})
    found = etl_lib.open_dataset("dataset").utterances(audio=True, partitions="main", columns="text", features=False)
    heard = {utterance["text"]: utterance for utterance in found}
    assert heard["blue"].keys() == {"text", "audio", "sample_rate"}
    np.testing.assert_array_equal(heard["blue"]["audio"], soundfile.read("c.wav", dtype="float32")[0])
    with pytest.raises(etl_lib.UsageError, match="with_format"):
        etl_lib.build(data, "dataset")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "neither a path nor a table"),
        ({"audio": ["a.wav", 1]}, "Give each column one type"),
        (pa.table({"sound": [1], "text": ["red"]}), "no column is known to hold the audio"),
    ],
)
def test_a_wrong_table_is_explained(tmp_path, table, message):
    with pytest.raises(etl_lib.SpeechEtlError, match=message):
        etl_lib.build(table, tmp_path / "dataset")
