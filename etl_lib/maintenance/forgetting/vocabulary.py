"""Finding the pieces of learnt subword vocabularies that only forgotten transcripts had, and taking them out.

A piece that occurs in no transcript that stays takes no part in encoding any. So no record changes when it goes.
"""

from collections.abc import Collection, Iterable

import pyarrow as pa

from etl_lib.arrow import values_of
from etl_lib.catalog.forgotten import Forgotten
from etl_lib.catalog.version import Version
from etl_lib.maintenance.forgetting.scanning import judged_rows
from etl_lib.storage import Store
from etl_lib.text.subwords import WORD_START, as_pieces, without_pieces
from etl_lib.text.tokenizers import is_learnt


def learnt_pieces(version: Version) -> set[str]:
    """Return the learnt subwords, but for single characters, which later text needs."""
    states = (state for key, state in version.tokenizers.items() if is_learnt(key))
    return {piece for state in states for piece in state.vocabulary if len(piece.removeprefix(WORD_START)) > 1}


def unspoken(store: Store, kept: Iterable[int], listed: Forgotten, pieces: Collection[str]) -> frozenset[str]:
    """Return those of the pieces that no transcript of these versions has, once the forgotten ones are gone."""
    left = frozenset(pieces)
    for rows, gone in judged_rows(store, kept, listed, ["text"]) if left else ():
        left -= spoken_in(rows.select(["text", "raw_text"]).filter(~gone), left)
    return left


def spoken_in(rows: pa.Table, pieces: Collection[str]) -> frozenset[str]:
    """Return the pieces that the rows have. Raw text counts too: a vocabulary may stem from other text settings."""
    text = as_pieces(text for column in ("text", "raw_text") for text in values_of(rows[column]))
    return frozenset(piece for piece in pieces if piece in text)


def without_words(version: Version, pieces: frozenset[str]) -> Version:
    states = {key: without_pieces(state, pieces) for key, state in version.tokenizers.items() if is_learnt(key)}
    return version.but(tokenizers=version.tokenizers | states)
