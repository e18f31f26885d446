"""Random edits, crashes, rollbacks and expiries, held against a fresh build."""

import shutil
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from etl_lib.catalog import history
from etl_lib.catalog.verify import find_damage
from etl_lib.storage import open_store
from etl_lib.upkeep.expiry import expire
from etl_lib.upkeep.rollback import rollback
from tests.corpus import Corpus, index_rows, records, wav
from tests.faults import killed_at

pytestmark = pytest.mark.slow

PARTITIONS = st.sampled_from("ab")
IDS = st.sampled_from([f"u{number:03d}" for number in range(8)])
# Few distinct sounds, so that the same one turns up in two splits; None is a file that is not audio.
SOUNDS = st.sampled_from([*range(10), None])
TEXTS = st.sampled_from(["go", "Go!", "né", "да", "?", "far too long for it"])
CHANGES = st.sampled_from(
    [{}, {}, {}, {"features.dim": 5}, {"features.dim": 13}, {"features.deltas": False}, {"checks.stride": 1},
     {"exclude.ids": "u002"}, {"exclude.ids": ""}, {"text.replace": {"o": "a"}}, {"shards.size_mb": 0.02}]
)  # fmt: skip
START = {"checks.max_rejected": 1, "checks.require_train": False, "split.shares": "2/1/1", "shards.size_mb": 0.008}


def sound(number):
    return b"junk" if number is None else wav(number, 0.1 + 0.02 * number)


class Dataset(RuleBasedStateMachine):
    @initialize()
    def start(self):
        self.folder = Path(tempfile.mkdtemp())
        self.store = open_store(self.folder / "dataset")
        self.corpora = {name: Corpus(self.folder / name, 5, seconds=0.2, text="go") for name in "ab"}
        self.published, self.splits, self.vocabulary = {}, {}, ()
        self.corpora["a"].build(self.store.root, START, partition="a")

    def teardown(self):
        if hasattr(self, "folder"):
            self.refresh_equals_a_fresh_build({})
            shutil.rmtree(self.folder)

    def build(self, partition, changes):
        return self.corpora[partition].build(
            self.store.root, changes, partition=partition, confirm_removal=True, workers=1
        )

    @rule(partition=PARTITIONS, name=IDS, number=SOUNDS, text=TEXTS)
    def add_or_replace(self, partition, name, number, text):
        self.corpora[partition].add(name, audio=sound(number), text=text)

    @rule(partition=PARTITIONS, name=IDS, text=TEXTS, split=st.sampled_from(["", "", "test"]))
    def retype(self, partition, name, text, split):
        if name in self.corpora[partition].rows:
            self.corpora[partition].edit(name, text=text, split=split)

    @rule(partition=PARTITIONS, name=IDS)
    def remove(self, partition, name):
        if name in self.corpora[partition].rows and len(self.corpora[partition].rows) > 1:
            self.corpora[partition].remove(name)

    @rule(partition=PARTITIONS, write=st.integers(0, 30))
    def crash(self, partition, write):
        with killed_at(write):
            self.build(partition, {})
        for path in self.store.paths("leases"):  # as if the dead run's lease had lapsed
            self.store.delete(path)

    @rule(back=st.integers(1, 3))
    def roll_back(self, back):
        target = history.latest_number(self.store) - back
        if target in self.published and target not in history.expired_numbers(self.store):
            assert records(self.store.root, rollback(self.store, target).number) == self.published[target]

    @rule(keep=st.integers(1, 3))
    def expire(self, keep):
        expire(self.store, keep, timedelta(0))

    @rule(changes=CHANGES)
    def refresh_equals_a_fresh_build(self, changes):
        self.build("a", {})
        result = self.build("b", changes)
        shutil.rmtree(fresh := self.folder / "fresh", ignore_errors=True)
        for name, corpus in self.corpora.items():
            corpus.build(fresh, result["settings"], partition=name, workers=1)
        assert records(self.store.root) == records(fresh)
        mine, theirs = (
            [(row["partition"], row["id"], row["reason"]) for row in index_rows(each)]
            for each in (self.store.root, fresh)
        )
        assert mine == theirs

    @invariant()
    def every_kept_version_is_whole_and_as_it_was(self):
        for number in sorted(set(history.version_numbers(self.store)) - history.expired_numbers(self.store)):
            version = history.read_version(self.store, number)
            assert not find_damage(self.store, version)
            if number in self.published:
                continue
            self.published[number] = records(self.store.root, number)
            assert version.listed == version.accepted + version.rejected
            assert version.accepted == len(self.published[number])
            assert version.vocabulary[: len(self.vocabulary)] == self.vocabulary
            self.vocabulary = version.vocabulary
            for row in index_rows(self.store.root, number):
                assert (
                    self.splits.setdefault((row["partition"], row["id"], row["own_split"]), row["split"])
                    == row["split"]
                )


TestDataset = Dataset.TestCase
TestDataset.settings = settings(max_examples=12, stateful_step_count=25)
