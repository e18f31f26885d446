"""Whatever reads a dataset, on records that have no tokens."""

import json
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import etl_lib
from etl_lib.catalog.history import open_version
from etl_lib.export.run import LAYOUTS, export
from etl_lib.records import speech
from etl_lib.records.framing import unframe
from etl_lib.records.in_place import Listed, read_in_place
from etl_lib.schema.rows import UNLABELLED
from etl_lib.settings import TrainSettings
from etl_lib.storage import open_store
from etl_lib.training.evaluation.evaluate import evaluate
from etl_lib.training.jobs.novelty import training_key
from etl_lib.training.jobs.run import train
from tests.corpus import wav
from tests.loader.made import make_record, write_dataset


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    (folder / "a.wav").write_bytes(wav("a"))
    uri = str(folder / "dataset")
    return SimpleNamespace(uri=uri, records=write_dataset(uri, {UNLABELLED: [20, 30, 40]}, audio=str(folder / "a.wav")))


def test_a_record_is_read_in_place_and_by_the_decoder():
    framed = b"".join(speech.encode(record := make_record(UNLABELLED, 9)))
    feat, listed = np.zeros((1, 9, 2, 3), np.float32), Listed([record.id.encode()], [9], [0], [0], [len(framed)])
    assert read_in_place([framed], listed, feat) == [b""]
    np.testing.assert_array_equal(feat[0], record.feat)
    assert speech.decode(unframe(framed)).token.shape == (0,)


@pytest.mark.parametrize("pad", ["bucket", "longest"])
def test_batches_and_utterances(bare, pad):
    dataset = etl_lib.open_dataset(bare.uri)
    batches = list(dataset.batches(UNLABELLED, pad=pad))
    assert {name for batch in batches for name in batch.id if name} == set(bare.records)
    assert not any(batch.token.any() or batch.token_len.any() for batch in batches)
    assert [(row["text"], len(row["token"])) for row in dataset.utterances(UNLABELLED)] == [("", 0)] * 3


def test_tensorflow(bare):
    import tensorflow as tf

    payload = bytes(unframe(b"".join(speech.encode(make_record(UNLABELLED, 9)))))
    spec = {"token": tf.io.VarLenFeature(tf.int64), "id": tf.io.FixedLenFeature([], tf.string)}
    for parsed in (tf.io.parse_single_example(payload, spec), tf.io.parse_example([payload], spec)):
        assert parsed["token"].values.shape == [0]
    assert tf.train.Example.FromString(payload).features.feature["token"].WhichOneof("kind") == "int64_list"
    labels = [token for _, (token, _) in etl_lib.open_dataset(bare.uri).tf_dataset(UNLABELLED, sparse_labels=True)]
    assert (sum(int(token.dense_shape[0]) for token in labels), sum(len(token.values) for token in labels)) == (3, 0)


def test_exports(bare, tmp_path):
    import lhotse

    for layout in LAYOUTS:
        assert export(bare.uri, str(tmp_path / layout), layout).counts == {UNLABELLED: 3}
    lines = map(json.loads, (tmp_path / "nemo/unlabelled.jsonl").read_text().splitlines())
    assert [(line["duration"], line["text"]) for line in lines] == [(0.2, ""), (0.3, ""), (0.4, "")]
    lhotse.validate(cuts := lhotse.load_manifest(tmp_path / "lhotse/cuts_unlabelled.jsonl.gz"), read_data=True)
    assert [cut.supervisions[0].text for cut in cuts] == [None] * 3
    assert pq.read_table(tmp_path / "parquet/unlabelled.parquet")["text"].to_pylist() == [""] * 3
    assert (tmp_path / "csv-npy/unlabelled.csv").read_text().split() == [f"unlabelled_{row}" for row in (1, 2, 3)]
    batches = etl_lib.open_speech_records(str(tmp_path / "tfrecord/*.tfrecord")).batches()
    assert sum(int(batch.feat_len.sum() + batch.token_len.sum()) for batch in batches) == 90


def test_it_is_neither_trained_on_nor_scored(bare):
    outcome, store = train(bare.uri, None, TrainSettings()), open_store(bare.uri)
    assert (outcome.trained, outcome.model, "no train split yet" in outcome.reason) == (False, None, True)
    with pytest.raises(etl_lib.UsageError, match="no transcripts to score"):
        evaluate(store, ["heard.csv"], None, UNLABELLED, None)
    version = open_version(store, None)
    for settings, is_new in ((TrainSettings(), False), (TrainSettings(command="fit"), True)):
        assert (training_key(version, settings) != training_key(version.but(splits={}), settings)) == is_new
