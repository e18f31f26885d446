"""What `drop`, `expire` and `forget` leave behind: nothing of the data, and all of the user's own."""

import hashlib
import shutil
from datetime import UTC, datetime

import pytest

import etl_lib
from etl_lib.catalog.leases import hold
from etl_lib.storage import open_store
from etl_lib.training.evaluation import verdicts
from etl_lib.training.model import models
from tests.corpus import Corpus, index_rows, wav
from tests.faults import intercepted, killed_at
from tests.histories.commands import ask, run, succeed
from tests.maintenance.test_forget import assert_whole, holders

MODEL = "0123456789abcdef-1"


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


def test_no_command_deletes_or_changes_a_file_of_the_users(dataset, tmp_path):
    md5 = hashlib.md5(b"clip").hexdigest()
    paths = [
        *("reports/metadata.csv", "reports/000001-mine.html", "reports/stopped/mine.csv", "reports/2026/a.html"),
        *("forgotten/requests.csv", "forgotten/2026.json", "forgotten/202603.json", "versions/2026.json"),
        *("audio/hours.spent", "audio/tape.bin", f"features/{md5}.npy", f"notes/000001-{md5}.json", "leases/a.json"),
        *("models/mine/hypotheses/test.csv", "models/2026-03/hypotheses/test.csv", "models/mine/language/ngrams.npz"),
        *(
            "models/abc-1/hypotheses/a.csv",
            "models/mine/error.json",
            "models/verdicts/mine.json",
            "work/a.json",
            "receipts/a.parquet",
        ),
    ]
    store, content = open_store(dataset), b"id,speaker\nu000,audio/tape.bin\n"
    for path in paths:
        store.write(path, content)
    inside, other = (Corpus(place, 3, split="train") for place in (dataset / "reports/source", tmp_path / "other"))
    inside.build(dataset, {"shards.audio": True})
    other.build(dataset, partition="other")
    succeed("forget", dataset, "--id", "u000", "--partition", "main", "--yes")
    succeed("drop", dataset, "--partition", "other", "--yes")
    succeed("expire", dataset, "--keep", 1)
    next(dataset.glob("shards/*")).unlink()
    assert inside.build(dataset, repair=True)["accepted"] == 2
    assert [path for path in paths if store.size(path) is None or store.read(path) != content] == []


def add_segments(corpus, *ids, **columns):
    """Cuts of one recording. One run puts those of several partitions in the same pack."""
    corpus.store.write("call.wav", wav(corpus.uri, len(ids)))
    for second, name in enumerate(ids):
        corpus.rows[name] = {"id": name, "audio": "call.wav", "start": second, "end": second + 1} | columns
    corpus.save()


@pytest.fixture(scope="module")
def dropped(tmp_path_factory):
    """A dataset whose partition `old` has just been dropped, and the bytes that only that partition had."""
    folder = tmp_path_factory.mktemp("dropped")
    dataset, old, new = folder / "dataset", Corpus(folder / "old"), Corpus(folder / "new")
    hers = {"speaker": "Zelda", "text": "zebra [yawn]", "client": "Quux Ltd"}
    add_segments(old, "secret-0", "secret-1", split="train", **hers)
    old.add("shared", split="test", **hers)
    old.add("secret-2", audio=wav("narrow", rate=8000), split="train", **hers)
    old.add("secret-3", split="train", **hers | {"text": "?"})
    add_segments(new, "a", "b", text="red", split="train")
    new.add("shared", "own", text="red", split="test")
    old.build(dataset, {"checks.max_rejected": 0.5, "shards.audio": True}, partition="old")
    new.build(dataset, partition="new")
    new.build(dataset, {"features.dim": 10}, partition="new")
    new.add("later", split="train")
    new.build(dataset, partition="new")
    with pytest.raises(etl_lib.DataError):
        old.build(dataset, {"checks.max_rejected": 0}, partition="old")

    store, rows = open_store(dataset), [row for row in index_rows(dataset) if row["partition"] == "old"]
    models.add_model(store, models.Model(name=MODEL, version=3, created=datetime.now(UTC), recipe="", metrics={}))
    store.write(f"models/{MODEL}/hypotheses/test.csv", b"id,hypothesis,partition\nshared,zebra,old\nshared,red,new\n")
    slices = [verdicts.Slice(column="speaker", value="Zelda", utterances=5, earlier=0, new=1)]
    store.write(
        verdicts.path_of(MODEL), verdicts.encode(verdicts.Verdict(model=MODEL, version=3, verdict="", slices=slices))
    )
    features = [store.read(row["pack"], row["pack_offset"], row["pack_offset"] + 64) for row in rows]
    succeed("drop", dataset, "--partition", "old", "--yes")
    return dataset, [b"secret", b"Zelda", b"zebra", b"yawn", b"Quux", *features]


def test_nothing_is_left_of_a_dropped_partition_once_its_versions_expire(dropped, dataset):
    store, traces = open_store(shutil.copytree(dropped[0], dataset)), dropped[1]
    with hold(store, "train", version=3):
        succeed("expire", dataset, "--keep", 1)
    assert holders(dataset, traces) >= {"reports", "notes", "models", "features", "keys"}
    succeed("expire", dataset, "--keep", 1)
    assert holders(dataset, traces) == set()
    assert store.read(f"models/{MODEL}/hypotheses/test.csv") == b"id,hypothesis,partition\nshared,red,new\n"
    assert [entry["accepted"] for entry in ask("log", dataset)] == [5, 9, 8, 8, 4]
    assert "has expired, and its report" in run("report", dataset, "--version", 1).said
    succeed("report", dataset)
    assert_whole(dataset)


def test_the_next_expire_finishes_a_killed_one(dropped, tmp_path):
    with intercepted(lambda number, path, perform: perform()) as writes:
        succeed("expire", shutil.copytree(dropped[0], tmp_path / "trial"), "--keep", 1)
    for fatal in range(next(at for at, path in enumerate(writes) if path.startswith("reports/")), len(writes)):
        copy = shutil.copytree(dropped[0], tmp_path / f"killed-{fatal}")
        with killed_at(fatal):
            run("expire", copy, "--keep", 1)
        shutil.rmtree(copy / "leases")  # as if it had lapsed
        succeed("expire", copy, "--keep", 1)
        assert holders(copy, dropped[1]) == set(), writes[fatal]


def test_a_stopped_runs_report_outlasts_the_next_version(dataset, tmp_path):
    corpus = Corpus(tmp_path / "corpus", 3, split="train")
    corpus.build(dataset)
    with pytest.raises(etl_lib.DataError):
        corpus.build(dataset, {"checks.max_seconds": 0.1})
    for name, status in (("later", 0), ("latest", 2)):
        corpus.add(name, split="train")
        corpus.build(dataset)
        succeed("expire", dataset, "--keep", 1)
        assert [run(*words, dataset, "--stopped").status for words in (["report"], ["show", "--rejects"])] == 2 * [
            status
        ]
