"""A batch keeps its audio and columns, whatever builds it anew."""

import copy
import pickle

import numpy as np
import pytest

from etl_lib import open_dataset
from tests.corpus import Corpus

ASKED = [{}, {"audio": True}, {"columns": ["raw_text", "seconds"]}, {"audio": True, "columns": ["raw_text", "seconds"]}]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    Corpus(folder / "corpus", 3, split="train").build(folder / "dataset", {"shards.audio": True})
    return open_dataset(folder / "dataset")


@pytest.fixture(params=ASKED, ids=lambda asked: "+".join(asked) or "plain")
def batch(request, dataset):
    (batch,) = dataset.batches("train", batch_sizes=3, **request.param)
    assert (batch.audio is not None, bool(batch.columns)) == ("audio" in request.param, "columns" in request.param)
    return batch


def contents(batch, rows=slice(None)):
    arrays = [*batch[:5], batch.audio, batch.audio_len, *batch.columns.values()]
    return [None if array is None else array[rows].tolist() for array in arrays]


def test_a_plain_batch_is_five_arrays(dataset):
    feat, _, _, _, ids = batch = dataset.batches("train")[0]
    assert (feat is batch.feat, type(ids)) == (True, np.ndarray)
    assert (batch.audio, batch.audio_len, batch.columns) == (None, None, {})


def test_copies_are_whole(batch):
    copies = copy.copy(batch), copy.deepcopy(batch), pickle.loads(pickle.dumps(batch))
    rebuilt = batch._replace(id=batch.id[:]), type(batch)(*batch), type(batch)(**batch._asdict())
    for other in (*copies, *rebuilt):
        assert contents(other) == contents(batch)


def test_what_is_computed_from_audio_and_columns_is_plain(dataset):
    batch = dataset.batches("train", audio=True, columns="seconds", batch_sizes=3)[0]
    assert (type(batch.audio * 2), type(batch.audio.max(axis=1))) == (np.ndarray, np.ndarray)
    assert type(batch.audio.max()) is np.float32
    assert batch.columns["seconds"].sum() == 1.5


@pytest.mark.slow
def test_jax_slices_every_field(batch):
    jax = pytest.importorskip("jax")
    assert contents(jax.tree.map(lambda array: array[1:], batch)) == contents(batch, slice(1, None))


@pytest.mark.slow
def test_a_dataloader_converts_the_four_numeric_fields_and_keeps_the_rest(batch, monkeypatch):
    torch = pytest.importorskip("torch")
    from torch.utils.data._utils.pin_memory import pin_memory

    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.clone())  # the real one needs a GPU
    pinned = pin_memory(next(iter(torch.utils.data.DataLoader([batch], batch_size=None))))
    assert contents(pinned) == contents(batch)
    assert all(isinstance(field, torch.Tensor) for field in pinned[:4])
    rest = pinned.id, pinned.audio, pinned.audio_len, *pinned.columns.values()
    assert all(isinstance(field, np.ndarray | None) for field in rest)
