import csv
import io

import numpy as np
import pytest
import soundfile

import etl_lib
from etl_lib import DataError, UsageError
from etl_lib.settings import from_mapping, resolve
from tests.cli.conftest import cli  # noqa: F401
from tests.corpus import Corpus, wav


def clipped(seed):
    samples, rate = soundfile.read(io.BytesIO(wav(seed)))
    soundfile.write(file := io.BytesIO(), np.clip(samples * 12, -1, 1), rate, format="WAV")
    return file.getvalue()


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path / "raw", 20, split=lambda at: ("dev", "train", "train")[at % 3])


@pytest.fixture
def dataset(tmp_path):
    return str(tmp_path / "data")


@pytest.fixture
def listed(cli, dataset):  # noqa: F811
    def rows(*flags):
        return list(csv.DictReader(io.StringIO(cli("show", dataset, *flags).out)))

    return rows


def states(result):
    return {each["check"]: (each["utterances"], each["new"]) for each in result["findings"]}


def test_a_warning_counts_its_rows_and_lasts_while_they_do(corpus, dataset, listed):
    assert corpus.build(dataset, {"checks.listen": False})["green"]
    assert listed("--findings") == []
    loud = [f"=loud{number}" for number in range(7)]
    for name in loud:
        corpus.add(name, audio=clipped(name), split="train", text="rosé")
    result = corpus.build(dataset, {"checks.accept": "level_drift,tilt_drift"})
    assert (states(result), result["green"]) == ({"clipping": (7, True), "new_characters": (7, True)}, False)
    rows = listed("--findings")
    assert list(rows[0]) == ["id", "partition", "check", "detail"]
    assert sorted((row["check"], row["id"]) for row in rows) == [(c, f"'{n}") for c in states(result) for n in loud]

    table = etl_lib.open_dataset(dataset).table()
    assert table["findings"].to_pylist() == ["clipping,new_characters"] * 7 + [""] * 20
    assert (
        sum(
            batch.feat_len.astype(bool).sum()
            for batch in etl_lib.open_dataset(dataset).batches("train", where="findings <> ''")
        )
        == 7
    )

    corpus.remove(*loud[:3])
    result = corpus.build(dataset)
    assert (states(result), result["green"]) == ({"clipping": (4, False), "new_characters": (4, False)}, True)
    assert (len(listed("--findings")), len(listed("--findings", "--version", "2"))) == (8, 14)
    corpus.remove(*loud[3:])
    assert corpus.build(dataset, confirm_removal=True)["findings"] == []


def test_a_warning_is_expected_only_where_it_is_accepted(corpus, dataset, tmp_path, listed):
    corpus.build(dataset, {"checks.accept": {"tel-*": ["upsampled"]}, "checks.listen": False})
    for name in ("tel-1", "web"):
        (other := Corpus(tmp_path / name)).add(f"{name}-a", audio=wav(name, rate=8000), split="train")
        result = other.build(dataset, partition=name)
        assert (result["expected"], result["green"]) == ({"upsampled": 1}, name == "tel-1")
    assert [(row["id"], row["partition"]) for row in listed("--findings")] == [("web-a", "web")]
    assert states(corpus.build(dataset, {"checks.accept": ""})) == {"upsampled": (2, True)}


@pytest.mark.parametrize(
    ("value", "meaning"),
    [
        ("upsampled, clipping", {"*": ("clipping", "upsampled")}),
        (["upsampled"], {"*": ("upsampled",)}),
        ({"tel-*": "upsampled"}, {"tel-*": ("upsampled",)}),
        ({"upsampled": ["a", "b*"]}, {"a": ("upsampled",), "b*": ("upsampled",)}),
        (None, {}),
    ],
)
def test_the_spellings_of_accept(value, meaning):
    assert resolve(from_mapping({"checks.accept": value}, "test")).checks.accept == meaning


@pytest.mark.parametrize("value", ["upsample", {"main": ["Upsampled"]}, {"upsample": "main"}, {"a": {"b": "c"}}])
def test_a_warning_that_does_not_exist_cannot_be_accepted(value):
    with pytest.raises(UsageError, match=r"checks\.accept cannot be"):
        resolve(from_mapping({"checks.accept": value}, "test"))


@pytest.mark.parametrize("loaded", [0, 100])
def test_duplicates_last_through_runs_on_other_partitions(corpus, dataset, tmp_path, listed, monkeypatch, loaded):
    monkeypatch.setattr("etl_lib.checks.review._LOADED_ROWS", loaded)
    corpus.add("a1", "a2", "a3", audio=wav("a"), split="train", text="red")
    corpus.add("b1", audio=wav("b"), split="train", text="red")
    assert states(corpus.build(dataset)) == {"duplicate_audio": (2, True)}
    (other := Corpus(tmp_path / "other")).add("b2", audio=wav("b"), split="train", text="blue")
    assert states(other.build(dataset, partition="other")) == {"duplicate_audio": (4, True)}
    (third := Corpus(tmp_path / "third")).add("c", split="train", text="red")
    assert states(third.build(dataset, partition="third")) == {"duplicate_audio": (4, False)}
    details = {row["id"]: row["detail"] for row in listed("--findings")}
    assert details["b2"] == "the audio of b1 in main, which has another transcript: “red”"
    assert sum("the same transcript" in detail for detail in details.values()) == 2


def test_a_stopped_run_lists_its_findings_and_rejects(corpus, dataset, cli, listed):  # noqa: F811
    corpus.build(dataset)
    assert "No stopped run" in cli("show", dataset, "--stopped", "--rejects").err
    corpus.add(*"abcdefg", audio=b"junk", split="train")
    corpus.add("loud", audio=clipped(1), split="train", text="red")
    with pytest.raises(DataError, match="show --stopped"):
        corpus.build(dataset)
    assert [(row["id"], row["reason"]) for row in listed("--stopped", "--rejects")] == [
        (name, "unreadable") for name in "abcdefg"
    ]
    marked = [(row["id"], row["check"]) for row in listed("--stopped", "--findings")]
    assert marked == [*((name, "max_rejected") for name in "abcdefg"), ("loud", "clipping")]

    gone = list(corpus.rows)[:9]
    corpus.remove(*gone, *"abcdefg")
    with pytest.raises(DataError):
        corpus.build(dataset)
    assert [(row["id"], row["check"]) for row in listed("--stopped", "--findings")] == [
        (name, "max_removed") for name in gone
    ]
