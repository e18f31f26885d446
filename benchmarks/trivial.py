"""Functions that cost next to nothing, so that the time is that of whatever calls them. The peers import this too."""

import numpy as np


def level(batch: dict) -> dict:
    return {"db": [10 * np.log10(np.dot(samples, samples) / len(samples) + 1e-12) for samples in batch["audio"]]}


def peak(batch: dict) -> dict:
    return {"peak": [samples.max() for samples in batch["audio"]]}


def letters(batch: dict) -> dict:
    return {"letters": [len(text) for text in batch["text"]]}
