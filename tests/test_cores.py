import os
import signal
import subprocess
import sys

import pytest

from etl_lib import threads
from speech_etl_airflow import workers

V1 = "5:memory:/a\n4:cpu,cpuacct:/docker/1\n"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ("0::/pod/task\n", {"pod/cpu.max": "400000 100000\n", "pod/task/cpu.max": "max 100000\n"}, 4),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, 3),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_a_containers_quota_counts(tmp_path, monkeypatch, groups, files, cores):
    for name, content in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(threads, "_GROUPS", tmp_path)
    monkeypatch.setattr(threads, "_GROUPS_OF_PROCESS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    assert threads.usable_cores() == cores


def test_tasks_on_one_worker_share_its_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 8)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with (
        workers.share_of_cores(None, alone=True) as first,
        workers.share_of_cores(3) as chosen,
        workers.share_of_cores(None, alone=True) as third,
    ):
        assert (first, chosen, third) == (8, 3, 2)
    with workers.share_of_cores(None, alone=True) as later:
        assert later == 8


def test_a_killed_job_leaves_no_cache(tmp_path):
    code = """
import contextlib, os, signal
from etl_lib.loader.cache import TemporaryCache
cache = TemporaryCache(["gs://a/b"], contextlib.ExitStack())
cache.write("gs://a/b", 2, b"record")
print(open(cache.path("gs://a/b"), "rb").read()[2:].decode(), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": tmp_path}, capture_output=True)
    assert (done.stdout, done.returncode, list(tmp_path.iterdir())) == (b"record\n", -signal.SIGKILL, [])
