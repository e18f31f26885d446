"""No corpus takes another's place, and none wears away, unless that is confirmed."""

import os
import shutil

import pytest

from etl_lib import DataError
from tests.corpus import Corpus, records, wav
from tests.histories.commands import table

pytestmark = pytest.mark.slow


def corpus_at(folder, clips=10, **columns):
    """Its files have the same names, sizes and times wherever it lies, and audio of its own."""
    corpus = Corpus(folder, clips, split="train", seconds=0.2, **columns)
    for file in folder.glob("*.wav"):
        os.utime(file, (1_700_000_000, 1_700_000_000))
    return corpus


@pytest.mark.parametrize("text", ["go", "no"], ids=["the same prompts", "other words"])
def test_a_second_corpus_with_the_same_names_is_a_removal(dataset, tmp_path, text):
    corpus_at(tmp_path / "first", text="go").build(dataset)
    second = corpus_at(tmp_path / "second", text=text)
    with pytest.raises(DataError, match=r"has lost or replaced 10 of the 10 .*--confirm-removal"):
        second.build(dataset)
    assert {row["detail"] for row in table("show", dataset, "--stopped", "--findings")} == {"has other audio"}
    second.build(dataset, confirm_removal=True)
    second.build(tmp_path / "fresh")
    assert records(dataset) == records(tmp_path / "fresh")


def test_in_one_folder_new_audio_is_a_correction_unless_the_words_change_too(dataset, tmp_path):
    (corpus := corpus_at(tmp_path / "raw", text="go")).build(dataset)
    for name in corpus.rows:
        corpus.replace_audio(name, wav(name, 0.3))
    assert corpus.build(dataset)["extracted"] == 10
    with pytest.raises(DataError, match="has lost or replaced 10"):
        Corpus(tmp_path / "raw", 10, split="train", text="no").build(dataset)


@pytest.mark.parametrize(("copy", "decoded"), [(shutil.copy2, 1), (shutil.copyfile, 40)])
def test_a_copy_is_no_removal_and_only_a_row_that_differs_is_doubted(dataset, tmp_path, copy, decoded):
    (first := corpus_at(tmp_path / "first", 40)).build(dataset)
    second = Corpus(shutil.copytree(first.uri, tmp_path / "second", copy_function=copy))
    second.rows = first.rows
    second.replace_audio("u007", wav("another", 0.2))
    os.utime(second.store.uri("u007.wav"), (1_700_000_000, 1_700_000_000))
    second.edit("u007", text="no")
    assert second.build(dataset)["extracted"] == decoded
    second.build(tmp_path / "fresh")
    assert records(dataset) == records(tmp_path / "fresh")


def test_small_losses_add_up_until_they_are_made_good_or_confirmed(dataset, tmp_path):
    (corpus := corpus_at(tmp_path / "raw", 20)).build(dataset)

    def lose(count, **options):
        corpus.remove(*list(corpus.rows)[:count])
        return corpus.build(dataset, **options)["accepted"]

    assert lose(3) == 17
    corpus.add("a", "b", split="train")
    assert lose(0) == 19
    assert lose(3) == 16
    with pytest.raises(DataError, match=r"over several builds, 6 of the 20 utterances .*30%"):
        lose(2)
    assert lose(0, confirm_removal=True) == 14
    assert lose(2) == 12


def test_replacements_add_up_too(dataset, tmp_path):
    (corpus := corpus_at(tmp_path / "raw", 20, text="go")).build(dataset)

    def replace(names):
        for name in names:
            corpus.replace_audio(name, wav(name, 0.3))
            corpus.edit(name, text="no")
        corpus.build(dataset)

    replace(list(corpus.rows)[:3])
    with pytest.raises(DataError, match="lost or replaced, over several builds, 6 of the 20"):
        replace(list(corpus.rows)[3:6])
