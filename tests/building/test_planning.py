import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from etl_lib.arrow import TEXT, counts, digest
from etl_lib.building.planning.merging import FAN_IN, choose_merges
from etl_lib.building.planning.placement import fill
from etl_lib.building.planning.units import UNIT_ROWS, in_units
from etl_lib.catalog import cutting as parts
from etl_lib.catalog.cutting import Cursor, cut_into_parts
from etl_lib.schema.hashes import hash_names


def table(ids, **columns):
    return pa.table({"id": pa.array(ids, TEXT), "id_hash": hash_names(ids), **columns})


def cut(ids, piece=1000):
    rows = table(sorted(ids))
    return [
        tuple(part["id"].to_pylist())
        for part in cut_into_parts(rows[at : at + piece] for at in range(0, len(rows), piece))
    ]


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 60)


@given(st.lists(st.integers(0, 500).map(str), max_size=400), st.integers(1, 90))
def test_parts_hold_every_row_once_and_do_not_depend_on_the_pieces(small_parts, ids, piece):
    found = cut(ids, piece)
    assert found == cut(ids)
    assert [name for part in found for name in part] == sorted(ids)
    assert sum(len(set(part)) for part in found) == len(set(ids))
    assert all(len(part) >= 20 for part in found[:-1])
    assert all(len(set(part)) <= 60 for part in found)


def test_one_more_row_leaves_nearly_all_parts_as_they_were(small_parts):
    ids = [f"{number:05d}" for number in range(3000)]
    before = set(cut(ids))
    changed = [len(set(cut([*ids, f"{name}x"])) - before) for name in ids[::30]]
    assert len(before) > 80
    assert np.mean(changed) < 1.5


@given(st.lists(st.lists(st.integers(10, 99), max_size=6), max_size=6), st.sets(st.integers(10, 99)))
def test_a_cursor_gives_each_row_once_at_the_first_id_that_reaches_it(groups, stops):
    ids, tables = sorted({str(each) for group in groups for each in group}), []
    rest = ids
    for group in groups:
        tables.append(table(rest[: len(group)]))
        rest = rest[len(group) :]
    cursor, low = Cursor(tables, table([]).schema), ""
    for stop in (*map(str, sorted(stops)), None):
        given_now = pa.concat_tables(cursor.through(stop))["id"].to_pylist()
        assert given_now == [name for name in ids if name > low and (stop is None or name <= stop)]
        low = stop


@given(st.lists(st.integers(1, 150), max_size=60))
def test_filling_leaves_only_the_last_file_small(sizes):
    files = [sizes[each] for each in fill(np.array(sizes), 100)]
    assert [size for file in files for size in file] == sizes
    assert all(sum(file) >= 50 for file in files[:-1])
    assert all(sum(file) <= 100 or sum(file[:-1]) < 50 for file in files)


@pytest.mark.parametrize("seed", range(3))
def test_a_thousand_drops_leave_few_files_and_are_each_copied_a_few_times(seed):
    files, written = [], 0
    drops = np.random.default_rng(seed).lognormal(np.log(300_000), 0.7, 1000).astype(int).tolist()
    for drop in drops:
        merges = choose_merges(files, [drop], 2**27, 2**16)
        merged = [position for group in merges for position in group]
        assert len(merged) == len(set(merged))
        joined = [sum(files[position] for position in group) for group in merges]
        files = [*(size for position, size in enumerate(files) if position not in merged), *joined, drop]
        written += drop + sum(joined)
        assert sum(size < 2**26 for size in files) <= 6 * FAN_IN
    assert written < 5 * sum(drops)


def test_a_small_drop_starts_no_large_merge():
    assert choose_merges([2**24] * 8, [2**17], 2**27, 2**16) == []
    assert choose_merges([2**24] * 8, [2**24], 2**27, 2**16) == [list(range(8))]


@given(
    st.lists(st.text("ab", max_size=2), max_size=5), st.lists(st.text("ab", max_size=2), max_size=5), st.integers(0, 5)
)
def test_a_digest_depends_on_the_values_and_not_on_the_chunks(left, right, at):
    assert digest(pa.concat_tables([table(left)[:at], table(left)[at:]])) == digest(table(left))
    assert (digest(table(left)) == digest(table(right))) == (left == right)


def test_long_recordings_stay_whole_across_parts_and_spread_evenly_over_units():
    def part(segments):
        ids = [f"{segment}-{recording}" for segment in segments for recording in range(400)]
        return table(ids, audio=pa.array([name.partition("-")[2] for name in ids], TEXT), size=np.ones(len(ids), int))

    rows = pa.concat_tables(in_units([part(range(50)), part(range(50, 100))]))
    assert len(rows.group_by(["audio", "unit"]).aggregate([])) == 400
    assert max(counts(rows["unit"]).values()) <= 2 * UNIT_ROWS
