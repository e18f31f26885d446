import json
import string
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from etl_lib import DataError, UsageError, open_csv_npy, open_dataset, open_speech_records
from etl_lib.cli import app
from etl_lib.storage import open_store
from tests.loader.made import write_dataset

SETTINGS = Path(__file__).parents[2] / "examples" / "settings"


def run(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def rows(batches):
    return {
        name: (feat[:frames], token[:tokens].tolist())
        for batch in batches
        for feat, frames, token, tokens, name in zip(*batch, strict=True)
        if name
    }


def test_tfrecord_files_have_names_to_glob(place):
    records = write_dataset(f"{place}/dataset", {"train": range(5, 12), "dev": [9], "test": []}, shards=3)
    assert "train: 7 records" in run("export", f"{place}/dataset", f"{place}/out", "--as", "tfrecord")
    names = ["dev-00000-of-00001.tfrecord", "export.json", *(f"train-0000{n}-of-00003.tfrecord" for n in range(3))]
    assert open_store(f"{place}/out").paths("") == names
    found = rows(open_speech_records(f"{place}/out/train-*").batches())
    assert sorted(found) == [name for name in sorted(records) if "train" in name]
    assert all((feat == records[name].feat).all() for name, (feat, _) in found.items())


def test_csv_and_npy(place):
    records = write_dataset(f"{place}/dataset", {"train": range(5, 16), "dev": [9]}, shards=3)
    assert "static" in run("export", f"{place}/dataset", f"{place}/out", "--as", "csv-npy")
    out, train = open_store(f"{place}/out"), [records[f"train-{place:05d}"] for place in range(11)]
    assert out.read("train.csv").decode() == "".join(
        f"train_{number},{','.join(map(str, record.token))}\n" for number, record in enumerate(train, 1)
    )
    assert set(out.paths("mfcc")) == {"mfcc/dev_1.npy", *(f"mfcc/train_{number}.npy" for number in range(1, 12))}
    found = rows(open_csv_npy(out.uri("train.csv")).batches())
    for number, record in enumerate(train, 1):
        np.testing.assert_array_equal(found[f"train_{number}"][0], record.feat[:, :, 0], strict=True)
    receipt = json.loads(out.read("export.json"))
    assert (receipt["complete"], receipt["version"], receipt["vocabulary"][1]) == (True, 1, "a")


@pytest.mark.parametrize(
    ("layout", "names"),
    [("tfrecord", ["train-00000-of-00001.tfrecord"]), ("csv-npy", ["mfcc/train_1.npy", "train.csv"])],
)
def test_an_export_replaces_an_earlier_one_and_nothing_else(tmp_path, layout, names):
    write_dataset(tmp_path / "large", {"train": [9, 9, 9], "dev": [9]})
    write_dataset(tmp_path / "small", {"train": [9]})
    out = open_store(tmp_path / "out")
    out.write("notes.csv", b"mine")
    for dataset in ("large", "small"):
        run("export", tmp_path / dataset, out.root, "--as", layout)
    assert out.paths("") == sorted(["export.json", "notes.csv", *names])

    with pytest.raises(UsageError, match=f"holds an export as {layout}"):
        run("export", tmp_path / "small", out.root, "--as", "tfrecord" if layout == "csv-npy" else "csv-npy")
    out.delete("export.json")
    with pytest.raises(UsageError, match=f"{names[0]} is not from an export"):
        run("export", tmp_path / "small", out.root, "--as", layout)
    assert out.paths("") == sorted(["notes.csv", *names])


@pytest.mark.parametrize("layout", ["tfrecord", "csv-npy"])
def test_damage_is_not_exported(tmp_path, layout):
    write_dataset(tmp_path / "dataset", {"train": [9]})
    (shard,) = (tmp_path / "dataset/shards").iterdir()
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(DataError, match=f"{shard} is damaged"):
        run("export", tmp_path / "dataset", tmp_path / "out", "--as", layout)
    assert [json.loads(path.read_text())["complete"] for path in (tmp_path / "out").iterdir()] == [False]


def test_a_split_cannot_name_a_file_outside_the_folder(tmp_path):
    write_dataset(tmp_path / "dataset", {"../train": [9]})
    with pytest.raises(DataError, match="cannot be part of a file name"):
        run("export", tmp_path / "dataset", tmp_path / "out", "--as", "csv-npy")


def build_classic(data, tmp_path, settings, layout):
    run(
        "build", data / "ljspeech", tmp_path / "dataset", "--config", SETTINGS / settings, "--set", "split.shares=1/0/0"
    )
    run("export", tmp_path / "dataset", tmp_path / "out", "--as", layout)
    dataset = open_dataset(tmp_path / "dataset")
    return dataset, rows(dataset.batches("train"))


def test_the_classic_filter_banks_and_subwords(data, tmp_path):
    tf = pytest.importorskip("tensorflow")
    dataset, loaded = build_classic(data, tmp_path, "fbank80-bpe5000.yaml", "tfrecord")
    assert (dataset.frame_shape, len(loaded)) == ((80, 3), 8)
    spec = {"feat": tf.float32, "shape": tf.int64, "token": tf.int64, "id": tf.string}
    for payload in tf.data.TFRecordDataset(tf.io.gfile.glob(f"{tmp_path}/out/train-*.tfrecord")):
        record = tf.io.parse_single_example(payload, {name: tf.io.RaggedFeature(kind) for name, kind in spec.items()})
        feat, token = loaded.pop(record["id"][0].numpy().decode())
        np.testing.assert_array_equal(tf.reshape(record["feat"], record["shape"]), feat, strict=True)
        assert record["token"].numpy().tolist() == token
        assert (dataset.vocabulary[token[0]], dataset.vocabulary[token[-1]]) == ("<s>", "</s>")
        assert len(token) < len(dataset.decode(token)) / 2
    assert not loaded


def test_the_classic_mfcc_and_characters(data, tmp_path):
    dataset, loaded = build_classic(data, tmp_path, "mfcc39-characters.yaml", "csv-npy")
    alphabet = string.ascii_lowercase + " '"
    assert dataset.vocabulary[1:] == tuple(alphabet)
    name, *tokens = (tmp_path / "out/train.csv").read_text().splitlines()[1].split(",")
    assert (name, "".join(alphabet[int(token) - 1] for token in tokens)) == ("train_2", "in being comparatively modern")
    feat = np.load(tmp_path / "out/mfcc/train_2.npy")
    assert feat.shape == (189, 39)
    np.testing.assert_array_equal(feat, loaded["LJ001-0002"][0][:, :, 0])
