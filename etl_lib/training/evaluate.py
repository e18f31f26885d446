"""From logits to text, and from texts to error rates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jiwer
import numpy as np
import pyarrow as pa

from etl_lib.catalog.version import Version
from etl_lib.loader.dataset import Dataset
from etl_lib.loader.table import Rows
from etl_lib.storage import Store
from etl_lib.text.tokenizers import Tokenizer, load_tokenizer
from etl_lib.training.models import BLANK
from etl_lib.training.network import Network, output_lengths

_BATCH_FRAMES, _SHAPES = 20_000, 3


def best_path(logits: np.ndarray) -> np.ndarray:
    """The likeliest token of each frame, without repeats and blanks."""
    path = logits.argmax(axis=-1)
    return path[(path != BLANK) & (np.diff(path, prepend=BLANK) != 0)]


def recognize(network: Network, tokenizer: Tokenizer, feat: np.ndarray, frames: np.ndarray) -> list[str]:
    logits = network.predict_on_batch((feat, frames))
    lengths = output_lengths(frames, network.stride)
    return [" ".join(tokenizer.decode(best_path(logits[row, :n])).split()) for row, n in enumerate(lengths)]


class Scorer:
    """Transcribes a version's evaluation splits."""

    def __init__(self, store: Store, version: Version, dataset: Dataset, devices: int) -> None:
        self._batches = partial(dataset.batches, batch_frames=_BATCH_FRAMES, max_shapes=_SHAPES, row_multiple=devices)
        self._tokenizer = load_tokenizer(version.tokenizer_state)
        held_out = [name for name in version.splits if name != "train"]
        # The index's text, since tokens may have lost a character. An id alone may repeat in another partition.
        self._references = {
            (row["id"], tuple(self._tokenizer.encode(row["text"]).tolist())): row["text"]
            for name in held_out
            for row in Rows(store, version, name).read(["id", "text"]).to_pylist()
        }

    def hypotheses(self, network: Network, split: str) -> pa.Table:
        """Each utterance's id, reference and hypothesis."""
        rows = []
        for batch in self._batches(split):
            texts = recognize(network, self._tokenizer, batch.feat, batch.feat_len)
            for row in np.flatnonzero(batch.feat_len):
                reference = self._references[batch.id[row], tuple(batch.token[row, : batch.token_len[row]].tolist())]
                rows.append({"id": batch.id[row], "reference": reference, "hypothesis": texts[row]})
        return pa.Table.from_pylist(rows)


@dataclass(frozen=True)
class Score:
    wer: float
    cer: float
    utterances: int
    words: int


def score(tables: Sequence[pa.Table]) -> Score:
    """Over all the tables' utterances together: errors divided by the references' words or characters."""
    table = pa.concat_tables(tables)
    references, texts = table["reference"].to_pylist(), table["hypothesis"].to_pylist()
    words = sum(len(each.split()) for each in references)
    return Score(float(jiwer.wer(references, texts)), float(jiwer.cer(references, texts)), len(references), words)
