"""From lines of text to word ids, and from those to one (context, target) instance for each word."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from etl_lib.errors import DataError
from etl_lib.records.wire_arrays import offsets_of
from etl_lib.unicode_forms import normalized

PADDING, UNKNOWN, MASK = 0, 1, 2
LONGEST_LINE = 2000  # words. A line's instances hold the square of its length


class WordOptions(BaseModel, frozen=True):
    context: Literal["masked", "before"]
    vocabulary_size: int | None
    unknown: str
    lowercase: bool

    @property
    def reserved(self) -> tuple[str, str, str]:
        return "<pad>", self.unknown, "<mask>"

    def words(self, line: str) -> list[str]:
        words = normalized("NFC", line).split()
        return [word if word == self.unknown else word.lower() for word in words] if self.lowercase else words


def learn_vocabulary(lines: Sequence[str], options: WordOptions) -> tuple[str, ...]:
    """Return the reserved tokens, then the commonest words; of equally common ones, the first by code point."""
    counts = Counter(word for line in lines for word in options.words(line))
    words = sorted(counts.keys() - set(options.reserved), key=lambda word: (-counts[word], word))
    return (*options.reserved, *words)[: options.vocabulary_size]


@dataclass(frozen=True)
class Instances:
    """This holds each word of a text, with where its context lies."""

    ids: np.ndarray
    starts: np.ndarray  # of each word's line
    lengths: np.ndarray  # of each word's context
    masked: bool

    def contexts(self, words: np.ndarray) -> np.ndarray:
        """Return the contexts of these words, one after another."""
        starts, lengths = self.starts[words], self.lengths[words]
        offsets = offsets_of(lengths)
        contexts = self.ids[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])]
        if self.masked:
            contexts[offsets[:-1] + words - starts] = MASK
        return contexts


def make_instances(lines: Sequence[str], vocabulary: Sequence[str], options: WordOptions, origin: str) -> Instances:
    # A text that spells a reserved token does not get its id.
    known = {word: number for number, word in enumerate(vocabulary) if number > MASK}
    ids: list[int] = []
    sizes = []
    for number, line in enumerate(lines, 1):
        if len(words := options.words(line)) > LONGEST_LINE:
            raise DataError(
                f"{origin} line {number}: {len(words):,} words, past the limit of {LONGEST_LINE:,} for a line. "
                "Put each sentence on a line of its own."
            )
        ids += [known.get(word, UNKNOWN) for word in words]
        sizes.append(len(words))
    counts = np.array(sizes, np.int64)
    starts, masked = np.repeat(offsets_of(counts)[:-1], counts), options.context == "masked"
    lengths = np.repeat(counts, counts) if masked else np.arange(len(ids)) - starts
    return Instances(np.array(ids, np.int32), starts, lengths, masked)
