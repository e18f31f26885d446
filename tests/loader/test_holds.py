"""A loader keeps its version from `expire` while it reads, and no longer."""

import errno
import subprocess
import sys
import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest

from etl_lib import DataError, open_dataset
from etl_lib.catalog.leases import TERM_SECONDS, Busy
from etl_lib.loader import holds
from etl_lib.maintenance.expiry import expire
from etl_lib.storage import open_store
from etl_lib.storage.folder import FolderStore
from tests.corpus import Corpus
from tests.export.test_export import run
from tests.loader.made import held, write_dataset
from tests.loader.test_dataset import flat
from tests.servers import wait_for


@pytest.fixture
def uri(tmp_path):
    write_dataset(tmp_path, {"train": range(20, 60)})
    return tmp_path


@pytest.fixture
def superseded(tmp_path):
    """Version 1, opened, of a dataset whose version 2 shares no shard with it."""
    corpus = Corpus(tmp_path / "corpus", 16, split="train")
    corpus.build(tmp_path / "dataset")
    dataset = open_dataset(tmp_path / "dataset")
    corpus.build(dataset.uri, {"features.deltas": False})
    return dataset


@pytest.mark.slow
def test_expire_spares_the_version_until_the_epoch_ends(superseded):
    store, batches = open_store(superseded.uri), superseded.batches("train", batch_sizes=1)
    reading = iter(batches)
    first = next(reading)
    assert expire(store, 1, timedelta(0)).pinned == [1]
    assert len(flat([first, *reading])) == 16
    assert expire(store, 1, timedelta(0)).expired == [1]
    for read in (lambda: list(batches), lambda: batches[0], superseded.table):
        with pytest.raises(DataError, match=r"Version 1 of .* has expired since it was opened"):
            read()


@pytest.mark.slow
def test_forget_gives_way_to_a_loader_as_to_a_job(superseded):
    batches, command = superseded.batches("train", batch_sizes=1), ("forget", superseded.uri, "--id", "u003", "--yes")
    for _ in batches:
        with pytest.raises(Busy, match="Nothing was changed"):
            run(*command)
        break
    run(*command)
    with pytest.raises(DataError, match="rewritten by `speech-etl forget`"):
        list(batches)


def test_the_hold_ends_with_the_last_step_or_when_the_reader_is_dropped(uri):
    dataset = open_dataset(uri)
    for read in (lambda batches, _: next(batches), lambda batches, step: batches[step]):
        batches = dataset.batches("train", batch_sizes=10)
        assert held(uri) == []
        assert [(read(batches, step), held(uri))[1] for step in range(4)] == [[1], [1], [1], []]
        read(batches := dataset.batches("train", batch_sizes=10), 0)
        assert held(uri) == [1]
        del batches
        assert held(uri) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only /proc shows that a process has ended")
def test_a_killed_readers_hold_ends_with_its_process(uri):
    script = "import etl_lib, sys; next(kept := etl_lib.open_dataset(sys.argv[1]).batches('train', batch_sizes=1)); "
    command = [sys.executable, "-c", f"{script}print(flush=True); input()", uri]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        assert held(uri) == [1]
        reader.kill()
        reader.wait()
    assert held(uri) == []


def test_only_reading_renews_it(uri, monkeypatch):
    batches = open_dataset(uri).batches("train", batch_sizes=1)
    next(batches)
    later = 2 * TERM_SECONDS["train"]
    clock = SimpleNamespace(time=lambda: time.time() + later, monotonic=lambda: time.monotonic() + later)
    monkeypatch.setattr("etl_lib.catalog.leases.time", clock)
    monkeypatch.setattr(holds, "time", clock)
    assert held(uri) == []
    next(batches)
    assert held(uri) == [1]


def test_a_read_only_folder_is_read_in_silence(uri, monkeypatch, caplog):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(FolderStore, "_write", refuse)
    caplog.set_level("WARNING")
    assert (len(flat(open_dataset(uri).batches("train"))), caplog.text) == (40, "")


@pytest.mark.parametrize("status", [401, 403])
def test_a_read_only_bucket_is_asked_once_and_read_in_silence(remote, status, caplog):
    write_dataset(remote.bucket, {"train": range(20, 30)})
    remote.proxy.fault = lambda method, path: None if method in ("GET", "HEAD") else status
    remote.proxy.requests.clear()
    caplog.set_level("WARNING")
    caplog.clear()
    assert (len(flat(open_dataset(remote.bucket).batches("train", batch_sizes=1))), caplog.text) == (10, "")
    assert [method for method, _ in remote.proxy.requests if method not in ("GET", "HEAD")] == [remote.write]


def test_a_write_that_hangs_holds_up_no_epoch_and_leaves_no_lease(uri, monkeypatch):
    answered, write, before = threading.Event(), FolderStore._write, set(threading.enumerate())
    monkeypatch.setattr(FolderStore, "_write", lambda *given, **named: answered.wait() and write(*given, **named))
    for patience in (0.01, None):  # the second epoch would wait for ever, if it waited at all
        monkeypatch.setattr(holds, "_PATIENCE_SECONDS", patience)
        assert len(flat(open_dataset(uri).batches("train"))) == 40
    answered.set()
    wait_for(lambda: set(threading.enumerate()) <= before, "the writes", 30, 0.01)
    assert held(uri) == []
