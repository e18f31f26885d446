"""From a transcript as typed to its normalised text, and from that to the number of its tokens."""

from functools import cache

import numpy as np
import pyarrow as pa

from etl_lib.arrow import TEXT, equals, values_of
from etl_lib.catalog.version import Contents
from etl_lib.columns.function import RowFunction
from etl_lib.schema.added import typed_text
from etl_lib.settings import DatasetSettings


class Normalising(RowFunction):
    name = "normalising"
    revision = 3
    inputs = ("raw_text", "given_text", "language")
    outputs = pa.schema([("text", TEXT)])
    public = ("text",)
    marker = "text"

    def depends_on(self, settings: DatasetSettings) -> object:
        return settings.text

    def compute(self, rows: pa.Table, version: Contents) -> pa.Table:
        from etl_lib.text.normalize import normalizer

        normalizer_of = cache(lambda language: normalizer(version.settings.text, language or None))
        pairs = zip(values_of(rows["language"]), values_of(typed_text(rows)), strict=True)
        return pa.table({"text": pa.array((normalizer_of(language)(typed) for language, typed in pairs), TEXT)})


class Tokenising(RowFunction):
    name = "tokenising"
    inputs = ("text",)
    outputs = pa.schema(
        [
            ("tokens", pa.int32()),  # how many
            ("repeats", pa.int32()),  # tokens equal to the one before, between which CTC needs a blank
        ]
    )
    public = ("tokens",)
    marker = "tokens"

    def pending(self, rows: pa.Table) -> np.ndarray:
        return super().pending(rows) & ~equals(rows["text"], "")

    def depends_on(self, settings: DatasetSettings) -> object:
        return settings.text

    def compute(self, rows: pa.Table, version: Contents) -> pa.Table:
        from etl_lib.text.tokenizers import load_tokenizer

        tokenizer, counts = load_tokenizer(version.tokenizer_state), np.zeros((2, len(rows)), np.int32)
        for position, text in enumerate(values_of(rows["text"])):
            tokens = tokenizer.encode(text)
            counts[:, position] = len(tokens), np.count_nonzero(tokens[1:] == tokens[:-1])
        return pa.table(list(counts), schema=self.outputs)


NORMALISING, TOKENISING = Normalising(), Tokenising()
