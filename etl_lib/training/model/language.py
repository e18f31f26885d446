"""Provides a language model of the training transcripts, and the beam search that uses it. Nothing here needs Keras.

It predicts the next token, not the next word. So it serves any script and tokenizer, and a word that it has never seen
is only less likely. With characters its longest contexts span a word or two, and do the work of a lexicon.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np

from etl_lib.catalog.version import Version
from etl_lib.columns.index import accepted, scan_index
from etl_lib.errors import DataError
from etl_lib.settings import TextSettings
from etl_lib.storage import Store
from etl_lib.text.normalize import normalizer
from etl_lib.text.state import TokenizerState
from etl_lib.text.tokenizers import load_tokenizer
from etl_lib.training.model.models import BLANK, Arrays, Search

_LONGEST = 8  # tokens of context
_DISCOUNT = 0.9
_MOST_HOURS = 200  # about 10 million characters. Learning takes some 100 bytes of memory for each
_TOKENS_AN_OCCURRENCE = 200_000  # a context is kept if it occurs once in so many tokens, and at least twice
_EDGE = BLANK  # before and after a transcript. No transcript holds the blank
_MIXER, _WORD = 0x9E3779B97F4A7C15, 2**64  # a context is named by a hash. Stored models depend on these
_NO_PREFIX = -1  # stands before the empty prefix, and is the number of none
_SURE_BLANK = np.log(0.9995)


def training_texts(store: Store, version: Version, rules: TextSettings | None = None) -> Iterator[str]:
    """Return the train split's transcripts or, of a large one, a sample that their ids decide.

    `rules` are a model's own.
    """
    train = version.splits.get("train")
    one_in = math.ceil(train.seconds / 3600 / _MOST_HOURS) if train and train.records else 1
    anew = rules if rules != version.settings.explicit().text else None
    column = "raw_text" if anew else "text"
    normalizer_of = cache(lambda language: normalizer(anew, language or None) if anew else str)
    for name in sorted(version.partitions):
        columns = ["id_hash", "language", column, "reason"]
        for rows in map(accepted, scan_index(store, version, columns, partitions=[name], split="train")):
            rows = rows.filter(rows["id_hash"].to_numpy() % one_in == 0)
            for language, text in zip(rows["language"].to_pylist(), rows[column].to_pylist(), strict=True):
                yield normalizer_of(language)(text)


def learn_language(texts: Iterable[str], state: TokenizerState) -> Arrays:
    """Learn interpolated Kneser-Ney n-grams.

    A context's `shares` are the probabilities that it gives to its `tokens` by itself. What they leave of 1 is spread
    as the next shorter context spreads it.
    """
    stream = _stream(texts, state)
    places = np.arange(1, len(stream))  # of the tokens that are predicted
    contexts, fewest = np.zeros(len(places), np.uint64), max(2, len(stream) // _TOKENS_AN_OCCURRENCE)
    levels = []
    for length in range(_LONGEST + 1):
        before = stream[places - length - 1]
        longer = contexts * np.uint64(_MIXER) + before.astype(np.uint64) + np.uint64(1)
        _, which, counts = np.unique(longer, return_inverse=True, return_counts=True)
        goes_on = (counts[which] >= fewest) & (length < _LONGEST)
        if length:
            goes_on &= stream[places - length] != _EDGE
        # Kneser-Ney: what a longer context explains counts here once, however often it occurs.
        counted = ~goes_on
        counted[np.flatnonzero(goes_on)[_distinct(longer[goes_on], stream[places[goes_on]])[0]]] = True
        levels.append(_level(contexts[counted], stream[places[counted]]))
        places, contexts = places[goes_on], longer[goes_on]
    contexts, tokens, shares = map(np.concatenate, zip(*levels, strict=True))
    order = np.argsort(contexts, kind="stable")
    return {"contexts": contexts[order], "tokens": tokens[order], "shares": shares[order]}


def _stream(texts: Iterable[str], state: TokenizerState) -> np.ndarray:
    tokenizer, edge = load_tokenizer(state), np.array([_EDGE])
    pieces = [edge]
    for text in texts:
        with suppress(DataError):  # a later version's text may have a character that the model lacks
            pieces += [tokenizer.encode(text), edge]
    return np.concatenate(pieces).astype(np.int32)


def _distinct(contexts: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find where each pair of a context and a token first occurs, and how often."""
    pairs = contexts * np.uint64(_MIXER) ^ tokens.astype(np.uint64)
    return np.unique(pairs, return_index=True, return_counts=True)[1:]


def _level(contexts: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    first, counts = _distinct(contexts, tokens)
    which = np.unique(contexts[first], return_inverse=True)[1]
    shares = (counts - _DISCOUNT) / np.bincount(which, counts)[which]
    return contexts[first], tokens[first], shares.astype(np.float32)


class BeamSearch:
    """Finds by CTC's prefix search the text that is likeliest over all of its alignments, and by the language model."""

    def __init__(self, language: Arrays, size: int, search: Search) -> None:
        self._contexts, self._tokens, self._shares = (language[name] for name in ("contexts", "tokens", "shares"))
        self._size, self._search = size, search
        self.next_token = lru_cache(max(2**22 // size, 256))(self._next_token)

    def _next_token(self, history: tuple[int, ...]) -> np.ndarray:
        """Return each token's probability. That of the blank stands for the transcript's end."""
        shorter = self.next_token(history[1:]) if history else np.full(self._size, 1 / self._size)
        context = 0
        for token in reversed(history):
            context = (context * _MIXER + token + 1) % _WORD
        rows = slice(*(self._contexts.searchsorted(np.uint64(context), side) for side in ("left", "right")))
        chances = shorter * max(1 - self._shares[rows].sum(dtype=float), 1e-7)
        chances[self._tokens[rows]] += self._shares[rows]
        return chances

    def _scores(self, histories: list[tuple[int, ...]]) -> np.ndarray:
        chances = np.array([self.next_token(history) for history in histories])
        return self._search.weight * np.log(np.maximum(chances, self._search.floor)) + self._search.bonus

    def __call__(self, logits: np.ndarray) -> list[int]:
        log_probs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        is_sure = log_probs[:, BLANK] > _SURE_BLANK
        # A prefix is a number: its place in `links`, which holds the prefix before it and its last token.
        links, numbers = [(_NO_PREFIX, _EDGE)], dict[tuple[int, int], int]()
        beam, histories = [0], list[tuple[int, ...]]([(_EDGE,)])
        in_blank, in_token = np.zeros(1), np.full(1, -np.inf)  # by how the prefix's alignments end
        for frame in log_probs[~(is_sure & np.append(False, is_sure[:-1]))]:  # a run of sure blanks is as one
            rows, last = np.arange(len(beam)), np.array([history[-1] for history in histories])
            either = np.logaddexp(in_blank, in_token)
            grown = either[:, None] + frame
            grown[rows, last] = in_blank + frame[last]  # a token repeats only after a blank
            grown += self._scores(histories)
            in_blank, in_token = either + frame[BLANK], in_token + frame[last]
            row_of = {prefix: row for row, prefix in enumerate(beam)}
            for row, prefix in enumerate(beam):
                if (parent := row_of.get(links[prefix][0])) is not None:
                    in_token[row] = np.logaddexp(in_token[row], grown[parent, last[row]])
                    grown[parent, last[row]] = -np.inf
            grown[:, BLANK] = np.logaddexp(in_blank, in_token)

            best = np.flatnonzero(grown > grown.max() - self._search.margin)
            rows, tokens = np.divmod(best[np.argsort(-grown.flat[best])[: self._search.width]], self._size)
            in_blank = np.where(tokens == BLANK, in_blank[rows], -np.inf)
            in_token = np.where(tokens == BLANK, in_token[rows], grown[rows, tokens])
            beam, histories = [beam[row] for row in rows], [histories[row] for row in rows]
            for row, token in enumerate(tokens.tolist()):
                if token != BLANK:
                    if (link := (beam[row], token)) not in numbers:
                        numbers[link] = len(links)
                        links.append(link)
                    beam[row], histories[row] = numbers[link], (*histories[row], token)[-_LONGEST:]

        prefix = beam[np.argmax(np.logaddexp(in_blank, in_token) + self._scores(histories)[:, _EDGE])]
        found = []
        while prefix:
            prefix, token = links[prefix]
            found.append(token)
        return found[::-1]
