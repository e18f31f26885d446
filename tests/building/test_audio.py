"""shards.audio: records that hold their samples, through builds, the loader and the exports."""

import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from etl_lib import DataError, UsageError, open_dataset
from etl_lib.audio import flac
from etl_lib.catalog.history import open_version
from etl_lib.catalog.leases import hold
from etl_lib.columns import clips, flac_files
from etl_lib.loader.reader import RecordReader
from etl_lib.records.framing import read_records
from etl_lib.storage import open_store
from tests.corpus import Corpus, reasons, wav
from tests.histories.commands import shown, succeed

AUDIO = {"shards.audio": True, "shards.size_mb": 0.1, "checks.max_rejected": 0.5}


def heard(dataset, **options):
    """Each utterance's samples, as the loader gives them."""
    opened, found = open_dataset(dataset), {}
    for batch in (batch for split in opened.splits for batch in opened.batches(split, audio=True, **options)):
        assert (batch.audio.dtype, batch.audio_len.dtype) == (np.float32, np.int32)
        for name, row, length in zip(batch.id, batch.audio, batch.audio_len, strict=True):
            assert not row[length:].any()
            found[name] = row[:length].tolist()
    assert not found.pop("", [])
    return found


def spoken(corpus, without=()):
    return {
        name: soundfile.read(io.BytesIO(corpus.store.read(row["audio"])))[0].tolist()
        for name, row in corpus.rows.items()
        if name not in without
    }


def copies(dataset):
    """How many FLACs the current version's files hold, and how many all of the dataset's files do."""
    named = {Path(dataset, file.path) for file in open_version(open_store(dataset), None).files}
    counts = {path: path.read_bytes().count(b"fLaC\x80\0\0\x22") for path in Path(dataset).glob("*/*")}
    return sum(counts[path] for path in named), sum(counts.values())


def test_no_correction_needs_the_source_and_each_flac_is_stored_once(corpus, dataset, monkeypatch):
    monkeypatch.setattr(flac_files, "PACK_BYTES", 20_000)  # a file for each reject or two
    corpus.edit("u001", text="?")
    corpus.edit("u002", text="?")
    corpus.add("twin", audio=corpus.store.read("u008.wav"), split="train")
    corpus.build(dataset, AUDIO)
    assert reasons(dataset) == {"u001": "empty_text", "u002": "empty_text", "twin": "leaked"}
    assert copies(dataset) == (21, 21)
    for name in ("a", "b", "c", "d", "e"):  # small shards, which are merged
        corpus.add(name, seconds=0.1, split="dev", text="a")
        corpus.build(dataset)
    assert any(shard.merged for shard in open_version(open_store(dataset), None).shards)

    monkeypatch.setattr(clips, "_fetch", None)
    edits = [
        ({"u001": {"text": "now"}, "u003": {"text": "?"}, "b": {"text": "b"}, "c": {"split": "test"}}, {}),
        ({"u003": {"text": "again"}, "u008": {"split": "train"}}, {"text.start_end_tokens": True}),
    ]
    for rows, settings in edits:
        succeed("expire", dataset, "--keep", 1)
        for name, cells in rows.items():
            corpus.edit(name, **cells)
        assert corpus.build(dataset, settings)["extracted"] == 0
        assert heard(dataset) == spoken(corpus, without=reasons(dataset))
        assert copies(dataset)[0] == 26
    assert reasons(dataset) == {"u002": "empty_text"}
    corpus.build(dataset, {"exclude.ids": ["u002", "u004"]})
    succeed("expire", dataset, "--keep", 1)
    assert copies(dataset) == (24, 24)


def test_the_last_of_overlapping_runs_deletes_what_all_have_staged(corpus, dataset):
    with hold(open_store(dataset), "write"):  # a rival, which may need the staged files
        corpus.build(dataset, AUDIO)
    assert copies(dataset) == (20, 40)
    other = Corpus(Path(dataset).with_name("other"))
    other.add("x", split="train")
    other.build(dataset, partition="other")
    assert copies(dataset)[0] == len(heard(dataset)) == 21
    assert not list(Path(dataset).glob("audio/*"))


def test_turning_it_on_and_off_is_one_build_each(corpus, dataset, tmp_path, monkeypatch):
    other = Corpus(tmp_path / "other")
    other.add("x", "y", split="train")
    corpus.build(dataset)
    other.build(dataset, partition="other")
    with pytest.raises(UsageError, match=r"--set shards\.audio=true"):
        open_dataset(dataset).batches("train", audio=True)
    assert corpus.build(dataset, AUDIO)["extracted"] == 22
    assert heard(dataset) == heard(dataset, shuffle="window") == spoken(corpus) | spoken(other)
    sizes = [os.path.getsize(path) for path in shown(dataset)["splits"]["train"]["shards"]]
    assert 0.08 * 2**20 < max(sizes) <= 0.1 * 2**20

    corpus.replace_audio("u003", corpus.store.read("u003.wav"))
    assert corpus.build(dataset)["shards_written"] == 0
    corpus.replace_audio("u003", wav("another"))
    assert corpus.build(dataset)["shards_written"] == 1
    assert heard(dataset) == spoken(corpus) | spoken(other)

    monkeypatch.setattr(clips, "_fetch", None)
    assert corpus.build(dataset, {"shards.audio": False})["accepted"] == 22
    assert copies(dataset)[0] == 0


def test_a_repair_fetches_lost_samples_from_the_source(corpus, dataset):
    corpus.edit("u001", text="?")
    corpus.build(dataset, AUDIO)
    for path in (*shown(dataset)["splits"]["dev"]["shards"], *Path(dataset).glob("audio/*")):
        os.remove(path)
    corpus.edit("u001", text="now")
    with pytest.raises(DataError, match=r"audio/.* is missing.*--repair"):
        corpus.build(dataset)
    assert corpus.build(dataset, repair=True)["extracted"] == 3
    assert heard(dataset) == spoken(corpus)


def test_a_rate_that_flac_lacks_is_refused(corpus, dataset):
    with pytest.raises(UsageError, match="divisible by 10, not 70001"):
        corpus.build(dataset, AUDIO | {"features.sample_rate": 70001})


def test_on_a_bucket(corpus, bucket, tmp_path):
    corpus.edit("u001", text="?")
    corpus.build(dataset := f"{bucket}/dataset", AUDIO)
    corpus.edit("u001", text="now")
    assert corpus.build(dataset)["extracted"] == 0
    assert heard(dataset) == spoken(corpus)


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """A dataset of sources of several kinds, which are gone; and the samples of each utterance."""
    folder, noise = tmp_path_factory.mktemp("varied"), np.random.default_rng(0).integers(-9000, 9000, (9000, 2), "i2")
    (source := folder / "source").mkdir()
    with soundfile.SoundFile(source / "tagged.flac", "w", 16000, 1, compression_level=1) as file:
        file.artist = "Ann Private"
        file.write(noise[:, 0])
    soundfile.write(source / "slow.flac", noise[:3000, 0], 8000)
    soundfile.write(source / "stereo.wav", noise, 16000)
    soundfile.write(source / "loud.wav", noise[:4000, 0] / 4096, 16000, "FLOAT")
    (source / "metadata.csv").write_text(
        "id,audio,text,start,end,channel,split\nwhole,tagged.flac,a,,,,train\ncut,tagged.flac,b,0.25,0.5,,train\n"
        "slow,slow.flac,c,,,,train\nright,stereo.wav,d,,,1,train\nloud,loud.wav,e,,,,train\n"
    )
    succeed("build", source, folder / "dataset", "--set", "shards.audio=true")
    ending = (source / "tagged.flac").read_bytes()[-9000:]
    shutil.rmtree(source)
    expected = {"whole": noise[:, 0], "cut": noise[4000:8000, 0], "right": noise[:, 1]}
    expected["slow"] = np.rint(soxr.resample(noise[:3000, 0].astype("f4"), 8000, 16000))
    expected["loud"] = np.clip(noise[:4000, 0] * 8.0, -32768, 32767)
    return folder / "dataset", {name: (each / 32768).tolist() for name, each in expected.items()}, ending


def test_batches_are_padded_to_their_bucket_or_their_longest(varied):
    dataset, expected, _ = varied
    assert heard(dataset, row_multiple=4) == heard(dataset, pad="longest", batch_sizes=2) == expected
    opened, options = open_dataset(dataset), {"audio": True, "batch_sizes": 1, "boundaries": [100]}
    assert {batch.audio.shape for batch in opened.batches("train", **options)} == {(1, 9000)}
    assert {batch.audio.shape[1] for batch in opened.batches("train", pad="longest", **options)} == {4000, 6000, 9000}


def test_whoever_asks_for_no_audio_decodes_none_on_the_fast_path(varied, monkeypatch):
    monkeypatch.setattr(RecordReader, "read", None)
    expected = [batch.feat.tolist() for batch in open_dataset(varied[0]).batches("train", audio=True)]
    monkeypatch.setattr(flac, "decode_into", None)
    batches = list(open_dataset(varied[0]).batches("train"))
    assert [batch.feat.tolist() for batch in batches] == expected
    assert batches[0].audio is None


@pytest.mark.parametrize("audio", [False, True])
def test_damage_in_the_audio_is_found(varied, tmp_path, audio):
    (shard,) = shutil.copytree(varied[0], tmp_path / "dataset").glob("shards/*")
    content = bytearray(shard.read_bytes())
    content[-99] ^= 1
    shard.write_bytes(content)
    with pytest.raises(DataError, match=r"record 5 .* checksum"):
        list(open_dataset(tmp_path / "dataset").batches("train", audio=audio))


@pytest.mark.slow
def test_tensorflow_parses_the_records_and_gets_dictionaries(varied):
    import tensorflow as tf

    dataset, expected, ending = varied
    (shard,) = dataset.glob("shards/*")
    records = (tf.train.Example.FromString(bytes(each)).features.feature for each in read_records(str(shard)))
    files = {each["id"].bytes_list.value[0].decode(): each["audio"].bytes_list.value[0] for each in records}
    assert {name: soundfile.read(io.BytesIO(file))[0].tolist() for name, file in files.items()} == expected
    assert files["whole"].endswith(ending)  # it was not encoded again
    assert b"Private" not in files["whole"]
    got = {
        name.decode(): row[:length].tolist()
        for batch in open_dataset(dataset).tf_dataset("train", audio=True).as_numpy_iterator()
        for name, row, length in zip(batch["id"], batch["audio"], batch["audio_len"], strict=True)
        if length
    }
    assert got == expected


@pytest.mark.slow
def test_the_audio_comes_through_a_dataloaders_workers(varied):
    torch = pytest.importorskip("torch")
    batches = open_dataset(varied[0]).batches("train", audio=True, columns="raw_text", batch_sizes=1)
    loader = torch.utils.data.DataLoader(batches, batch_size=None, num_workers=2, timeout=120)
    assert {batch.id[0]: batch.audio[0, : batch.audio_len[0]].tolist() for batch in loader} == varied[1]


@pytest.mark.slow
def test_exports_need_no_source(varied, tmp_path, monkeypatch):
    lhotse, datasets = pytest.importorskip("lhotse"), pytest.importorskip("datasets")
    pytest.importorskip("torchcodec")
    dataset, expected, _ = varied
    monkeypatch.setattr(flac_files, "PACK_BYTES", 20_000)
    for layout in ("nemo", "lhotse", "parquet"):
        succeed("export", dataset, tmp_path / layout, "--as", layout)

    lines = [json.loads(line) for line in (tmp_path / "nemo/train.jsonl").read_text().splitlines()]
    assert {line["id"]: soundfile.read(line["audio_filepath"])[0].tolist() for line in lines} == expected
    assert all(line["duration"] * 16000 == len(expected[line["id"]]) and "offset" not in line for line in lines)
    lhotse.validate(cuts := lhotse.load_manifest(tmp_path / "lhotse/cuts_train.jsonl.gz"), read_data=True)
    assert {cut.id: cut.load_audio()[0].tolist() for cut in cuts} == expected
    table = datasets.Dataset.from_parquet(str(tmp_path / "parquet/train.parquet"), cache_dir=str(tmp_path / "cache"))
    assert {row["id"]: row["audio"]["array"].tolist() for row in table} == expected

    succeed("export", dataset, tmp_path / "nemo", "--as", "nemo", "--split", "train", "--where", "id = 'cut'")
    assert len(list(tmp_path.glob("nemo/audio/*"))) == 1
