"""Going on within an epoch gives exactly its other steps, or is refused."""

import copy
import json
import pickle
import shutil
from itertools import islice

import pytest

from etl_lib import UsageError, open_dataset, open_speech_records
from tests.corpus import Corpus
from tests.export.test_export import run
from tests.loader.made import write_dataset
from tests.loader.test_dataset import ids_of

OPTIONS = {"seed": 3, "batch_frames": 500, "world_size": 2, "weights": {"p0": 0.5}}


def saved(batches, **options):
    return json.loads(json.dumps(batches.state_dict(**options)))


def resumed(batches, state):
    batches.load_state_dict(state)
    return batches


@pytest.mark.parametrize("shuffle", [True, False, "window"])
def test_a_state_from_any_step_gives_every_rank_the_rest(made, shuffle):
    def batches(**more):
        return open_dataset(made.uri).batches("train", shuffle=shuffle, **OPTIONS | more)

    first, whole = batches(epoch=4), ids_of(batches(epoch=4, rank=1))
    states = [saved(first), *(saved(first) for _ in first)]
    assert [state["step"] for state in states] == list(range(len(whole) + 1))
    for step, state in enumerate(states):
        rest = resumed(batches(rank=1), state)
        assert (saved(rest), len(rest), ids_of(rest)) == (state, len(whole) - step, whole[step:])


def test_next_counts_and_an_index_or_a_copy_does_not(made):
    batches = open_dataset(made.uri).batches("train", start_step=1, **OPTIONS)
    next(batches), batches[4], list(copy.copy(batches)), list(pickle.loads(pickle.dumps(batches)))
    assert saved(batches)["step"] == 2
    list(islice(batches, 3))
    assert saved(batches) == saved(batches, taken=3)
    assert saved(batches)["step"] == 5
    with pytest.raises(UsageError, match="taken is 99"):
        batches.state_dict(taken=99)


@pytest.mark.parametrize(
    "other",
    [
        *({"seed": 4}, {"world_size": 3}, {"batch_frames": 600}, {"shuffle": "window"}, {"split": "dev"}),
        *({"weights": {"p1": 0.5}}, {"where": "frames > 25"}, {"partitions": "p0"}),
    ],
    ids=str,
)
def test_a_state_from_other_arguments_is_refused(made, other):
    dataset = open_dataset(made.uri)
    with pytest.raises(UsageError, match="in another order"):
        dataset.batches(**{"split": "train"} | OPTIONS | other).load_state_dict(
            saved(dataset.batches("train", **OPTIONS))
        )


def test_other_utterances_of_the_same_lengths_are_refused_but_a_moved_dataset_is_not(tmp_path):
    for name in ("one", "two"):
        write_dataset(tmp_path / name, {"train": [9] * 8})
    state = saved(open_dataset(tmp_path / "one").batches("train", partitions="p0"))
    with pytest.raises(UsageError, match="in another order"):
        open_dataset(tmp_path / "one").batches("train", partitions="p1").load_state_dict(state)
    with pytest.raises(UsageError, match="another dataset"):
        open_dataset(tmp_path / "two").batches("train", partitions="p0").load_state_dict(state)
    moved = open_dataset(shutil.move(tmp_path / "one", tmp_path / "moved"))
    assert saved(resumed(moved.batches("train", partitions="p0"), state)) == state


@pytest.mark.parametrize("state", [None, {}, "3", {"version": 1, "commit": "", "epoch": -1, "step": 0, "order": ""}])
def test_what_is_no_state_is_refused(made, state):
    with pytest.raises(UsageError, match="Give what `state_dict`"):
        open_dataset(made.uri).batches("train").load_state_dict(state)


def test_files_that_are_no_dataset_have_a_state_too(made):
    files = open_speech_records(f"{made.uri}/shards/*")
    batches = files.batches(shuffle=True, batch_sizes=8)
    next(batches)
    assert ids_of(resumed(files.batches(shuffle=True, batch_sizes=8), saved(batches))) == ids_of(batches)


@pytest.mark.slow
def test_after_a_refresh_only_the_same_version_resumes_and_after_forget_none(tmp_path):
    corpus, uri = Corpus(tmp_path / "corpus", 12, split="train"), tmp_path / "dataset"
    corpus.build(uri)

    def batches(version=None, **options):
        return pickle.loads(pickle.dumps(open_dataset(uri, version))).batches("train", batch_sizes=2, **options)

    rest, state = ids_of(batches(start_step=2)), saved(batches(), taken=2)
    corpus.add("late", split="train")
    corpus.build(uri)
    with pytest.raises(UsageError, match=r"has had 2 versions.*version=N"):
        batches(start_step=2)
    with pytest.raises(UsageError, match=r"saved on version 1.*open_dataset\(uri, version=1\)"):
        batches().load_state_dict(state)
    assert ids_of(batches(1, start_step=2)) == ids_of(resumed(batches(1), state)) == rest
    assert ids_of(resumed(batches(), saved(batches(), taken=2))) == ids_of(batches(2, start_step=2))

    run("forget", uri, "--id", "u003", "--yes")
    with pytest.raises(UsageError, match="`forget` has rewritten version 1"):
        batches(1, start_step=2)
    with pytest.raises(UsageError, match="If `forget` has rewritten"):
        batches(1).load_state_dict(state)
    assert ids_of(resumed(batches(1), saved(batches(1), taken=2))) == ids_of(batches(1))[2:]
