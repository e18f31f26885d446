import os

import numpy as np
import pytest

from etl_lib import DataError, UsageError, open_dataset, open_records, word_instances
from etl_lib.storage import open_store
from etl_lib.toolkit import words
from tests.corpus import Corpus

LINES = ["The cat sat", "", "the cat"]


def rows(batches):
    for sequence, lengths, label in batches:
        assert sequence.shape[1] == max(*lengths, 1)
        for row, length, target in zip(sequence, lengths, label, strict=True):
            assert not row[length:].any()
            yield row[:length].tolist(), int(target)


def spelled(instances, batches):
    return [(" ".join(instances.vocabulary[word] for word in row), instances.vocabulary[y]) for row, y in rows(batches)]


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ("masked", ["<mask> cat sat", "the <mask> sat", "the cat <mask>", "<mask> cat", "the <mask>"]),
        ("before", ["", "the", "the cat", "", "the"]),
    ],
)
def test_one_instance_for_each_word(place, context, expected):
    store = open_store(place)
    store.write("text.txt", "\n".join(LINES).encode())
    instances = word_instances(store.uri("text.txt"), store.uri("out"), context=context, lowercase=True)
    expected = list(zip(expected, ["the", "cat", "sat", "the", "cat"], strict=True))

    assert (len(instances), instances.vocabulary) == (5, ("<pad>", "<unk>", "<mask>", "cat", "the", "sat"))
    assert sorted(spelled(instances, instances.batches(2))) == sorted(expected)
    assert spelled(instances, instances.text_batches(store.uri("text.txt"), 2)) == expected
    assert [len(batch.label) for batch in instances.text_batches(LINES, 2)] == [2, 2, 1]
    assert list(open_records(store.uri("out/*.tfrecord")).schema) == ["sequence", "label"]


def test_the_vocabulary(tmp_path):
    text = ["b b b a a c UNK <mask> <pad> B"]
    capped = word_instances(text, tmp_path, vocabulary_size=5, unknown="UNK")
    assert capped.vocabulary == ("<pad>", "UNK", "<mask>", "b", "a")
    assert [label for _, label in rows(capped.text_batches(text))] == [3, 3, 3, 4, 4, 1, 1, 1, 1, 1]
    lowered = word_instances(text, tmp_path, unknown="UNK", lowercase=True)
    assert lowered.vocabulary[3:] == ("b", "a", "c")
    assert (
        word_instances(["c z"], tmp_path, vocabulary=lowered.vocabulary, unknown="UNK").vocabulary == lowered.vocabulary
    )
    (tmp_path / "words.txt").write_text("z\n\ny\nz\n")
    assert word_instances(text, tmp_path, vocabulary=tmp_path / "words.txt").vocabulary[3:] == ("z", "y")


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("\ufeffcafé  au\tlait\r\n\r\nnull\r\n".encode(), "utf-8"),
        ("cafe\u0301 au\u00a0lait\rnull".encode(), "utf-8"),
        ("café au lait\nnull".encode("cp1252"), "cp1252"),
        ("café au lait\nnull".encode("utf-16"), "utf-16"),
    ],
)
def test_text_as_users_save_it(tmp_path, content, encoding):
    (tmp_path / "text").write_bytes(content)
    instances = word_instances(tmp_path / "text", tmp_path, context="before", encoding=encoding)
    expected = [("", "café"), ("café", "au"), ("café au", "lait"), ("", "null")]
    assert spelled(instances, instances.text_batches(tmp_path / "text")) == expected


def test_records_are_reused_until_something_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(words, "_FILE_WORDS", 8)
    text, folder = tmp_path / "text", tmp_path / "out"
    text.write_text("\n".join(LINES))
    first = word_instances(text, folder)
    stamps = [os.stat(file).st_mtime_ns for file in first.files]
    (folder / "notes.tfrecord").touch()
    text.touch()
    again = word_instances(text, folder)
    assert (first.reused, again.reused, len(first.files)) == (False, True, 2)
    assert [os.stat(file).st_mtime_ns for file in again.files] == stamps
    assert list(rows(again.batches())) == list(rows(first.batches()))

    assert not word_instances(text, folder, force=True).reused
    os.truncate(first.files[1], 5)
    assert not word_instances(text, folder).reused
    options = {}
    for change in [
        {"context": "before"},
        {"lowercase": True},
        {"unknown": "?"},
        {"vocabulary_size": 5},
        {"vocabulary": ["cat"]},
        {"vocabulary": ["sat"]},
    ]:
        options |= change
        assert [word_instances(text, folder, **options).reused for _ in range(2)] == [False, True]
    text.write_text("\n".join(LINES).replace("cat", "cow"))
    last = word_instances(text, folder, **options)
    assert not last.reused
    assert set(map(str, folder.glob("*.tfrecord"))) == {*last.files, str(folder / "notes.tfrecord")}


def test_training_batches_are_shuffled_and_bucketed(tmp_path):
    random = np.random.default_rng(0)
    text = [" ".join(map(str, random.integers(0, 500, length))) for length in random.integers(2, 40, 100)]
    instances = word_instances(text, tmp_path)
    batches = list(instances.batches(16, epochs=2))
    found = list(rows(batches))
    first, second = found[: len(instances)], found[len(instances) :]
    assert sorted(first) == sorted(second) == sorted(rows(instances.text_batches(text)))
    assert second != first != list(rows(instances.batches(16, seed=1)))
    assert sum(batch.lengths.sum() for batch in batches) > 0.95 * sum(batch.sequence.size for batch in batches)

    pytest.importorskip("tensorflow")
    assert list(rows(instances.tf_dataset(16, epochs=2).as_numpy_iterator())) == found


def test_a_datasets_transcripts(tmp_path):
    corpus = Corpus(tmp_path / "corpus", 3, text="Red, green!", split="train")
    corpus.add("held", text="blue", split="dev")
    corpus.build(tmp_path / "dataset")
    dataset = open_dataset(tmp_path / "dataset")
    train = word_instances(dataset, tmp_path / "train")
    assert (len(train), train.vocabulary[3:]) == (6, ("green", "red"))
    dev = word_instances(dataset, tmp_path / "dev", split="dev", vocabulary=train.vocabulary)
    assert spelled(dev, dev.batches()) == [("<mask>", "<unk>")]


@pytest.mark.parametrize(
    ("content", "options", "error", "message"),
    [
        (b"a\ncaf\xe9", {}, DataError, "text line 2: not utf-8 text.*encoding="),
        ("a b".encode("utf-16-le"), {}, DataError, "text line 1: not utf-8 text"),
        (b"a\n" + b"b " * 2001, {}, DataError, "text line 2: 2,001 words, past the limit of 2,000"),
        (b" \n", {}, DataError, "has no words"),
        (b"a", {"vocabulary": ["a 12"]}, DataError, "line 1: 'a 12' is not one word"),
        (b"a", {"vocabulary": "absent.txt"}, UsageError, "no file at"),
        (b"a", {"vocabulary_size": 3}, UsageError, "at least 4"),
        (b"a", {"context": "after"}, UsageError, "'masked' or 'before'"),
        (b"a", {"unknown": "<pad>"}, UsageError, "unknown is"),
        (b"a", {"encoding": "ansi-9"}, UsageError, "encoding is"),
    ],
)
def test_bad_input_is_explained(tmp_path, content, options, error, message):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(error, match=message):
        word_instances(tmp_path / "text", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
