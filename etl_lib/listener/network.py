"""The listener's network, and the form in which it takes sound and text."""

import io
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import regex

from etl_lib.listener.layers import DILATIONS, logits
from etl_lib.settings.features import Analysis
from etl_lib.unicode_forms import normalized

OUTPUT_MS = 30
MOST_LETTERS = 300  # that a long recording's text is sought by. A script with more is no alphabet
LOUDNESS_RANGE = 14  # in nats, 60 dB: digital silence lies far below that, and would swamp an utterance's mean

_CEPSTRA = 13
_UNSPOKEN = regex.compile(r"[^\p{L}\p{M}\p{N}']+")


def cepstra(static: np.ndarray, analysis: Analysis) -> np.ndarray:
    """Turn any kind of static features into the listener's input: loudness and 12 cepstra, less their means."""
    return centred(plain_cepstra(static, analysis))


def plain_cepstra(static: np.ndarray, analysis: Analysis) -> np.ndarray:
    if analysis.kind == "mfcc":
        return static[:, :_CEPSTRA]
    # The first values of the orthonormal DCT-II, over the square root of the number of filters.
    bands, orders = np.arange(filters := static.shape[1])[:, None], np.arange(min(_CEPSTRA, filters))
    waves = np.cos(np.pi * orders * (bands + 0.5) / filters) * np.sqrt(np.where(orders, 2, 1)) / filters
    return np.einsum("tf,fc->tc", static, waves.astype(np.float32))


def centred(plain: np.ndarray) -> np.ndarray:
    sound = plain.astype(np.float32)
    sound[:, 0] = np.maximum(sound[:, 0], sound[:, 0].max() - LOUDNESS_RANGE)
    return sound - sound.mean(axis=0)


def stride_for(analysis: Analysis) -> int:
    """Return how many frames make one output."""
    return max(1, round(OUTPUT_MS / analysis.step_ms))


def spelling(text: str) -> str:
    """Split off accents and the letters of Korean syllables, so that there are few characters to learn."""
    return _UNSPOKEN.sub(" ", normalized("NFD", text.lower())).strip()


def windows(sound: np.ndarray, stride: int) -> np.ndarray:
    """Return a row for each output: its `stride` frames, and as many before and after them."""
    outputs = -(-len(sound) // stride)
    steps = np.pad(sound, ((stride, (outputs + 1) * stride - len(sound)), (0, 0))).reshape(outputs + 2, -1)
    return np.concat([steps[:-2], steps[1:-1], steps[2:]], axis=1)


def best_tokens(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the output at which each token of the listener's own best guess begins, and those tokens."""
    path = costs.argmin(axis=1)
    begins = np.flatnonzero((path > 0) & (path != np.r_[0, path[:-1]]))
    return begins, path[begins]


@dataclass(frozen=True)
class Network:
    alphabet: str  # token 0 is the blank, and these follow
    stride: int  # frames to an output
    scale: np.ndarray  # the spread of each of the `cepstra` in the first speech that it learnt from
    weights: tuple[np.ndarray, ...]

    @cached_property
    def _tokens(self) -> dict[str, int]:
        return {character: token for token, character in enumerate(self.alphabet, 1)}

    @property
    def space(self) -> list[int]:
        """Return the token that parts words, or none if it has learnt only single words."""
        return [self._tokens[" "]] if " " in self._tokens else []

    def tokens(self, text: str) -> np.ndarray:
        """Encode the text, without the characters that the network does not know."""
        return np.fromiter(filter(None, map(self._tokens.get, spelling(text))), np.uint32)

    def costs(self, sound: np.ndarray) -> np.ndarray:
        """Return how much less likely each token is, at each output, than the likeliest."""
        inputs = windows(sound / self.scale, self.stride)
        found = logits(self.weights, inputs, np.ones((len(inputs), 1), np.float32))
        return found.max(axis=1, keepdims=True) - found

    def narrowed_to(self, text: str) -> Self:
        """Return the network with outputs for this text's commonest characters alone. Others would only take memory."""
        characters = dict(Counter(spelling(text)).most_common(MOST_LETTERS)).keys() | {" "}
        alphabet = "".join(character for character in self.alphabet if character in characters)
        last = self.weights[-1][:, [0, *map(self._tokens.__getitem__, alphabet)]]
        return replace(self, alphabet=alphabet, weights=(*self.weights[:-1], last))

    def best_text(self, costs: np.ndarray) -> str:
        said = best_tokens(costs)[1]
        return " ".join(normalized("NFC", "".join(self.alphabet[token - 1] for token in said)).split())

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        np.savez(file, *self.weights, alphabet=list(map(ord, self.alphabet)), stride=self.stride, scale=self.scale)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = np.load(io.BytesIO(content))
        weights = tuple(arrays[f"arr_{layer}"] for layer in range(len(DILATIONS) + 2))
        return cls("".join(map(chr, arrays["alphabet"])), int(arrays["stride"]), arrays["scale"], weights)
