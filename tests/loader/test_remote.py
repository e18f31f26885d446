"""The loader on gs://, through a proxy before the emulator that watches the requests and can spoil them."""

import pickle
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import requests

from etl_lib import DataError, UsageError, open_dataset
from etl_lib.loader import window
from etl_lib.loader.cache import RecordCache
from etl_lib.records import speech
from etl_lib.storage import open_store
from tests.loader.made import write_dataset
from tests.loader.test_dataset import check_batch, flat
from tests.servers import wait_for


class Proxy(BaseHTTPRequestHandler):
    def do_GET(self):
        seen = self.server.seen
        answer = requests.get(seen.emulator + self.path, headers={"Range": self.headers["Range"]}, timeout=10)
        status, body, fault = answer.status_code, answer.content, None
        if ".tfrecord" in self.path:
            with seen.lock:
                seen.sizes.append(len(body))
                fault = seen.faults.pop() if seen.faults else None
                seen.open += 1
                seen.most_open = max(seen.most_open, seen.open)
            time.sleep(0.02)
            with seen.lock:
                seen.open -= 1
            if fault == "busy":
                status, body = 503, b"busy"
            elif fault == "flip":
                body = body[:50] + bytes([body[50] ^ 1]) + body[51:]
        self.send_response(status)
        self.send_header("Content-Type", answer.headers.get("Content-Type", "text/plain"))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:20] if fault == "hang up" else body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@pytest.fixture
def remote(bucket, emulator, monkeypatch):
    uri = f"{bucket}/dataset"
    records = write_dataset(uri, {"train": np.random.default_rng(0).integers(20, 90, 40)})
    seen = SimpleNamespace(uri=uri, records=records, emulator=emulator, lock=threading.Lock())
    seen.sizes, seen.faults, seen.open, seen.most_open = [], [], 0, 0
    with Server(("127.0.0.1", 0), Proxy) as server:
        server.seen = seen
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        yield seen
        server.shutdown()


def read_all(remote, cache=None, cache_gb=None, **options):
    batches = list(
        open_dataset(remote.uri, cache=cache, cache_gb=cache_gb).batches("train", batch_frames=400, **options)
    )
    for batch in batches:
        check_batch(batch, remote.records)
    return flat(batches)


def test_a_rank_reads_its_own_records_concurrently_and_none_that_it_skips(remote):
    names = read_all(remote, rank=1, world_size=2, start_step=1)
    assert 0 < len(names) < 20
    assert sorted(remote.sizes) == sorted(sum(map(len, speech.encode(remote.records[name]))) for name in names)
    assert remote.most_open > 2


def test_it_reads_ahead_but_not_far(remote):
    batches = open_dataset(remote.uri).batches("train", batch_sizes=1)
    assert remote.sizes == []
    next(batches)
    wait_for(lambda: len(remote.sizes) == 6, "the batches ahead", 5, 0.01)
    time.sleep(0.2)
    assert len(remote.sizes) == 6


def test_a_busy_server_and_damage_on_the_way_are_retried(remote):
    remote.faults += ["busy", "flip", "hang up"]
    assert sorted(read_all(remote)) == sorted(remote.records)
    assert len(remote.sizes) == 43


@pytest.mark.parametrize("shuffle", [True, False, "window"])
def test_a_cut_or_missing_shard_is_a_fault_of_the_data(bucket, shuffle):
    records, store = write_dataset(bucket, {"train": [9, 9]}, shards=1), open_store(bucket)
    (path,) = store.paths("shards")
    first = b"".join(speech.encode(records["train-00000"]))
    store.write(path, first)
    with pytest.raises(DataError, match=f"{bucket}/{path}, record 2 at byte {len(first)}: the file ends before"):
        list(open_dataset(bucket).batches("train", shuffle=shuffle))
    store.delete(path)
    with pytest.raises(DataError, match=f"{bucket}/{path}, record 1 at byte 0: the file is missing"):
        list(open_dataset(bucket).batches("train", shuffle=shuffle, where="id = 'train-00000'"))
    with pytest.raises(DataError, match=f"{bucket}/{path}, record 1 at byte 0: the file is missing"):
        list(open_dataset(bucket).batches("train", shuffle=False))


def test_the_cache_serves_later_epochs_and_heals_itself(remote, tmp_path):
    half = read_all(remote, tmp_path, rank=0, world_size=2)
    assert len(remote.sizes) == len(half)
    assert len(read_all(remote, tmp_path, epoch=1)) == len(read_all(remote, tmp_path, epoch=2)) == 40
    assert len(remote.sizes) == 40

    with next(tmp_path.iterdir()).open("r+b") as file:
        file.seek(100)
        file.write(b"damage")
    assert len(read_all(remote, tmp_path)) == len(read_all(remote, tmp_path)) == 40
    assert len(remote.sizes) == 41


def test_windows_take_a_request_a_run_and_mend_damage_on_the_way(remote):
    assert sorted(read_all(remote, shuffle="window")) == sorted(remote.records)
    assert len(remote.sizes) == 2
    remote.faults += ["busy", "flip", "hang up"]
    assert sorted(read_all(remote, shuffle="window", epoch=1)) == sorted(remote.records)
    assert len(remote.sizes) == 2 + 2 + 3


def test_windows_fill_the_cache_and_ask_only_for_what_it_lacks(remote, tmp_path):
    read_all(remote, tmp_path, shuffle="window")
    assert len(read_all(remote, tmp_path, shuffle="window", epoch=1)) == len(read_all(remote, tmp_path)) == 40
    assert len(remote.sizes) == 2
    with next(tmp_path.iterdir()).open("r+b") as file:
        file.seek(100)
        file.write(b"damage")
    assert len(read_all(remote, tmp_path, shuffle="window")) == len(read_all(remote, tmp_path)) == 40
    assert len(remote.sizes) == 3
    assert remote.sizes[2] < remote.sizes[0] / 5


@pytest.mark.parametrize("shuffle", [True, "window"])
def test_a_cache_keeps_to_its_limit_and_first_drops_what_is_not_in_use(remote, tmp_path, shuffle):
    (stale := tmp_path / f"{32 * 'a'}.records").write_bytes(bytes(30_000))
    (other := tmp_path / "train.records").write_text("not the cache's")
    assert len(read_all(remote, tmp_path, 32_768e-9, shuffle=shuffle)) == 40
    assert (stale.exists(), other.exists()) == (False, True)
    assert 0 < sum(512 * path.stat().st_blocks for path in set(tmp_path.iterdir()) - {other}) <= 32_768
    remote.sizes.clear()
    assert len(read_all(remote, tmp_path, 32_768e-9)) == 40
    assert 0 < len(remote.sizes) < 40


def test_copies_of_a_cache_do_not_spend_the_same_room(tmp_path):
    cache, record = RecordCache(str(tmp_path), 2_000_000, ["first", "shard"]), bytes(4096)
    cache.write("first", 0, record)
    copies = [pickle.loads(pickle.dumps(cache)) for _ in range(600)]
    for number, copy in enumerate(copies):
        copy.write("shard", 4096 * number, record)
    assert 1_900_000 < sum(512 * path.stat().st_blocks for path in tmp_path.iterdir()) <= 2_000_000


@pytest.mark.parametrize(("cache", "limit"), [(None, 1), ("cache", 0), ("cache", "10GB"), ("cache", float("nan"))])
def test_a_limit_needs_a_cache_and_a_size(made, cache, limit):
    with pytest.raises(UsageError, match="cache_gb is"):
        open_dataset(made.uri, cache=cache, cache_gb=limit)


def test_a_cache_that_cannot_be_written_only_warns(remote, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert len(read_all(remote, tmp_path / "file" / "cache")) == 40
    assert "takes no more records" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("way", ["by index", "persistent", "iterable"])
def test_a_dataloaders_workers_fetch_each_window_once_between_them(remote, monkeypatch, way):
    data, habits = pytest.importorskip("torch.utils.data"), pytest.importorskip("tests.loader.habits")
    monkeypatch.setattr(window, "RUN_BYTES", 2**13)
    dataset, options = open_dataset(remote.uri), {"shuffle": "window", "batch_frames": 200}
    alone = flat(batches := dataset.batches("train", **options))
    fetched, source = sorted(remote.sizes), habits.Plain(dataset, **options) if way == "iterable" else batches
    workers = data.DataLoader(source, batch_size=None, num_workers=4, persistent_workers=way == "persistent")
    remote.sizes.clear()
    assert flat(workers) == alone
    assert sorted(remote.sizes) == fetched
    assert flat(workers) == alone
    assert sum(remote.sizes) <= 2 * sum(fetched)
