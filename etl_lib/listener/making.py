"""Training a dataset's first listener, or a later one that has also learnt speech of a new kind."""

import logging
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from etl_lib.listener.learning import learn, untrained
from etl_lib.listener.network import Network, centred
from etl_lib.listener.recordings.alignment import Alignment
from etl_lib.listener.recordings.cues import Cue, timeline
from etl_lib.listener.recordings.cutting import Word
from etl_lib.listener.recordings.sound import Sound
from etl_lib.listener.recordings.starting import first_clips
from etl_lib.listener.scoring import Utterance, score
from etl_lib.listener.verdicts import CLEAR, DOUBTFUL, level
from etl_lib.settings.features import Analysis

log = logging.getLogger(__name__)

# How many of the network's outputs each kind of training may see. That fixes its time, whatever the dataset's size.
_FIRST_OUTPUTS, _FURTHER_OUTPUTS, _ROUGH_OUTPUTS = 1_300_000, 800_000, 500_000
PROBED = 200  # utterances, which are enough to tell how well a listener hears
_TOO_MANY = 0.12  # with this share of new utterances in doubt, the listener may be the one at fault
_LEAST_SECONDS = 120  # of pieces, to learn from long recordings
_PIECE_SECONDS = 12
_HEARS_ENOUGH = 0.5  # the level up to which a listener can cut the recordings that it has learnt from

Made = tuple[Network | None, float]  # None if it was no good; and its level on speech that it had not learnt from
Utterances = Callable[[], Sequence[Utterance]]


def first_listener(utterances: Sequence[Utterance], analysis: Analysis) -> Made:
    training, test = _hold_out(utterances)
    network = learn(untrained(training, analysis), training, _FIRST_OUTPUTS)
    usual = level(_ratios(network, test))
    return network if usual < CLEAR else None, usual


def further_listener(before: Network, probe: Sequence[Utterance], new: Utterances, known: Utterances) -> Made:
    """Train on the `new` speech if `before` doubts much of a probe of it. The `known` keeps it from forgetting."""
    if _in_doubt(before, probe) < _TOO_MANY:
        return None, 0
    log.info("The listener doubts much of the new speech. Training it further, in case the fault is its own.")
    training, test = _hold_out(new())
    after = learn(before, training, _FURTHER_OUTPUTS, known())
    # Wrong transcripts stay wrong on utterances that it has not learnt from, and then the old listener stays.
    usual = level(_ratios(after, test))
    return after if usual < CLEAR and _in_doubt(after, test) <= _in_doubt(before, test) / 2 else None, usual


def listener_from_recordings(
    before: Network | None, recordings: Sequence[tuple[Sound, str]], clips: Sequence[Utterance], analysis: Analysis
) -> Made:
    """Train on long recordings and their normalised texts, in two rounds. The second has the pieces of the first.

    The `clips` are speech that `before` knows or, if there is none, more speech to learn from.
    """
    known, more = (clips, []) if before else ((), list(clips))
    if _seconds(rough := first_clips(recordings) + more, analysis) < _LEAST_SECONDS:
        return None, 1
    network = learn(before or untrained(rough, analysis), rough, _ROUGH_OUTPUTS, known)
    pieces = [piece for sound, text in recordings for piece in _pieces(network, sound, text)]
    if _seconds(pieces + more, analysis) < _LEAST_SECONDS:
        return None, 1
    training, test = _hold_out(pieces + more)
    network = learn(network, training, _FIRST_OUTPUTS, known)
    usual = level(_ratios(network, test))
    return network if usual < _HEARS_ENOUGH else None, usual


def listener_from_cues(files: Sequence[Sequence[Cue]], analysis: Analysis) -> Made:
    """Train on files whose cues may all be off, by taking each for a long recording."""
    texts = (" ".join(cue.utterance.text for cue in cues) for cues in files)
    sounds = (timeline(cues, 1000 / analysis.step_ms)[0] for cues in files)
    return listener_from_recordings(None, list(zip(sounds, texts, strict=True)), (), analysis)


def _pieces(network: Network, sound: Sound, text: str) -> Iterator[Utterance]:
    words = [Word(word, word) for word in text.split()]
    for start, end, first, last in Alignment(network, sound, words).pieces(_PIECE_SECONDS):
        yield Utterance(centred(sound.cepstra[start:end]), " ".join(word.spoken for word in words[first:last]))


def _seconds(utterances: Sequence[Utterance], analysis: Analysis) -> float:
    return sum(len(utterance.sound) for utterance in utterances) * analysis.step_ms / 1000


def _hold_out(utterances: Sequence[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    count = max(len(utterances) // 20, min(-(-len(utterances) // 4), 30))
    shuffled = [utterances[at] for at in np.random.default_rng(0).permutation(len(utterances))]
    return shuffled[min(count, PROBED) :], shuffled[: min(count, PROBED)]


def _ratios(network: Network, utterances: Sequence[Utterance]) -> list[float]:
    return [score(network, utterance).ratio for utterance in utterances]


def _in_doubt(network: Network, utterances: Sequence[Utterance]) -> float:
    """Return the share that fit neither their own transcript nor a neighbour's."""
    scores = (score(network, utterance) for utterance in utterances)
    return float(np.mean([found.ratio > DOUBTFUL and not found.shift for found in scores]))
