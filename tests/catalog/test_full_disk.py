"""`expire` where nothing can be written."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from datetime import timedelta

import pytest

from etl_lib import StorageError
from etl_lib.catalog import history, leases
from etl_lib.catalog.verify import find_damage
from etl_lib.maintenance.expiry import expire
from etl_lib.storage import open_store
from etl_lib.storage.folder import FolderStore

NOW = timedelta(0)


@pytest.fixture
def place(tmp_path):
    return str(tmp_path / "place")


@pytest.fixture
def fill(store, monkeypatch):
    """`fill(lacking)` makes every write to the `store` object fail until that many files are gone."""

    def fill(lacking, code=errno.ENOSPC):
        most = len(store.paths("")) - lacking

        def write(*arguments, **options):
            if len(store.paths("")) > most:
                raise OSError(code, os.strerror(code))
            FolderStore._write(store, *arguments, **options)

        monkeypatch.setattr(store, "_write", write)

    return fill


def check_offered_versions(store):
    for number in set(history.version_numbers(store)) - history.expired_numbers(store):
        assert not find_damage(store, history.open_version(store, number))


def check_freed(store, planned):
    assert planned.expired == [1, 2] == sorted(history.expired_numbers(store))
    assert not [path for path in store.paths("") if path in planned.files or path.endswith(".tmp")]
    check_offered_versions(store)


@pytest.mark.parametrize(("lacking", "code"), [(0, errno.ENOSPC), (1, errno.ENOSPC), (9, errno.EDQUOT)])
def test_it_frees_what_it_would_free_with_room(store, fill, lacking, code):
    planned = expire(store, 1, NOW, dry_run=True)
    fill(lacking, code)
    assert expire(store, 1, NOW) == planned
    check_freed(store, planned)


def test_the_command_works_where_the_kernel_lets_it_write_no_byte(store):
    planned = expire(store, 1, NOW, dry_run=True)
    command = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", sys.executable, "-Bm", "etl_lib", "expire", store.root]
    done = subprocess.run([*command, "--keep", "1"], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    check_freed(store, planned)


def test_a_name_that_does_not_fit_in_its_folder_is_tried_again(store, fill, monkeypatch):
    planned, calls, rename = expire(store, 1, NOW, dry_run=True), itertools.count(), os.rename

    def fail_at_first(*names):
        if next(calls) < 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        rename(*names)

    fill(1)
    monkeypatch.setattr(os, "rename", fail_at_first)
    expire(store, 1, NOW)
    check_freed(store, planned)


def test_it_gives_way_to_a_build_and_keeps_what_training_reads(store, fill):
    other = open_store(store.root)
    with leases.hold(other, "train", version=1):
        with leases.hold(other, "write"):
            fill(1)
            before = store.paths("")
            with pytest.raises(StorageError, match="holds a lease"):
                expire(store, 1, NOW)
            assert store.paths("") == before
        fill(1)
        assert expire(store, 1, NOW).kept == [1, 3]
    check_offered_versions(store)


@pytest.mark.parametrize("rival", ["write", "train", "whole build"])
def test_work_that_begins_at_any_moment_loses_no_file(store, fill, corpus, tmp_path, monkeypatch, rival):
    other, rename = open_store(store.root), os.rename
    shutil.copytree(store.root, tmp_path / "saved")
    corpus.add("late", split="train")
    files = len(expire(store, 1, NOW, dry_run=True).files)
    for moment in range(files) if rival != "whole build" else (0, files - 1):
        shutil.rmtree(store.root)
        shutil.copytree(tmp_path / "saved", store.root)
        calls, seen = itertools.count(), set()

        def begin_then_rename(*names, moment=moment, calls=calls, seen=seen):
            if next(calls) == moment:
                if rival == "whole build":
                    corpus.build(store.root)
                else:
                    leases.Lease(other, rival, version=1).acquire()
                seen.update(other.paths(""))
            rename(*names)

        fill(1)
        monkeypatch.setattr(os, "rename", begin_then_rename)
        with pytest.raises(StorageError, match=r"holds a lease|began meanwhile"):
            expire(store, 1, NOW)
        assert set(other.paths("")) == seen
        assert not find_damage(other, history.read_version(other))


def test_no_version_is_offered_with_files_missing(store, fill, monkeypatch):
    deleting = store.deleting

    def check_then_delete(path):
        check_offered_versions(store)
        return deleting(path)

    fill(2)
    monkeypatch.setattr(store, "deleting", check_then_delete)
    assert expire(store, 1, NOW).expired == [1, 2]
