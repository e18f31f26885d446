import hashlib
import io
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from etl_lib import StorageError, UsageError
from etl_lib.storage import open_store, s3
from tests.corpus import Corpus, reasons, wav
from tests.faults import Proxy
from tests.servers import tls_context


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


def test_a_store_that_changes_what_it_is_sent_holds_no_data(s3_bucket, s3_proxy, tmp_path):
    s3_proxy.fault = lambda method, path: "garbled" if method == "GET" and "/probe-" in path else None
    with pytest.raises(UsageError, match="other bytes than were written"):
        Corpus(tmp_path, 2, split="train").build(f"{s3_bucket}/dataset")
    assert open_store(s3_bucket).paths("dataset") == []


def test_an_upload_over_https_is_its_plain_signed_bytes(s3_bucket, minio, tmp_path, monkeypatch):
    with Proxy(minio, tls_context(tmp_path / "store.pem")) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", proxy.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "store.pem"))
        (store := open_store(s3_bucket)).write("whole", b"content")
        store.write_stream("streamed", [b"con", b"tent"])
        sent = [(headers["Content-Encoding"], headers["X-Amz-Content-SHA256"]) for headers in proxy.headers]
        assert sent == [(None, hashlib.sha256(b"content").hexdigest())] * 2
        assert store.read("whole") == store.read("streamed") == b"content"
        proxy.shutdown()


@pytest.mark.parametrize("write", ["create", "write"])
def test_a_write_that_meets_a_rivals_is_tried_again_after_growing_pauses(s3_bucket, s3_proxy, monkeypatch, write):
    conflicts, pauses = iter([409] * 3), []
    s3_proxy.fault = lambda method, path: next(conflicts, None)
    monkeypatch.setattr(s3, "_FIRST_PAUSE", 1)
    monkeypatch.setattr(s3, "time", SimpleNamespace(sleep=pauses.append))
    getattr(store := open_store(s3_bucket), write)("only", b"mine")
    assert store.read("only") == b"mine"
    assert 0.5 <= pauses[0] <= pauses[1] <= pauses[2] <= 4


@pytest.mark.parametrize("fault", ["hung up", "stalled"])
def test_a_body_that_breaks_off_is_fetched_again(s3_bucket, s3_proxy, monkeypatch, fault):
    monkeypatch.setenv("SPEECH_ETL_STORAGE_TIMEOUT", "0.3")
    (store := open_store(s3_bucket)).write("file", content := bytes(range(250)))
    for read, expected in [
        (lambda: store.read("file"), content),
        (lambda: store.read("file", 9, 99), content[9:99]),
        (lambda: store.paths(""), ["file"]),
    ]:
        s3_proxy.fault = lambda method, path, faults=iter([fault]): next(faults, None)  # noqa: B008
        assert read() == expected
    s3_proxy.fault = lambda method, path: "hung up"
    with pytest.raises(StorageError, match="cut short or stalled"):
        store.read("file")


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
    with pytest.raises(UsageError, match=r'pip install "\.\[s3\]'):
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
