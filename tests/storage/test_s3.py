import io
import sys

import numpy as np
import pytest
import soundfile

from etl_lib import StorageError, UsageError
from etl_lib.storage import open_store, s3
from tests.corpus import Corpus, reasons, wav


@pytest.mark.parametrize(("fault", "said"), [("unconditional", "ignores"), (501, "does not have")])
def test_a_store_without_conditional_writes_holds_no_data(s3_bucket, s3_proxy, tmp_path, fault, said):
    corpus, writes = Corpus(f"{s3_bucket}/corpus", 2, split="train"), []

    def on_the_second_write(method, path):
        writes.extend([path] * (method == "PUT"))
        return fault if method == "PUT" and writes.count(path) == 2 else None

    s3_proxy.fault = on_the_second_write
    with pytest.raises(UsageError, match=f"{said} conditional writes"):
        corpus.build(f"{s3_bucket}/dataset")
    assert open_store(s3_bucket).paths("dataset") == []
    assert corpus.build(tmp_path / "dataset")["accepted"] == 2


def test_a_write_that_meets_a_rivals_is_tried_again(s3_bucket, s3_proxy):
    conflicts = iter([409, 409])
    s3_proxy.fault = lambda method, path: next(conflicts, None)
    (store := open_store(s3_bucket)).create("only", b"mine")
    assert store.read("only") == b"mine"


def test_an_answer_that_is_cut_short_is_a_fault_of_storage(s3_bucket, s3_proxy):
    (store := open_store(s3_bucket)).write("file", bytes(1000))
    s3_proxy.fault = lambda method, path: "cut"
    with pytest.raises(StorageError, match="were due"):
        store.read("file", 10, 500)


def test_a_file_is_read_only_as_it_was_listed(s3_bucket):
    (store := open_store(s3_bucket)).write("file", b"old")
    ((_, size, stamp),) = zip(*store.files().to_pydict().values(), strict=True)
    assert store.read_listed("file", size, stamp, 1, 9) == b"ld"
    store.write("file", b"new")  # within the same second, and of the same size
    with pytest.raises(FileNotFoundError):
        store.read_listed("file", size, stamp, 1, 9)


@pytest.mark.slow
def test_a_refresh_follows_the_content(s3_bucket):
    corpus, dataset = Corpus(f"{s3_bucket}/corpus", 3, split="train"), f"s3a://{s3_bucket[5:]}/dataset"
    corpus.build(dataset)
    corpus.replace_audio("u000", corpus.store.read("u000.wav"))
    assert not corpus.build(dataset)["published"]
    corpus.replace_audio("u000", wav("other"))
    assert (corpus.build(dataset)["extracted"], reasons(dataset)) == (1, {})


def test_faults_name_the_cause(minio, monkeypatch):
    with pytest.raises(StorageError, match="no such bucket"):
        open_store("s3://absent/dataset").files()
    monkeypatch.setitem(sys.modules, "s3fs", None)
    s3._connect.cache_clear()
    with pytest.raises(UsageError, match=r"speech-etl\[s3\]"):
        open_store("s3://absent/dataset").files()


@pytest.mark.slow
def test_a_large_flac_takes_few_requests(remote, tmp_path):
    """libFLAC finds a segment's start by halving the file, and each of those steps is a seek."""
    samples = np.random.default_rng(0).normal(0, 3000, 16000 * 1200).astype(np.int16)
    soundfile.write(file := io.BytesIO(), samples, 16000, format="FLAC")
    (corpus := Corpus(f"{remote.bucket}/corpus")).store.write("long.flac", file.getvalue())
    for at in range(0, 1200, 6):
        corpus.rows[at] = {"id": at, "audio": "long.flac", "text": "a", "split": "train", "start": at, "end": at + 1}
    corpus.save()
    assert corpus.build(tmp_path / "dataset")["accepted"] == 200
    # The file is eight blocks, and is read to extract, for the spot checks, and for the report's clips.
    assert len([path for _, path in remote.proxy.requests if "long.flac" in path]) <= 50
