"""Sources that are packed as they were downloaded."""

import gzip
import io
import json
import os
import tarfile
import zipfile
from datetime import timedelta
from pathlib import Path

import pytest

import etl_lib
from etl_lib.building.build import finish, prepare
from etl_lib.building.changes.preview import preview
from etl_lib.building.runtime.request import make_request
from etl_lib.errors import DataError
from etl_lib.export.run import export
from etl_lib.maintenance.expiry import expire
from etl_lib.storage import open_store
from etl_lib.storage.archives import reader
from tests.corpus import index_rows, records, wav

KINDS = ["zip", "tar", "tar.gz"]
ANY_SPLITS = {"checks.require_train": False}


def packed(kind, files):
    content = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(content, "w") as archive:
            for number, (name, data) in enumerate(files.items()):
                archive.writestr(name, data, zipfile.ZIP_DEFLATED if number % 2 else zipfile.ZIP_STORED)
    else:
        with tarfile.open(fileobj=content, mode=f"w:{kind[4:]}") as archive:
            for name, data in files.items():
                entry = tarfile.TarInfo(name)
                if isinstance(data, tuple):
                    entry.type, entry.linkname, data = *data, b""
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


def pairs(*names):
    return {f"{name}.{end}": data for name in names for end, data in (("wav", wav(name)), ("txt", b"one two"))}


def saved(folder, name, files):
    store = open_store(folder)
    store.write(name, packed(name.partition(".")[2], files))
    return store.uri(name)


def files_of(corpus, top=""):
    return {top + path: corpus.store.read(path) for path in corpus.store.paths("")}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(reader, "PIECE_BYTES", 50_000)


@pytest.fixture
def opened(monkeypatch):
    """The name of an archive, each time that it is read from its start."""
    names, real = [], reader.Archive.open
    monkeypatch.setattr(reader.Archive, "open", lambda archive: names.append(archive.name) or real(archive))
    return names


@pytest.mark.parametrize(
    ("place", "kind"),
    [*(("folder", kind) for kind in KINDS), ("gcs", "zip"), ("gcs", "tar.gz"), ("s3", "tar")],
    indirect=["place"],
)
def test_an_archive_gives_its_folders_records_and_leaves_no_scratch(corpus, dataset, place, kind, opened):
    source = saved(place, f"corpus.{kind}", files_of(corpus, "top/") | {"__MACOSX/top/._u000.wav": b"\0"})
    corpus.build(dataset)
    assert etl_lib.build(source, f"{place}/out")["extracted"] == 20
    assert records(f"{place}/out") == records(dataset)
    assert opened == [f"corpus.{kind}"]
    assert open_store(f"{place}/out").paths("work") == open_store(f"{place}/out").paths("leases") == []


@pytest.mark.parametrize("kind", ["tar.bz2", "tar.xz"])
def test_other_compressions(tmp_path, dataset, kind):
    assert etl_lib.build(saved(tmp_path, f"c.{kind}", pairs("./a", "/b")), dataset, settings=ANY_SPLITS)
    assert [row["id"] for row in index_rows(dataset)] == ["a", "b"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_download_decodes_what_differs_and_an_unchanged_one_is_not_opened(tmp_path, dataset, kind, opened):
    def build():
        return etl_lib.build(tmp_path / f"c.{kind}", dataset, settings=ANY_SPLITS)

    saved(tmp_path, f"c.{kind}", pairs("a", "b", "c"))
    build()
    expire(open_store(dataset), 1, timedelta(0))
    assert not build()["published"]
    assert len(opened) == 1
    saved(tmp_path, f"c.{kind}", pairs("c", "b", "a"))  # the same files, packed again
    assert not build()["published"]
    assert not build()["published"]
    assert len(opened) == 2
    assert open_store(dataset).paths("work") == open_store(dataset).paths("leases") == []
    saved(tmp_path, f"c.{kind}", pairs("new", "a", "b", "c") | {"b.wav": wav("of the same size and date")})
    assert build()["extracted"] == 2


def test_a_new_shard_is_the_only_one_opened(tmp_path, dataset, opened):
    for name, keys in {"a.tar": "ab", "b.tar.gz": "cd", "c.tar": "ef"}.items():
        saved(tmp_path / "shards", name, pairs(*keys))
        assert etl_lib.build(tmp_path / "shards", dataset, settings=ANY_SPLITS)["extracted"] == 2
    assert opened == ["a.tar", "b.tar.gz", "c.tar"]


def test_new_features_unpack_an_unchanged_archive_once_more(tmp_path, dataset, opened):
    source = saved(tmp_path, "c.tar.gz", pairs(*"abcdefg"))
    etl_lib.build(source, dataset, settings=ANY_SPLITS)
    other = saved(tmp_path, "other.zip", pairs("h"))
    assert etl_lib.build(other, dataset, partition="other", settings={"features.dim": 12})["extracted"] == 8
    assert opened.count("c.tar.gz") == 2


def test_later_steps_need_only_the_datasets_scratch_files(tmp_path, dataset, opened):
    source = saved(tmp_path, "c.tar.gz", pairs(*"abcdefg"))
    run = prepare(make_request(source, dataset), "0" * 32, 2)
    assert sum(path.endswith(".tar") for path in open_store(dataset).paths("work")) == 3
    assert finish(run).extracted == 7
    assert len(opened) == 1


def test_a_damaged_table_of_contents_is_made_again(tmp_path, dataset):
    source = saved(tmp_path, "c.zip", pairs("a", "b"))
    etl_lib.build(source, dataset, settings=ANY_SPLITS)
    [kept] = Path(dataset).glob("receipts/*.archive")
    kept.write_bytes(kept.read_bytes().replace(b"one two", b"one too"))
    assert not etl_lib.build(source, dataset)["published"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_dry_run_writes_nothing(tmp_path, dataset, kind):
    forecast = preview(make_request(saved(tmp_path, f"c.{kind}", pairs(*"abcdefgh")), dataset))["dry_run"]
    assert forecast["hours_to_decode"] * 3600 == pytest.approx(4)
    assert not os.path.exists(dataset)


def test_archives_beside_loose_audio_are_read_only_when_asked(corpus, dataset):
    saved(corpus.uri, "more.zip", {"metadata.csv": b"path,text\na.wav,red\n", "a.wav": wav("a")})
    assert corpus.build(dataset)["listed"] == 20
    assert corpus.build(dataset, {"source.archives": "read"})["listed"] == 21


def test_a_source_and_a_lists_paths_may_lead_into_an_archive(corpus, tmp_path, dataset):
    source = saved(tmp_path, "c.tar.gz", files_of(corpus, "one/") | files_of(corpus, "two/"))
    assert etl_lib.build(f"{source}/two/metadata.csv", dataset)["accepted"] == 20
    (tmp_path / "list.csv").write_text("path,text\nc.tar.gz/one/u003.wav,red\n")
    assert etl_lib.build(tmp_path / "list.csv", f"{dataset}2", settings=ANY_SPLITS)["accepted"] == 1


@pytest.mark.parametrize("source", ["", "test.zip"])
def test_an_archives_name_gives_its_split(tmp_path, dataset, source):
    saved(tmp_path / "in", "test.zip", pairs("wavs/a", "wavs/b"))
    etl_lib.build(tmp_path / "in" / source, dataset, settings=ANY_SPLITS)
    assert {row["split"] for row in index_rows(dataset)} == {"test"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_recording_is_streamed(tmp_path, dataset, kind, monkeypatch):
    monkeypatch.setattr("etl_lib.columns.clips._WHOLE_FILE_BYTES", 1000)
    monkeypatch.setattr("etl_lib.storage.archives.as_store._SMALL_BYTES", 10)
    files = {"metadata.csv": b"path,text,start,end\na.wav,red,0,1\na.wav,blue,4,5\n", "a.wav": wav(1, 5)}
    for name, content in files.items():
        open_store(tmp_path / "loose").write(name, content)
    etl_lib.build(tmp_path / "loose", dataset, settings=ANY_SPLITS)
    etl_lib.build(saved(tmp_path, f"c.{kind}", files), f"{dataset}2", settings=ANY_SPLITS)
    assert records(f"{dataset}2") == records(dataset)


def test_an_export_holds_copies_of_the_audio(tmp_path, dataset):
    etl_lib.build(saved(tmp_path, "c.tar.gz", pairs("train/a", "train/b", "x/../train/c")), dataset)
    for _ in range(2):
        export(dataset, str(tmp_path / "nemo"), "nemo")
    rows = map(json.loads, (tmp_path / "nemo" / "train.jsonl").read_text().splitlines())
    assert [Path(row["audio_filepath"]).read_bytes() for row in rows][:2] == [wav("train/a"), wav("train/b")]
    for layout in ("lhotse", "parquet"):
        export(dataset, str(tmp_path / layout), layout)
        assert len(list((tmp_path / layout / "audio").iterdir())) == 3


def test_a_link_is_followed_only_within_its_archive(tmp_path, dataset):
    (tmp_path / "secret.wav").write_bytes(wav("secret"))
    links = {
        "b.wav": (tarfile.LNKTYPE, "a.wav"),
        "c.wav": (tarfile.SYMTYPE, "a.wav"),
        "d.wav": (tarfile.SYMTYPE, str(tmp_path / "secret.wav")),
        "e.wav": (tarfile.SYMTYPE, "../secret.wav"),
    }
    etl_lib.build(saved(tmp_path, "c.tar", pairs(*"abcde") | links), dataset, settings=ANY_SPLITS)
    assert [row["id"] for row in index_rows(dataset)] == ["a", "b", "c"]


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


GOOD = pairs("a", "b", "c")
REFUSED = {
    "outside.zip": (lambda: packed("zip", GOOD | {"..\\x.wav": b""}), "leads outside"),
    "outside.tar": (lambda: packed("tar", GOOD | {"a/../../x.wav": b""}), "leads outside"),
    "bomb.zip": (lambda: packed("zip", {"a.txt": b"", "a.wav": bytes(2**24)}), "200 times"),
    "bomb.tar.gz": (lambda: packed("tar.gz", {"a.wav": bytes(2**24)}), "200 times"),
    "cut.zip": (lambda: packed("zip", GOOD)[:-100], "cut short"),
    "cut.tar.gz": (lambda: packed("tar.gz", GOOD)[:-4], "not a whole gzip"),
    "cut-in-a-member.tar": (lambda: packed("tar", GOOD)[:20_000], "cut short"),
    "cut-between-members.tar": (lambda: packed("tar", GOOD)[:17_920], "its end is missing"),
    "header.tar": (lambda: flipped(packed("tar", GOOD), 17_921), "damaged"),
    "flipped.zip": (lambda: flipped(packed("zip", GOOD), 20_000), "damaged"),
    "page.tar.gz": (lambda: b"<html>Not found</html>", "neither a zip nor a tar"),
    "no-tar.tgz": (lambda: gzip.compress(wav(1)), "neither a zip nor a tar"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_leave_nothing_behind(tmp_path, dataset, name):
    make, message = REFUSED[name]
    (tmp_path / name).write_bytes(make())
    with pytest.raises(DataError, match=message):
        etl_lib.build(tmp_path / name, dataset)
    assert open_store(dataset).paths("work") == []
    assert not list(tmp_path.parent.glob("x.wav"))
