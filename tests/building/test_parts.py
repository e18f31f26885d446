"""A run reads and writes only the parts that its change concerns, and gives what a fresh build gives."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import etl_lib
from etl_lib.building import build
from etl_lib.building.runtime.request import make_request
from etl_lib.catalog import cutting as parts
from etl_lib.catalog import history, parquet
from etl_lib.catalog.verify import find_damage
from etl_lib.columns.index import read_index
from etl_lib.columns.registry import FUNCTIONS
from etl_lib.report.summary import summarize, summarize_difference, summarize_history
from etl_lib.settings import from_mapping
from etl_lib.storage import Store, open_store
from tests.corpus import Corpus, index_rows, reasons, records, wav
from tests.faults import intercepted

LENIENT = {"checks.max_rejected": 1}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 18)


@pytest.fixture
def corpus(tmp_path):
    splits = {8: "dev", 9: "test"}
    return Corpus(
        tmp_path / "corpus", 60, seconds=0.2, split=lambda n: splits.get(n % 10, "train"), speaker="s{}".format
    )


@pytest.fixture
def reads(monkeypatch):
    """The paths that any store has read."""
    paths, read = [], Store.read
    monkeypatch.setattr(Store, "read", lambda store, path, *edges: paths.append(path) or read(store, path, *edges))
    return paths


def current(dataset):
    return history.read_version(open_store(dataset))


def index_files(dataset):
    return {part.index.path for part in current(dataset).parts}


def drop(tmp_path, name, clips=4, **columns):
    corpus = Corpus(tmp_path / name)
    corpus.add(*(f"{name}-{number}" for number in range(clips)), **{"seconds": 0.2, "split": "train"} | columns)
    return corpus


def loaded(dataset):
    opened = etl_lib.open_dataset(dataset)
    return sorted(
        (split, name, tuple(opened.decode(token)), feat[:frames].shape, feat[:frames].tobytes())
        for split in opened.splits
        for batch in opened.batches(split)
        for name, feat, frames, token in zip(batch.id, batch.feat, batch.feat_len, batch.token, strict=True)
        if frames
    )


EDITS = {
    "a transcript": lambda corpus: corpus.edit("u030", text="né"),
    "a clip": lambda corpus: corpus.replace_audio("u030", wav("other", 0.3)),
    "an addition": lambda corpus: corpus.add("u030x", seconds=0.2, split="train"),
    "a removal": lambda corpus: corpus.remove("u030"),
    "a repeated id": lambda corpus: corpus.add("again", id="u030", seconds=0.2),
    "an exclusion": lambda corpus: {"exclude.speakers": "s30"},
    "a leak": lambda corpus: corpus.replace_audio("u059", corpus.store.read("u000.wav")),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_opens_only_its_parts(corpus, dataset, tmp_path, reads, edit):
    corpus.build(dataset)
    before = index_files(dataset)
    settings = EDITS[edit](corpus)
    result = corpus.build(dataset, settings)
    assert len(before) >= 5
    assert 1 <= len(before - index_files(dataset)) <= 2
    fresh = corpus.build(tmp_path / "fresh", settings)
    assert loaded(dataset) == records(dataset) == records(tmp_path / "fresh")
    assert reasons(dataset) == reasons(tmp_path / "fresh")
    assert [finding["check"] for finding in result["findings"] if finding["check"] != "new_characters"] == [
        finding["check"] for finding in fresh["findings"]
    ]
    assert [row["id"] for row in index_rows(dataset)] == sorted(row["id"] for row in corpus.rows.values())

    reads.clear()
    difference = summarize_difference(open_store(dataset), None, None)
    assert {kind: {key: difference[kind][key] for key in tally} for kind, tally in result["changes"].items()} == result[
        "changes"
    ]
    assert {path for path in reads if path.startswith("index/")} == before ^ index_files(dataset)


@pytest.mark.parametrize("seed", range(3))
def test_edits_that_move_the_cuts_lose_nothing(corpus, dataset, tmp_path, seed):
    corpus.build(dataset, {"checks.max_removed": 1})
    corpus.remove(*list(corpus.rows)[seed::3])
    corpus.add(*(f"u{number:03d}b" for number in range(seed, 60, 4)), seconds=0.2, split="train")
    result = corpus.build(dataset)
    assert [tally["utterances"] for tally in result["changes"].values()] == [15, 0, 20]
    assert result["extracted"] == 15
    corpus.edit(next(name for name in corpus.rows if name > "u03"), text="other")
    corpus.build(dataset)
    corpus.build(tmp_path / "fresh")
    assert loaded(dataset) == records(dataset) == records(tmp_path / "fresh")


def test_a_drop_reads_no_other_part(corpus, dataset, tmp_path, reads):
    corpus.build(dataset)
    before = index_files(dataset)
    reads.clear()
    drop(tmp_path, "drop").build(dataset, partition="drop")
    assert before.isdisjoint(reads)
    assert before < index_files(dataset)


def test_the_loader_reads_only_the_parts_and_columns_of_its_selection(corpus, dataset, tmp_path, reads, monkeypatch):
    corpus.build(dataset)
    before = index_files(dataset)
    texts = [" ".join(map(str, range(number, 9000, 4))) for number in range(4)]
    drop(tmp_path, "drop", split="other", text=texts.__getitem__).build(dataset, partition="drop")
    store, version, (own,) = open_store(dataset), current(dataset), index_files(dataset) - before
    reads.clear()
    assert len(etl_lib.open_dataset(dataset).batches("other")) == 1
    assert {path for path in reads if path.startswith("index/")} == {own}

    for name, value in {"_WHOLE_FILE_BYTES": 0, "_FOOTER_BYTES": 13_000, "_MAX_GAP": 0}.items():
        monkeypatch.setattr(parquet, name, value)
    sizes, read = [], store.read
    monkeypatch.setattr(store, "read", lambda *where: sizes.append(len(content := read(*where))) or content)
    assert read_index(store, version, ["frames"], partitions=["drop"])["frames"].to_pylist() == [19] * 4
    assert sum(sizes) < 13_200 < store.size(own) / 1.5
    store.write(own, bytes(store.size(own) - 13_000), read(own)[-13_000:])
    with pytest.raises(etl_lib.DataError, match="is damaged"):
        read_index(store, version, ["frames"], partitions=["drop"])


def test_small_shards_are_joined_without_touching_a_part(dataset, tmp_path):
    drops = {f"d{number}": drop(tmp_path, f"d{number}") for number in range(6)}
    for name, corpus in drops.items():
        before = index_files(dataset) if name != "d0" else set()
        result = corpus.build(dataset, partition=name)
        assert before < index_files(dataset)
    assert len(result["splits"]["train"]["shards"]) == 2
    assert len({part.keys for part in current(dataset).parts}) < 6

    before = index_files(dataset)
    drops["d2"].edit("d2-1", text="other")
    assert drops["d2"].build(dataset, partition="d2")["shards_written"] == 2
    assert len(before - index_files(dataset)) == 1
    for name, corpus in drops.items():
        corpus.build(tmp_path / "fresh", partition=name)
    assert loaded(dataset) == records(dataset) == records(tmp_path / "fresh")

    merged = next(shard for shard in current(dataset).shards if shard.merged)
    Path(dataset, merged.path).unlink()
    assert drops["d0"].build(dataset, partition="d0", repair=True)["extracted"] == 0
    assert not find_damage(open_store(dataset), current(dataset))
    assert loaded(dataset) == records(tmp_path / "fresh")


def test_a_lost_part_costs_only_its_own_audio(corpus, dataset):
    corpus.build(dataset)
    expected, lost = records(dataset), current(dataset).parts[1]
    for path in (lost.index.path, *open_store(dataset).paths("receipts")):
        Path(dataset, path).unlink()
    assert corpus.build(dataset, repair=True)["extracted"] == lost.listed
    assert loaded(dataset) == records(dataset) == expected


def race(corpus, dataset, partition, rival, settings=None):
    """Publish a build that `rival` has overtaken. Returns its outcome, and the folders that it wrote to after that."""
    request = make_request(corpus.uri, dataset, from_mapping(settings or {}, "test"), partition)
    run = build.prepare(request, "c0ffee", 1)
    rival()
    with intercepted(lambda number, path, perform: perform()) as paths:
        return build.finish(run, 1), [path.partition("/")[0] for path in paths]


@pytest.mark.parametrize("first", [True, False])
def test_the_loser_of_a_commit_keeps_its_files(corpus, dataset, tmp_path, first):
    first or corpus.build(dataset)
    ours, theirs = drop(tmp_path, "ours", text="é"), drop(tmp_path, "theirs", speaker="new")
    theirs.add("ours-0", split="train")
    outcome, written = race(ours, dataset, "ours", lambda: theirs.build(dataset, partition="theirs"))
    assert (outcome.version, outcome.extracted, written.count("index")) == (3 - first, 4, 1)
    assert {"features", "manifests", "receipts"}.isdisjoint(written)
    summary = summarize(open_store(dataset), current(dataset))
    assert [tally["utterances"] for tally in summary["changes"].values()] == [4, 0, 0]
    assert "repeated_ids" in [finding["check"] for finding in summary["findings"]]
    assert loaded(dataset) == records(dataset)
    assert len(records(dataset)) == 9 + 60 * (not first)


def test_only_shards_with_a_token_whose_id_clashed_are_written_again(corpus, dataset, tmp_path):
    corpus.build(dataset)
    ours, theirs = drop(tmp_path, "ours"), drop(tmp_path, "theirs", text="ü")
    ours.add("accent", text="é", split="dev")
    outcome, written = race(ours, dataset, "ours", lambda: theirs.build(dataset, partition="theirs"))
    assert (outcome.extracted, written.count("receipts")) == (5, 1)
    assert current(dataset).vocabulary[29:] == ("ü", "é")
    assert [record[2] for record in loaded(dataset) if record[1] in ("accent", "theirs-0")] == [("é",), ("ü",)]


def test_the_loser_finds_a_leak_that_only_both_runs_make(corpus, dataset, tmp_path):
    corpus.build(dataset, LENIENT)
    ours, theirs = drop(tmp_path, "ours"), drop(tmp_path, "theirs", split="test")
    theirs.replace_audio("theirs-0", ours.store.read("ours-0.wav"))
    race(ours, dataset, "ours", lambda: theirs.build(dataset, partition="theirs"))
    assert reasons(dataset) == {"ours-0": "leaked"}
    assert "ours-0" not in [record[1] for record in records(dataset)]


@pytest.mark.parametrize("whose", ["ours", "theirs"])
def test_new_settings_reach_the_partition_of_a_rival(corpus, dataset, tmp_path, whose):
    corpus.build(dataset)
    settings = {"ours": {}, "theirs": {}} | {whose: {"features.dim": 5, "exclude.ids": "ours-0,theirs-0"}}
    ours, theirs = drop(tmp_path, "ours"), drop(tmp_path, "theirs")
    race(ours, dataset, "ours", lambda: theirs.build(dataset, settings["theirs"], partition="theirs"), settings["ours"])
    assert [record[3] for record in records(dataset)] == [(19, 5, 3)] * 66


def test_a_crowd_of_dates_each_writes_its_own_files_once(corpus, dataset, tmp_path):
    corpus.build(dataset)
    drops = [drop(tmp_path, f"d{number}") for number in range(8)]
    runs = [
        build.prepare(make_request(each.uri, dataset, (), each.uri[-2:]), f"c0ffee{each.uri[-1]}", 1) for each in drops
    ]
    with intercepted(lambda number, path, perform: perform()) as paths, ThreadPoolExecutor(8) as pool:
        assert sorted(outcome.version for outcome in pool.map(build.finish, runs)) == list(range(2, 10))
    assert sum(path.startswith("index/") for path in paths) == 8
    assert sum(path.startswith("versions/") for path in paths) <= 2 * 8
    assert len(loaded(dataset)) == 60 + 8 * 4


def test_requests_on_gcs_follow_the_change(bucket, proxy, tmp_path):
    requests = []
    for number in range(24):
        corpus = drop(tmp_path, f"d{number:02d}", seconds=1)
        proxy.requests.clear()
        corpus.build(f"{bucket}/dataset", partition=f"d{number:02d}")
        requests.append(len(proxy.requests))
    assert sum(requests[16:]) <= 1.15 * sum(requests[2:10])


def test_a_version_file_names_nobody(corpus, dataset):
    corpus.add("secret-id", text="secret words " * 3, speaker="secret-voice", split="dev")
    settings = {"exclude.ids": "u001,secret-gone", "exclude.speakers": "s2,secret-name"}
    result = corpus.build(dataset, settings)
    assert {"long_transcripts", "unmatched_exclusions"} <= {finding["check"] for finding in result["findings"]}
    stored = Path(dataset, "versions/000001.json").read_text().replace(corpus.uri, "")
    assert json.loads(stored)["format"] == 3
    assert "secret" not in stored
    assert "u0" not in stored
    assert result["settings"]["exclude"]["speakers"] == ["s2", "secret-name"]

    (notes,) = Path(dataset).glob("notes/*")
    notes.unlink()
    assert summarize(open_store(dataset), current(dataset)).items() <= result.items()
    assert not corpus.build(dataset, repair=True)["published"]
    assert notes.exists()


def test_the_log_reads_only_the_heads_of_the_newest_versions(corpus, dataset, tmp_path, reads):
    for name in "abc":
        drop(tmp_path, name).build(dataset, partition=name)
    reads.clear()
    assert [(each["version"], each["accepted"]) for each in summarize_history(open_store(dataset), 2)] == [
        (3, 12),
        (2, 8),
    ]
    assert reads == ["versions/000003.json", "versions/000002.json"]


@pytest.mark.parametrize(("name", "decoded"), [("normalising", 0), ("decoding", 64)])
def test_a_new_revision_redoes_exactly_its_columns(corpus, dataset, tmp_path, monkeypatch, caplog, name, decoded):
    corpus.build(dataset)
    drop(tmp_path, "other").build(dataset, partition="other")
    (function,) = (function for function in FUNCTIONS if function.name == name)
    monkeypatch.setattr(function, "revision", function.revision + 1)
    if not decoded:
        monkeypatch.setattr("etl_lib.text.normalize.normalizer", lambda *_: lambda text: "a")
    assert corpus.build(dataset)["extracted"] == decoded
    assert f"has corrected its {name}" in caplog.text
    assert ({record[2] for record in records(dataset)} == {("a",)}) == (not decoded)
    assert not corpus.build(dataset)["published"]
