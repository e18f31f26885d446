"""Making a dataset's listener: the first, or a later one that has also learnt speech of a new kind."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from etl_lib.arrow import digest
from etl_lib.catalog.files import DataFile, read_file, write_checked
from etl_lib.catalog.receipts import Finished, once
from etl_lib.columns.score import INPUTS, read_utterances
from etl_lib.listener.learning import learn, untrained
from etl_lib.listener.network import Network
from etl_lib.listener.scoring import Utterance, score
from etl_lib.listener.verdicts import CLEAR, DOUBTFUL, level
from etl_lib.settings.features import Analysis
from etl_lib.storage import Store

log = logging.getLogger(__name__)

# How many of the network's outputs each kind of training may see. That fixes its time, whatever the dataset's size.
_FIRST_OUTPUTS, _FURTHER_OUTPUTS = 2_500_000, 800_000
_PROBED = 200
_TOO_MANY = 0.12  # with this share of new utterances in doubt, the listener may be the one at fault

Made = tuple[DataFile | None, float]  # no file if it was no good; and its level on speech that it had not learnt from


def first_listener(store: Store, rows: pa.Table, analysis: Analysis, grounds: str) -> Made:
    def make() -> tuple[Network | None, float]:
        log.info("Training a listener on %.0f minutes of speech.", sum(rows["seconds"].to_pylist()) / 60)
        lessons, test = _hold_out(read_utterances(store, rows, analysis))
        network = learn(untrained(lessons, analysis), lessons, _FIRST_OUTPUTS)
        usual = level(_ratios(network, test))
        return network if usual < CLEAR else None, usual

    return _once(store, digest(rows.select(INPUTS), "first", grounds), make)


def further_listener(
    store: Store, file: DataFile, rows: pa.Table, known: Callable[[], pa.Table], analysis: Analysis
) -> Made:
    """One that hears these new rows, if the one in `file` does not. `known` gives older rows, for it not to forget."""

    def make() -> tuple[Network | None, float]:
        before = Network.from_bytes(read_file(store, file))
        if _in_doubt(before, read_utterances(store, rows[:: -(-len(rows) // _PROBED)], analysis)) < _TOO_MANY:
            return None, 0
        log.info("The listener doubts much of the new speech. Training it further, in case the fault is its own.")
        lessons, test = _hold_out(read_utterances(store, rows, analysis))
        after = learn(before, lessons, _FURTHER_OUTPUTS, read_utterances(store, known(), analysis))
        # Wrong transcripts stay wrong on utterances that it has not learnt from, and then the old listener stays.
        usual = level(_ratios(after, test))
        return after if usual < CLEAR and _in_doubt(after, test) <= _in_doubt(before, test) / 2 else None, usual

    return _once(store, digest(rows.select(INPUTS), "further", file.path), make)


def _hold_out(utterances: Sequence[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    count = max(len(utterances) // 20, min(-(-len(utterances) // 4), 30))
    shuffled = [utterances[at] for at in np.random.default_rng(0).permutation(len(utterances))]
    return shuffled[min(count, _PROBED) :], shuffled[: min(count, _PROBED)]


def _ratios(network: Network, utterances: Sequence[Utterance]) -> list[float]:
    return [score(network, each).ratio for each in utterances]


def _in_doubt(network: Network, utterances: Sequence[Utterance]) -> float:
    """The share that fit neither their own transcript nor a neighbour's."""
    scores = (score(network, each) for each in utterances)
    return float(np.mean([each.ratio > DOUBTFUL and not each.shift for each in scores]))


def _once(store: Store, inputs: str, make: Callable[[], tuple[Network | None, float]]) -> Made:
    def work() -> Finished:
        network, usual = make()
        files = [write_checked(store, "listeners", ".npz", [network.to_bytes()])] if network else []
        return Finished(files, pa.table({"level": [float(usual)]}))

    finished = once(store, inputs, work)
    return next(iter(finished.files), None), finished.rows["level"][0].as_py()
