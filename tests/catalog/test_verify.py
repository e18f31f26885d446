from itertools import product

import pytest

from etl_lib import DataError
from etl_lib.catalog import history
from etl_lib.catalog.verify import find_damage
from tests.backends import only_on
from tests.corpus import Corpus, index_rows, records

MOST_DECODED = {"shards": 0, "features": 8, "manifests": 0, "index": 8, "keys": 0}  # to repair the files of a folder


def flip(store, path):
    content = bytearray(store.read(path))
    content[len(content) // 2] ^= 1
    store.write(path, content)


def delete(store, path):
    store.delete(path)


def damage_of(store):
    return find_damage(store, history.read_version(store))


@pytest.mark.parametrize(
    ("place", "folder", "spoil"),
    [
        *product(["folder"], MOST_DECODED, [flip, delete]),
        ("gcs", "shards", flip),
        ("gcs", "keys", delete),
        ("s3", "features", flip),
        ("s3", "shards", delete),
    ],
    indirect=["place"],
)
def test_verify_names_each_file_and_repair_replaces_it(store, corpus, tmp_path, folder, spoil):
    Corpus(tmp_path / "other", 2, split="dev").build(store.root, partition="other")
    expected = records(store.root)
    paths = {file.path for file in history.read_version(store).files if file.path.startswith(folder)}
    for path in paths:
        spoil(store, path)
    damage = damage_of(store)
    assert set(damage) == paths
    assert all(store.uri(path) in damage[path] for path in paths)

    result = corpus.build(store.root, repair=True)
    assert result["version"] == 5
    assert result["extracted"] <= MOST_DECODED[folder]
    assert not damage_of(store)
    assert not paths & {file.path for file in history.read_version(store).files}
    assert records(store.root) == expected
    assert not corpus.build(store.root, repair=True)["published"]


@only_on("folder", "s3")
def test_a_shard_cut_at_a_record_boundary_or_inside_a_record(store):
    row = max(index_rows(store.root), key=lambda row: row["offset"])
    content = store.read(row["shard"])
    store.write(row["shard"], content[: row["offset"]])
    assert "holds 4 records, but was published with 5" in damage_of(store)[row["shard"]]
    store.write(row["shard"], content[:-9])
    assert f"record 5 at byte {row['offset']}" in damage_of(store)[row["shard"]]


@only_on("folder", "gcs")
def test_a_damaged_version_file_is_repaired_with_its_partitions_and_token_ids(store, corpus, tmp_path):
    Corpus(tmp_path / "other", 2, split="dev", text="é").build(store.root, partition="other")
    store.write("versions/000004.json", store.read("versions/000004.json").replace(b'"a"', b'"c"'))
    with pytest.raises(DataError, match=r"000004\.json is damaged"):
        corpus.build(store.root)
    corpus.edit("u002", text="à")
    result = corpus.build(store.root, repair=True)
    assert (result["version"], result["extracted"], result["accepted"]) == (5, 0, 8)
    assert result["vocabulary"][29:] == ["ü", "é", "à"]


@only_on("folder")
def test_with_its_copy_lost_too_a_repair_starts_from_the_version_before(store, corpus, caplog):
    expected = records(store.root)
    store.write("versions/000003.json", b"x")
    store.delete("copies/000003.json")
    assert corpus.build(store.root, repair=True)["version"] == 4
    assert "Version 3 and its copy are both lost" in caplog.text
    assert records(store.root) == expected


@only_on("folder")
def test_a_damaged_pack_never_reaches_a_shard(store, corpus):
    for pack in history.read_version(store).packs:
        flip(store, pack.path)
    with pytest.raises(DataError, match=r"\.npy is damaged.*--repair"):
        corpus.build(store.root, {"features.deltas": False})
