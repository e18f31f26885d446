"""The first clips of long recordings, found with no listener: by a Gaussian for each letter, learnt from the text.

A model that knows nothing never finds its place in a long text. One that knows the vowels and one sibilant does at
once. The vowels show in the text alone, as the letters that alternate with the others. Each common consonant is then
tried as the sibilant, and the best try goes on. So nothing is assumed of any language or script.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from etl_lib.audio.lanes import compiled
from etl_lib.listener.network import MOST_LETTERS, centred, spelling
from etl_lib.listener.recordings.sound import Sound, covered
from etl_lib.listener.scoring import Utterance

# The first three cepstra of each kind of sound, in their own spreads.
_SPACE, _VOWEL, _SIBILANT = (-1.4, 0, 0), (0.7, 0.5, -0.4), (0.7, -1.5, 1)
_SIBILANTS_TRIED, _TRIAL_ROUNDS, _ROUNDS = 12, 4, 2

_STEP_SECONDS = 0.03
_WINDOW = 1000  # steps
_TRIAL_WINDOWS, _MOST_WINDOWS = 16, 80
_REACH, _DRIFT, _FARTHEST = 2000, 0.15, 5000  # a window's text: letters either way, and more the farther from an end
_STAY, _PASS_SPACE, _PASS_LETTER, _JUMP = 0.55, 0.7, 0.08, 1e-15  # probabilities
_TRUST = 0.5  # neighbouring steps overlap, so each is only part evidence
_LEAST_LEAD = 0.17  # in nats a step: by how much a window's text must fit better than the same text backwards
_CLIP_PAUSE, _CLIP_SECONDS = 0.2, (3, 20)


@dataclass(frozen=True)
class _Window:
    sound: Sound
    frames: np.ndarray  # of its steps. The inside of a pause has none
    features: np.ndarray  # for each step
    text: np.ndarray  # places in the alphabet, where the space is first


def first_clips(recordings: Sequence[tuple[Sound, str]]) -> list[Utterance]:
    """Return clips whose texts are mostly right. There are none if the texts cannot be found in the sound."""
    texts = [spelling(text) for _, text in recordings]
    alphabet = [" ", *sorted(set("".join(texts)) - {" "})]
    places = {letter: place for place, letter in enumerate(alphabet)}
    encoded = [np.fromiter(map(places.__getitem__, text), np.uint32) for text in texts]
    spans = (span for (sound, _), text in zip(recordings, encoded, strict=True) for span in _spans(sound, text))
    windows = [_window(*span[1:]) for span in sorted(spans, key=lambda span: span[0])[:_MOST_WINDOWS]]
    if not windows or not 2 < len(alphabet) <= MOST_LETTERS:
        return []
    tries = [_learnt(model, windows[:_TRIAL_WINDOWS], _TRIAL_ROUNDS) for model in _guesses(encoded, len(alphabet))]
    model = max(tries, key=lambda tried: tried[1])[0]
    if windows := [window for window in windows if _is_found(model, window)]:
        model = _learnt(model, windows, _ROUNDS)[0]
    return [clip for window in windows for clip in _clips(window, _follow(model, window)[2], alphabet)]


def _spans(sound: Sound, text: np.ndarray) -> Iterator[tuple[int, Sound, np.ndarray, np.ndarray]]:
    """Yield each window's distance from the nearer end, its frames, and the text that it may be somewhere in."""
    step = sound.frames(_STEP_SECONDS)
    frames = np.flatnonzero(~covered(sound.pauses + np.array([2 * step, -2 * step]), len(sound))[::step]) * step
    for start in range(0, len(frames) - _WINDOW // 4, _WINDOW) if len(text) else ():
        distance, pace = min(start, max(len(frames) - start - _WINDOW, 0)), len(text) / len(frames)
        middle, reach = int((start + _WINDOW / 2) * pace), int(min(_REACH + _DRIFT * distance, _FARTHEST))
        yield (
            distance,
            sound,
            frames[start : start + _WINDOW],
            text[max(min(middle, len(text)) - reach, 0) : middle + reach],
        )


def _window(sound: Sound, frames: np.ndarray, text: np.ndarray) -> _Window:
    step, cepstra = sound.frames(_STEP_SECONDS), centred(sound.cepstra[frames[0] : frames[-1] + 1])
    cepstra /= cepstra.std(axis=0) + 1e-3
    around = cepstra.take((frames - frames[0])[:, None] + np.arange(-step, step + 1), axis=0, mode="clip")
    static = around[:, step - step // 2 : step + step // 2 + 1].mean(axis=1)
    return _Window(sound, frames, np.c_[static, around[:, -1] - around[:, 0], np.ones(len(frames))], text)


def _guesses(texts: Sequence[np.ndarray], letters: int) -> Iterator[np.ndarray]:
    """Yield the first models. Each is a matrix from a step's features to the log likelihood of each letter."""
    text, pairs = np.concat(texts), np.zeros((letters, letters))
    np.add.at(pairs, (text[:-1], text[1:]), 1)
    pairs = (pairs + pairs.T)[1:, 1:]
    counts = pairs.sum(axis=1) + 1
    sides = np.linalg.eigh(pairs / np.sqrt(np.outer(counts, counts)))[1][:, 0] > 0
    is_vowel = sides if counts[sides].sum() * (~sides).sum() > counts[~sides].sum() * sides.sum() else ~sides
    means = np.r_[[_SPACE], np.outer(is_vowel, _VOWEL)]
    for sibilant in 1 + np.argsort(-counts * ~is_vowel)[:_SIBILANTS_TRIED]:
        own = means.copy()
        own[sibilant] = _SIBILANT
        yield np.r_[own.T, [-(own**2).sum(axis=1) / 2]]


def _learnt(model: np.ndarray, windows: Sequence[_Window], rounds: int) -> tuple[np.ndarray, float]:
    """Return a better model, by expectation and maximisation, and the likelihood of the last round less a constant."""
    features, constant, likelihood = np.concat([window.features[:, :-1] for window in windows]), 0.0, 0.0
    scatter = features.T @ features / len(features) + 1e-3 * np.eye(features.shape[1])
    for _ in range(rounds):
        followed = [_follow(model, window) for window in windows]
        likelihood = constant + sum(own for own, _, _ in followed) / len(features)
        shares = np.concat([shares for _, shares, _ in followed])
        counts = shares.sum(axis=0) + 1
        means = shares.T @ features / counts[:, None]
        covariance = scatter - (means.T * counts) @ means / len(features)  # all letters share it
        weights = np.linalg.solve(covariance, means.T)
        model = _TRUST * np.r_[weights, [-(weights * means.T).sum(axis=0) / 2]]
        constant = -_TRUST * (np.linalg.slogdet(covariance)[1] + np.trace(np.linalg.solve(covariance, scatter))) / 2
    return model, likelihood


def _follow(model: np.ndarray, window: _Window) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the window's log likelihood, each letter's share in each step, and each step's place in the text."""
    scores = window.features[:, : len(model) - 1] @ model[:-1] + model[-1]
    best = scores.max(axis=1, keepdims=True)
    passing = np.pad(np.where(window.text, _PASS_LETTER, _PASS_SPACE), 2).astype(np.float32)
    likelihood, shares, places = _forward_backward(
        np.exp(np.maximum(scores - best, -10)).astype(np.float32), np.ascontiguousarray(window.text), passing
    )
    return likelihood + best.sum(), shares, places


def _is_found(model: np.ndarray, window: _Window) -> bool:
    lead = _follow(model, window)[0] - _follow(model, replace(window, text=window.text[::-1]))[0]
    return lead > _LEAST_LEAD * len(window.frames)


def _clips(window: _Window, places: np.ndarray, alphabet: Sequence[str]) -> Iterator[Utterance]:
    """Cut a window at its pauses. A stretch in which the path jumps is left out."""
    sound, spaces = window.sound, np.flatnonzero(np.r_[window.text, 0] == 0)
    pauses = sound.pauses[np.diff(sound.pauses)[:, 0] >= sound.frames(_CLIP_PAUSE)].mean(axis=1).astype(int)
    cuts = list[int]()
    for frame in pauses[(window.frames[0] < pauses) & (pauses < window.frames[-1])]:
        cuts += [frame] * int(not cuts or frame - cuts[-1] >= sound.frames(_CLIP_SECONDS[0]))
    for start, end in pairwise(cuts):
        path = places[slice(*window.frames.searchsorted([start, end + 1]))]
        if len(path) > 1 and end - start <= sound.frames(_CLIP_SECONDS[1]) and np.abs(np.diff(path)).max() < 15:
            first, last = (spaces[np.abs(spaces - place).argmin()] for place in (path[0], path[-1]))
            if text := "".join(alphabet[letter] for letter in window.text[first + 1 : last]):
                yield Utterance(centred(sound.cepstra[start:end]), text)


@compiled
def _forward_backward(
    likelihoods: np.ndarray, text: np.ndarray, passing: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """A path may start and end anywhere in the text. `passing[2 + n]` is the chance that it passes over letter n."""
    length, count = len(likelihoods), len(text)
    stay, jump = np.float32(_STAY), np.float32(_JUMP)
    by_two, by_one = (1 - stay) * passing, (1 - stay) * (1 - passing)
    by_two, by_one = by_two.astype(np.float32), by_one.astype(np.float32)
    forward, said = np.empty((length, count), np.float32), np.empty(count, np.float32)
    state, ones, total = np.full(count + 2, np.float32(1 / count)), np.ones(count, np.float32), 0.0
    for time in range(length):
        now, row, same, one_back, one, two = (
            likelihoods[time],
            forward[time],
            state[2:],
            state[1:],
            by_one[1:],
            by_two[1:],
        )
        for at in range(count):
            said[at] = now[text[at]]
        for at in range(count):
            row[at] = (same[at] * stay + one_back[at] * one[at] + state[at] * two[at] + jump) * said[at]
        scale = row @ ones  # unlike a sum, this is vectorised
        total += np.log(scale)
        for at in range(count):
            same[at] = row[at] / scale
        state[:2] = 0
    shares, places = np.zeros_like(likelihoods), np.zeros(length, np.int64)
    backward, state = np.ones(count, np.float32), np.zeros(count + 2, np.float32)
    for time in range(length - 1, -1, -1):
        now, row, one_on, two_on, one, two = (
            likelihoods[time],
            forward[time],
            state[1:],
            state[2:],
            by_one[2:],
            by_two[3:],
        )
        least, most = (row @ backward) * np.float32(1e-4), np.float32(0)
        for at in range(count):
            state[at] = backward[at] * now[text[at]]
            share = row[at] * backward[at]
            if share > least:
                shares[time, text[at]] += share
                if share > most:
                    most, places[time] = share, at
        shares[time] /= shares[time].sum() + 1e-37
        scale = state[:count] @ ones
        for at in range(count):
            backward[at] = (state[at] * stay + one_on[at] * one[at] + two_on[at] * two[at]) / scale + jump
    return total, shares, places
