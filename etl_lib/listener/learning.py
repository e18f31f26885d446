"""Training the listener, on the CPU. The recipe is its own: nothing here is shared with `training`.

It learns from the very utterances that it is to judge, so it must not learn the wrong ones by heart. It sets aside
those that look cut short from the start, and those that it finds doubtful while it is still too weak to memorise.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from etl_lib.listener.layers import CHANNELS, DILATIONS
from etl_lib.listener.network import Network, spelling, stride_for, windows
from etl_lib.listener.optimiser import Batch, Optimiser
from etl_lib.listener.scoring import Utterance, score
from etl_lib.listener.verdicts import level, threshold
from etl_lib.progress import track
from etl_lib.settings.features import Analysis

_MOST_EPOCHS, _SHORT_EPOCH = 20, 20_000  # the latter in outputs: ten minutes. Longer epochs are fewer
_BATCH_OUTPUTS = 1200
_RATE, _FURTHER_RATE = 1.2e-2, 4e-3
# The spread of each coefficient's random gain and noise, as a share of its own: for no epochs, and for the most.
# Noise slows learning, and pays only where the same utterances come again and again.
_JITTERS = (0.09, 0.2)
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
    epochs = min(most_outputs / epoch, _MOST_EPOCHS * min(_SHORT_EPOCH / epoch, 1) ** 0.5)
    steps, jitter = math.ceil(epochs * epoch / _BATCH_OUTPUTS), float(np.interp(epochs, (0, _MOST_EPOCHS), _JITTERS))
    filter_steps = {round(share * steps) for share in _FILTER_POINTS if epochs > _EPOCHS_TO_MEMORISE}
    optimiser, rate = Optimiser(network.weights), _FURTHER_RATE if known else _RATE
    batches = _batches(network, [*whole * repeats, *known], jitter, random)
    # The matrices are too small for BLAS's own threads, which would mostly spin.
    with threadpool_limits(1, "blas"), track("Training the listener", steps, "steps") as advance:
        for step in range(steps):
            if step in filter_steps:
                trusted = _trusted(replace(network, weights=optimiser.weights), whole)
                batches = _batches(network, [*trusted * repeats, *known], jitter, random)
            done = (step + 1) / steps
            optimiser.step(next(batches), rate * min(20 * done, 1, (1.01 - done) / 0.6))
            advance(1)
    return replace(network, weights=optimiser.weights)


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


def _batches(
    network: Network, utterances: Sequence[Utterance], jitter: float, random: np.random.Generator
) -> Iterator[Batch]:
    tokens, gap = [network.tokens(utterance.text) for utterance in utterances], max(DILATIONS)
    pieces, spans, length, wanted = list[np.ndarray](), list[tuple[slice, np.ndarray]](), 0, _BATCH_OUTPUTS
    while True:
        for at in random.permutation(len(utterances)):
            inputs = windows(_varied(utterances[at].sound / network.scale, jitter, random), network.stride)
            pieces.append(np.pad(inputs, ((0, gap), (0, 0))))
            spans.append((slice(length, length + len(inputs)), tokens[at]))
            if (length := length + len(inputs) + gap) >= wanted:
                real = np.zeros((length, 1), np.float32)
                for span, _ in spans:
                    real[span] = 1
                yield Batch(np.concat(pieces), real, spans)
                pieces, spans, length, wanted = [], [], 0, wanted - length + _BATCH_OUTPUTS


def _varied(sound: np.ndarray, jitter: float, random: np.random.Generator) -> np.ndarray:
    """Vary the sound as another speaker might: in its pace, its vocal tract and its channel."""
    frames, size = math.ceil(len(sound) * random.uniform(0.85, 1.15)), sound.shape[1]
    sound = sound[((np.arange(frames) + random.random()) * len(sound) / frames).astype(int).clip(0, len(sound) - 1)]

    def noise(*shape: int) -> np.ndarray:
        return jitter * random.standard_normal(shape, np.float32)

    # To first order, stretching the frequency axis adds to each cepstrum the difference of its neighbours.
    orders = np.arange(size, dtype=np.float32)
    stretch = (np.diag(orders[1:], -1) - np.diag(orders[:-1], 1)) * (orders > 0) * random.uniform(-0.05, 0.05)
    sound = sound @ (np.diag(np.exp(noise(size))) + stretch + 0.3 * noise(size, size)) + 1.5 * noise(size)
    for start in random.integers(frames, size=frames // 50):
        sound[start : start + random.integers(6)] = 0
    return sound + noise(frames, size)
