"""Whether a file's cues are off, told from the sound inside them alone. So it takes no decoding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from etl_lib.listener.network import Network
from etl_lib.listener.recordings.search import cost_of_a_wrong_token, find_words
from etl_lib.listener.recordings.sound import Sound
from etl_lib.listener.scoring import Utterance

LEAST_CUES = 5

_LONGEST_GAP = 0.5  # in seconds, like these two
_OFF, _OUTSIDE = 0.5, 0.2  # a cue is off if its words are this far away, and some lie this far outside it
_FOUND_WORDS, _FOUND_CUES = 0.7, 0.3  # the shares that must be found to tell
_AS_A_WHOLE = 2 / 3


class Cue(NamedTuple):
    start: float  # in seconds
    utterance: Utterance


def timeline(cues: Sequence[Cue], rate: float) -> tuple[Sound, np.ndarray]:
    """Join the sound of cues that are in order of their starts. Return it, and the time of each of its frames."""
    sounds, times, reached = [], [], cues[0].start
    for start, utterance in cues:
        sound, gap = utterance.sound, round((start - reached) * rate)
        quiet = np.repeat(sound[[sound[:, 0].argmin()]], np.clip(gap, 0, round(_LONGEST_GAP * rate)), axis=0)
        sounds += [quiet, sound[max(-gap, 0) :]]
        times += [np.linspace(reached, start, len(quiet)), start + np.arange(max(-gap, 0), len(sound)) / rate]
        reached = max(reached, start + len(sound) / rate)
    return Sound(np.concat(sounds, dtype=np.float16), rate), np.concat(times)


def delays(network: Network, cues: Sequence[Cue], rate: float) -> np.ndarray:
    """Return how many seconds after its words each cue comes, or 0 if it is in its place or there is no telling."""
    (sound, times), texts = timeline(cues, rate), [cue.utterance.text.split() for cue in cues]
    words, counts = [word for text in texts for word in text], np.array(list(map(len, texts)))
    network = network.narrowed_to(" ".join(words))
    unit = cost_of_a_wrong_token(costs := sound.costs(network), network.tokens(" ".join(words)))
    found = np.array([word[:3] for run in find_words(network, costs, words, unit) for word in run], int).reshape(-1, 3)
    edges = found[:, 0].searchsorted(np.cumsum([0, *counts]))
    placed = np.flatnonzero(np.diff(edges) >= np.maximum(_FOUND_WORDS * counts, 1))
    if len(placed) < max(_FOUND_CUES * len(cues), 3):
        return np.zeros(len(cues))
    stated = np.array([(start, start + len(utterance.sound) / rate) for start, utterance in cues])[placed]
    early, late = (stated - times.take(np.c_[found[edges[placed], 1], found[edges[placed + 1] - 1, 2]], mode="clip")).T
    # One cue that is found in the wrong place says nothing of its file.
    delay, outside = (
        median_filter(own, LEAST_CUES, mode="mirror") for own in ((early + late) / 2, np.maximum(early, -late))
    )
    is_off = (np.abs(delay) > _OFF) & (outside > _OUTSIDE)
    if is_off.mean() >= _AS_A_WHOLE:
        placed, delay, is_off = placed[is_off], delay[is_off], is_off[is_off]
    return (delay * is_off)[np.rint(np.interp(range(len(cues)), placed, range(len(placed)))).astype(int)]
