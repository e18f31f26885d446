"""How badly a transcript fits its audio, on a scale that accent, noise and channel hardly move."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from etl_lib.listener.ctc import NEVER, prefix_losses
from etl_lib.listener.network import Network, spelling
from etl_lib.listener.verdicts import CLEAR, DOUBTFUL

_LAST_FRAMES = 3
_LOUD = 0.6  # of the way from an utterance's quiet frames to its loud ones
_MISSING = 5  # in nats: the least that a transcript's unheard end must cost, for the audio to look cut


@dataclass(frozen=True)
class Utterance:
    sound: np.ndarray  # `cepstra`
    text: str
    decoys: Sequence[str] = ()  # other transcripts of like length
    neighbours: Mapping[int, str] = field(default_factory=dict)  # the transcripts so many rows below it in the source

    @property
    def last_loudness(self) -> float:
        """Return about 0 if it ends among its quiet frames, and about 1 among its loud ones."""
        quiet, loud = np.percentile(self.sound[:, 0], (10, 90))
        return float((self.sound[-_LAST_FRAMES:, 0].mean() - quiet) / (loud - quiet + 1e-3))


class Score(NamedTuple):
    ratio: float  # about 0 for a transcript that fits, and about 1 for one that fits no better than any other
    gap: float  # by how much it fits worse than the listener's own best guess, in nats
    looks_cut: bool  # whether the audio ends in speech, and a beginning of the transcript fits much better than all
    heard: str
    shift: int = 0  # if a neighbour's transcript clearly fits instead: how many rows below this one it stands


def score(network: Network, utterance: Utterance) -> Score:
    costs = network.costs(utterance.sound)
    ratio, gap, missing = _fit(network, costs, utterance.text, utterance.decoys)
    looks_cut = missing > max(_MISSING, gap / 2) and utterance.last_loudness > _LOUD
    found = Score(ratio, gap, looks_cut, network.best_text(costs))
    if ratio < DOUBTFUL:
        return found
    fits = ((_fit(network, costs, text, utterance.decoys)[0], shift) for shift, text in utterance.neighbours.items())
    best, shift = min(fits, key=lambda fit: (fit[0], abs(fit[1])), default=(1.0, 0))
    return found._replace(shift=shift) if best < min(CLEAR, ratio / 2) else found


def _fit(network: Network, costs: np.ndarray, text: str, decoys: Sequence[str]) -> tuple[float, float, float]:
    """Return a score's `ratio` and `gap`, and how much smaller the gap is for the text's best-fitting prefix.

    A gap is the CTC loss less that of the best path, which `costs` puts at 0.
    """
    tokens = network.tokens(text)
    if 2 * len(tokens) <= len(spelling(text)):  # in an alphabet that the listener has not learnt
        return 1.0, float(NEVER), 0.0
    losses = prefix_losses(costs, tokens)
    if (gap := losses[-1]) > NEVER / 2:  # more text than the audio has room for
        return 1.0, float(NEVER), float(NEVER)
    others = [np.resize(other, len(tokens)) for other in map(network.tokens, decoys) if len(other)]
    others = [other for other in others if not np.array_equal(other, tokens)] or [tokens[::-1].copy()]
    gaps = [loss for other in others if (loss := prefix_losses(costs, other)[-1]) < NEVER / 2] or [gap]
    # To a listener that is unsure of every sound, any text's many alignments outweigh the best path. That is no fit.
    ratio = max(float(gap), 0) / max(usual, 1) if (usual := float(np.median(gaps))) > 0 else 1.0
    return ratio, float(gap), float(gap - losses.min())
