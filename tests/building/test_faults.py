"""A fault at each storage write in turn: the current version stays whole, and the next run reuses finished units.

A kill and a rival come at every write to a folder. The other faults come at the commit and at a sample of the rest.
"""

import errno
import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from unittest import mock

import pytest

from etl_lib import StorageError
from etl_lib.building import build
from etl_lib.building.planning import units
from etl_lib.building.runtime.request import make_request
from etl_lib.catalog import history
from etl_lib.catalog.verify import find_damage
from etl_lib.storage import open_store
from tests.corpus import Corpus, records, wav
from tests.faults import intercepted, killed_at
from tests.servers import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("faults")]

UNIT_ROWS = 3


@dataclass
class Scene:
    """Version 1 of a dataset, and a corpus that has since gained clips and had one replaced."""

    corpus: Corpus
    files: dict
    old: list
    new: list
    commit: int = 0  # how many of a refresh's writes come before that of its version

    def moments(self, place):
        """Count the writes at which to try a fault: all on a folder, and on a bucket every sixth, with the commit."""
        step = 6 if "://" in place else 1
        return itertools.count(self.commit % step, step)

    def copy_to(self, uri):
        for path, content in self.files.items():
            open_store(uri).write(path, content)
        return uri

    def refresh(self, dataset):
        return self.corpus.build(dataset, workers=1)

    def check_recovery(self, dataset):
        store = open_store(dataset)
        current = history.read_version(store)
        assert not find_damage(store, current)
        assert records(dataset) == {1: self.old, 2: self.new}[current.number]
        left = len(store.paths("receipts"))
        result = self.refresh(dataset)
        assert (result["version"], records(dataset)) == (2, self.new)
        # Two units of extraction and two shards: each either left a receipt or is done now.
        assert result["shards_written"] == min(2, 4 - left)
        assert (
            (result["extracted"] == 5)
            if left == 0
            else (0 < result["extracted"] < 5)
            if left == 1
            else not result["extracted"]
        )


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    corpus = Corpus(folder / "corpus", 4, seconds=0.2, split=lambda number: "train" if number else "test")
    corpus.build(folder / "old")
    corpus.add("a", "b", "c", "d", seconds=0.2, split="train")
    corpus.replace_audio("u000", wav("other", 0.2))
    corpus.build(folder / "new")
    old = open_store(folder / "old")
    files = {path: old.read(path) for path in old.paths("") if not path.startswith("receipts")}
    scene = Scene(corpus, files, records(folder / "old"), records(folder / "new"))
    trial = scene.copy_to(folder / "trial")
    with mock.patch.object(units, "UNIT_ROWS", UNIT_ROWS), intercepted(lambda _, path, perform: perform()) as writes:
        scene.refresh(trial)
    scene.commit = writes.index("versions/000002.json")
    return scene


@pytest.fixture(autouse=True)
def small_units(monkeypatch):
    monkeypatch.setattr(units, "UNIT_ROWS", UNIT_ROWS)


def test_killed_at_any_write(scene, place):
    for fatal in scene.moments(place):
        dataset = scene.copy_to(f"{place}/{fatal}")
        with killed_at(fatal) as done:
            scene.refresh(dataset)
        scene.check_recovery(dataset)
        if len(done) < fatal:
            break
    assert "versions/000002.json" in done


def test_a_full_disk_at_any_write(scene, tmp_path):
    after_the_commit = 2 * scene.commit + 1  # a write syncs its file and then its folder
    for full in itertools.count(after_the_commit % 3, 3):
        dataset, calls = scene.copy_to(tmp_path / str(full)), itertools.count()

        def fsync(descriptor, calls=calls, full=full):
            if next(calls) >= full:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with mock.patch("os.fsync", fsync):
            try:
                published, message = scene.refresh(dataset)["published"], None
            except StorageError as error:
                published, message = False, str(error)
        assert published or "No space left on device" in message
        assert published == (history.latest_number(open_store(dataset)) == 2)
        assert not list(dataset.rglob("*.tmp"))
        scene.check_recovery(dataset)
        if published:
            break
    assert full > 20


@pytest.mark.parametrize("fault", [429, 503, "timeout", "lost answer"])
def test_every_write_fails_once_and_the_build_goes_on(scene, remote, monkeypatch, fault):
    bucket, proxy = remote.bucket, remote.proxy
    if fault == "timeout":
        monkeypatch.setenv("SPEECH_ETL_STORAGE_TIMEOUT", "0.4")
    dataset, tries = scene.copy_to(f"{bucket}/dataset"), itertools.count()
    proxy.fault = lambda method, path: fault if method == remote.write and next(tries) % 2 == 0 else None
    assert scene.refresh(dataset)["published"]
    assert next(tries) > 30
    proxy.fault = lambda method, path: None
    scene.check_recovery(dataset)


@pytest.mark.parametrize("fault", [503, "lost answer"])
def test_storage_fails_for_good_at_any_write(scene, remote, fault):
    bucket, proxy = remote.bucket, remote.proxy
    for bad in scene.moments(bucket):
        dataset, writes, hits = scene.copy_to(f"{bucket}/{bad}"), itertools.count(), []

        def inject(method, path, writes=writes, bad=bad, hits=hits):
            # A request is tried six times.
            if method == remote.write and bad <= next(writes) < bad + 6:
                hits.append(path)
                return fault
            return None

        proxy.fault = inject
        try:
            published = scene.refresh(dataset)["published"]
        except StorageError:
            published = False
        proxy.fault = lambda method, path: None
        assert published == (history.latest_number(open_store(dataset)) == 2)
        scene.check_recovery(dataset)
        if not hits:
            break
    assert bad > 15


def test_a_mounted_folder_times_out_at_any_write(scene, tmp_path):
    for bad in itertools.count(0, 3):
        dataset = scene.copy_to(tmp_path / str(bad))
        effects = itertools.chain([mock.DEFAULT] * bad, [TimeoutError()], itertools.repeat(mock.DEFAULT))
        with mock.patch("os.replace", wraps=os.replace, side_effect=effects) as replace:
            try:
                published = scene.refresh(dataset)["published"]
            except StorageError:
                published = False
        assert published == (history.latest_number(open_store(dataset)) == 2)
        scene.check_recovery(dataset)
        if replace.call_count <= bad:
            break
    assert (published, bad > 15) == (True, True)


def test_storage_failing_under_the_audio_is_never_a_reject(remote, dataset):
    corpus, proxy = Corpus(f"{remote.bucket}/corpus", 3, split="train"), remote.proxy
    proxy.fault = lambda method, path: 503 if "u001.wav" in path else None
    with pytest.raises(StorageError, match=r"u001\.wav"):
        corpus.build(dataset, {"checks.max_rejected": 1})
    proxy.fault = lambda method, path: None
    assert corpus.build(dataset)["accepted"] == 3


def test_a_rival_publishes_at_any_write(scene, place, tmp_path):
    rival = Corpus(tmp_path / "rival")
    rival.add("r", seconds=0.2, split="train")
    rival.build(tmp_path / "alone")
    for moment in scene.moments(place):
        dataset, raced = scene.copy_to(f"{place}/{moment}"), []

        def handle(number, path, perform, moment=moment, dataset=dataset, raced=raced):
            if number == moment:
                raced.append(path)
                rival.build(dataset, partition="rival", workers=1)
            perform()

        with intercepted(handle):
            result = scene.refresh(dataset)
        assert (result["version"], result["extracted"]) == (3, 5)
        assert records(dataset) == sorted(scene.new + records(tmp_path / "alone"))
        if raced[0].startswith("versions/"):
            break


def test_builds_at_once_all_end_up_in_the_dataset(place, tmp_path):
    corpora = [Corpus(tmp_path / f"c{number}", 3, seconds=0.2, split="train") for number in range(4)]
    with ThreadPoolExecutor(5) as pool:
        jobs = [pool.submit(each.build, place, partition=each.uri[-2:]) for each in [*corpora, corpora[0]]]
    assert sorted(job.result()["version"] for job in jobs if job.result()["published"]) == [1, 2, 3, 4]
    assert len(records(place)) == 12


def test_a_publish_that_is_retried_after_its_commit_publishes_once(corpus, dataset):
    run = build.prepare(make_request(corpus.uri, dataset), "c0ffee", 1)
    assert [build.finish(run).model_dump(include={"version", "published"}) for _ in range(2)] == 2 * [
        {"version": 1, "published": True}
    ]


def test_a_real_kill(scene, tmp_path):
    dataset = scene.copy_to(tmp_path / "dataset")
    code = (
        f"import etl_lib, sys, time; from etl_lib.building.planning import units; units.UNIT_ROWS = {UNIT_ROWS}\n"
        "from etl_lib.building.steps import validate\n"
        "validate.write_results = lambda *_: time.sleep(600); etl_lib.build(*sys.argv[1:])"
    )
    with subprocess.Popen([sys.executable, "-c", code, scene.corpus.uri, dataset]) as process:
        try:
            wait_for(lambda: len(list(dataset.glob("receipts/*.parquet"))) == 4, "the shards")
        finally:
            process.send_signal(signal.SIGKILL)
    scene.check_recovery(dataset)
