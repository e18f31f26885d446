import gc
import subprocess
import sys

import numpy as np
import pytest

from etl_lib import UsageError, open_dataset
from etl_lib.loader import ahead
from tests.loader.made import held, write_dataset

pytestmark = pytest.mark.slow

tf = pytest.importorskip("tensorflow")

OPTIONS = {"seed": 4, "rank": 1, "world_size": 2, "batch_frames": 1000}


def check_equal(elements, batches):
    for ((feat, feat_len), (token, token_len)), batch in zip(elements, batches, strict=True):
        for tensor, array in zip((feat, feat_len, token, token_len), batch, strict=False):
            np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


def test_each_pass_is_the_next_epoch(made):
    dataset = open_dataset(made.uri)
    elements = dataset.tf_dataset("train", epoch=2, **OPTIONS)
    epochs = [list(dataset.batches("train", epoch=epoch, **OPTIONS)) for epoch in (2, 3, 4)]
    assert len(elements) == len(epochs[0])
    assert elements.element_spec[0][0].shape.as_list() == [None, None, 2, 3]
    check_equal(elements, epochs[0])
    check_equal(elements.repeat(2), epochs[1] + epochs[2])


@pytest.mark.parametrize("shuffle", [True, "window"])
def test_start_step_shortens_only_the_first_pass(made, shuffle):
    dataset, options = open_dataset(made.uri), OPTIONS | {"shuffle": shuffle}
    expected = list(dataset.batches("train", **options))[2:] + list(dataset.batches("train", epoch=1, **options))
    check_equal(dataset.tf_dataset("train", start_step=2, **options).repeat(2), expected)
    state = dataset.batches("train", **options).state_dict(taken=2)
    check_equal(dataset.tf_dataset("train", state=state, epoch=9, **options).repeat(2), expected)


def test_a_pass_holds_the_version_until_it_ends_or_another_begins(tmp_path):
    write_dataset(tmp_path, {"train": range(20, 60)})
    elements = open_dataset(tmp_path).tf_dataset("train", batch_sizes=1)
    next(reading := iter(elements))
    assert held(tmp_path) == [1]
    assert (len(list(reading)), held(tmp_path)) == (39, [])
    assert (len(list(elements.take(2))), len(list(elements)), held(tmp_path)) == (2, 40, [])


def test_tensorflows_own_checkpoint_of_an_iterator_is_refused(made, tmp_path):
    """It would hold a step and no version."""
    next(reading := iter(open_dataset(made.uri).tf_dataset("train")))
    with pytest.raises(tf.errors.OpError, match=r"stateful|not support"):
        tf.train.Checkpoint(reading=reading).save(tmp_path / "checkpoint")


@pytest.mark.parametrize("shuffle", [True, "window"])
def test_passes_may_overlap(made, shuffle):
    dataset, options = open_dataset(made.uri), {"shuffle": shuffle, "batch_frames": 300}
    elements = dataset.tf_dataset("train", **options)
    begun = [(next(iterator), iterator) for iterator in map(iter, [elements] * 3)]
    for epoch, (first, rest) in enumerate(begun):
        check_equal([first, *rest], dataset.batches("train", epoch=epoch, **options))


def test_abandoned_passes_do_not_keep_their_windows(made):
    def windows():
        gc.collect()
        return sum(type(held) is ahead._Pass for held in gc.get_objects())

    elements, before = open_dataset(made.uri).tf_dataset("train", shuffle="window", batch_frames=100), windows()
    for _ in range(5):
        next(iter(elements))
    assert windows() - before == 1


def test_sparse_labels_come_without_filler_and_suit_ctc(made):
    dataset, options = open_dataset(made.uri), {"batch_sizes": 5}
    batches = list(dataset.batches("dev", **options))
    assert "" in batches[-1].id
    elements = dataset.tf_dataset("dev", sparse_labels=True, **options)
    for ((feat, feat_len), (labels, _)), batch in zip(elements, batches, strict=True):
        np.testing.assert_array_equal(tf.sparse.to_dense(labels), batch.token[batch.feat_len > 0])
        assert len(labels.values) == batch.token_len.sum()
        logits = tf.zeros([*feat.shape[:2], len(dataset.vocabulary)])
        assert np.isfinite(tf.nn.ctc_loss(labels, logits, None, feat_len, False, blank_index=0)).all()


def test_faults_keep_their_messages(tmp_path):
    write_dataset(tmp_path, {"train": [9]})
    with pytest.raises(UsageError, match="rank is 1"):
        open_dataset(tmp_path).tf_dataset("train", rank=1)
    next((tmp_path / "shards").iterdir()).unlink()
    with pytest.raises(tf.errors.OpError, match="record 1 at byte 0: the file is missing"):
        list(open_dataset(tmp_path).tf_dataset("train"))


def test_reading_ahead_has_stopped_when_the_interpreter_shuts_down(made):
    """Otherwise the program hangs, now and then."""
    script = f"""
import atexit, time, etl_lib
from etl_lib.loader.batches import Loader

def slow_load(*arguments, load=Loader._load):
    reading.append(1)
    time.sleep(0.2)
    return load(*arguments), reading.pop()

reading, Loader._load = [], lambda *arguments: slow_load(*arguments)[0]
atexit.register(lambda: print(len(reading)))  # registered first, so it runs last
elements = iter(etl_lib.open_dataset({made.uri!r}).tf_dataset("train", batch_frames=500))
next(elements)
while not reading:
    time.sleep(0.001)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=90) == "0\n"
