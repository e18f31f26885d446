"""The user's functions, and rules over their columns."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

import etl_lib
from etl_lib import DataError, UsageError
from tests.corpus import Corpus, reasons, records, wav
from tests.histories.commands import ask, run, shown, succeed, table

pytestmark = pytest.mark.slow


def column(dataset, name, version=None):
    rows = etl_lib.open_dataset(dataset, version=version).table()
    return dict(zip(rows["id"].to_pylist(), rows[name].to_pylist(), strict=True))


def test_each_row_is_computed_once_and_again_only_if_its_inputs_change(corpus, dataset, function, calls, tmp_path):
    corpus.build(dataset)
    every = list(corpus.rows)
    settings = function("long", inputs="letters") | function("letters", inputs=["text"]) | function("level")
    result = corpus.build(dataset, settings)
    assert (result["extracted"], result["shards_written"]) == (0, 0)
    assert calls() == {"level": every, "letters": every, "long": every}
    samples = soundfile.read(corpus.store.uri("u000.wav"))[0]
    assert column(dataset, "db")["u000"] == pytest.approx(10 * np.log10(np.mean(samples**2)), abs=1e-3)
    assert (column(dataset, "letters")["u000"], column(dataset, "is_long")["u000"]) == (2, False)
    assert not corpus.build(dataset, settings)["published"]

    corpus.edit("u001", text="no")
    corpus.edit("u002", text="go on")
    corpus.replace_audio("u003", wav("other", 0.3))
    corpus.add("new", split="train", text="go")
    corpus.build(dataset, settings)
    assert calls() == {"level": ["new", "u003"], "letters": ["new", "u001", "u002"], "long": ["new", "u002"]}
    assert [row["id"] for row in etl_lib.open_dataset(dataset).utterances("train", where="is_long")] == ["u002"]

    corpus.build(dataset, settings | function("level", options={"floor": 0}))
    assert (list(calls()), set(column(dataset, "db").values())) == (["level"], {0})
    assert (column(dataset, "db", version=2)["u000"] < 0, table("show", dataset, "--manifest")[0]["shout"]) == (
        True,
        "GO",
    )
    corpus.build(dataset, {"functions.level.call": ""})
    assert "db" not in etl_lib.open_dataset(dataset).table().column_names
    for layout in ("parquet", "nemo", "lhotse"):
        succeed("export", dataset, tmp_path / layout, "--as", layout)
    assert json.loads(next((tmp_path / "nemo").glob("train*")).read_text().splitlines()[0])["letters"] == 2


def test_a_settings_file_gives_typed_options_and_a_dry_run_counts(corpus, dataset, function, calls, tmp_path, caplog):
    (config := tmp_path / "corpus.yaml").write_text(
        "functions:\n  level: {call: 'mine.py:level', options: {floor: -3}, where: \"id < 'u004'\", batch_size: 3}\n"
        "  letters: {call: 'mine.py:letters', inputs: [text]}\nshards: {audio: true}\n"
    )
    command = "build", corpus.uri, dataset, "--config", config
    assert ask(*command, "--dry-run")["dry_run"]["to_compute"] == {"level": 4, "letters": 6}
    caplog.set_level("INFO", "etl_lib")
    assert "Computing level: 4 of 4" in run(*command).said
    assert list(column(dataset, "db").values()) == [-3] * 4 + [None] * 2
    calls()

    corpus.edit("u000", text="no")
    wider = *command, "--set", "functions.level.where="
    assert "To compute with level: 2 utterances" in succeed(*wider, "--dry-run")
    corpus.build(dataset, config=config)
    other = Corpus(tmp_path / "other", 1, split="train")
    Path(corpus.uri).rename(tmp_path / "away")  # its audio now comes from the records
    other.build(dataset, {"functions.level.where": ""}, config=config, partition="other")
    assert calls() == {"letters": ["u000", "u000"], "level": ["u000", "u004", "u005"]}
    assert not [file for file in dataset.rglob("*.json") if b"mine.py" in file.read_bytes()]


def test_an_exception_publishes_nothing_and_keeps_the_finished_batches(corpus, dataset, function, calls, tmp_path):
    (tmp_path / "broken").touch()
    settings = function("fussy", batch_size=1)
    with pytest.raises(
        DataError, match=r"(?s)fussy failed on u003:\nTraceback.*mine.py.*KeyError: 'no such luck'"
    ) as error:
        corpus.build(dataset, settings)
    assert ("etl_lib" in str(error.value), run("show", dataset).status) == (False, 2)
    finished = calls()["fussy"]
    (tmp_path / "broken").unlink()
    corpus.build(dataset, settings)
    assert sorted(finished + calls()["fussy"]) == list(corpus.rows)


@pytest.mark.parametrize(
    ("result", "said"),
    [
        ("{'x': [1]}", "its x has 1 value for 3 rows"),
        ("[1, 2, 3]", "not a dictionary"),
        ("{'x': [[1], [2], [3]]}", "its x holds a list"),
        ("{'x': [1, 'a', None]}", "several kinds: integer and text"),
        ("{'x': [1 if 'u000' in batch['id'] else 'a'] * 3}", "several kinds"),
        ("{batch['id'][0]: [1] * 3}", "for some rows"),
        ("{'Speaker': ['a'] * 3}", "has one of that name"),
    ],
)
def test_a_wrong_result_is_named(corpus, dataset, function, result, said):
    with pytest.raises(etl_lib.SpeechEtlError, match=f"function echo.*{said}"):
        corpus.build(dataset, function("echo", inputs="text", options={"result": result}, batch_size=3))


def test_what_can_be_seen_is_refused_before_any_work(corpus, dataset, function, calls):
    for settings, said in (
        (function("long", inputs="leters"), "long reads leters, but there is no such column"),
        (function("long", inputs="letters") | function("letters", inputs="is_long"), "in a cycle"),
        (function("level", where="findings <> ''"), "cannot read findings"),
        ({"functions.x.call": "absent.py:level"}, "cannot be read"),
        (function("level") | function("absent"), "no function or class named absent"),
        ({"functions.x.inputs": "text"}, "functions.x.call: it is missing"),
        ({"functions.x.cal": "a:b"}, "Did you mean functions.NAME.call"),
        ({"rules.clipping.where": "true"}, "speech-etl's own checks"),
        ({"rules.x.where": "dbb < 3"}, "rules.x.where: .*no column 'dbb'"),
    ):
        with pytest.raises(UsageError, match=said):
            corpus.build(dataset, settings)
    assert (calls(), dataset.exists()) == ({}, False)


def test_a_build_without_the_settings_keeps_what_holds_and_says_so(corpus, dataset, function, calls):
    corpus.build(dataset, (settings := function("letters", inputs="text")) | {"checks.listen": False})
    calls()
    corpus.edit("u001", text="yes")
    result = corpus.build(dataset)
    assert (column(dataset, "letters")["u000"], column(dataset, "letters")["u001"], result["green"]) == (2, None, False)
    assert "null for 1 utterance" in next(check["why"] for check in result["skipped"] if check["check"] == "letters")
    with pytest.raises(DataError, match=r"(?s)cannot be answered for 1 utterance.*u001.*its letters is null"):
        corpus.build(dataset, {"rules.short.where": "letters < 3"})
    assert (calls(), corpus.build(dataset)["published"]) == ({}, False)
    assert corpus.build(dataset, settings)["published"]
    assert (calls(), column(dataset, "letters")["u001"]) == ({"letters": ["u001"]}, 3)


def test_rules_reject_and_warn_as_our_checks_do(corpus, dataset, function):
    corpus.edit("u001", text="да да")
    corpus.edit("u002", text="yes")
    rules = {"wordy": {"where": "letters > 4", "max_share": 0.2}, "odd": {"where": "letters = 3", "action": "warn"}}
    result = corpus.build(dataset, (settings := function("letters", inputs="text")) | {"rules": rules})
    assert (result["rejects"], "д" in result["vocabulary"]) == ({"wordy": 1}, False)
    assert "its letters is 5" in table("show", dataset, "--rejects")[0]["detail"]
    assert [row["id"] for row in table("show", dataset, "--findings") if row["check"] == "odd"] == ["u002"]
    assert all(word in Path(result["report"]).read_text() for word in ("wordy", "The rule odd"))

    corpus.edit("u003", text="go go")
    with pytest.raises(DataError, match=r"The rule wordy matches 2 of the 6 .*max_share is 0.2"):
        corpus.build(dataset, settings)
    assert [row["id"] for row in table("show", dataset, "--stopped", "--findings") if row["check"] == "wordy"] == [
        "u001",
        "u003",
    ]
    assert corpus.build(dataset, settings | {"rules.wordy.where": ""})["rejects"] == {}


def test_a_rule_reads_findings(corpus, dataset):
    corpus.add("narrow", audio=wav(1, rate=8000), split="train")
    result = corpus.build(dataset, {"rules.thin.where": "findings like '%upsampled%'"})
    assert (reasons(dataset), "upsampled" in str(result["findings"])) == ({"narrow": "thin"}, False)
    corpus.edit("u000", text="no")
    assert corpus.build(dataset)["rejects"] == {"thin": 1}


def test_results_are_redacted_rolled_back_and_forgotten(corpus, dataset, function, calls):
    corpus.edit("u001", text="quigley")
    corpus.build(dataset, settings := function("letters", inputs="raw_text, text"))
    corpus.build(dataset, {"text.redact": {"^GO$": "no"}})
    succeed("rollback", dataset, 1)
    succeed("forget", dataset, "--id", "u001", "--yes")
    corpus.build(dataset, settings)
    assert set(column(dataset, "shout").values()) == {"NO"}
    assert "QUIGLEY" not in str([column(dataset, "shout", version) for version in (1, 2, 3)])


def bare(folder, **speakers):
    folder.mkdir()
    for name in speakers:
        (folder / f"{name}.wav").write_bytes(wav(name))
    (folder / "list.csv").write_text(
        "path,speaker\n" + "".join(f"{name}.wav,{who}\n" for name, who in speakers.items())
    )
    return folder / "list.csv"


def test_bare_audio_is_unlabelled_until_a_teacher_or_a_person_labels_it(corpus, dataset, function, calls, tmp_path):
    def build(settings=None):
        return etl_lib.build(source, dataset, partition="bare", settings={"source.layout": "audio"} | (settings or {}))

    source = bare(tmp_path / "bare", b0="cy", b1="cy", b2="tess", b3="di")
    result = build()
    assert {name: split["records"] for name, split in result["splits"].items()} == {"unlabelled": 4}
    batch = next(etl_lib.open_dataset(dataset).batches("unlabelled", audio=True))
    assert (batch.token_len.sum(), batch.audio_len.max()) == (0, 8000)
    corpus.add("held", split="test", speaker="tess", text="go")
    corpus.build(dataset)
    assert (reasons(dataset), column(dataset, "text_from")["b0"]) == ({}, "")

    teacher = function("Teacher", where="split = 'unlabelled'", batch_size=2) | {"rules.unsure.where": "sure < 0.5"}
    result = build(teacher)
    assert calls() == {"made": ["once"], "teacher": ["b0", "b1", "b2", "b3"]}
    assert reasons(dataset) == {"b1": "unsure", "b2": "leaked"}
    assert [column(dataset, name)["b0"] for name in ("split", "text", "raw_text", "text_from")] == [
        "train",
        "go on",
        "Go on!",
        "teacher",
    ]
    assert ("train", "b0", tuple("go on")) in {record[:3] for record in records(dataset)}
    assert (result["text_from"]["teacher"]["records"], result["text_from"]["source"]["records"]) == (2, 7)
    assert re.search(r"Text from.*teacher", Path(result["report"]).read_text(), re.DOTALL)
    assert not build(teacher)["published"]

    (fixes := tmp_path / "fixes.csv").write_text("id,text\nb1,no\n")
    succeed("annotate", dataset, fixes)
    source.write_text(source.read_text().replace("speaker", "speaker,text").replace("b3.wav,di", "b3.wav,di,on"))
    build(teacher)
    assert [column(dataset, "text_from")[name] for name in ("b0", "b1", "b3")] == ["teacher", "annotation", "source"]
    assert (calls(), shown(dataset)["rejects"]) == ({}, {"leaked": 1})
    assert build({"functions.teacher.call": "", "rules.unsure.where": ""})["splits"]["unlabelled"]["records"] == 2


def test_a_functions_where_excuses_only_its_own_nulls(corpus, dataset, function, tmp_path):
    idle = function("Teacher", where="split = 'unlabelled'")
    corpus.edit("u001", consent="no")
    rules = {"rules.refused.where": "consent = 'no' or db < -60", "rules.unsure.where": "sure < 0.5"}
    result = corpus.build(dataset, settings := idle | function("level", where="partition = 'main'") | rules)
    assert [check["check"] for check in result["skipped"] if "reads sure" in check["why"]] == ["unsure"]
    with pytest.raises(DataError, match="its partition has no column consent"):
        Corpus(tmp_path / "other", 1, split="train").build(dataset, settings, partition="other")
    corpus.rows["u001"]["agreed"] = corpus.rows["u001"].pop("consent")
    corpus.save()
    with pytest.raises(DataError, match="reads consent, which the source no longer has"):
        corpus.build(dataset, settings)
    with pytest.raises(DataError, match=r"exclude.where cannot be answered"):
        corpus.build(tmp_path / "new", idle | {"exclude.where": "consent = 'no'"})


def test_functions_of_the_text_see_a_teachers_and_a_redaction_reaches_its_receipts(dataset, function, calls, tmp_path):
    def build(settings):
        return etl_lib.build(source, dataset, settings={"source.layout": "audio"} | settings)

    source, teacher = bare(tmp_path / "bare", b0="cy"), function("Teacher", inputs="audio, language")
    with pytest.raises(UsageError, match=r"level reads the text or the split.*List it after teacher"):
        build(function("level", where="split = 'train'") | teacher)
    build(function("letters", inputs="text") | teacher | {"text.redact": {"on": "away"}})
    assert (column(dataset, "text"), column(dataset, "letters")) == ({"b0": "go away"}, {"b0": 7})
    assert calls()["letters"] == ["b0"]


def test_a_copy_of_a_held_out_recording_is_not_labelled_into_train(corpus, dataset, function, tmp_path):
    corpus.add_segments("talk", [0, 1, 2], split="test")
    corpus.build(dataset)
    source = bare(tmp_path / "bare", b0="cy").parent
    (source / "talk.wav").write_bytes(corpus.store.read("talk.wav"))
    etl_lib.build(source, dataset, partition="bare", settings={"source.layout": "audio"} | function("Teacher"))
    assert reasons(dataset) == {"talk": "leaked"}

    (manifest := tmp_path / "manifest.csv").write_text(succeed("show", dataset, "--manifest"))
    assert "Nothing changed" in succeed("annotate", dataset, manifest)
    batches = etl_lib.open_dataset(dataset).batches("train", weights={"text_from = 'teacher'": 3, "main": 0})
    assert [name for batch in batches for name in batch.id if name] == ["b0"] * 3


def test_a_rollback_and_an_undo_can_call_the_functions_that_a_rule_needs(corpus, dataset, function, tmp_path):
    settings = function("letters", inputs="text") | {"rules.long.where": "letters > 9"}
    (config := tmp_path / "corpus.json").write_text(json.dumps(settings))
    corpus.build(dataset)
    succeed("exclude", dataset, "--id", "u001")
    corpus.build(dataset, config=config)
    (fixes := tmp_path / "fixes.csv").write_text("id,text\nu000,yes\n")
    for command in (
        ("exclude", dataset, "--id", "u001", "--undo"),
        ("annotate", dataset, fixes),
        ("rollback", dataset, 4),
    ):
        assert "give its settings with --config" in run(*command).said
        succeed(*command, "--config", config)
    assert [column(dataset, "letters")[name] for name in ("u000", "u001")] == [3, 2]
