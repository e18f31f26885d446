import shutil
from datetime import UTC, date, datetime, timedelta

import pytest

import etl_lib
from etl_lib.building.runtime.request import make_request
from tests.corpus import Corpus, records

DAYS = ["2026-03-01", "2026-03-02", "2026-03-03"]


@pytest.fixture
def pattern(tmp_path):
    return f"{tmp_path}/drops/{{date:%Y-%m-%d}}"


def drop(tmp_path, day, clips=4):
    corpus = Corpus(tmp_path / "drops" / str(day))
    corpus.add(*(f"{day}-{number}" for number in range(clips)), seconds=0.2, speaker=lambda number: f"s{number}")
    return corpus


def test_dates_run_in_any_order_and_again_without_effect(tmp_path, pattern):
    for day in DAYS:
        drop(tmp_path, day)
    for name, days in (("forward", DAYS), ("backward", DAYS[::-1])):
        assert [etl_lib.build(pattern, tmp_path / name, date=day)["extracted"] for day in days * 2] == [
            4,
            4,
            4,
            0,
            0,
            0,
        ]
    assert records(tmp_path / "forward") == records(tmp_path / "backward")
    result = etl_lib.build(pattern, tmp_path / "forward", date=DAYS[0])
    assert (result["version"], list(result["partitions"])) == (3, DAYS)


def test_a_date_with_no_data_succeeds_but_one_that_vanished_does_not(tmp_path, pattern, dataset):
    result = etl_lib.build(pattern, dataset, date=DAYS[0])
    assert (result["published"], result["version"]) == (False, None)
    drop(tmp_path, DAYS[0])
    etl_lib.build(pattern, dataset, date=DAYS[0])
    shutil.rmtree(tmp_path / "drops" / DAYS[0])
    with pytest.raises(etl_lib.DataError, match="vanished"):
        etl_lib.build(pattern, dataset, date=DAYS[0])


def test_even_a_first_drop_of_one_held_out_speaker_is_split_by_speaker(tmp_path, pattern, dataset):
    drop(tmp_path, DAYS[0], clips=1)
    result = etl_lib.build(pattern, dataset, date=DAYS[0], settings={"split.shares": "1/0/999999"})
    assert (result["partitions"][DAYS[0]]["split_by"], list(result["splits"])) == ("speaker", ["test"])


def test_an_id_under_two_dates_is_kept_twice_with_a_warning(tmp_path, pattern, dataset):
    for day in DAYS[:2]:
        drop(tmp_path, day).add("again", speaker="s0")
        result = etl_lib.build(pattern, dataset, date=day)
    assert result["accepted"] == 10
    assert any(worst.startswith("again") for finding in result["findings"] for worst in finding["worst"])


def test_a_new_date_starts_with_the_source_settings_of_the_latest(tmp_path, pattern, dataset):
    for day in DAYS[:2]:
        drop(tmp_path, day)
    etl_lib.build(pattern, dataset, date=DAYS[0], settings={"source.text_column": "speaker"})
    etl_lib.build(pattern, dataset, date=DAYS[1])
    assert {"".join(record[2]) for record in records(dataset)} == {"s0", "s1", "s2", "s3"}


def test_a_drop_without_its_marker_is_not_built(tmp_path, pattern, dataset):
    corpus = drop(tmp_path, DAYS[0])
    with pytest.raises(etl_lib.DataError, match="has no _SUCCESS"):
        etl_lib.build(pattern, dataset, date=DAYS[0], settings={"source.ready": "_SUCCESS"})
    corpus.store.write("_SUCCESS")
    assert etl_lib.build(f"{pattern}/metadata.csv", dataset, date=DAYS[0], settings={"source.ready": "_SUCCESS"})[
        "published"
    ]


@pytest.mark.parametrize(
    ("source", "partition", "day", "expected"),
    [
        ("gs://raw/{date:%Y/%m/%d}/a", None, date(2026, 3, 9), ("gs://raw/2026/03/09/a", "2026-03-09")),
        ("gs://raw/{date}", "calls", date(2026, 3, 9), ("gs://raw/2026-03-09", "calls-2026-03-09")),
        ("gs://raw/{date}", "2026-03-09", None, ("gs://raw/2026-03-09", "2026-03-09")),
        ("gs://raw/{date:%Y-%m}", None, date(2026, 3, 9), ("gs://raw/2026-03", "2026-03-01")),
        ("gs://raw/{other} 100%d", None, None, ("gs://raw/{other} 100%d", "main")),
    ],
)
def test_the_source_and_partition_of_a_request(source, partition, day, expected):
    request = make_request(source, "gs://out/d", partition=partition, day=day)
    assert (request.source, request.partition) == expected


def test_without_a_date_a_pattern_means_today():
    before = datetime.now(UTC).date()
    assert make_request("/{date}", "/d").partition in (str(before), str(datetime.now(UTC).date()))


@pytest.mark.parametrize(
    ("source", "partition", "message"),
    [
        ("/{date:%F-%H}", None, "within a day"),
        ("/{date:x}", None, "every date"),
        ("/a", None, "no pattern"),
        ("/{date}", "../x", "cannot name"),
    ],
)
def test_wrong_requests(source, partition, message):
    with pytest.raises(etl_lib.UsageError, match=message):
        make_request(source, "/d", partition=partition, day=date(2026, 3, 9))


@pytest.mark.slow
def test_months_of_small_deliveries_have_at_most_twice_the_shards_of_a_fresh_build(tmp_path, pattern):
    settings = {"shards.size_mb": 0.025, "split.by": "utterance"}
    everything = Corpus(tmp_path / "all")
    for day in (date(2025, 1, 1) + timedelta(number) for number in range(90)):
        corpus = drop(tmp_path, day, clips=1)
        daily = etl_lib.build(pattern, tmp_path / "daily", date=day, settings=settings, workers=1)
        (row,) = corpus.rows.values()
        everything.rows[row["id"]] = row | {"audio": corpus.store.uri(row["audio"])}
    everything.save()
    fresh = everything.build(tmp_path / "fresh", settings)
    assert records(tmp_path / "daily") == records(tmp_path / "fresh")
    assert len(fresh["splits"]["train"]["shards"]) >= 10
    for name, split in fresh["splits"].items():
        assert len(daily["splits"][name]["shards"]) <= 2 * len(split["shards"])
