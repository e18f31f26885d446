"""Programs that fork, or end, in the middle of an epoch. Each runs in a process of its own, and must print nothing."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from etl_lib import write_records
from etl_lib.records import speech
from etl_lib.storage import open_store
from tests.loader.made import held, write_dataset

pytestmark = pytest.mark.slow

# `streams` holds each kind of reader twice, as itself and as an iterator, each with one batch taken.
START = """
import os, pickle, sys, warnings
import etl_lib

warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # Python 3.12 says so of any fork
place, cache = sys.argv[1:]
readers = [
    lambda: etl_lib.open_dataset(place).batches("train", batch_sizes=2),
    lambda: etl_lib.open_dataset(place, cache=cache).batches("train", batch_sizes=2),
    lambda: etl_lib.open_dataset(place).batches("train", batch_sizes=2, shuffle="window"),
    lambda: etl_lib.open_records(f"{place}/table.tfrecord").batches(2),
    lambda: etl_lib.open_speech_records(f"{place}/speech.tfrecord").batches(batch_sizes=2),
    lambda: etl_lib.open_speech_records(f"{place}/speech.tfrecord").device_batches(2, 1),
]
streams = [wrap(reader()) for reader in readers for wrap in (iter, lambda stream: stream)]
for stream in streams:
    next(stream)
"""

FORK = """
def take_the_rest():
    for number, stream in enumerate(streams):
        rest = [pickle.dumps(next(stream)) for _ in range(11)]
        assert rest == [pickle.dumps(batch) for batch in readers[number // 2]()][1:]
        assert next(stream, None) is None

for child_does in (take_the_rest, streams.clear, lambda: None):
    if not (child := os.fork()):
        child_does()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
take_the_rest()
"""

# What a module holds is freed last of all, after the modules of the standard library have been emptied.
HELD_TO_THE_LAST = """
import concurrent.futures.thread, queue, threading, etl_lib.threads
os.held = streams
sys.held = queue, threading, concurrent.futures.thread, etl_lib.threads, os
"""


@pytest.fixture
def run(place, tmp_path):
    records = write_dataset(place, {"train": np.random.default_rng(0).integers(20, 90, 24)})
    write_records(f"{place}/table.tfrecord", {"number": np.arange(24)})
    content = b"".join(part for record in records.values() for part in speech.encode(record))
    open_store(place).write("speech.tfrecord", content)

    def run(script):
        command = [sys.executable, "-c", START + script, place, tmp_path / "cache"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, process_group=0) as process:
            try:
                printed, _ = process.communicate(timeout=90)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        return process.returncode, printed.decode()

    return run


def test_after_a_fork_both_processes_get_the_rest_of_the_epoch(run):
    assert run(FORK) == (0, "")


@pytest.mark.parametrize("ending", ["", HELD_TO_THE_LAST], ids=["plainly", "held to the last"])
def test_a_program_may_end_with_batches_unread(run, ending, place):
    assert run(ending) == (0, "")
    assert held(place) == []
