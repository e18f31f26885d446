"""The other transcripts that the listener tries on an utterance's audio."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import codes, equals, with_columns
from etl_lib.schema.hashes import hash_names

DECOYS = ("decoy_1", "decoy_2", "decoy_3")  # the columns that hold transcripts of like length
NEIGHBOURS = {shift: f"neighbour_{shift}" for shift in (-2, -1, 1, 2)}  # and those of the rows so far below
RIVALS = (*DECOYS, *NEIGHBOURS.values())


def with_rivals(rows: pa.Table) -> pa.Table:
    """Give all of a part's rows the texts of their DECOYS and NEIGHBOURS, which are empty where there is none."""
    texts = pa.concat_arrays([rows["text"].combine_chunks(), pa.array([""], rows["text"].type)])
    rivals = dict(zip(DECOYS, _decoys(rows), strict=True))
    origin = pc.extract_regex(rows["origin"], r"(?s)^(?P<file>.*?)(?P<line>\d{0,15})$")
    line = pc.utf8_lpad(pc.struct_field(origin, "line"), 15, "0")
    keys = pa.table({"file": pc.struct_field(origin, "file"), "line": line})
    order = np.asarray(pc.sort_indices(keys, [("file", "ascending"), ("line", "ascending")]), np.int64)
    for shift, name in NEIGHBOURS.items():
        rivals[name] = _at(order, np.argsort(order) + shift, len(rows))
    return with_columns(rows, pa.table({name: texts.take(at) for name, at in rivals.items()}))


def _decoys(rows: pa.Table) -> list[np.ndarray]:
    """Find the row that has each decoy's text: the distinct texts of one language that are nearest in length."""
    (text, texts), language = codes(rows["text"]), codes(rows["language"])[0]
    usable = (~equals(rows["text"], "")).nonzero()[0]
    firsts = usable[np.unique(text[usable], return_index=True)[1]]
    # By a hash within each length, since texts that sort together begin alike.
    lengths, hashes = np.asarray(pc.utf8_length(rows["text"])), hash_names(texts)[text]
    order = firsts[np.lexsort((hashes[firsts], lengths[firsts], language[firsts]))]
    rank = np.zeros(len(texts), np.int64)
    rank[text[order]] = np.arange(len(order))
    start = (rank[text] - 1).clip(0, max(len(order) - len(DECOYS) - 1, 0))
    return [_at(order, start + step + (start + step >= rank[text]), len(rows)) for step in range(len(DECOYS))]


def _at(values: np.ndarray, positions: np.ndarray, outside: int) -> np.ndarray:
    return np.append(values, outside)[np.where((positions < 0) | (positions >= len(values)), len(values), positions)]
