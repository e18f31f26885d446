import resource
import subprocess
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pytest

from etl_lib import spill
from etl_lib.errors import DataError, StorageError
from etl_lib.spill import Spool, database, sort_tables


@pytest.fixture(params=["in memory", "on disk"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(spill, "PIECE_ROWS", 64)
    if request.param == "on disk":
        monkeypatch.setattr(spill, "_SPOOL_MEMORY_BYTES", 1)
        monkeypatch.setattr(spill, "_RUN_BYTES", 10_000)
        monkeypatch.setattr(spill, "_BLOCK_BYTES", 1000)
        monkeypatch.setattr(spill, "_MERGE_BLOCKS", 1)


def mixed(rows):
    random = np.random.default_rng(0)
    words = ["", "a", "A", "a\0", "é", "z", "한", "😀", "\uffff", "a long word with a tail", "a long word with a tale"]
    return pa.table(
        {
            "id": pa.array([words[each] for each in random.integers(len(words), size=rows)], pa.large_string()),
            "ID": pa.array(random.integers(2**63 - 2, 2**63 + 2, rows, np.uint64)),
            "place": pa.array([random.bytes(16) for _ in range(rows)], pa.binary(16)),
            "kept": random.random(rows) < 0.5,
            "start": pa.array(random.choice([-0.0, 0.1, np.inf], rows), mask=random.random(rows) < 0.1),
        }
    )


def test_a_spool_gives_back_what_it_got(either_way):
    tables = [mixed(50).slice(3, 20), pa.table({"other": [1]}), mixed(5).slice(0, 0)]
    with Spool() as spool:
        for table in tables:
            spool.append(table)
            assert spool[0] == tables[0]
        assert (len(spool), list(spool), spool[-2]) == (3, tables, tables[1])


@pytest.mark.parametrize("keys", [["id"], ["ID", "id"], ["kept", "place"]])
def test_the_sort_is_stable_and_keeps_the_schema(either_way, keys):
    whole = mixed(5000)
    pieces = list(sort_tables((whole.slice(start, 700) for start in range(0, 7000, 700)), keys))
    assert all(0 < len(piece) <= 64 and piece.schema == whole.schema for piece in pieces)
    expected = sorted(whole.to_pylist(), key=lambda row: [row[key] for key in keys])
    assert repr(pa.concat_tables(pieces).to_pylist()) == repr(expected)


def test_no_rows_give_no_piece(either_way):
    assert list(sort_tables([], ["id"])) == list(sort_tables([mixed(1).slice(1)], ["id"])) == []


@pytest.mark.parametrize("error", [DataError("a bad row"), FileNotFoundError("gone")])
def test_an_error_of_the_input_passes_through(either_way, error):
    def tables():
        yield mixed(10)
        raise error

    with pytest.raises(type(error)) as caught:
        list(sort_tables(tables(), ["id"]))
    assert caught.value is error


def test_sorting_does_not_import_duckdb():
    script = "import sys, etl_lib.spill as s; list(s.sort_tables([s.pa.table({'a': [1]})], 'a')); print(*sys.modules)"
    assert "duckdb" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_the_database_leaves_nothing_behind():
    with database() as (connection, folder):
        connection.execute(f"COPY (SELECT 1) TO '{folder}/a.csv'")
        assert (folder / "a.csv").exists()
    assert not folder.exists()


def test_an_unusable_temporary_folder_names_tmpdir(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    monkeypatch.setattr(spill, "_SPOOL_MEMORY_BYTES", 1)
    with pytest.raises(StorageError, match="TMPDIR"), Spool() as spool:
        spool.append(mixed(10))
    with pytest.raises(StorageError, match="TMPDIR"), database():
        pass


def test_a_full_temporary_folder_names_tmpdir(monkeypatch):
    monkeypatch.setattr(spill, "_SPOOL_MEMORY_BYTES", 1)
    monkeypatch.setattr(spill, "_DATABASE_MEMORY", "20MB")
    large = "CREATE TABLE large AS SELECT hash(range) FROM range(20_000_000)"
    with pytest.raises(StorageError, match="TMPDIR"), database() as (connection, _):
        connection.execute(f"SET max_temp_directory_size = '1MB'; {large}")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(StorageError, match="TMPDIR"), Spool() as spool:
            spool.append(mixed(5000))
        with pytest.raises(StorageError, match="TMPDIR"), database() as (connection, _):
            connection.execute(large)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
