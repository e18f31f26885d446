"""No read ends early in silence: of an object stored with `Content-Encoding: gzip`, or of one that is cut short."""

import gzip
import io

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

import etl_lib
from etl_lib import DataError, StorageError
from etl_lib.records import speech
from etl_lib.storage import open_store
from tests.corpus import Corpus, wav
from tests.loader.made import write_dataset
from tests.servers import upload_encoded

CONTENT = b"".join(b"line %d\n" % number for number in range(300_000))  # several blocks


def on_media(fault):
    return lambda method, path: fault if "alt=media" in path else None


def stored(uri):
    """What the loader gives of each utterance."""
    dataset = etl_lib.open_dataset(uri)
    batches = [batch for split in dataset.splits for batch in dataset.batches(split, batch_sizes=1, pad="longest")]
    return {batch.id[0]: (dataset.decode(batch.token[0]), batch.feat.tobytes()) for batch in batches}


@pytest.mark.parametrize("served", [None, "unpacked"], ids=["as stored", "unpacked by GCS, which ignores the range"])
def test_every_kind_of_read_gives_the_content(bucket, proxy, served):
    upload_encoded(f"{bucket}/a b#1", CONTENT)
    proxy.fault, store, size = on_media(served), open_store(bucket), len(CONTENT)
    assert store.size("a b#1") == size > store.packed_size("a b#1") == store.files()["size"][0].as_py()
    for start, end in [(0, None), (0, 9), (5, None), (2**20 - 3, 2**21 + 3), (size - 8, size + 8), (size, None)]:
        assert store.read("a b#1", start, end) == CONTENT[start:end]
    with store.open("a b#1") as file:
        assert file.seek(-5, io.SEEK_END) == size - 5
        assert (file.read(), file.seek(0), file.read()) == (CONTENT[-5:], 0, CONTENT)


def test_an_encoding_that_cannot_be_unpacked_is_an_error_and_a_meaningless_one_is_not(bucket):
    store = open_store(bucket)
    upload_encoded(f"{bucket}/cut", CONTENT, pack=lambda content: gzip.compress(content)[:-100])
    upload_encoded(f"{bucket}/brotli", b"x", "br", bytes)
    upload_encoded(f"{bucket}/plain", b"text", "utf-8", bytes)
    with pytest.raises(DataError, match="cut: not a whole gzip file"):
        store.read("cut")
    with pytest.raises(DataError, match="brotli has Content-Encoding: br"):
        store.read("brotli")
    assert (store.read("plain"), store.read("plain", 1, 3)) == (b"text", b"ex")


def as_parquet(content):
    pyarrow.parquet.write_table(
        pyarrow.csv.read_csv(io.BytesIO(content)).select(["id", "audio", "text"]), file := io.BytesIO()
    )
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "convert"),
    [("csv", bytes), ("csv.gz", bytes), ("csv.gz", gzip.compress), ("parquet", as_parquet)],
    ids=["csv", "gz marked as gzip", "gz compressed again", "parquet"],
)
def test_an_encoded_corpus_builds_as_the_plain_one(bucket, tmp_path, name, convert):
    corpus = Corpus(tmp_path / "corpus", 12)
    for path in corpus.store.paths(""):
        if path.endswith(".wav"):
            upload_encoded(f"{bucket}/{path}", corpus.store.read(path))
    upload_encoded(f"{bucket}/metadata.{name}", convert(corpus.store.read("metadata.csv")))
    corpus.build(tmp_path / "plain")
    etl_lib.build(bucket, tmp_path / "encoded")
    assert len(found := stored(tmp_path / "encoded")) == 12
    assert found == stored(tmp_path / "plain")


def test_encoded_sidecars_and_streamed_audio(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("etl_lib.columns.clips._WHOLE_FILE_BYTES", 0)
    for name, content in {"a.wav": wav("a", 9), "a.txt": b"one two " * 20}.items():
        upload_encoded(f"{bucket}/{name}", content)
        open_store(tmp_path / "corpus").write(name, content)
    etl_lib.build(tmp_path / "corpus", tmp_path / "plain")
    etl_lib.build(bucket, tmp_path / "encoded")
    assert len(found := stored(tmp_path / "encoded")) == 1
    assert found == stored(tmp_path / "plain")


def test_encoded_records_and_datasets(bucket, tmp_path, proxy):
    records, folder = write_dataset(str(tmp_path), {"train": np.arange(20, 30)}), open_store(tmp_path)
    for path in folder.paths(""):
        upload_encoded(f"{bucket}/copy/{path}", folder.read(path))
    assert stored(f"{bucket}/copy") == stored(tmp_path)

    upload_encoded(f"{bucket}/all.tfrecord", b"".join(b"".join(speech.encode(each)) for each in records.values()))
    assert len(etl_lib.open_records(f"{bucket}/all.tfrecord")) == 10
    files = etl_lib.open_speech_records(f"{bucket}/all.tfrecord")
    proxy.requests.clear()
    assert sorted(name for batch in files.batches() for name in batch.id) == sorted(records)
    assert not proxy.requests  # it was unpacked once, not fetched again for each record


@pytest.mark.parametrize("encoded", [False, True])
def test_an_answer_that_is_cut_short_is_a_fault_of_storage(bucket, proxy, encoded):
    store = open_store(bucket)
    upload_encoded(f"{bucket}/file", CONTENT) if encoded else store.write("file", CONTENT)
    proxy.fault = on_media("cut")
    for edges in [(), (0, 100), (100,)]:
        with pytest.raises(StorageError, match=r"cut short|were due"):
            store.read("file", *edges)
    with (
        pytest.raises(StorageError, match=r"cut short|were due"),
        store.faults("read", "file"),
        store.open("file") as file,
    ):
        file.read(10)


@pytest.mark.parametrize("backend", ["folder", "gcs", "another"])
def test_a_file_that_shrinks_while_it_is_streamed_is_a_fault_of_storage(backend, request, tmp_path, monkeypatch):
    monkeypatch.setattr("etl_lib.storage.streamed._BLOCK", 2**16)
    root = {"folder": tmp_path, "another": f"memory://{tmp_path.name}"}.get(backend)
    store = open_store(root or request.getfixturevalue("bucket"))
    store.write("file", CONTENT)

    def read_while_it_shrinks():
        with store.faults("read", "file"), store.open("file") as file:
            assert file.read(10) == CONTENT[:10]
            (tmp_path / "file").write_bytes(CONTENT[:99]) if backend == "folder" else store.write("file", CONTENT[:99])
            file.read()

    with pytest.raises(StorageError, match=r"while it was being read|were due"):
        read_while_it_shrinks()
