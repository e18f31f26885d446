"""Folders of WebDataset shards, as different tools write them."""

import json

import pytest

import etl_lib
from etl_lib.errors import DataError
from tests.building.test_archives import packed
from tests.corpus import index_rows, wav


def shard(members, kind="tar"):
    def encoded(content):
        return (
            content
            if isinstance(content, bytes)
            else (json.dumps(content, indent=1) if isinstance(content, dict) else content).encode()
        )

    return packed(kind, {name: encoded(content) for name, content in members.items()})


def test_shards_build_and_a_new_one_decodes_only_its_own(source_at, place):
    source = source_at(f"{place}/shards")
    for name, keys in {"train-000000.tar": "ab", "dev-0.tar": "c", "dev-12.tar.gz": "d"}.items():
        members = {f"{key}.wav": wav(key) for key in keys}
        members |= {f"{key}.json": {"text": f"word {key}", "speaker": key, "snr": 3.50} for key in keys}
        source.write({name: shard(members, name.partition(".")[2])})
        assert etl_lib.build(source.root, f"{place}/out")["extracted"] == len(keys)
    rows = sorted((row["text"], row["speaker"], row["split"]) for row in index_rows(f"{place}/out"))
    assert rows == [("word a", "a", "train"), ("word b", "b", "train"), ("word c", "c", "dev"), ("word d", "d", "dev")]
    assert etl_lib.open_dataset(f"{place}/out").table()["snr"].to_pylist() == ["3.5"] * 4


@pytest.mark.parametrize(
    "members",
    [
        {"a.mp3": "", "a.json": {"wav": "EN/old.mp3", "text": "yes", "speaker": "ana", "duration": 2}},  # Emilia
        {"a.flac": "", "a.json": {"audio_filepath": "/old/a.flac", "text": "yes", "speaker_id": "ana"}},
        {"a.wav": "", "a.txt": "yes\n", "a.json": {"spk": "ana"}},
        {"a.wav": "", "a.txt": "yes", "a.spk": "ana\n", "a.npy": b"\0"},
        {"x/a.audio.opus": "", "x/a.transcript.txt": "yes", "x/a.meta.json": {"speaker": "ana"}},
        {"a.1.wav": "", "a.1.json": {"sentence": "yes", "client_id": "ana"}, "a.2.json": {"sentence": "no"}},
        {"a.WAV": "", "a.WAV.JSON": '\ufeff{"Text": "yes",\r\n "Speaker": "ana"}\r\n'},
    ],
)
def test_a_sample_is_a_row(source, members):
    source.write({"000.tar": shard(members)})
    audio = f"000.tar/{next(iter(members))}"
    assert source.cells("audio text speaker reason") == [(audio, "yes", "ana", "")]
    assert source.cells("audio text speaker", "000.tar") == [(audio, "yes", "ana")]


def test_keys_may_repeat_between_shards_and_the_folder_may_be_unpacked(source):
    source.write({f"{number}.tar": shard({"0.wav": "", "0.text": f"word {number}"}) for number in "12"})
    assert source.cells("id text") == [("1.tar/0", "word 1"), ("2.tar/0", "word 2")]
    source.write({"loose/a.json": '{"text": "yes"}'}, "loose/a.wav")
    assert source.cells("id text", "loose") == [("a", "yes")]


def test_a_samples_times_are_used_only_when_named_but_its_segments_always(source):
    source.write({"cut/0.tar": shard({"a.wav": "", "a.json": {"text": "yes", "start": 61.5, "end": 63, "channel": 1}})})
    assert source.cells("start end channel", "cut") == [(0, -1, -1)]
    assert "source.start_column" in source.passed_over("cut")
    assert source.cells("start end", "cut", start_column="start") == [(61.5, 63)]
    segments = [{"start": 0.5, "end": 1, "text": "yes"}, {"start": 2, "end": 3, "text": "no"}]
    source.write({"long/0.tar": shard({"a.wav": "", "a.json": {"segments": segments}})})
    assert source.cells("start end text", "long") == [(0.5, 1, "yes"), (2, 3, "no")]


def test_every_sample_is_accounted_for(source):
    members = {f"{key}.wav": "" for key in "abcde"}
    members |= {"a.json": {"text": "yes"}, "b.json": '{"text": ', "c.json": {"text": ["no"]}, "d.json": {}}
    source.write({"0.tar": shard(members | {"f.json": {"text": "lost"}})})
    assert source.cells("reason") == ["", "malformed_row", "malformed_row", "missing_transcript", "missing_transcript"]
    assert source.cells("id") == [f"0.tar/{key}" for key in "abcde"]
    assert "No audio was found for 1 sample, such as 0.tar/f.json" in source.passed_over()
    assert "such as f.json" in source.passed_over("0.tar")


def test_a_field_of_another_name(source):
    source.write({"0.tar": shard({"a.wav": "", "a.json": {"label": {"said": "yes"}}})})
    with pytest.raises(DataError, match=r"label\.said.*source\.text_column"):
        source.corpus(layout="webdataset")
    assert source.cells("text", text_column="label.said") == ["yes"]


def test_nemos_tarred_datasets_are_read_by_their_manifest(source):
    rows = [{"audio_filepath": f"_data_{key}.wav", "text": key, "shard_id": number} for number, key in enumerate("ab")]
    source.write({f"audio_{row['shard_id']}.tar": shard({row["audio_filepath"]: ""}) for row in rows})
    source.write({"tarred_audio_manifest.json": "\n".join(map(json.dumps, rows))})
    expected = [("audio_0.tar/_data_a.wav", "a"), ("audio_1.tar/_data_b.wav", "b")]
    assert source.cells("audio text") == source.cells("audio text", "tarred_audio_manifest.json") == expected
