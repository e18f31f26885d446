import json

import pytest

from tests.corpus import Corpus

CODE = """
import json, pathlib
import numpy as np

def note(name, batch):
    with open(pathlib.Path(__file__).with_name("calls"), "a") as file:
        file.write(json.dumps([name, batch["id"]]) + "\\n")

def level(batch, floor=-60):
    note("level", batch)
    assert (batch["audio"][0].dtype, batch["sample_rate"]) == (np.float32, 16000)
    return {"db": [max(floor, 10 * np.log10(np.mean(samples**2) + 1e-12)) for samples in batch["audio"]]}

def letters(batch):
    note("letters", batch)
    return {"letters": [len(text) for text in batch["text"]], "shout": [text.upper() for text in batch["text"]]}

def long(batch):
    note("long", batch)
    return {"is_long": np.array(batch["letters"]) > 3}

class Teacher:
    def __init__(self, says="Go on!"):
        note("made", {"id": ["once"]})
        self.says = says

    def __call__(self, batch):
        note("teacher", batch)
        sure = [0.1 if name == "b1" else 1 for name in batch["id"]]
        return {"transcript": [self.says] * len(sure), "sure": sure}

def echo(batch, result):
    return eval(result)

def fussy(batch):
    if "u003" in batch["id"] and pathlib.Path(__file__).with_name("broken").exists():
        raise KeyError("no such luck")
    note("fussy", batch)
    return {"fine": [True] * len(batch["id"])}
"""


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path / "raw", 6, split="train", text="go", speaker="ann", seconds=0.3)


@pytest.fixture
def function(tmp_path):
    """Gives the settings of one of the functions above."""
    (tmp_path / "mine.py").write_text(CODE)

    def settings(name, **others):
        return {f"functions.{name.lower()}": {"call": f"{tmp_path}/mine.py:{name}", **others}}

    return settings


@pytest.fixture
def calls(tmp_path):
    """Gives, for each function, the ids that it has been called for since the last time."""

    def since():
        found, file = {}, tmp_path / "calls"
        for name, ids in map(json.loads, file.read_text().splitlines() if file.exists() else ()):
            found[name] = sorted([*found.get(name, ()), *ids])
        file.unlink(missing_ok=True)
        return found

    return since
