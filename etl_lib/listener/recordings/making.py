"""Training a listener on long recordings, whose words have no times yet."""

from collections.abc import Iterator, Sequence

from etl_lib.listener.learning import learn, untrained
from etl_lib.listener.making import FIRST_OUTPUTS, Made, hold_out, ratios_of
from etl_lib.listener.network import Network, centred
from etl_lib.listener.recordings.alignment import Alignment
from etl_lib.listener.recordings.cues import Cue, timeline
from etl_lib.listener.recordings.cutting import Word
from etl_lib.listener.recordings.sound import Sound
from etl_lib.listener.recordings.starting import first_clips
from etl_lib.listener.scoring import Utterance
from etl_lib.listener.verdicts import level
from etl_lib.settings.features import Analysis

_ROUGH_OUTPUTS = 500_000  # that the first round may see
_LEAST_SECONDS = 120  # of pieces, to learn from long recordings
_PIECE_SECONDS = 12
_HEARS_ENOUGH = 0.5  # the level up to which a listener can cut the recordings that it has learnt from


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
    training, test = hold_out(pieces + more)
    network = learn(network, training, FIRST_OUTPUTS, known)
    usual = level(ratios_of(network, test))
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
