"""What static features show of speech: whether there is any, how fast it moves, and where the voice lies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from etl_lib.audio.cepstrum import cepstrum
from etl_lib.settings import Analysis

LEAST_DIM = 10  # fewer coefficients show no formants
_DETAIL = 13  # coefficients; more would follow the harmonics of the pitch
_LOUD = 5  # a frame is speech if its level is within this of the loudest, which is 22 dB
_BANDS = 16
_SHAPE = 8  # the coefficients that give a spectrum's shape
_SHAPE_MS = 1500  # a shorter clip may be one vowel, whose shape is as steady as the wind's
_SHAPE_WEIGHT = 0.3  # puts a change of shape on the scale of a change of level

# Read English: 8 utterances of each of Mini LibriSpeech's 28 speakers (CC BY 4.0), with the default features. This is
# ten times the covariance of their orthonormal cepstra 1 to 12, as the lower half of the matrix.
_ADULT_TEMPO, _ADULT_FILTERS, _ADULT_REACH = 0.242, 26, 8000
_ADULT_CEPSTRA = (
    (510,),
    (-95, 132),
    (-48, 15, 88),
    (-21, 2, -3, 46),
    (-35, 5, -26, 1, 40),
    (-8, -1, -7, -12, 5, 28),
    (-39, 2, 4, 2, -2, 1, 21),
    (-2, -17, -5, 3, 3, -5, 0, 17),
    (-8, -3, -9, 1, 4, 2, -2, 1, 13),
    (-5, 5, 4, -3, -1, -1, 1, -2, -1, 11),
    (-8, 6, 0, 1, 0, 1, 0, 0, -1, 0, 9),
    (-11, 3, 3, 1, 0, -2, 2, 0, 1, -1, 0, 8),
)


def _levels(static: np.ndarray, analysis: Analysis) -> np.ndarray:
    return static[:, 0] if analysis.kind == "mfcc" else np.einsum("td->t", static) / static.shape[1]


def _frames(milliseconds: float, analysis: Analysis) -> int:
    return max(1, round(milliseconds / analysis.step_ms))


def swing(static: np.ndarray, analysis: Analysis) -> float:
    """Return how far the sound moves from syllable to syllable: the lesser of its level's and its shape's movement.

    The level's is a deviation of log energy. Noise of any colour flickers as much within 30 ms as within 100, so that
    much is taken off. Mains hum repeats exactly after 100 ms. It returns 0 if the clip is too short.
    """
    levels, (short, long) = _levels(static, analysis)[:-2], (_frames(ms, analysis) for ms in (30, 100))
    if len(levels) < 3 * long or short == long:
        return 0
    flicker, change = (float((steps := levels[lag:] - levels[:-lag]) @ steps) / len(steps) for lag in (short, long))
    moved = max((change - min(1.3 * flicker, 0.8)) / 2, 1e-4) ** 0.5  # fast speech flickers too, but far more
    if len(static) < _frames(_SHAPE_MS, analysis) or analysis.dim < LEAST_DIM:
        return moved
    return min(moved, max(_SHAPE_WEIGHT * _reshaping(static[:-2], levels, (short, long), analysis), 0.01))


def _reshaping(static: np.ndarray, levels: np.ndarray, lags: tuple[int, int], analysis: Analysis) -> float:
    """Return how much the spectrum's shape changes from syllable to syllable, in the second strongest of its ways.

    Wind swells, and may brighten as it does, but that is a change in one way. Vowels and consonants differ in many.
    The loud frames count most, so that one word in a long clip is enough.
    """
    if analysis.kind == "mfcc":
        shapes = static[:, 1 : _SHAPE + 1] * _shape_basis(analysis.filters)[1]
    else:
        shapes = static @ _shape_basis(analysis.filters)[0]
    loudness, spreads = np.maximum(levels - levels.mean(), 1e-6), []
    for lag in lags:
        steps, weights = shapes[lag:] - shapes[:-lag], loudness[lag:] + loudness[:-lag]
        spreads.append((steps.T * weights) @ steps / weights.sum())
    return float(np.linalg.eigvalsh(spreads[1] - spreads[0])[-2])


@cache
def _shape_basis(filters: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix that takes filter banks, and the factors that take MFCCs, to cepstra of one scale."""
    basis = cepstrum(_SHAPE + 1, filters)[1:]
    factors = np.sqrt(_ADULT_FILTERS / filters) / np.linalg.norm(basis, axis=1)
    return (basis.T * factors).astype(np.float32), factors.astype(np.float32)


@dataclass(frozen=True)
class Voices:
    """This describes some utterances by measures that a microphone or a room does not change."""

    tempo: float  # the share of a syllable's change of spectrum that takes place in 20 ms; about 0.23 in any language
    reach: float  # the frequency up to which they hold energy
    covariance: np.ndarray  # of the filters' log energies
    top: float  # the frequency at which the last filter ends

    @classmethod
    def of_adults(cls) -> Self:
        """Return those of adults who speak in sentences."""
        half = np.array([np.pad(row, (0, _DETAIL - 1 - len(row))) for row in _ADULT_CEPSTRA])
        basis = cepstrum(_DETAIL, _ADULT_FILTERS)[1:]
        basis /= np.linalg.norm(basis, axis=1, keepdims=True)
        return cls(_ADULT_TEMPO, _ADULT_REACH, basis.T @ (half + np.tril(half, -1).T) @ basis, _ADULT_REACH)

    @classmethod
    def measure(cls, statics: Sequence[np.ndarray], speakers: Sequence[int], reach: float, analysis: Analysis) -> Self:
        basis = cepstrum(min(analysis.dim, _DETAIL), analysis.filters)[1:]
        spectrum = np.linalg.pinv(basis).T
        by_speaker: dict[int, list[np.ndarray]] = {}
        changes = np.zeros((3, 2))
        for static, speaker in zip(statics, speakers, strict=True):
            cepstra = static[:, 1 : len(basis) + 1] if analysis.kind == "mfcc" else static @ basis.T
            levels, outline = _levels(static, analysis), cepstra[:, :6] @ spectrum[:6]
            loud = levels > np.quantile(levels, 0.95) - _LOUD
            by_speaker.setdefault(speaker, []).append(cepstra[loud] @ spectrum)
            for total, lag in zip(changes, (_frames(ms, analysis) for ms in (20, 40, 120)), strict=True):
                steps = (outline[lag:] - outline[:-lag])[loud[lag:] & loud[:-lag]]
                total += np.square(steps).sum(), len(steps)
        frames = np.concatenate(
            [(joined := np.concatenate(lists)) - joined.mean(axis=0) for lists in by_speaker.values()]
        )
        floor, soon, late = changes[:, 0] / np.maximum(changes[:, 1], 1)
        tempo, top = float(np.clip((soon - floor) / max(late - floor, 1e-9), 0.05, 1)), analysis.sample_rate / 2
        return cls(tempo, min(reach, top), frames.T @ frames / len(frames), top)

    def likeness(self, other: "Voices", speed: float) -> float:
        """Rate from -1 to 1 how well `other` matches these, if all its frequencies are taken to be `speed` times too
        high.

        Formants make some bands rise and fall together. That pattern is alike in all adults' speech, and moves along
        the frequency axis when a recording is played at the wrong rate.
        """
        lowest, highest = max(150, 150 / speed), 0.9 * min(8000, self.reach, other.reach / speed)
        hertz = 700 * np.expm1(np.linspace(_mel(lowest), _mel(highest), _BANDS))
        ours, theirs = self._pattern(hertz), other._pattern(hertz * speed)
        return float(ours @ theirs / max(np.linalg.norm(ours) * np.linalg.norm(theirs), 1e-9))

    def _pattern(self, hertz: np.ndarray) -> np.ndarray:
        """Return the correlations between bands, less what their distance alone explains."""
        centres = np.linspace(0, _mel(self.top), len(self.covariance) + 2)[1:-1]
        weights = np.column_stack([np.interp(_mel(hertz), centres, one) for one in np.eye(len(centres))])
        weights -= weights.mean(axis=0)
        covariance = weights @ self.covariance @ weights.T
        deviations = np.sqrt(np.maximum(covariance.diagonal(), 1e-12))
        correlations = (covariance / np.outer(deviations, deviations)).ravel()
        distances = np.abs(np.subtract.outer(range(_BANDS), range(_BANDS))).ravel()
        return correlations - (np.bincount(distances, correlations) / np.bincount(distances))[distances]


def _mel(hertz: float | np.ndarray) -> np.ndarray:
    """Convert to the mel scale, without its usual constant factor."""
    return np.log1p(np.asarray(hertz) / 700)
