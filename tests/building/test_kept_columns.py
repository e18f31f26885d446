"""Kept columns, from the source to everything that shows them."""

import csv
import io
from pathlib import Path

import pytest

import etl_lib
from etl_lib.catalog import cutting as parts
from etl_lib.catalog import history
from etl_lib.cli.inspect import show
from etl_lib.export.run import export
from etl_lib.schema.kept import stored_name
from etl_lib.settings import SourceSettings
from etl_lib.sources.read import read_corpus
from etl_lib.storage import open_store
from tests.corpus import Corpus


def current(dataset):
    return history.read_version(open_store(dataset))


def kept(dataset):
    return etl_lib.open_dataset(dataset).table().select(current(dataset).columns).to_pydict()


def test_a_change_of_columns_opens_its_own_parts_and_writes_no_shard(tmp_path, dataset, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 9)
    corpus = Corpus(tmp_path / "corpus", 20, seconds=0.2, split="train", accent="us")
    corpus.build(dataset)

    def parts_opened(settings=None):
        before, summary = current(dataset), corpus.build(dataset, settings)
        assert (summary["published"], summary["extracted"], current(dataset).shards) == (True, 0, before.shards)
        return len({part.id for part in current(dataset).parts} - {part.id for part in before.parts})

    corpus.edit("u000", accent="uk", device="phone")
    assert parts_opened() == 1
    corpus.edit("u000", blank="")
    assert parts_opened() == 0
    expected = {"accent": ["uk", *["us"] * 19], "blank": [""] * 20, "device": ["phone", *[""] * 19]}
    assert kept(dataset) == expected
    assert not corpus.build(dataset)["published"]

    # Another partition's run opens these parts, with no listing of their source.
    other = Corpus(tmp_path / "other", 1, seconds=0.2, split="train", Accent="nz", age="30")
    other.build(dataset, {"checks.stride": 1}, partition="a")
    expected = {name: ["nz" if name == "accent" else None, *values] for name, values in expected.items()}
    assert kept(dataset) == expected | {"age": ["30", *[None] * 20]}

    assert parts_opened({"source.keep_columns": "accent"}) == 1
    assert parts_opened({"source.keep_columns": "none"}) == len(current(dataset).partitions["main"].parts) > 1
    assert kept(dataset)["accent"] == ["nz", *[None] * 20]


AWKWARD = {
    **{name: f"my {name}" for name in ("size", "reason", "shard", "fresh", "length", "file", "source_duration")},
    '=a,"b".<i>\'': "=1+<b>",
    "gender": "f",
}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A dataset, and the kept columns that it should have."""
    folder, score = tmp_path_factory.mktemp("awkward"), ["0.50", "10", "9"]
    corpus = Corpus(folder / "corpus", 3, seconds=0.2, split="train", score=score.__getitem__, frames="7", **AWKWARD)
    corpus.build(dataset := str(folder / "dataset"))
    return dataset, {name: [value] * 3 for name, value in (AWKWARD | {"source_frames": "7"}).items()} | {"score": score}


def test_the_loader_gives_and_filters_them(awkward):
    dataset, expected = awkward
    assert kept(dataset) == expected
    where = 'SCORE > 9 and shard = \'my shard\' and "=a,""b"".<i>\'" = \'=1+<b>\''
    (batch,) = etl_lib.open_dataset(dataset).batches("train", where=where, columns=["ID", "Score", "length"])
    assert list(batch.columns) == ["ID", "Score", "length"]
    assert [cells[0] for cells in batch.columns.values()] == ["u001", "10", "my length"]
    assert "my size" not in Path(dataset, "versions/000001.json").read_text()


def test_the_manifests_hold_them_as_text_and_read_back(awkward, tmp_path, capfd):
    dataset, expected = awkward
    show(dataset, manifest=True)
    shown = capfd.readouterr().out
    assert next(csv.DictReader(io.StringIO(shown)))["'=a,\"b\".<i>'"] == "'=1+<b>"
    (tmp_path / "shown.csv").write_text(shown)
    etl_lib.build(tmp_path / "shown.csv", again := tmp_path / "again")
    assert kept(again) == expected

    (tmp_path / "stored.csv").write_bytes(Path(dataset, current(dataset).partitions["main"].manifest.path).read_bytes())
    etl_lib.build(tmp_path / "stored.csv", again)
    assert kept(again) == {"source_size" if name == "size" else name: values for name, values in expected.items()}


@pytest.mark.parametrize("layout", ["nemo", "lhotse", "parquet"])
def test_the_exports_hold_them_and_read_back(awkward, tmp_path, layout):
    dataset, expected = awkward
    export(dataset, str(tmp_path), layout, where="score < 10")
    corpus = read_corpus(str(tmp_path), SourceSettings(audio_root="/"))
    (rows,) = corpus.rows
    assert {name: rows[stored_name(name)].to_pylist() for name in corpus.columns} == {
        name: values[::2] for name, values in expected.items()
    }
