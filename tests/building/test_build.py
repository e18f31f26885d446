import csv
import io
from pathlib import Path

import numpy as np
import pytest
import python_speech_features as psf
import soundfile

import etl_lib
from etl_lib.storage import open_store
from tests.corpus import NO_LISTENER, Corpus, index_rows, reasons, records, wav

LENIENT = {"checks.max_rejected": 1}


def sizes(result):
    return {name: split["records"] for name, split in result["splits"].items()}


def test_tensorflow_reads_librispeech_as_the_usual_script_would_have_written_it(data, dataset):
    import tensorflow as tf

    result = etl_lib.build(data / "LibriSpeech", dataset, settings=NO_LISTENER)
    assert sizes(result) == {"train": 112}
    assert result["splits"]["train"]["hours"] * 60 == pytest.approx(23.6, abs=0.05)
    spec = {"feat": tf.io.VarLenFeature(tf.float32), "token": tf.io.VarLenFeature(tf.int64)}
    spec |= {"shape": tf.io.FixedLenFeature([3], tf.int64), "id": tf.io.FixedLenFeature([], tf.string)}
    texts = dict(
        line.split(" ", 1) for path in data.glob("LibriSpeech/**/*.trans.txt") for line in path.read_text().splitlines()
    )
    for payload in tf.data.TFRecordDataset(result["splits"]["train"]["shards"]):
        example = tf.io.parse_single_example(payload, spec)
        name = example["id"].numpy().decode()
        alphabet = "_abcdefghijklmnopqrstuvwxyz '"
        words = [word.strip("'") for word in texts.pop(name).lower().split()]
        assert example["token"].values.numpy().tolist() == [alphabet.index(each) for each in " ".join(words)]
        static = psf.mfcc(soundfile.read(next(data.glob(f"LibriSpeech/*/*/*/{name}.flac")), dtype="int16")[0])
        static = (static - static.mean(axis=0)) / static.std(axis=0)
        expected = np.stack([static, psf.delta(static, 2), psf.delta(psf.delta(static, 2), 2)], axis=-1)
        np.testing.assert_allclose(example["feat"].values.numpy().reshape(example["shape"]), expected, atol=0.002)
    assert not texts


def test_digits_keep_their_own_splits(data, dataset):
    result = etl_lib.build(data / "digits", dataset, settings=NO_LISTENER)
    assert sizes(result) == {"train": 2520, "dev": 180, "test": 300}
    assert result["partitions"]["main"]["split_by"] == "corpus"


@pytest.mark.parametrize("source_on_gcs", [False, True])
def test_source_and_dataset_may_each_be_a_folder_or_a_bucket(tmp_path, bucket, place, source_on_gcs):
    corpus = Corpus(f"{bucket}/corpus" if source_on_gcs else tmp_path / "corpus", 6, split="train")
    result = corpus.build(place)
    assert [shard.startswith(f"{place}/shards/") for shard in result["splits"]["train"]["shards"]] == [True]
    Corpus(tmp_path / "local" / "corpus", 6, split="train").build(tmp_path / "reference")
    assert records(place) == records(tmp_path / "reference")
    assert not corpus.build(place)["published"]


def test_the_manifest_is_a_csv_and_the_packs_are_npy(corpus, dataset):
    result = corpus.build(dataset)
    rows = list(csv.DictReader(Path(result["partitions"]["main"]["manifest"]).read_text().splitlines()))
    assert {row["id"]: row["text"] for row in rows} == {name: row["text"] for name, row in corpus.rows.items()}
    (pack,) = Path(dataset).glob("features/*.npy")
    first = min(index_rows(dataset), key=lambda row: row["pack_offset"])
    assert np.load(pack).shape == (20 * 49, 13)
    np.testing.assert_allclose(
        np.load(pack)[:49], psf.mfcc(soundfile.read(first["audio"], dtype="int16")[0]), atol=0.002
    )


def test_a_finished_run_leaves_no_scratch_files_or_leases(corpus, dataset):
    corpus.build(dataset)
    assert open_store(dataset).paths("work") == open_store(dataset).paths("leases") == []


@pytest.mark.parametrize(
    ("settings", "frame"),
    [
        ({"features.dim": 39, "features.filters": 39}, (39, 3)),
        ({"features.kind": "fbank", "features.dim": 80, "features.deltas": False}, (80, 1)),
        ({"features.kind": "fbank", "features.filters": 80, "features.sample_rate": 8000}, (80, 3)),
    ],
)
def test_feature_settings_shape_the_records(corpus, dataset, settings, frame):
    corpus.build(dataset, settings)
    assert {record[3] for record in records(dataset)} == {(49, *frame)}


def test_every_bad_utterance_is_a_reject_with_its_reason(corpus, dataset):
    silence = io.BytesIO()
    soundfile.write(silence, np.zeros(8000, np.int16), 16000, format="WAV")
    corpus.add("gone", "banned", split="train")
    corpus.store.delete("gone.wav")
    corpus.add("junk", audio=b"not audio at all", split="train")
    corpus.add("cut", audio=wav("cut")[:9000], split="train")
    corpus.add("quiet", audio=silence.getvalue(), split="train")
    corpus.add("long", seconds=3, split="train")
    corpus.add("blank", text="?!", split="train")
    corpus.add("foreign", text="café", split="train")
    corpus.add("spy", speaker="nobody", split="train")
    corpus.add("copy", audio=corpus.store.read("u009.wav"), split="train")
    # 49 frames give 25 outputs: 13 equal letters need 25, and 14 need 27.
    corpus.add("fits", text="a" * 13, split="train")
    corpus.add("wordy", text="a" * 14, split="train")
    corpus.add("hard", text="a" * 14, split="test")
    settings = {"checks.max_seconds": 2, "text.alphabet": "abcdefghijklmnopqrstuvwxyz '"}
    result = corpus.build(dataset, LENIENT | settings | {"exclude.ids": ["banned"], "exclude.speakers": "nobody"})
    assert reasons(dataset) == {
        "gone": "missing_audio",
        "banned": "excluded",
        "spy": "excluded",
        "junk": "unreadable",
        "cut": "truncated",
        "quiet": "silent",
        "long": "too_long",
        "blank": "empty_text",
        "foreign": "unknown_character",
        "copy": "leaked",
        "wordy": "too_short",
    }
    assert (result["listed"], result["accepted"], result["rejected"]) == (33, 22, 11)
    details = {row["id"]: row["detail"] for row in index_rows(dataset)}
    assert details["copy"].startswith("metadata.csv line 31 (copy): its audio is that of u009 in test")


def test_a_leak_is_found_across_partitions_and_ends_with_its_cause(corpus, dataset, tmp_path):
    corpus.build(dataset, LENIENT)
    other = Corpus(tmp_path / "other", 6, split="test")
    other.add("twin", audio=corpus.store.read("u000.wav"), split="test")
    other.build(dataset, partition="other")
    assert reasons(dataset) == {"u000": "leaked"}
    other.remove("twin")
    assert other.build(dataset, partition="other")["extracted"] == 0
    assert reasons(dataset) == {}


@pytest.mark.parametrize(
    ("speakers", "by", "why"),
    [(0, "utterance", "unknown"), (2, "utterance", "too few"), (60, "speaker", "no voice that is held out")],
)
def test_a_corpus_without_splits_is_split_by_hash(tmp_path, dataset, speakers, by, why):
    corpus = Corpus(tmp_path / "corpus", 120, seconds=0.2, speaker=lambda n: f"s{n % speakers}" if speakers else "")
    result = corpus.build(dataset)
    assert result["partitions"]["main"]["split_by"] == by
    assert why in result["partitions"]["main"]["split_why"]
    assert list(sizes(result)) == ["train", "dev", "test"]
    assert 95 < sizes(result)["train"] < 118
    if by == "speaker":
        assert sum(split["speakers"] for split in result["splits"].values()) == 60


def test_a_dataset_inside_its_source_is_not_taken_for_corpus(corpus):
    corpus.build(f"{corpus.uri}/dataset")
    assert not corpus.build(f"{corpus.uri}/dataset")["published"]


def test_a_source_that_is_not_there_makes_nothing(tmp_path):
    with pytest.raises(etl_lib.UsageError, match="typo does not exist"):
        etl_lib.build(tmp_path / "typo", tmp_path / "dataset")
    assert not list(tmp_path.iterdir())


def test_training_settings_and_confirmations_are_never_stored(corpus, dataset):
    corpus.build(dataset, {"train.epochs": 77}, confirm_removal=True)
    stored = Path(dataset, "versions/000001.json").read_text()
    assert "epochs" not in stored
    assert "confirm" not in stored


def test_a_transcript_of_no_tokens_is_a_reject(corpus, dataset):
    corpus.edit("u000", text="\u2581")
    corpus.build(dataset, {"text.tokenizer": "bpe", "text.normalize": "none"})
    assert reasons(dataset) == {"u000": "empty_text"}


def test_each_locale_of_a_corpus_keeps_its_own_casing(tmp_path, dataset):
    for locale in ("tr", "en"):
        folder = open_store(tmp_path / "cv" / locale)
        folder.write(f"clips/{locale}.mp3", wav(locale))
        folder.write("train.tsv", f"client_id\tpath\tsentence\tlocale\ns\t{locale}.mp3\tILIK\t{locale}\n".encode())
    etl_lib.build(tmp_path / "cv", dataset)
    assert [row["text"] for row in index_rows(dataset)] == ["ilik", "ılık"]
