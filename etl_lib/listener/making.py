"""Training a dataset's first listener, or a later one that has also learnt speech of a new kind."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from etl_lib.listener.learning import learn, untrained
from etl_lib.listener.network import Network
from etl_lib.listener.scoring import Utterance, score
from etl_lib.listener.verdicts import CLEAR, DOUBTFUL, level
from etl_lib.settings.features import Analysis

log = logging.getLogger(__name__)

# How many of the network's outputs each kind of training may see. That fixes its time, whatever the dataset's size.
FIRST_OUTPUTS, _FURTHER_OUTPUTS = 1_300_000, 800_000
PROBED = 200  # utterances, which are enough to tell how well a listener hears
_TOO_MANY = 0.12  # with this share of new utterances in doubt, the listener may be the one at fault

Made = tuple[Network | None, float]  # None if it was no good; and its level on speech that it had not learnt from
Utterances = Callable[[], Sequence[Utterance]]


def first_listener(utterances: Sequence[Utterance], analysis: Analysis) -> Made:
    training, test = hold_out(utterances)
    network = learn(untrained(training, analysis), training, FIRST_OUTPUTS)
    usual = level(ratios_of(network, test))
    return network if usual < CLEAR else None, usual


def further_listener(before: Network, probe: Sequence[Utterance], new: Utterances, known: Utterances) -> Made:
    """Train on the `new` speech if `before` doubts much of a probe of it. The `known` keeps it from forgetting."""
    if _in_doubt(before, probe) < _TOO_MANY:
        return None, 0
    log.info("The listener doubts much of the new speech. Training it further, in case the fault is its own.")
    training, test = hold_out(new())
    after = learn(before, training, _FURTHER_OUTPUTS, known())
    # Wrong transcripts stay wrong on utterances that it has not learnt from, and then the old listener stays.
    usual = level(ratios_of(after, test))
    return after if usual < CLEAR and _in_doubt(after, test) <= _in_doubt(before, test) / 2 else None, usual


def hold_out(utterances: Sequence[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    count = max(len(utterances) // 20, min(-(-len(utterances) // 4), 30))
    shuffled = [utterances[at] for at in np.random.default_rng(0).permutation(len(utterances))]
    return shuffled[min(count, PROBED) :], shuffled[: min(count, PROBED)]


def ratios_of(network: Network, utterances: Sequence[Utterance]) -> list[float]:
    return [score(network, utterance).ratio for utterance in utterances]


def _in_doubt(network: Network, utterances: Sequence[Utterance]) -> float:
    """Return the share that fit neither their own transcript nor a neighbour's."""
    scores = (score(network, utterance) for utterance in utterances)
    return float(np.mean([found.ratio > DOUBTFUL and not found.shift for found in scores]))
