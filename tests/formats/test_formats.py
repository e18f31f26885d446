"""What each release has stored still opens, whole."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from etl_lib.catalog.history import open_version
from etl_lib.catalog.verify import find_damage
from etl_lib.maintenance.rollback import rollback
from etl_lib.storage import open_store
from tests.corpus import Corpus, reasons, records
from tests.formats.freeze import observe


@pytest.fixture(params=sorted(path.stem for path in Path(__file__).parent.glob("*.zip")))
def stored(request, tmp_path):
    zipfile.ZipFile(Path(__file__).with_name(f"{request.param}.zip")).extractall(tmp_path / "stored")
    return tmp_path / "stored"


def test_datasets_tables_and_models_give_what_they_gave(stored):
    expected, seen = json.loads((stored / "expected.json").read_text()), observe(stored)
    assert [len(seen["exact"][f"version {number}"]) for number in (1, 2, 3)] == [12, 14, 14]
    assert seen["exact"] == expected["exact"]
    np.testing.assert_allclose(seen["logits"], expected["logits"], atol=1e-4)


def test_a_dataset_can_be_verified_rolled_back_and_built_on_without_its_audio(stored, tmp_path, emulator):
    """Its source is in a bucket, which the emulator says at once that it does not have."""
    dataset = stored / "dataset"
    store, before = open_store(dataset), records(dataset, 2)
    assert [find_damage(store, open_version(store, number)) for number in (1, 2, 3)] == [{}, {}, {}]

    rollback(store, 2)
    corpus = Corpus(tmp_path / "new")
    corpus.add("new", split="train")
    assert corpus.build(dataset, partition="new")["extracted"] == 1
    assert [record for record in records(dataset) if record[1] != "new"] == before
    assert reasons(dataset) == {"broken": "unreadable"}
