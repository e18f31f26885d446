"""The network, its loss, and what is done to its input and output."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from etl_lib.loader.batch import Batch
from etl_lib.settings import FeatureSettings, TextSettings
from etl_lib.storage import open_store
from etl_lib.text.state import TokenizerState
from etl_lib.training.evaluation.rates import count_errors
from etl_lib.training.model.augment import augment
from etl_lib.training.model.ctc import ctc_loss
from etl_lib.training.model.models import BLANK, Design, read_card, read_metrics
from etl_lib.training.model.network import make_network
from etl_lib.training.model.presets import PRESETS, Architecture
from etl_lib.training.model.recognizer import best_path

DESIGN = Design(
    architecture=Architecture(channels=16, kernel=5, dilations=(1, 1), dropout=0, expansion=2, fold=2),
    stride=2,
    features=FeatureSettings(),
    text=TextSettings(),
    tokenizer=TokenizerState(vocabulary=("", "a", "b", "c")),
)


def make_batch(frames, tokens):
    random = np.random.default_rng(0)
    frames, tokens = np.array(frames, np.int32), np.array(tokens, np.int32)
    feat = random.standard_normal((len(frames), frames.max(), 13, 3), np.float32)
    feat[np.arange(frames.max()) >= frames[:, None]] = 0
    token = random.integers(1, 4, (len(frames), tokens.max()), np.int32) * (np.arange(tokens.max()) < tokens[:, None])
    return Batch(feat, frames, token, tokens, np.full(len(frames), "", object))


def loss_and_gradient(loss, logits):
    import tensorflow as tf

    logits = tf.Variable(logits)
    with tf.GradientTape() as tape:
        values = loss(logits)
    return values.numpy(), tape.gradient(values, logits).numpy()


@pytest.mark.parametrize(("frames", "tokens"), [([30, 17, 13, 1], [9, 5, 7, 1]), ([400, 250], [150, 20])])
def test_the_loss_and_its_gradient_are_tensorflows(frames, tokens):
    import tensorflow as tf

    batch = make_batch(frames, tokens)
    logits = 3 * batch.feat[:, :, :4, 0] + 0.5
    inputs = [tf.constant(array) for array in (batch.feat_len, batch.token, batch.token_len)]
    ours = loss_and_gradient(lambda values: ctc_loss(values, *inputs), logits)
    labels = tf.sparse.from_dense(batch.token)
    theirs = loss_and_gradient(lambda x: tf.nn.ctc_loss(labels, x, None, frames, False, blank_index=BLANK), logits)
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-5)
    np.testing.assert_allclose(ours[1], theirs[1], atol=2e-3)


def test_filler_and_rows_that_cannot_be_aligned_add_nothing():
    import tensorflow as tf

    inputs = [tf.constant(array) for array in ([0, 2, 3], [[0, 0], [1, 1], [1, 1]], [0, 2, 2])]
    losses, gradient = loss_and_gradient(lambda values: ctc_loss(values, *inputs), np.zeros((3, 5, 4), np.float32))
    np.testing.assert_allclose(losses, [0, 0, 3 * np.log(4)], rtol=1e-6)  # only "a", blank, "a" fits the last
    assert not gradient[:2].any()
    assert not gradient[2, 3:].any()


@pytest.mark.parametrize(("preset", "stride"), [("small", 1), ("small", 2), ("small", 3), ("large", 2), ("dilated", 2)])
def test_padding_and_neighbours_never_change_an_output(preset, stride):
    dilated = Architecture(channels=16, kernel=5, dilations=(1, 4), dropout=0)
    architecture = PRESETS[preset].architecture.at(10 * stride) if preset in PRESETS else dilated
    network = make_network(DESIGN.model_copy(update={"architecture": architecture, "stride": stride}))
    random = np.random.default_rng(1)
    network.assign({name: array + random.normal(0, 0.02, array.shape) for name, array in network.arrays().items()})
    batch = make_batch([61, 20, 1, 0], [1, 1, 1, 0])
    batch.feat[np.arange(61) >= batch.feat_len[:, None]] = 50
    together = np.array(network((batch.feat, batch.feat_len)))
    assert np.isfinite(together).all()
    for row, frames in enumerate(batch.feat_len[1:3], 1):
        (alone,) = np.array(network((batch.feat[row : row + 1, :frames], np.array([frames]))))
        assert len(alone) == -(-frames // stride)
        np.testing.assert_allclose(together[row, : len(alone)], alone, atol=1e-4)


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_two_devices_give_one_devices_loss_and_gradients(backend, dataset, tmp_path):
    pytest.importorskip(backend, reason=f"{backend} is not installed")
    command = [sys.executable, "-m", "tests.training.two_devices", dataset, tmp_path]
    subprocess.run(command, env=os.environ | {"KERAS_BACKEND": backend}, cwd=Path(__file__).parents[2], check=True)
    steps = np.load(tmp_path / "steps.npz")
    assert (steps["devices1"], steps["devices2"]) == (1, 2)
    assert steps["loss2"] == pytest.approx(steps["loss1"], rel=1e-5)
    assert abs(steps["gradient1"]).max() > 0.1
    np.testing.assert_allclose(steps["gradient2"], steps["gradient1"], atol=1e-5)
    # The whole job then ran on both.
    assert len(read_card(open_store(tmp_path)).run.devices) == 2
    assert read_metrics(open_store(tmp_path))["test"]["utterances"] == 2


def test_augmentation_masks_and_warps_but_leaves_room_for_the_tokens():
    batch, how = make_batch([200, 150, 12, 1, 0], [20, 20, 6, 1, 0]), PRESETS["small"].augmentation
    batch.token[2, :6] = [1, 2, 3, 1, 2, 3]
    before, mean = batch.feat.copy(), np.full((13, 3), 9, np.float32)
    results = [
        augment(batch, how, 2, mean, np.ones_like(mean), np.random.default_rng(seed)) for seed in (*range(20), 0)
    ]
    lengths = np.array([result.feat_len for result in results])
    masked = np.array([result.feat[1, : result.feat_len.clip(max=lengths[:, 1].min())[1]] == 9 for result in results])
    assert (batch.feat == before).all()
    assert (results[0].feat == results[-1].feat).all()
    assert lengths[:, 1].min() < 150 < lengths[:, 1].max()
    assert (lengths[:, 0].max(), lengths[:, 2].min(), set(lengths[:, 3]), set(lengths[:, 4])) == (200, 12, {1}, {0})
    assert masked.all(axis=(2, 3)).any()  # whole frames
    assert masked.all(axis=(1, 3)).any()  # whole bands
    assert masked.mean() < 0.4


def test_decoding_merges_repeats_unless_a_blank_parts_them():
    assert best_path(np.eye(4)[[1, 1, 0, 1, 2, 2, 0, 0, 3]]).tolist() == [1, 1, 2, 3]


def test_error_rates_are_over_all_words_not_a_mean_of_utterances():
    errors = count_errors(["aa bb cc", "dd"], ["aa bx cc", ""])
    assert errors.rates() == {"wer": 2 / 4, "cer": 3 / 10}


def test_epochs_grow_with_the_words_to_learn_and_shrink_with_the_corpus():
    preset = PRESETS["small"]
    (fewest, most), epochs = preset.epochs, preset.epochs_for
    assert epochs(1000, 10) == most > epochs(300_000, 100) > epochs(300_000, 20) > epochs(10**9, 10**5) == fewest
