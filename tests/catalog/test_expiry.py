import itertools
import threading
import time
from datetime import timedelta
from unittest import mock

import pytest

from etl_lib import DataError, StorageError, UsageError
from etl_lib.building import build
from etl_lib.building.runtime.request import make_request
from etl_lib.catalog import history, leases
from etl_lib.catalog.verify import find_damage
from etl_lib.maintenance.expiry import expire
from tests.backends import only_on
from tests.faults import intercepted, killed_at

NOW = timedelta(0)
DATA = ("manifests/", "features/", "index/", "keys/", "shards/", "receipts/", "work/")


def data_files(store):
    return {path for path in store.paths("") if path.startswith(DATA)}


def needed(store, *numbers):
    return {file.path for number in numbers for file in history.read_version(store, number).files}


def an_hour_later():
    return mock.patch.object(leases, "time", mock.Mock(time=lambda: time.time() + 3600, sleep=time.sleep))


def test_it_frees_exactly_what_no_kept_version_needs(store):
    name = 32 * "a"
    foreign = {
        "features/notes.txt",
        f"work/{name}.wav",
        f"work/clips/{name}.txt",
        f"features/inner/shards/{name}.tfrecord",
    }
    for path in foreign:
        store.write(path, b"the user's own")
    before = data_files(store)
    planned = expire(store, 2, NOW, dry_run=True)
    assert data_files(store) == before
    assert expire(store, 2, NOW) == planned
    assert (planned.expired, planned.kept) == ([1], [2, 3])
    assert data_files(store) == needed(store, 2, 3) | foreign
    assert history.version_numbers(store) == [1, 2, 3]
    with pytest.raises(UsageError, match="has expired"):
        history.open_version(store, 1)
    assert expire(store, 9, NOW).kept == [2, 3]


@only_on("folder")
def test_young_versions_and_those_in_training_are_kept(store):
    assert expire(store, 1, timedelta(days=1)).kept == [1, 2, 3]
    with leases.hold(store, "train", version=1):
        assert expire(store, 1, NOW).kept == [1, 3]
    assert data_files(store) == needed(store, 1, 3)


@only_on("folder")
def test_it_frees_nothing_while_the_current_version_is_unreadable(store):
    before = data_files(store)
    store.write("versions/000003.json", b"{")
    with pytest.raises(DataError):
        expire(store, 1, NOW)
    assert data_files(store) == before


@only_on("folder", "gcs")
def test_it_gives_way_at_every_write_of_a_build(store, corpus):
    refused, inside = [], threading.Lock()

    def expire_first(number, path, perform):
        if path.startswith((*DATA, "versions/")) and history.latest_number(store) == 3 and inside.acquire(False):
            with pytest.raises(StorageError, match="holds a lease"):
                expire(store, 1, NOW)
            refused.append(path)
            inside.release()
        perform()

    corpus.add("late", split="train")
    with intercepted(expire_first):
        corpus.build(store.root, workers=1)
    assert "versions/000004.json" in refused
    assert not find_damage(store, history.read_version(store, 4))


@only_on("folder", "s3")
def test_a_killed_builds_files_are_freed_once_its_lease_lapses(store, corpus):
    corpus.add("late", split="train")
    with killed_at(12):
        corpus.build(store.root, workers=1)
    with pytest.raises(StorageError, match="lapses within 15 min"):
        expire(store, 1, NOW)
    with an_hour_later():
        expire(store, 1, NOW)
    assert data_files(store) == needed(store, 3)


@only_on("folder")
def test_a_build_that_stalls_past_its_lease_checks_its_files_again(store, corpus, monkeypatch):
    corpus.add("late", split="train")
    run = build.prepare(make_request(corpus.uri, store.root), "c0ffee", 1)
    later, check = an_hour_later(), leases.Lease.guard

    def stall_after_the_check(lease, files_are_there):
        def once():
            files_are_there()
            if not history.expired_numbers(store):
                later.start()
                expire(store, 1, NOW)

        check(lease, once)

    monkeypatch.setattr(leases.Lease, "guard", stall_after_the_check)
    try:
        with pytest.raises(DataError, match="missing or cut short"):
            build.finish(run)
    finally:
        later.stop()
    assert history.latest_number(store) == 3


@only_on("folder")
def test_a_build_waits_for_a_running_expire(store, corpus, monkeypatch):
    running, pauses = leases.Lease(store, "expire"), []
    running.renew()
    before = data_files(store)

    def pause(seconds):
        pauses.append(data_files(store))
        running.release()

    monkeypatch.setattr(leases, "time", mock.Mock(time=time.time, sleep=pause))
    corpus.add("late", split="train")
    assert corpus.build(store.root)["published"]
    assert pauses == [before]


@only_on("folder")
def test_an_expire_that_is_killed_leaves_every_offered_version_whole(store):
    for fatal in itertools.count(2):
        with killed_at(fatal) as done:
            expire(store, 1, NOW)
        for number in {1, 2, 3} - history.expired_numbers(store):
            assert not find_damage(store, history.open_version(store, number))
        if len(done) < fatal:
            break
    assert data_files(store) == needed(store, 3)
