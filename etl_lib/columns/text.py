"""Normalising: from a transcript as typed to its text and the number of its tokens."""

import numpy as np
import pyarrow as pa

from etl_lib.arrow import TEXT, counts, equals, values_of, with_rows
from etl_lib.settings import TextSettings
from etl_lib.text.normalize import normalizer
from etl_lib.text.state import TokenizerState
from etl_lib.text.tokenizers import load_tokenizer


def needs_words(rows: pa.Table) -> np.ndarray:
    return equals(rows["reason"], "") & equals(rows["tokens"], 0)


def with_text(rows: pa.Table, settings: TextSettings) -> pa.Table:
    needed = needs_words(rows)
    for language in counts(rows["language"].filter(needed)):
        positions = (needed & equals(rows["language"], language)).nonzero()[0]
        texts = map(normalizer(settings, language or None), values_of(rows["raw_text"].take(positions)))
        rows = with_rows(rows, positions, pa.table({"text": pa.array(texts, TEXT)}))
    return rows


def with_tokens(rows: pa.Table, state: TokenizerState) -> pa.Table:
    needed, tokenizer = needs_words(rows), load_tokenizer(state)
    lengths = np.zeros((2, needed.sum()), np.int32)
    for at, text in enumerate(values_of(rows["text"].filter(needed))):
        tokens = tokenizer.encode(text)
        lengths[:, at] = len(tokens), np.count_nonzero(tokens[1:] == tokens[:-1])
    return with_rows(rows, needed.nonzero()[0], pa.table(list(lengths), ["tokens", "repeats"]))
