import pytest

from tests.corpus import Corpus


@pytest.fixture
def corpus(tmp_path):
    """Twenty clips of one size: 16 in train, 2 in dev and 2 in test."""
    return Corpus(tmp_path / "corpus", 20, split=lambda number: {8: "dev", 9: "test"}.get(number % 10, "train"))


@pytest.fixture
def dataset(tmp_path):
    return str(tmp_path / "dataset")
