import numpy as np
import pytest

from etl_lib.listener import layers, optimiser
from etl_lib.listener.learning import learn, untrained
from etl_lib.listener.scoring import Utterance
from etl_lib.settings.features import FeatureSettings

ROWS, INPUTS, TOKENS = 30, 7, 5


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def weights(random):
    blocks = [(3 * layers.CHANNELS, layers.CHANNELS)] * len(layers.DILATIONS)
    shapes = [(INPUTS, layers.CHANNELS), *blocks, (layers.CHANNELS, TOKENS)]
    return [random.standard_normal((rows + 1, columns)) / rows**0.5 for rows, columns in shapes]


def as_stored_weights_mean(weights, inputs):
    """Run the network as release cd8ae10 did."""

    def layer(matrix, *columns):
        return np.hstack([*columns, np.ones((len(inputs), 1))]) @ matrix

    def normalised(values):
        return values / np.sqrt(np.mean(values**2, axis=1, keepdims=True) + 1e-5)

    hidden = layer(weights[0], inputs).clip(0)
    for matrix, reach in zip(weights[1:-1], (1, 2, 1, 2, 1), strict=True):
        padded = np.pad(now := normalised(hidden), ((reach, reach), (0, 0)))
        hidden += layer(matrix, padded[: -2 * reach], now, padded[2 * reach :]).clip(0)
    return layer(weights[-1], normalised(hidden))


@pytest.mark.parametrize("length", [1, 12])
def test_utterances_in_a_batch_get_the_logits_that_each_had_alone_in_earlier_releases(weights, random, length):
    inputs, real = random.standard_normal((ROWS, INPUTS)), np.ones((ROWS, 1))
    real[length : length + 2] = 0
    found = layers.logits(weights, inputs, real)
    for span in (slice(length), slice(length + 2, None)):
        assert found[span] == pytest.approx(as_stored_weights_mean(weights, inputs[span]))


def test_each_layers_gradient_is_that_of_finite_differences(weights, random):
    inputs, real, kept = random.standard_normal((ROWS, INPUTS)), np.ones((ROWS, 1)), []
    real[12:14] = 0
    by_logits = random.standard_normal((ROWS, TOKENS)) * real
    before, slopes = np.vdot(layers.logits(weights, inputs, real, kept.append), by_logits), {}
    for layer, by_found in layers.backward(weights, kept, by_logits):
        change = 1e-9 * random.standard_normal(weights[layer].shape)
        changed = [*weights[:layer], weights[layer] + change, *weights[layer + 1 :]]
        slopes[layer] = np.vdot(layers.gradient(kept[layer], by_found), change)
        after = np.vdot(layers.logits(changed, inputs, real), by_logits)
        assert slopes[layer] == pytest.approx(after - before, rel=1e-3, abs=0)
    assert list(slopes) == list(reversed(range(len(weights))))


def test_it_learns_the_same_on_any_number_of_cores(random, monkeypatch):
    utterances = [Utterance(random.standard_normal((300, 13), np.float32), "a cab") for _ in range(20)]
    start, learnt = untrained(utterances, FeatureSettings().analysis), []
    for cores in (1, 8):
        monkeypatch.setattr(optimiser, "usable_cores", lambda cores=cores: cores)
        learnt.append(np.concat(learn(start, utterances, 4000).weights, axis=None))
    assert np.array_equal(*learnt)
    assert not np.allclose(learnt[0][: start.weights[0].size], start.weights[0].ravel())
