"""From scores to verdicts. No threshold is fixed: each follows how well the listener hears the speech around it."""

from collections.abc import Sequence

import numpy as np

FITS, WRONG, CUT, UNSURE = "fits", "wrong", "cut", "unsure"
UNHEARD = ""  # what the index holds until an utterance has been listened to

# The numbers below were chosen on Mini LibriSpeech and AN4, with the faults that benchmarks/listening.py plants.
CLEAR = 0.35  # a ratio under this shows that a text fits, and a level under it that the listener hears such speech
DOUBTFUL = 0.45  # the least ratio at which a transcript is taken for wrong

# Where speech is hard to hear, right transcripts spread up to this many times their level, but seldom past _CERTAIN.
_SPREAD, _CERTAIN = 3, 0.8
# Up to this level a long transcript can still be told from another clip's, if it fits next to no better than any.
_FAINT, _NO_FIT, LONG = 0.5, 0.9, 40  # the last in characters


def level(ratios: Sequence[float] | np.ndarray) -> float:
    """Return the ratio that is usual for right transcripts here. It holds while over a third of them are right."""
    return float(np.quantile(ratios, 1 / 3))


def threshold(usual: float) -> float:
    return usual + DOUBTFUL * (1 - usual)


def judge(
    ratio: np.ndarray,
    looks_cut: np.ndarray,
    shift: np.ndarray,
    is_long: np.ndarray,
    peers: np.ndarray,
    least_level: float,
) -> np.ndarray:
    """Return a verdict for each utterance. Those with one label in `peers` should be equally easy to hear.

    `least_level` is the listener's on speech that it has not learnt from: what it has scores better than is fair.
    """
    verdicts, order = np.full(len(ratio), FITS, object), np.argsort(peers, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(peers[order])) + 1) if len(ratio) else ():
        # Audio that fits a neighbour's transcript has been heard well, whatever its own ratio.
        usual = max(level(np.where(shift[group], 0, ratio[group])), least_level)
        if usual >= CLEAR:
            verdicts[group[ratio[group] >= CLEAR]] = UNSURE
            verdicts[group[(ratio[group] > _NO_FIT) & is_long[group] & (usual < _FAINT)]] = WRONG
            continue
        suspects = group[ratio[group] > min(_SPREAD * usual, _CERTAIN)]
        verdicts[suspects[ratio[suspects] > threshold(usual)]] = WRONG
        # Audio that stops in the middle of speech, with text left over, needs only half the evidence.
        verdicts[suspects[(looks_cut[suspects] != 0) & (ratio[suspects] > (usual + threshold(usual)) / 2)]] = CUT
    return verdicts
