"""Each test breaks one thing upstream, and validation must catch it."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

from etl_lib import DataError
from etl_lib.audio import features as audio
from etl_lib.audio import flac
from etl_lib.building.steps import shard, validate
from etl_lib.catalog.history import latest_number
from etl_lib.records import speech
from etl_lib.storage import open_store
from etl_lib.storage.folder import FolderStore


@pytest.fixture(autouse=True, params=["together", "as the DAG's two steps"])
def steps(request):
    def apart(*arguments):
        shard.shard(*arguments)
        validate.validate(*arguments)

    with nullcontext() if request.param == "together" else mock.patch.object(validate, "shard_and_validate", apart):
        yield


WRONG_RECORDS = {
    "NaN or infinite": lambda record: record._replace(feat=record.feat * np.nan),
    "has the shape": lambda record: record._replace(feat=record.feat[1:]),
    "token outside": lambda record: record._replace(token=record.token + 90),
    "tokens, not": lambda record: record._replace(token=record.token[1:]),
    "where the manifest has": lambda record: record._replace(id="other"),
    "normalised features and deltas": lambda record: record._replace(feat=record.feat[::-1]),
}


def fails_then_recovers(corpus, dataset, monkeypatch, message, settings=None):
    with pytest.raises(DataError, match=f"Validation failed.*{message}"):
        corpus.build(dataset, settings, workers=1)
    assert latest_number(open_store(dataset)) == 0
    monkeypatch.undo()
    result = corpus.build(dataset, settings)
    assert result["accepted"] == 20
    return result


@pytest.mark.parametrize("many", [1, 100], ids=["parsed side by side", "parsed one by one"])
@pytest.mark.parametrize("message", WRONG_RECORDS)
def test_a_wrong_record(corpus, dataset, monkeypatch, message, many):
    monkeypatch.setattr(speech, "_MANY", many)
    encode = speech.encode
    monkeypatch.setattr(speech, "encode", lambda record: encode(WRONG_RECORDS[message](record)))
    fails_then_recovers(corpus, dataset, monkeypatch, message)


def test_features_that_are_not_the_librarys_are_extracted_again(corpus, dataset, monkeypatch):
    right = audio.static_features
    monkeypatch.setattr(audio, "static_features", lambda *arguments: right(*arguments) + np.float32(0.003))
    assert fails_then_recovers(corpus, dataset, monkeypatch, "static features")["extracted"] == 20


WRONG_SAMPLES = {"does not decode to 8,000 samples": lambda samples: samples[1:], "are not those": np.negative}


@pytest.mark.parametrize("message", WRONG_SAMPLES)
def test_wrong_samples_are_extracted_again(corpus, dataset, monkeypatch, message):
    encode = flac.encode
    monkeypatch.setattr(flac, "encode", lambda samples, rate: encode(WRONG_SAMPLES[message](samples), rate))
    assert fails_then_recovers(corpus, dataset, monkeypatch, message, {"shards.audio": True})["extracted"] == 20


def test_a_record_without_its_audio(corpus, dataset, monkeypatch):
    encode = speech.encode
    monkeypatch.setattr(speech, "encode", lambda record: encode(record._replace(audio=b"")))
    fails_then_recovers(corpus, dataset, monkeypatch, "does not hold the audio", {"shards.audio": True})


def test_one_failure_disowns_every_shard_that_a_stopped_run_left(corpus, dataset, monkeypatch):
    encode, settings = speech.encode, {"shards.size_mb": 0.001}
    monkeypatch.setattr(speech, "encode", lambda record: encode(record._replace(id="other")))

    def stopped(*arguments):
        shard.shard(*arguments)
        raise DataError("stopped before validation")

    with mock.patch.object(validate, "shard_and_validate", stopped), pytest.raises(DataError, match="stopped"):
        corpus.build(dataset, settings, workers=1)
    assert len(open_store(dataset).paths("shards")) > 10
    fails_then_recovers(corpus, dataset, monkeypatch, "where the manifest has", settings)


def test_a_record_too_many(corpus, dataset, monkeypatch):
    write = shard.stream_file
    monkeypatch.setattr(shard, "stream_file", lambda *arguments: write(*arguments[:-1], 2 * list(arguments[-1])))
    fails_then_recovers(corpus, dataset, monkeypatch, "more than the manifest's")


SPOILED = {
    "the file ends inside the record": lambda data: data[:-1],
    "record 1 at byte 0: the checksum": lambda data: data[:99] + b"\xff\x00\xff" + data[102:],
    "the checksum of the record's data": lambda data: data[:-99] + b"\xff\x00\xff" + data[-96:],
    "is damaged: it holds": lambda data: data + b"\x00",
}


@pytest.mark.parametrize("part_bytes", [2**23, 2**14], ids=["one part", "many parts"])
@pytest.mark.parametrize("message", SPOILED)
def test_storage_that_keeps_other_bytes_than_it_was_given(corpus, dataset, monkeypatch, message, part_bytes):
    write, spoil = FolderStore.write_stream, SPOILED[message]
    monkeypatch.setattr(validate, "_PIECE_BYTES", part_bytes)

    def faulty(store, path, chunks, *_):
        write(store, path, [spoil(b"".join(chunks))] if path.startswith("shards/") else chunks)

    monkeypatch.setattr(FolderStore, "write_stream", faulty)
    assert fails_then_recovers(corpus, dataset, monkeypatch, message)["extracted"] == 0


def test_a_sound_shard_passes_when_written_and_read_back_in_many_parts(corpus, dataset, monkeypatch):
    monkeypatch.setattr(validate, "_PIECE_BYTES", 2**14)
    monkeypatch.setattr(shard, "_PIECE_BYTES", 2**13)
    assert corpus.build(dataset, workers=1)["accepted"] == 20
