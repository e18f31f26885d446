import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from etl_lib import DataError, StorageError, UsageError
from etl_lib.storage import absolute, open_store
from etl_lib.storage.ranges import Range, read_ranges

NAMES = ["a b.wav", "deep/er/ü#1?.wav", "x[0]*%20+?versionId=1.wav"]


def test_any_name_is_written_listed_read_and_deleted(place):
    store = open_store(place)
    open_store(f"{place}-neighbour").write("other", b"")
    for name in NAMES:
        store.write(name, b"01", memoryview(b"234"))
    assert sorted(store.files().to_pydict()["path"]) == store.paths("") == NAMES
    assert sorted(store.files(recursive=False).to_pydict()["path"]) == [NAMES[0], NAMES[2]]
    for name in NAMES:
        assert (store.size(name), store.read(name), store.read(name, 1, 3), store.read(name, 7, 9)) == (
            5,
            b"01234",
            b"12",
            b"",
        )
        store.delete(name)
        store.delete(name)
        assert store.size(name) is None
        with pytest.raises(FileNotFoundError):
            store.read(name)


@pytest.mark.parametrize("held", [3, 2**20], ids=["through a file", "from memory"])
def test_a_stream_is_stored_whole_or_not_at_all(place, held):
    def broken():
        yield from (b"01", b"234", b"5")
        raise DataError("its maker gave up")

    store = open_store(place)
    store.write_stream("empty", [], held)
    store.write_stream("whole", [b"01", b"", memoryview(b"234"), b"56"], held)
    with pytest.raises(DataError, match="gave up"):
        store.write_stream("broken", broken(), held)
    for name in ("whole", "broken"):
        store.release(name)
    assert {name: store.read(name) for name in store.paths("")} == {"empty": b"", "whole": b"0123456"}


def test_the_stamp_changes_when_a_file_is_written_again(place):
    store, stamps = open_store(place), set()
    for content in (b"a", b"b"):
        store.write("file", content)
        stamps.add(store.files()["stamp"][0].as_py())
        store.write("slow", bytes(2**22))  # outlasts a tick of the file system's clock
        store.delete("slow")
    assert len(stamps) == 2


def test_of_rival_creators_exactly_one_wins(place):
    def create(number):
        try:
            open_store(place).create("only", bytes([number]))
        except FileExistsError:
            return None
        return bytes([number])

    with ThreadPoolExecutor(8) as pool:
        assert list(filter(None, pool.map(create, range(8)))) == [open_store(place).read("only")]


def test_a_listing_of_several_pages(remote, monkeypatch):
    monkeypatch.setattr("etl_lib.storage.gcs._PAGE", 2)
    monkeypatch.setattr("etl_lib.storage.s3._PAGE", 2)
    store = open_store(remote.bucket)
    for name in "abcde":
        store.write(name)
    assert store.paths("") == list("abcde")


def test_ranges_share_requests(remote):
    store, proxy = open_store(remote.bucket), remote.proxy
    store.write("file", bytes(range(100)))
    proxy.requests.clear()
    ranges = [Range("file", 90, 92), Range("file", 3, 5), Range("file", 0, 1)]
    assert [list(each) for each in read_ranges(store, ranges, max_gap=2)] == [[90, 91], [3, 4], [0]]
    assert len(proxy.requests) == 2


def test_unchecked_ranges_come_in_order_and_are_short_where_the_file_is(place):
    store = open_store(place)
    store.write("a b#", bytes(range(100)))
    ranges = [("a b#", start, start + 2) for start in range(99, -1, -1)] + [("a b#", 200, 210), ("absent", 0, 5)]
    assert store.read_unchecked(ranges) == [bytes(range(100))[start:end] for _, start, end in ranges[:-1]] + [b""]


def test_links_are_followed_but_not_in_circles(tmp_path):
    open_store(tmp_path).write("real/file", b"x")
    (tmp_path / "real/up").symlink_to(tmp_path)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    (tmp_path / "broken").symlink_to(tmp_path / "nowhere")
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    assert open_store(tmp_path).paths("") == ["link/file", "real/file"]


def test_faults_name_the_place_and_the_cause(tmp_path, emulator):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="file/below"):
        open_store(tmp_path / "file").create("below", b"")
    with pytest.raises(StorageError, match="no such bucket"):
        open_store("gs://absent/dataset").files()
    with pytest.raises(UsageError, match="nonsense"):
        open_store("nonsense://a").files()


def test_each_place_has_one_spelling():
    assert absolute("gcs://b/d/") == "gs://b/d"
    assert absolute("file:///a/../b/") == "/b"
    assert absolute("d") == os.path.join(os.getcwd(), "d")
