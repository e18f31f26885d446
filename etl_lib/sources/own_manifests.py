"""The transcripts of a manifest that this product wrote, which has each one twice: as typed, and normalised."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import equals, with_columns
from etl_lib.settings import TextSettings
from etl_lib.sources.tree import Tree
from etl_lib.text.normalize import normalizer


def as_typed(tree: Tree, piece: pa.Table) -> pa.Table:
    """Return the piece with its `raw_text` as the text, but for rows whose `text` says something else, as after an
    edit.
    """
    if not pc.any(pc.not_equal(piece["raw_text"], "")).as_py():
        return piece
    normalizers = cache(lambda language: [normalizer(text, language or None) for text in (tree.text, TextSettings())])
    cells = zip(*(piece[name].to_pylist() for name in ("raw_text", "text", "language")), strict=True)
    agrees = np.array(
        [
            raw == text or any(normalize(raw) == text for normalize in normalizers(language))
            for raw, text, language in cells
        ]
    )
    if len(edited := piece["origin"].filter(~agrees & ~equals(piece["raw_text"], ""))):
        tree.account.pass_over(
            "raw_text",
            f"In some rows, such as {edited[0]}, text is not what raw_text is normalised to, so raw_text was passed "
            "over there. To read one of the two in every row, set source.text_column to text or to raw_text.",
        )
    return with_columns(piece, text=pc.if_else(agrees, piece["raw_text"], piece["text"]))
