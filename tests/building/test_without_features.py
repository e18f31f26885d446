"""shards.features=false: records that hold only their samples give what those with features do."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import etl_lib
from etl_lib import DataError, UsageError, open_dataset
from etl_lib.catalog.history import open_version
from etl_lib.loader.reader import RecordReader
from etl_lib.records import example
from etl_lib.records.framing import read_records
from etl_lib.settings import TrainSettings
from etl_lib.storage import open_store
from etl_lib.training.jobs.novelty import training_key
from tests.corpus import NO_LISTENER, Corpus, reasons, records, wav
from tests.histories.commands import shown, succeed

BARE, FULL = {"shards.features": False}, {"shards.features": True}


def loaded(dataset, **options):
    opened = open_dataset(dataset)
    return {
        name: (feat[:frames].tobytes(), token[:tokens].tolist())
        for split in opened.splits
        for batch in opened.batches(split, **options)
        for feat, frames, token, tokens, name in zip(*batch[:5], strict=True)
        if name
    }


def version(dataset):
    return open_version(open_store(dataset), None)


@pytest.mark.parametrize("features", [{}, {"kind": "kaldi_fbank", "dim": 80, "deltas": False}])
def test_the_loader_gives_the_same_bytes_and_nothing_else_is_stored(corpus, dataset, tmp_path, monkeypatch, features):
    corpus.build(tmp_path / "full", {"features": features})
    corpus.build(dataset, BARE | {"features": features})
    assert not list(Path(dataset).glob("features/*")) + list(Path(dataset).glob("audio/*"))
    for shard in shown(dataset)["splits"]["train"]["shards"]:
        assert {tuple(sorted(example.decode(record))) for record in read_records(shard)} == {("audio", "id", "token")}
    assert "data:image" in Path(dataset, version(dataset).report).read_text()
    assert "could not be read" not in Path(dataset, version(dataset).report).read_text()
    monkeypatch.setattr(RecordReader, "read", None)  # all are read in place
    assert loaded(dataset) == loaded(dataset, shuffle="window", audio=True) == loaded(tmp_path / "full")
    ours, theirs = (next(open_dataset(uri).utterances("dev")) for uri in (dataset, tmp_path / "full"))
    assert np.array_equal(ours["feat"], theirs["feat"])


def test_switching_is_one_build_each_way_for_every_partition(corpus, dataset, tmp_path):
    other = Corpus(tmp_path / "other")
    other.add("x", "y", split="train")
    corpus.edit("u001", text="?")
    corpus.build(dataset, {"checks.max_rejected": 0.5})
    other.build(dataset, partition="other")
    before = records(dataset)
    assert corpus.build(dataset, BARE)["extracted"] == 22
    assert (records(dataset), version(dataset).packs) == (before, ())
    assert not corpus.build(dataset)["published"]
    assert corpus.build(dataset, FULL | {"shards.audio": True})["extracted"] == 22
    assert records(dataset) == before
    assert corpus.build(dataset, BARE)["extracted"] == 0  # the records have the samples already
    succeed("expire", dataset, "--keep", 1)
    assert not list(Path(dataset).glob("features/*"))
    corpus.edit("u001", text="mended")
    assert corpus.build(dataset)["extracted"] == 0
    assert len(loaded(dataset)) == 22
    succeed("verify", dataset)


def test_other_features_rewrite_no_shard_but_train_again(corpus, dataset, tmp_path):
    corpus.build(dataset, BARE)
    keys = {training_key(version(dataset), TrainSettings())}
    for change in ({"features.normalize": "none"}, {"features.dim": 20}):
        result = corpus.build(dataset, change)
        assert (result["published"], result["shards_written"]) == (True, 0)
        keys.add(training_key(version(dataset), TrainSettings()))
    corpus.build(tmp_path / "fresh", {"features.normalize": "none", "features.dim": 20})
    assert (len(keys), loaded(dataset)) == (3, loaded(tmp_path / "fresh"))


def test_records_cannot_be_left_with_nothing(corpus, dataset):
    corpus.build(dataset, BARE)
    with pytest.raises(UsageError, match=r"Set shards\.features=true as well"):
        corpus.build(dataset, {"shards.audio": False})


def test_exports_and_functions_get_features_with_no_source(corpus, dataset, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def last(batch): return {'last': [float(f[-1, 0, 0]) for f in batch['features']]}"
    )
    function = {"functions.last": {"call": f"{tmp_path}/mine.py:last", "inputs": ["features"]}}
    corpus.build(full := tmp_path / "full", function | {"shards.audio": True})
    corpus.build(dataset, BARE)
    assert corpus.build(dataset, function)["extracted"] == 0
    assert open_dataset(dataset).table()["last"] == open_dataset(full).table()["last"]
    shutil.rmtree(corpus.uri)
    for layout in ("tfrecord", "csv-npy"):
        contents = []
        for uri in (dataset, full):
            succeed("export", uri, folder := tmp_path / f"{Path(uri).name}-{layout}", "--as", layout)
            contents.append(
                {path.name: path.read_bytes() for path in folder.rglob("*") if path.suffix in (".npy", ".tfrecord")}
            )
        assert contents[0] == contents[1] != {}
    succeed("export", dataset, tmp_path / "nemo", "--as", "nemo")
    assert len(list((tmp_path / "nemo").rglob("*.flac"))) == 20


def test_a_function_of_the_features_is_computed_again_after_a_switch(corpus, dataset, tmp_path):
    (tmp_path / "mine.py").write_text("def top(batch): return {'top': [float(f[0, -1, 0]) for f in batch['features']]}")
    settings = {"functions.top": {"call": f"{tmp_path}/mine.py:top", "inputs": ["features"]}}
    corpus.replace_audio("u003", wav("narrow", rate=8000))
    for change in (FULL, BARE, FULL):
        corpus.build(dataset, settings | change | {"features.kind": "kaldi_fbank"})
        utterances = list(open_dataset(dataset).utterances())
        assert [row["top"] for row in utterances] == [row["feat"][0, -1, 0] for row in utterances]


def test_a_switch_that_is_stopped_reports_no_damage(corpus, dataset):
    corpus.build(dataset)
    corpus.remove(*list(corpus.rows)[4:])
    with pytest.raises(DataError, match="no longer listed"):
        corpus.build(dataset, BARE)
    (report,) = Path(dataset).glob("reports/stopped/*.html")
    assert "could not be read" not in report.read_text()


def test_forget_and_a_rollback(corpus, dataset):
    corpus.build(dataset)
    corpus.build(dataset, BARE)
    kept = {name: found for name, found in loaded(dataset).items() if name != "u003"}
    succeed("forget", dataset, "--id", "u003", "--yes")
    assert (loaded(dataset), reasons(dataset) != {}) == (kept, True)
    succeed("rollback", dataset, 1)
    assert (loaded(dataset), version(dataset).settings.shards.features) == (kept, True)
    succeed("verify", dataset)


def test_a_damaged_record_is_named(corpus, dataset):
    corpus.build(dataset, BARE)
    content = bytearray((shard := Path(shown(dataset)["splits"]["dev"]["shards"][0])).read_bytes())
    content[500] ^= 1
    shard.write_bytes(content)
    with pytest.raises(DataError, match=shard.name):
        loaded(dataset)


def test_real_speech_takes_little_more_room_than_its_flac(data, tmp_path):
    result = etl_lib.build(data / "LibriSpeech", tmp_path, settings=BARE | NO_LISTENER)
    stored = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert stored < 1.05 * sum(path.stat().st_size for path in (data / "LibriSpeech").rglob("*.flac"))
    assert "wrong_rate" not in json.dumps(result["skipped"])
