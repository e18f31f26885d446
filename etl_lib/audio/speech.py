"""What static features show of speech: whether there is any, how fast it moves, and where the voice lies."""

from collections.abc import Sequence

import numpy as np

from etl_lib.audio.cepstrum import cepstrum
from etl_lib.settings import Analysis

LEAST_DIM = 10  # fewer coefficients show no formants
_DETAIL = 13  # coefficients; more would follow the harmonics of the pitch
_LOUD = 5  # a frame is speech if its level is within this of the loudest, which is 22 dB
_BANDS = 16


def _levels(static: np.ndarray, analysis: Analysis) -> np.ndarray:
    return static[:, 0] if analysis.kind == "mfcc" else np.einsum("td->t", static) / static.shape[1]


def _frames(milliseconds: float, analysis: Analysis) -> int:
    return max(1, round(milliseconds / analysis.step_ms))


def swing(static: np.ndarray, analysis: Analysis) -> float:
    """Return how far the level moves from syllable to syllable, as a deviation of log energy. 0 if the clip is too
    short.

    Noise of any colour flickers as much within 30 ms as within 100, so that much is taken off. Mains hum repeats
    exactly after 100 ms.
    """
    levels, (short, long) = _levels(static, analysis)[:-2], (_frames(ms, analysis) for ms in (30, 100))
    if len(levels) < 3 * long or short == long:
        return 0
    flicker, change = (float((steps := levels[lag:] - levels[:-lag]) @ steps) / len(steps) for lag in (short, long))
    return max((change - min(1.3 * flicker, 0.8)) / 2, 1e-4) ** 0.5  # fast speech flickers too, but far more


class Voices:
    """This describes some utterances by measures that a microphone or a room does not change."""

    def __init__(
        self, statics: Sequence[np.ndarray], speakers: Sequence[int], reach: float, analysis: Analysis
    ) -> None:
        """The utterances hold energy up to the frequency `reach`."""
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
        # The share of a syllable's change of spectrum that takes place in 20 ms. It is about 0.23 in any language.
        self.tempo = float(np.clip((soon - floor) / max(late - floor, 1e-9), 0.05, 1))
        self.reach, self._covariance = min(reach, analysis.sample_rate / 2), frames.T @ frames / len(frames)
        self._centres = np.linspace(0, _mel(analysis.sample_rate / 2), analysis.filters + 2)[1:-1]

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
        weights = np.column_stack([np.interp(_mel(hertz), self._centres, one) for one in np.eye(len(self._centres))])
        weights -= weights.mean(axis=0)
        covariance = weights @ self._covariance @ weights.T
        deviations = np.sqrt(np.maximum(covariance.diagonal(), 1e-12))
        correlations = (covariance / np.outer(deviations, deviations)).ravel()
        distances = np.abs(np.subtract.outer(range(_BANDS), range(_BANDS))).ravel()
        return correlations - (np.bincount(distances, correlations) / np.bincount(distances))[distances]


def _mel(hertz: float | np.ndarray) -> np.ndarray:
    """Convert to the mel scale, without its usual constant factor."""
    return np.log1p(np.asarray(hertz) / 700)
