"""Training the listener, with TensorFlow on the CPU. The recipe is its own: nothing here is shared with `training`.

It learns from the very utterances that it is to judge, so it must not learn the wrong ones by heart. It sets aside
those that look cut short from the start, and those that it finds doubtful while it is still too weak to memorise.
"""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from etl_lib.listener import ctc
from etl_lib.listener.network import CHANNELS, DILATIONS, Network, Tensor, logits, spelling, stride_for, windows
from etl_lib.listener.scoring import Utterance, score
from etl_lib.listener.verdicts import level, threshold
from etl_lib.progress import muted, track
from etl_lib.settings.features import Analysis

_MOST_EPOCHS = 20
_BATCH_OUTPUTS = 900
_RATE, _FURTHER_RATE = 5e-3, 2e-3
_DECAY, _MOMENTUM, _DROPOUT = 0.1, 0.9, 0.1
_JITTER = 0.2  # the spread of each coefficient's random gain and noise, as a share of its own
_MOST_CHARACTERS = 4000
_SET_ASIDE = 0.06  # the share of utterances, those that end loudest, that it does not learn from
_FILTER_POINTS = (0.2, 0.4)  # how far into training it looks for doubtful utterances
_LEARNABLE = 20  # a smaller gap may be a short word that it has yet to learn, and never would if that were set aside
_EPOCHS_TO_MEMORISE = 5  # with fewer, looking is not worth its time


def untrained(utterances: Sequence[Utterance], analysis: Analysis) -> Network:
    stride = stride_for(analysis)
    random, scale = (
        np.random.default_rng(0),
        np.concat([utterance.sound for utterance in utterances[:500]]).std(axis=0) + 1e-3,
    )
    shapes = [(3 * stride * len(scale), CHANNELS), *[(3 * CHANNELS, CHANNELS)] * len(DILATIONS), (CHANNELS, 1)]
    weights = (random.standard_normal((rows + 1, columns), np.float32) / rows**0.5 for rows, columns in shapes)
    return Network("", stride, scale, tuple(weights))


def learn(
    start: Network, utterances: Sequence[Utterance], most_outputs: int, known: Sequence[Utterance] = ()
) -> Network:
    """Return the network after it has heard about `most_outputs` of these, or fewer if there are few.

    With `known`, which it has learnt before, half of its time goes to not forgetting those.
    """
    network, random = _with_characters(start, utterances), np.random.default_rng(0)
    by_ending = sorted(utterances, key=lambda utterance: utterance.last_loudness)
    whole = by_ending[: math.ceil(len(by_ending) * (1 - _SET_ASIDE))]
    repeats = max(1, round(_frames(known) / _frames(whole)))
    epoch = (_frames(whole) + _frames(known) / repeats) / network.stride
    steps = math.ceil(min(most_outputs, _MOST_EPOCHS * epoch) / _BATCH_OUTPUTS)
    filter_steps = {round(share * steps) for share in _FILTER_POINTS if most_outputs > _EPOCHS_TO_MEMORISE * epoch}
    take_step, weights = _optimiser(network.weights)
    batches = _batches(network, [*whole * repeats, *known], random)
    with track("Training the listener", steps, "steps") as advance:
        for step in range(steps):
            if step in filter_steps:
                trusted = _trusted(replace(network, weights=weights()), whole)
                batches = _batches(network, [*trusted * repeats, *known], random)
            done = (step + 1) / steps
            take_step(
                *next(batches), (_FURTHER_RATE if known else _RATE) * min(20 * done, 1, (1.01 - done) / 0.6), step
            )
            advance(1)
    return replace(network, weights=weights())


def _frames(utterances: Sequence[Utterance]) -> int:
    return sum(len(utterance.sound) for utterance in utterances)


def _with_characters(network: Network, utterances: Sequence[Utterance]) -> Network:
    counts = Counter(character for utterance in utterances for character in spelling(utterance.text))
    new = [character for character, _ in counts.most_common() if character not in network.alphabet]
    alphabet = (network.alphabet + "".join(new))[:_MOST_CHARACTERS]
    last = np.pad(network.weights[-1], ((0, 0), (0, len(alphabet) - len(network.alphabet))))
    return replace(network, alphabet=alphabet, weights=(*network.weights[:-1], last))


def _trusted(network: Network, utterances: Sequence[Utterance]) -> list[Utterance]:
    scores = [score(network, replace(utterance, neighbours={})) for utterance in utterances]
    ratios = [found.ratio for found in scores]
    limit = max(threshold(level(ratios)), np.median(ratios))
    pairs = zip(utterances, scores, strict=True)
    return [utterance for utterance, found in pairs if found.ratio <= limit or found.gap < _LEARNABLE]


Spans = list[tuple[slice, np.ndarray]]  # where each utterance lies in a batch, and its tokens


def _batches(
    network: Network, utterances: Sequence[Utterance], random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, Spans]]:
    """Yield utterances end to end, with gaps that no layer reaches across, so that none needs padding."""
    tokens, gap = [network.tokens(utterance.text) for utterance in utterances], max(DILATIONS)
    pieces, spans, length, wanted = list[np.ndarray](), Spans(), 0, _BATCH_OUTPUTS
    while True:
        for at in random.permutation(len(utterances)):
            inputs = windows(_varied(utterances[at].sound / network.scale, random), network.stride)
            pieces.append(np.pad(inputs, ((0, gap), (0, 0))))
            spans.append((slice(length, length + len(inputs)), tokens[at]))
            if (length := length + len(inputs) + gap) >= wanted:
                real = np.zeros((length, 1), np.float32)
                for span, _ in spans:
                    real[span] = 1
                yield np.concat(pieces), real, spans
                pieces, spans, length, wanted = [], [], 0, wanted - length + _BATCH_OUTPUTS


def _varied(sound: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Vary the sound as another speaker might: in its pace, its vocal tract and its channel."""
    frames, size = math.ceil(len(sound) * random.uniform(0.85, 1.15)), sound.shape[1]
    sound = sound[((np.arange(frames) + random.random()) * len(sound) / frames).astype(int).clip(0, len(sound) - 1)]

    def noise(*shape: int) -> np.ndarray:
        return _JITTER * random.standard_normal(shape, np.float32)

    # To first order, stretching the frequency axis adds to each cepstrum the difference of its neighbours.
    orders = np.arange(size, dtype=np.float32)
    stretch = (np.diag(orders[1:], -1) - np.diag(orders[:-1], 1)) * (orders > 0) * random.uniform(-0.05, 0.05)
    sound = sound @ (np.diag(np.exp(noise(size))) + stretch + 0.3 * noise(size, size)) + 1.5 * noise(size)
    for start in random.integers(frames, size=frames // 50):
        sound[start : start + random.integers(6)] = 0
    return sound + noise(frames, size)


def _optimiser(start: Sequence[np.ndarray]) -> tuple[Callable[..., None], Callable[[], tuple[np.ndarray, ...]]]:
    """Return a function that takes one step, and one that gives the weights.

    The steps are Muon's: momentum, with its singular values evened out. With Adam, CTC stays several times as long at
    the stage where it says only blanks.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with muted():
        import tensorflow as tf

        tf.config.list_logical_devices()
    ops = SimpleNamespace(concat=tf.concat, maximum=lambda x, _: tf.nn.relu(x), mean=tf.reduce_mean, pad=tf.pad)
    with tf.device("CPU"):
        weights, momenta = [tf.Variable(layer) for layer in start], [tf.Variable(0 * layer) for layer in start]
    spans = Spans()

    def loss_gradient(costs: np.ndarray) -> np.ndarray:
        result = np.zeros_like(costs)
        for span, tokens in spans:
            result[span] = ctc.gradient(costs[span], tokens)
        return result

    def evened(matrix: Tensor) -> Tensor:
        if matrix.shape[0] < matrix.shape[1]:
            return tf.transpose(evened(tf.transpose(matrix)))
        matrix /= tf.norm(matrix) + 1e-9
        for _ in range(3):  # Newton-Schulz iterations
            square = tf.matmul(matrix, matrix, transpose_a=True)
            matrix = 3.4445 * matrix + matrix @ (2.0315 * square @ square - 4.775 * square)
        return matrix * (0.2 * matrix.shape[0] ** 0.5)

    def update(inputs: Tensor, real: Tensor, kept: Tensor, rate: Tensor) -> None:
        with tf.GradientTape() as tape:
            found = logits(ops, weights, inputs, real, lambda values, block: values * kept[block])
        by_logits = tf.numpy_function(loss_gradient, [-tf.nn.log_softmax(found)], tf.float32)
        gradients, _ = tf.clip_by_global_norm(tape.gradient(found, weights, tf.ensure_shape(by_logits, found.shape)), 1)
        for weight, momentum, gradient in zip(weights, momenta, gradients, strict=True):
            momentum.assign(_MOMENTUM * momentum + gradient)
            weight.assign(weight * (1 - rate * _DECAY) - rate * evened(_MOMENTUM * momentum + gradient))

    shapes = (None, len(start[0]) - 1), (None, 1), (len(DILATIONS), None, CHANNELS), ()
    compiled = tf.function(update, input_signature=list(map(tf.TensorSpec, shapes)), autograph=False)

    def take_step(inputs: np.ndarray, real: np.ndarray, batch: Spans, rate: float, seed: int) -> None:
        spans[:] = batch
        draws = np.random.default_rng(seed).integers(256, size=(len(DILATIONS), len(inputs), CHANNELS), dtype=np.uint8)
        with tf.device("CPU"):
            compiled(inputs, real, (draws >= 256 * _DROPOUT) / np.float32(1 - _DROPOUT), np.float32(rate))

    return take_step, lambda: tuple(layer.numpy() for layer in weights)
