"""Features are remembered only under the fingerprint that their file had when it was read."""

import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from etl_lib.storage import Store
from tests.corpus import Corpus, wav
from tests.faults import intercepted
from tests.histories.commands import stored, table

LENIENT = {"checks.max_rejected": 1}
# Past 16 MB a file is streamed. At this rate that takes little time to analyse.
on_both_sizes = pytest.mark.parametrize("length", [(0.2, 16000), (45, 192000)], ids=["whole", "streamed"])


def after_the_listing(action):
    """A build's first write, its lease, comes after the listing and before any audio is read."""

    def handle(number, path, perform):
        if number == 0:
            action()
        perform()

    return intercepted(handle)


def keeper(file):
    """A function that puts the file back as it is now, with its mtime."""
    content, status = file.read_bytes(), file.stat()

    def put_back():
        file.write_bytes(content)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    return put_back


def check_recovery(corpus, dataset, fresh):
    assert [(row["id"], row["reason"]) for row in table("show", dataset, "--rejects")] == [("u001", "missing_audio")]
    corpus.build(dataset)
    corpus.build(fresh)
    assert stored(dataset) == stored(fresh)
    assert len(stored(dataset)) == len(corpus.rows)


@on_both_sizes
@pytest.mark.parametrize("stranger", ["audio", "junk"])
def test_a_file_is_replaced_during_a_build_and_then_put_back(corpus, dataset, tmp_path, length, stranger):
    corpus.replace_audio("u001", wav("own", *length))
    file = Path(corpus.uri, "u001.wav")
    put_back = keeper(file)
    with after_the_listing(lambda: file.write_bytes(wav("other", *length) if stranger == "audio" else b"junk")):
        corpus.build(dataset, LENIENT)
    put_back()
    check_recovery(corpus, dataset, tmp_path / "fresh")


@on_both_sizes
def test_a_file_is_overwritten_and_put_back_while_it_is_open(corpus, dataset, tmp_path, length):
    corpus.replace_audio("u001", wav("own", *length))
    file, open_listed = Path(corpus.uri, "u001.wav"), Store.open_listed
    put_back = keeper(file)

    @contextmanager
    def overwritten(store, path, *arguments, **options):
        with open_listed(store, path, *arguments, **options) as opened:
            if path == file.name:
                file.write_bytes(wav("other", *length))
            yield opened
            if path == file.name:
                put_back()

    with mock.patch.object(Store, "open_listed", overwritten):
        corpus.build(dataset, LENIENT)
    check_recovery(corpus, dataset, tmp_path / "fresh")


@on_both_sizes
def test_on_gcs_only_the_listed_generation_is_read(bucket, dataset, tmp_path, length):
    corpus = Corpus(f"{bucket}/corpus", 3, seconds=0.2, split="train")
    corpus.replace_audio("u001", wav("own", *length))
    with after_the_listing(lambda: corpus.replace_audio("u001", wav("other", *length))):
        corpus.build(dataset, LENIENT)
    check_recovery(corpus, dataset, tmp_path / "fresh")


def test_on_gcs_that_takes_no_further_request(bucket, proxy, dataset):
    corpus = Corpus(f"{bucket}/corpus", 3, seconds=0.2, split="train")
    proxy.requests.clear()
    corpus.build(dataset)
    requests = [path for _, path in proxy.requests if "u001.wav" in path]
    assert len(requests) == 2  # one to decode it, and one for the spot check
    assert all("generation=" in path for path in requests)
