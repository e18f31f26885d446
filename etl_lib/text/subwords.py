"""Subword tokens, by SentencePiece."""

import base64
import io
from collections.abc import Iterable
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np
import xxhash

from etl_lib.errors import DataError, UsageError
from etl_lib.settings import TextSettings
from etl_lib.storage import locate
from etl_lib.text.state import TokenizerState

MAX_MODEL_BYTES = 32 * 2**20
MAX_SENTENCES = 500_000  # the trainer holds all of its text; more than this hardly changes the pieces
WORD_START = "▁"  # stands for a space in a piece
_MAX_WORD = 4096  # the trainer aborts the whole process on a word of 65,536 characters
_UNLEARNT = set(" ▁▅\t\r\n\0")  # the trainer takes these for spaces, or drops them


def learn_subwords(settings: TextSettings, training_texts: Iterable[str]) -> TokenizerState:
    model = _read(settings.bpe_model) if settings.bpe_model else _train(settings, training_texts)
    try:
        processor = _processor(model)
    except RuntimeError:
        raise UsageError(
            f"text.bpe_model: {settings.bpe_model} is not a SentencePiece model. Give the trainer's .model file."
        ) from None
    shift = _shift(processor)
    if settings.start_end_tokens and min(processor.bos_id(), processor.eos_id()) < 0:
        raise UsageError(
            f"text.bpe_model: {settings.bpe_model} lacks a start or end piece. Unset text.start_end_tokens."
        )
    return TokenizerState(
        vocabulary=_vocabulary(processor),
        model=base64.b64encode(model).decode(),
        start_end=(processor.bos_id() + shift, processor.eos_id() + shift) if settings.start_end_tokens else None,
    )


def as_pieces(texts: Iterable[str]) -> str:
    """Return the texts in one string, spelled as pieces are: with a mark at the start of each word."""
    return f" {' '.join(texts)}".replace(" ", WORD_START)


@lru_cache(maxsize=16)  # many versions have the same tokenizer
def without_pieces(state: TokenizerState, pieces: frozenset[str]) -> TokenizerState:
    """Return the tokenizer with a placeholder for each of these pieces.

    No text gives its id, and it decodes to nothing.
    """
    if state.model is None or pieces.isdisjoint(state.vocabulary):
        return state
    model = import_module("sentencepiece.sentencepiece_model_pb2").ModelProto.FromString(base64.b64decode(state.model))
    for number, piece in enumerate(model.pieces):
        if piece.type == piece.NORMAL and piece.piece in pieces:
            piece.piece, piece.type = f"<unused {number}>", piece.CONTROL
    content = model.SerializeToString()
    return state.model_copy(
        update={"vocabulary": _vocabulary(_processor(content)), "model": base64.b64encode(content).decode()}
    )


class Subwords:
    def __init__(self, state: TokenizerState) -> None:
        self._processor = _processor(base64.b64decode(state.model or ""))
        self._shift = _shift(self._processor)
        self._start_end = state.start_end

    def encode(self, text: str) -> np.ndarray:
        ids = np.array(self._processor.encode(text), np.int64) + self._shift
        return np.concatenate((self._start_end[:1], ids, self._start_end[1:])) if self._start_end else ids

    def decode(self, ids: Iterable[int]) -> str:
        return self._processor.decode([int(token) - self._shift for token in ids if token]) or ""


def _processor(model: bytes) -> Any:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    processor.load_from_serialized_proto(model)
    return processor


def _vocabulary(processor: Any) -> tuple[str, ...]:
    return "", *map(processor.id_to_piece, range(1 - _shift(processor), processor.get_piece_size()))


def _shift(processor: Any) -> int:
    """Return by how much the model's ids are raised: by one, if its id 0 is not padding."""
    return int(processor.pad_id() != 0)


def _read(uri: str) -> bytes:
    store, name = locate(uri)
    if (size := store.size(name)) is None:
        raise UsageError(f"text.bpe_model: there is no file {uri}.")
    if size > MAX_MODEL_BYTES:
        raise UsageError(
            f"text.bpe_model: {uri} is over {MAX_MODEL_BYTES // 2**20} MB. Give the trainer's .model file."
        )
    return store.read(name)


def _train(settings: TextSettings, texts: Iterable[str]) -> bytes:
    import sentencepiece

    sample, characters = _sample(texts)
    if not characters:
        raise DataError(
            "text.tokenizer bpe learns from the training split, which has no text. "
            "Build a source with training data first, or set text.bpe_model."
        )
    if (needed := len(characters) + 3 + 2 * settings.start_end_tokens) > settings.bpe_size:
        raise UsageError(
            f"text.bpe_size is {settings.bpe_size}, but the training text has {len(characters):,} different "
            f"characters, and each needs a piece. Set it to {needed} or more."
        )
    lines = (text[start : start + _MAX_WORD] for text in sample for start in range(0, len(text), _MAX_WORD))
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for group in (lines, sorted(characters)) for line in group),
        model_writer=model,
        model_type="bpe",
        vocab_size=settings.bpe_size,
        hard_vocab_limit=False,  # a small text gives fewer pieces
        character_coverage=1.0,
        normalization_rule_name="identity",  # the text is normalised already, and must decode to itself
        max_sentence_length=4 * _MAX_WORD,
        pad_id=0,
        unk_id=1,
        bos_id=2 if settings.start_end_tokens else -1,
        eos_id=3 if settings.start_end_tokens else -1,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def _sample(texts: Iterable[str]) -> tuple[list[str], set[str]]:
    """Choose at most MAX_SENTENCES of the texts, by hash so that their order is of no account, and all characters."""
    counts: dict[str, int] = {}
    characters: set[str] = set()
    ceiling = 2**64
    for text in texts:
        characters.update(text)
        if xxhash.xxh3_64_intdigest(text.encode()) < ceiling:
            counts[text] = counts.get(text, 0) + 1
        while len(counts) > MAX_SENTENCES:
            ceiling //= 2
            counts = {kept: n for kept, n in counts.items() if xxhash.xxh3_64_intdigest(kept.encode()) < ceiling}
    return [text for text in sorted(counts) for _ in range(counts[text])], characters - _UNLEARNT
