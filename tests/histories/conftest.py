import pytest

from tests.corpus import Corpus


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def corpus(tmp_path):
    """Six clips in train, each of its own speaker."""
    return Corpus(tmp_path / "corpus", 6, seconds=0.2, split="train", speaker=lambda number: f"s{number}")


@pytest.fixture
def other(tmp_path):
    return Corpus(tmp_path / "other", 2, seconds=0.2, split="train")
