import re
from pathlib import Path

import pytest

from etl_lib import UsageError
from etl_lib.settings import KEYS, read_overrides, resolve

ROOT = Path(__file__).parents[2]


@pytest.fixture
def read(tmp_path):
    def from_file(content, *assignments, stored=None):
        (tmp_path / "corpus.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return resolve(read_overrides(tmp_path / "corpus.yaml", assignments), stored)

    return from_file


def test_set_beats_the_file_which_beats_the_version_which_beats_the_default(read):
    stored = read("features: {dim: 5, sample_rate: 8000, deltas: false}").stored
    features = read("features: {dim: 6, sample_rate: 22050}", "features.dim=7", stored=stored).features
    assert (features.dim, features.sample_rate, features.deltas, features.kind) == (7, 22050, False, "mfcc")


@pytest.mark.parametrize(
    "content",
    [
        "features.dim: 20",
        "\ufefffeatures:\r\n  dim: '20'\r\n",
        "features:\n  dim: 20\ntext:\n  # nothing\n",
        "features:\n  dim: 20".encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it(read, content):
    assert read(content).features.dim == 20


def test_text_stays_text(read):
    settings = read("text: {language: no}\nexclude: {ids: [007, null, 1e3]}", "exclude.speakers=01, 2")
    assert (settings.text.language, settings.exclude.ids, settings.exclude.speakers) == (
        "no",
        ("007", "null", "1e3"),
        ("01", "2"),
    )


@pytest.mark.parametrize("shares", ["80/10/10", "0.8,0.1,0.1", "[8, 1, 1]", "{test: 10, train: 80, dev: 10}"])
def test_shares_in_any_usual_form(read, shares):
    assert list(read("", f"split.shares={shares}").split.shares.items()) == [
        ("train", 0.8),
        ("dev", 0.1),
        ("test", 0.1),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("features:\n  dimm: 3", "corpus.yaml: there is no setting features.dimm. Did you mean features.dim?"),
        ("feature:\n  kind: fbank", "there is no setting feature.kind. Did you mean features.kind?"),
        ("max_rejected: 0.5", "Did you mean checks.max_rejected?"),
        (
            "features:\n  kind: fbanks",
            "corpus.yaml: features.kind cannot be 'fbanks': Input should be 'mfcc', 'fbank'",
        ),
        ("checks.max_rejected: 10", "checks.max_rejected cannot be '10'"),
        ("checks.max_seconds: nan", "checks.max_seconds cannot be 'nan'"),
        ("features: {dim: 39, filters: 26}", "corpus.yaml: features: dim is 39, but 26 filters"),
        ("features: mfcc", "features is a section"),
        ("features: {dim: 3}\nfeatures: {kind: mfcc}", "line 2: not valid YAML: features is given twice"),
        ("features:\n\tdim: 3", "corpus.yaml line 2: not valid YAML"),
        ("features.dim=3", "with a space after each colon"),
        ("dag: {source: a}", "corpus.yaml: dag.dataset: Field required"),
        (b"text: {alphabet: caf\xe9}", "not UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(read, content, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        read(content)


def test_every_setting_is_documented():
    docs = (ROOT / "docs/reference/settings.md").read_text()
    assert [key for key in KEYS if f"| `{key}` |" not in docs] == []
