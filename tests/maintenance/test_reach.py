"""What `forget` takes for the same utterance, and what it leaves to others."""

import base64
import io
import json
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import etl_lib
from etl_lib.catalog import history
from etl_lib.catalog.forgotten import Forgotten, write_forgotten
from etl_lib.catalog.stretches import Stretch, without
from etl_lib.storage import open_store
from etl_lib.text.tokenizers import load_tokenizer
from etl_lib.training.model import models
from tests.corpus import Corpus, index_rows, records, wav
from tests.histories.commands import ask, run, shown, succeed
from tests.maintenance.test_forget import assert_whole, holders

SETTINGS = {"checks.max_removed": 1, "checks.max_rejected": 1}


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def corpus(tmp_path):
    corpus = Corpus(tmp_path / "corpus", 3, speaker="Bo", split="train")
    corpus.add("secret", speaker="Zelda", text="zebra", split="train")
    return corpus


def accepted(dataset, column="id", version=None):
    return sorted(row[column] for row in index_rows(dataset, version) if not row["reason"])


def as_flac(content):
    soundfile.write(file := io.BytesIO(), *soundfile.read(io.BytesIO(content), dtype="int16"), format="FLAC")
    return file.getvalue()


def write_parquet(folder, words, speakers):
    """Each word's clip at the next position. All have the same size, and none has a name."""
    folder.mkdir(exist_ok=True)
    columns = {"audio": [{"bytes": wav(word), "path": None} for word in words], "text": words}
    named = {"speaker": ["Zelda" if word.startswith("z") else "Bo" for word in words]} if speakers else {}
    pq.write_table(pa.table(columns | named), folder / "train.parquet")


@pytest.mark.parametrize("speakers", [True, False])
def test_a_position_goes_to_the_next_clip_and_hers_stays_out_wherever_it_stands(tmp_path, dataset, speakers):
    source = tmp_path / "source"
    for words in (["red", "green", "zebra", "blue"], ["red", "zebra", "green", "blue"]):
        write_parquet(source, words, speakers)
        etl_lib.build(source, dataset, settings=SETTINGS)
    (position,) = (row["id"] for row in index_rows(dataset) if row["text"] == "zebra")
    command = "forget", dataset, *(["--speaker", "Zelda"] if speakers else ["--id", position]), "--yes"
    assert {row["raw_text"] for row in ask(*command)["erased"]} == {"zebra"}
    assert ask(*command)["already_done"]
    assert [accepted(dataset, "text", number) for number in (1, 2, 3)] == 3 * [["blue", "green", "red"]]
    assert not etl_lib.build(source, dataset)["published"]

    write_parquet(source, ["red", "one", "green", "blue", "zebra"], speakers=False)
    assert etl_lib.build(source, dataset)["rejects"] == {"forgotten": 1}
    assert accepted(dataset, "text") == ["blue", "green", "one", "red"]
    assert holders(dataset, [b"zebra", b"Zelda"]) == set()
    assert not etl_lib.build(source, dataset)["published"]
    assert_whole(dataset)


def test_a_clip_stays_out_under_any_name_and_its_id_goes_to_another(corpus, dataset, tmp_path):
    corpus.build(dataset, SETTINGS | {"shards.audio": True, "checks.max_removed": 0.3})
    sound, (row,) = corpus.store.read("secret.wav"), [row for row in index_rows(dataset) if row["id"] == "secret"]
    traces = [b"zebra", b"alias", open_store(dataset).read(row["pack"], row["pack_offset"], row["pack_offset"] + 64)]
    succeed("forget", dataset, "--id", "secret", "--yes")

    corpus.replace_audio("secret", wav("denoised"))
    assert not corpus.build(dataset)["published"]
    corpus.add("alias-1", audio=sound, text="zebra", speaker="someone", split="train")
    corpus.add("alias-2", audio=as_flac(sound), text="zebra!", split="test")
    corpus.edit("secret", speaker="Bo", text="green")
    corpus.remove("u000", "u001")
    with pytest.raises(etl_lib.DataError, match="max_removed"):
        corpus.build(dataset)
    assert corpus.build(dataset, confirm_removal=True)["rejects"] == {"forgotten": 2}
    assert accepted(dataset) == ["secret", "u002"]
    assert not corpus.build(dataset)["published"]

    (other := Corpus(tmp_path / "other", 1, split="train")).add("alias-3", audio=sound, text="zebra", split="train")
    assert other.build(dataset, partition="other")["rejects"] == {"forgotten": 3}
    assert corpus.build(dataset, {"features.dim": 10})["extracted"] == 3
    assert holders(dataset, traces) == set()
    assert_whole(dataset)


def test_a_copy_goes_too_unless_it_lies_outside_the_partitions_named(corpus, dataset):
    corpus.add("copy", audio=corpus.store.read("secret.wav"), split="train")
    for name in ("a", "b"):
        corpus.build(dataset, SETTINGS, partition=name)
    plan = ask("forget", dataset, "--id", "secret", "--partition", "a", "--yes")
    assert [(row["partition"], row["id"]) for row in plan["erased"]] == [("a", "copy"), ("a", "secret")]
    assert plan["same_audio"] == ["copy (partition b)", "secret (partition b)"]
    assert corpus.build(dataset, {"features.dim": 10}, partition="a")["rejects"] == {"forgotten": 2}
    assert ask("forget", dataset, "--id", "secret", "--yes")["utterances"] == 2


def cut(folder, name, cuts, content=None):
    """A source of one recording, with a row for each start, end and speaker. The rows have no ids of their own."""
    folder.mkdir(exist_ok=True)
    if content:
        for old in folder.glob("*"):
            old.unlink()
        (folder / name).write_bytes(content)
    lines = [f"{name},{start},{end},{speaker},red,train" for start, end, speaker in cuts]
    (folder / "metadata.csv").write_text("\n".join(["audio,start,end,speaker,text,split", *lines]))


@pytest.mark.parametrize("delivery", ["the same file", "a copy", "another format", "another recording"])
def test_a_new_cut_of_her_stretch_stays_out(tmp_path, dataset, delivery):
    source, call = tmp_path / "source", wav("call", 9)
    cut(source, "call.wav", [(0, 4, ""), (6.5, 9, "")], call)
    etl_lib.build(source, dataset, settings=SETTINGS)
    cut(source, "call.wav", [(0, 3, "Bo"), (2.5, 6, "Zelda"), (6, 9, "Bo")])
    etl_lib.build(source, dataset)
    plan = ask("forget", dataset, "--speaker", "Zelda", "--yes")
    assert plan["same_audio"] == ["call@0-3 (partition main)"]
    assert (accepted(dataset, "start", 1), accepted(dataset, "start")) == ([6.5], [0, 6])

    name, content = {
        "the same file": ("call.wav", None),
        "a copy": ("renamed.wav", call),
        "another format": ("call.flac", as_flac(call)),
        "another recording": ("call.wav", wav("another", 9)),
    }[delivery]
    cut(source, name, [(0, 3.1, ""), (3.1, 4.5, ""), (4.5, 7, "x"), (5.8, 9, "")], content)
    etl_lib.build(source, dataset)
    assert accepted(dataset, "start") == ([0, 3.1, 4.5, 5.8] if delivery == "another recording" else [0, 5.8])
    assert not etl_lib.build(source, dataset)["published"]


def test_a_recording_that_was_too_long_to_decode_stays_out_once_it_is_cut(corpus, dataset):
    corpus.add("long", seconds=3, split="train")
    assert corpus.build(dataset, SETTINGS | {"checks.max_seconds": 2})["rejects"] == {"too_long": 1}
    succeed("forget", dataset, "--id", "long", "--yes")
    corpus.rows["half"] = corpus.rows.pop("long") | {"id": "half", "start": 1, "end": 2}
    corpus.save()
    assert corpus.build(dataset)["rejects"] == {"forgotten": 1}


def test_stretches():
    hers = Stretch(2, 8, 0)
    assert without([hers], [Stretch(4, 5), Stretch(7, 9, 0), Stretch(0, 9, 1)]) == {(2, 4, 0), (5, 7, 0)}
    cuts = Stretch(0, 2.3), Stretch(0, 2.4), Stretch(3, 3.2), Stretch(2, 8, 1), Stretch()
    assert [cut.reaches(hers) for cut in cuts] == [False, True, True, False, True]


def test_an_id_in_several_partitions_needs_a_choice(tmp_path, dataset):
    for name in ("a", "b", "c"):
        Corpus(tmp_path / name, 3, speaker=f"of {name}", split="train").build(dataset, partition=name)
    hypotheses = dataset / "models/0123456789abcdef-1/hypotheses/test.csv"
    hypotheses.parent.mkdir(parents=True)
    hypotheses.write_text("id,partition\nu000,a\nu000,b\n")
    (names := tmp_path / "names.csv").write_text("id,speaker\nu001,of b\nu002,Zelda\n")
    for arguments, message in {
        ("--id", "u000"): "is in the partitions a, b, c",
        ("--id", "u000", "--anyway"): "is in the partitions a, b, c",
        ("--id", "u000", "--partition", "d"): "no partition that matches 'd'",
        ("--speaker", "of a", "--partition", "b"): "No utterance matches",
        ("--from", names): "is given to 'Zelda', but belongs to of a in a, of b in b",
        ("--partition", "a"): "only says where to look",
        ("--where", "true", "--id", "u000"): "goes with no other names",
        ("--where", "seconds > 9"): "No utterance of a kept version meets",
        ("--recording", "u009"): "No utterance's audio matches",
    }.items():
        result = run("forget", dataset, *arguments, "--yes")
        assert (result.status, message in result.said) == (2, True), result.said

    def erased(*arguments):
        return [f"{row['partition']}/{row['id']}" for row in ask("forget", dataset, *arguments, "--yes")["erased"]]

    assert erased("--id", "u000", "--partition", "a") == ["a/u000"]
    assert hypotheses.read_text() == "id,partition\nu000,b\n"
    assert erased("--from", names, "--anyway") == ["b/u001"]
    assert erased("--id", "u002", "--partition", "[bc]") == ["b/u002", "c/u002"]
    assert erased("--recording", "c/u00?") == ["c/u000", "c/u001"]
    assert accepted(dataset, "partition") == ["a", "a", "b"]


def test_a_filter_goes_by_each_utterances_newest_row(corpus, dataset):
    for name in corpus.rows:
        corpus.edit(name, Consent="yes" if name == "u000" else "no")
    corpus.build(dataset, SETTINGS | {"exclude.where": "consent = 'no'"})
    corpus.edit("u001", Consent="yes")
    corpus.remove("u002")
    corpus.add("absent", Consent="yes", split="train")
    corpus.store.delete("absent.wav")
    corpus.build(dataset)
    plan = ask("forget", dataset, "--where", "consent = 'no' or seconds < 0.1", "--yes")
    assert [row["id"] for row in plan["erased"]] == ["secret", "u002"]


def test_every_unicode_form_of_a_name(corpus, dataset):
    forms = "Zoé", unicodedata.normalize("NFD", "Zoé"), "Ｚｏé"
    for number, form in enumerate(forms):
        corpus.add(f"clip-{number}", speaker=form, split="train")
    corpus.build(dataset, SETTINGS | {"exclude.speakers": [forms[0]]})
    assert ask("forget", dataset, "--speaker", forms[1], "--yes")["utterances"] == 3
    corpus.add("later", speaker=forms[0], split="train")
    assert corpus.build(dataset)["rejects"] == {"forgotten": 4}
    assert holders(dataset, [form.encode() for form in forms]) == set()


def test_a_list_of_hashes_of_bare_names_as_the_second_release_wrote_it(corpus, dataset):
    salted, name = Forgotten(), unicodedata.normalize("NFD", "Zoé")
    lists = {"ids": {"main": {salted.hash("u000")}, "": {salted.hash("u001")}}, "speakers": {"": {salted.hash(name)}}}
    write_forgotten(open_store(dataset), 2, Forgotten(salt=salted.salt, requests=1, **lists))
    corpus.edit("secret", speaker="Zoé")
    corpus.build(dataset, SETTINGS)
    assert accepted(dataset) == ["u002"]


def test_her_words_leave_a_learnt_vocabulary_and_no_other_token_changes(corpus, dataset, tmp_path):
    corpus.edit("secret", text="quixotic quixotic")
    corpus.build(dataset, SETTINGS | {"text.tokenizer": "bpe", "text.bpe_size": 90})
    corpus.build(dataset, {"text.tokenizer": "characters"})
    before, others = (
        shown(dataset, 1)["vocabulary"],
        [record for record in records(dataset, 1) if record[1] != "secret"],
    )
    assert "▁quixotic" in before
    first, model = (
        history.read_version(store := open_store(dataset), 1),
        open_store(dataset / "models/0123456789abcdef-1"),
    )
    zipfile.ZipFile(Path(__file__).parents[1] / "formats/2.zip").extractall(tmp_path / "frozen")
    card = models.read_card(open_store(next(tmp_path.glob(f"frozen/**/{models.CARD}")).parent))
    design = card.design.model_copy(update={"tokenizer": first.tokenizer_state, "text": first.settings.text})
    model.write(models.CARD, card.model_copy(update={"design": design}).model_dump_json().encode())
    succeed("forget", dataset, "--speaker", "Zelda", "--yes")

    assert list(models.read_card(model).design.tokenizer.vocabulary) == shown(dataset, 1)["vocabulary"]
    assert records(dataset, 1) == others
    assert len(shown(dataset, 1)["vocabulary"]) == len(before)
    for version in history.readable(store, history.version_numbers(store)):
        (state,) = (state for state in version.tokenizers.values() if state.model)
        assert "qui" not in json.dumps(state.vocabulary)
        assert b"qui" not in base64.b64decode(state.model)
    tokenizer = load_tokenizer(state)
    assert tokenizer.decode(tokenizer.encode("quixotic")) == "quixotic"
    assert tokenizer.decode(np.array([before.index("▁quixotic")])) == ""
    corpus.build(dataset, {"text.tokenizer": "bpe"})
    assert records(dataset) == others
