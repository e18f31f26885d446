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
        """Return the int64 ids of a normalised text."""

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of the ids. Padding and the start and end tokens give nothing."""


def tokenizer_key(settings: TextSettings) -> str:
    """Name a tokenizer. Under one key an id never changes its meaning. Versions store keys: keep their spelling."""
    terms: list[str] = [settings.tokenizer]
    if settings.alphabet:
        terms.append(f"alphabet={json.dumps(settings.alphabet, ensure_ascii=False)}")
    if settings.tokenizer == "bpe":
        terms.append(f"model={json.dumps(settings.bpe_model)}" if settings.bpe_model else f"size={settings.bpe_size}")
        terms.append(f"revision={settings.bpe_revision}")
    if settings.start_end_tokens:
        terms.append("start-end")
    return " ".join(terms)


def is_learnt(key: str) -> bool:
    """Tell whether the tokenizer with this key has subwords that were learnt from the dataset's own text."""
    return re.match(r'bpe( alphabet="(\\.|[^"\\])*")? size=', key) is not None


def learn(
    settings: TextSettings, state: TokenizerState | None, texts: Iterable[str], training_texts: Iterable[str]
) -> TokenizerState:
    """Return the tokenizer that can encode `texts`, given what the same key had learnt before."""
    if settings.tokenizer == "characters":
        return learn_characters(settings, state, texts)
    return state or learn_subwords(settings, training_texts)


def load_tokenizer(state: TokenizerState) -> Tokenizer:
    """Return a tokenizer that any number of threads may share."""
    return Characters(state) if state.model is None else Subwords(state)
