import json
import shutil

import pytest

from etl_lib import DataError, UsageError
from etl_lib.catalog import history
from etl_lib.catalog.verify import find_damage
from etl_lib.maintenance.rollback import rollback
from etl_lib.report.summary import summarize_difference, summarize_history
from etl_lib.storage import open_store
from tests.backends import only_on
from tests.corpus import Corpus, index_rows, records


@only_on("folder", "gcs")
def test_the_log(store):
    log = summarize_history(store)
    assert [(each["version"], each["accepted"], each["action"]) for each in log] == [
        (n, 6, "build main") for n in (3, 2, 1)
    ]
    assert [[tally["utterances"] for tally in each["changes"].values()] for each in log] == [
        [1, 1, 1],
        [0, 1, 0],
        [6, 0, 0],
    ]


@only_on("folder")
def test_the_difference_in_utterances_hours_and_speakers(store):
    def figures(kind):
        tally = difference[kind]
        return [key["id"] for key in tally["keys"]], round(tally["hours"] * 3600, 3), tally["speakers"]

    difference = summarize_difference(store, 1, 3)
    assert figures("added") == (["new"], 2, 1)
    assert figures("changed") == (["u001", "u002"], 1.5, 2)
    assert figures("removed") == (["u003"], 0.5, 1)
    assert summarize_difference(store, None, None)["old"] == 2


@only_on("folder", "s3")
def test_a_rollback_is_a_new_version_with_the_newest_vocabulary(store, corpus):
    version = rollback(store, 1)
    assert (version.number, version.vocabulary[29:]) == (4, ("ü",))
    assert records(store.root) == records(store.root, 1)
    corpus.build(store.root)
    assert records(store.root) == records(store.root, 3)


@only_on("folder")
def test_a_rollback_does_not_forget_a_later_partitions_split_rule(store, tmp_path):
    other = Corpus(tmp_path / "other", 12, seconds=0.2)
    other.build(store.root, {"split.shares": "1/1/1"}, partition="other")
    rollback(store, 3)
    other.build(store.root, partition="other")
    assert [row["split"] for row in index_rows(store.root)] == [row["split"] for row in index_rows(store.root, 4)]


@only_on("folder")
def test_a_rollback_needs_a_whole_earlier_version(store):
    for number, message in ((3, "is the current one"), (9, "has no version 9")):
        with pytest.raises(UsageError, match=message):
            rollback(store, number)
    store.delete(history.read_version(store, 1).parts[0].index.path)
    with pytest.raises(DataError, match="not whole"):
        rollback(store, 1)
    assert history.latest_number(store) == 3


@only_on("folder")
def test_a_newer_format_is_refused_by_name(store):
    fields = json.loads(store.read("versions/000003.json"))
    store.write("versions/000004.json", json.dumps(fields | {"format": 99}).encode())
    with pytest.raises(UsageError, match="format 99"):
        history.read_version(store)


def test_a_dataset_can_be_moved(corpus, tmp_path):
    corpus.build(tmp_path / "here")
    shutil.move(tmp_path / "here", tmp_path / "there")
    moved = open_store(tmp_path / "there")
    assert not find_damage(moved, history.read_version(moved))
    assert not corpus.build(moved.root)["published"]
