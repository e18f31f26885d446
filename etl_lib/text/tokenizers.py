"""From normalised text to token ids and back. Id 0 is padding, and is never emitted."""

import json
import re
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from etl_lib.settings import TextSettings
from etl_lib.text.characters import Characters, learn_characters
from etl_lib.text.state import TokenizerState
from etl_lib.text.subwords import Subwords, learn_subwords


class Tokenizer(Protocol):
    def encode(self, text: str) -> np.ndarray:
        """The int64 ids of a normalised text."""

    def decode(self, ids: Iterable[int]) -> str:
        """The text of the ids. Padding and the start and end tokens give nothing."""


def tokenizer_key(settings: TextSettings) -> str:
    """Names a tokenizer. Under one key an id never changes its meaning. Versions store keys: keep their spelling."""
    parts: list[str] = [settings.tokenizer]
    if settings.alphabet:
        parts.append(f"alphabet={json.dumps(settings.alphabet, ensure_ascii=False)}")
    if settings.tokenizer == "bpe":
        parts.append(f"model={json.dumps(settings.bpe_model)}" if settings.bpe_model else f"size={settings.bpe_size}")
        parts.append(f"revision={settings.bpe_revision}")
    if settings.start_end_tokens:
        parts.append("start-end")
    return " ".join(parts)


def is_learnt(key: str) -> bool:
    """Whether the tokenizer with this key has subwords that were learnt from the dataset's own text."""
    return re.match(r'bpe( alphabet="(\\.|[^"\\])*")? size=', key) is not None


def learn(
    settings: TextSettings, state: TokenizerState | None, texts: Iterable[str], training_texts: Iterable[str]
) -> TokenizerState:
    """The tokenizer that can encode `texts`, given what the same key had learnt before."""
    if settings.tokenizer == "characters":
        return learn_characters(settings, state, texts)
    return state or learn_subwords(settings, training_texts)


def load_tokenizer(state: TokenizerState) -> Tokenizer:
    """A tokenizer that any number of threads may share."""
    return Characters(state) if state.model is None else Subwords(state)
