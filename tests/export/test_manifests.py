"""Exports that point to audio, opened by the tools that they are for."""

import gzip
import io
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import etl_lib
from etl_lib import DataError, UsageError, open_dataset, open_speech_records
from etl_lib.export.run import LAYOUTS
from etl_lib.schema.rows import PUBLIC_COLUMNS
from etl_lib.storage import open_store
from tests.corpus import Corpus
from tests.export.test_export import rows, run


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Whole files in `plain`, and parts of a stereo file in `calls`. `samples` has each utterance's, by its text."""
    folder = tmp_path_factory.mktemp("manifests")
    plain = Corpus(folder / "plain", 6, split=lambda n: "test" if n < 2 else "train", speaker=lambda n: f"00{n}")
    for number, name in enumerate(list(plain.rows)):
        plain.edit(name, text=f"Ça va, {'abcdef'[number]}!")
    plain.build(folder / "dataset", partition="plain")
    samples = {f"ça va {'abcdef'[n]}": soundfile.read(folder / f"plain/u00{n}.wav")[0] for n in range(6)}

    (folder / "calls").mkdir()
    stereo = np.random.default_rng(0).integers(-9000, 9000, (32000, 2), np.int16)
    soundfile.write(folder / "calls/call.flac", stereo, 8000)
    (folder / "calls/metadata.csv").write_text(
        "id,audio,text,start,end,channel,split\n"
        "u003,call.flac,first,0,1,0,train\n"
        "right,call.flac,second,1.50006,2.5,1,train\n"
        "both,call.flac,third,2.5,3.25,,train\n"
    )
    etl_lib.build(folder / "calls", folder / "dataset", partition="calls")
    stereo = stereo / 32768
    samples |= {"first": stereo[:8000, 0], "second": stereo[12000:20000, 1], "third": stereo[20000:26000].mean(axis=1)}
    return SimpleNamespace(uri=folder / "dataset", samples=samples)


def cut_out(path, start, seconds, channel):
    audio, rate = soundfile.read(path, always_2d=True)
    audio = audio[round(start * rate) :][: round(seconds * rate)]
    return audio.mean(axis=1) if channel < 0 else audio[:, channel]


def test_nemo_lines_lead_to_each_utterances_samples(built, tmp_path):
    said = " ".join(run("export", built.uri, tmp_path, "--as", "nemo").split())
    assert ("channel_selector=channel_selector" in said, "Others mix" in said) == (True, True)
    lines = [json.loads(line) for name in ("train", "test") for line in (tmp_path / f"{name}.jsonl").open()]
    assert sorted(line["text"] for line in lines) == sorted(built.samples)
    for line in lines:
        found = cut_out(line["audio_filepath"], line.get("offset", 0), line["duration"], line.get("channel", -1))
        np.testing.assert_array_equal(found, built.samples[line["text"]])
    assert (lines[-1]["raw_text"], lines[-1]["speaker"], "offset" in lines[-1]) == ("Ça va, b!", "001", False)
    selectors = {line["text"]: line.get("channel_selector") for line in lines}
    assert selectors == dict.fromkeys(built.samples, 0) | {"second": 1, "third": None}


def test_no_field_misleads_its_reader(tmp_path):
    lhotse = pytest.importorskip("lhotse")
    supervision = lhotse.SupervisionSegment("a", "a", 0, 1)
    lhotses = {name for name in dir(supervision) if not name.startswith("_")} - {*PUBLIC_COLUMNS, "gender"}
    nemos = {"sample_rate", "sampling_rate", "orig_sample_rate", "_skipme", "lang", "channel_selector", "rttm_file"}
    own = dict.fromkeys(lhotses | nemos, "mine")
    corpus = Corpus(tmp_path / "corpus", 2, split="train", locale=["tr", ""].__getitem__, **own)
    settings = {"source.channel_column": "none", "source.duration_column": "none", "text.language": "az"}
    etl_lib.build(corpus.uri, dataset := tmp_path / "dataset", settings=settings)

    run("export", dataset, tmp_path / "nemo", "--as", "nemo")
    lines = list(map(json.loads, (tmp_path / "nemo/train.jsonl").open()))
    assert [line["lang"] for line in lines] == ["tr", "az"]
    assert (nemos | {"tokens"}) & set(lines[0]) == {"lang"}
    assert {lines[0][f"source_{name}"] for name in nemos} == {"mine"}

    run("export", dataset, tmp_path / "lhotse", "--as", "lhotse")
    first, second = lhotse.load_manifest(tmp_path / "lhotse/supervisions_train.jsonl.gz")
    assert (first.language, second.language, hasattr(first, "tokens")) == ("tr", "az", False)
    assert all(getattr(first, name) == value for name, value in first.custom.items())
    assert list(first.custom.values()).count("mine") == len(own)


def test_nemos_own_fields_are_read_and_written_back(built, tmp_path):
    audio = str(built.uri.with_name("calls") / "call.flac")
    lines = [
        {"audio_filepath": audio, "text": text, "lang": "tr", "language": "Turkish", "channel_selector": selector}
        for text, selector in {"IRMAK": 0, "sağ": 1, "ikisi": "average"}.items()
    ]
    open_store(tmp_path).write("nemo/train.jsonl", "\n".join(map(json.dumps, lines)).encode())
    for source, dataset in (("nemo", "dataset"), ("out", "again")):
        etl_lib.build(tmp_path / source, tmp_path / dataset)
        table = open_dataset(tmp_path / dataset).table()
        found = {row["text"]: (row["channel"], row["language"]) for row in table.to_pylist()}
        assert found == {"ırmak": (0, "tr"), "sağ": (1, "tr"), "ikisi": (-1, "tr")}
        assert table.column_names[len(PUBLIC_COLUMNS) :] == ["source_language"]
        run("export", tmp_path / dataset, tmp_path / "out", "--as", "nemo")


def test_lhotse_validates_the_manifests_and_loads_each_utterances_samples(built, tmp_path):
    lhotse = pytest.importorskip("lhotse")
    assert "partition/id" in run("export", built.uri, tmp_path, "--as", "lhotse")
    recordings, supervisions, cuts = (
        lhotse.load_manifest(tmp_path / f"{kind}_train.jsonl.gz") for kind in ("recordings", "supervisions", "cuts")
    )
    lhotse.validate_recordings_and_supervisions(recordings, supervisions, read_data=True)
    lhotse.validate(cuts, read_data=True)
    assert (len(recordings), len(cuts), recordings[0].duration) == (5, 7, 4)
    assert {"calls/u003", "plain/u003"} < set(cuts.ids)
    for cut in cuts:
        np.testing.assert_allclose(cut.load_audio().mean(axis=0), built.samples[cut.supervisions[0].text], atol=1e-7)
    for each in supervisions:
        audio = recordings[each.recording_id].load_audio(each.channel, each.start, each.duration)
        np.testing.assert_allclose(audio.mean(axis=0), built.samples[each.text], atol=1e-7)
    assert (each.speaker, each.raw_text) == ("005", "Ça va, f!")
    np.testing.assert_allclose(
        cuts["calls/both"].to_mono(mono_downmix=True).load_audio()[0], 2 * built.samples["third"], atol=1e-4
    )


@pytest.mark.parametrize("corpus", ["commonvoice/en", "nemo"])
def test_lhotse_loads_real_speech(data, corpus, tmp_path):
    lhotse = pytest.importorskip("lhotse")
    etl_lib.build(data / corpus, tmp_path / "dataset")
    run("export", tmp_path / "dataset", tmp_path / "out", "--as", "lhotse", "--split", "train")
    cuts = lhotse.load_manifest(tmp_path / "out/cuts_train.jsonl.gz")
    lhotse.validate(cuts, read_data=True)
    assert list(cuts.ids) == open_dataset(tmp_path / "dataset").table("train")["id"].to_pylist()


@pytest.mark.parametrize(("choice", "decode"), [((), False), (("--partition", "pl*"), True)])
def test_hugging_face_datasets_opens_the_folder(built, tmp_path, monkeypatch, choice, decode):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    said = run("export", built.uri, tmp_path / "out", "--as", "parquet", *choice)
    assert ("Cut each by" in said) != decode
    opened = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert {name: len(split) for name, split in opened.items()} == {"train": 4 if decode else 7, "test": 2}
    assert opened["test"].features["audio"] == datasets.Audio(sampling_rate=16000, decode=decode)
    for row in opened["train"].cast_column("audio", datasets.Audio(decode=False)):
        found = cut_out(row["audio"]["path"], row["start"], row["seconds"], row["channel"])
        np.testing.assert_array_equal(found, built.samples[row["text"]])


def test_hugging_face_datasets_has_each_split_whatever_its_name(tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    names = {"train": "train", "dev": "validation", "dev-clean": "dev_clean", "dev-other": "dev_other", "ward": "ward"}
    Corpus(tmp_path / "corpus", 5, seconds=0.3, split=list(names).__getitem__).build(tmp_path / "dataset")
    for choice in (("--split", "dev"), ()):  # the second export replaces the first
        said = run("export", tmp_path / "dataset", tmp_path / "out", "--as", "parquet", *choice)
    assert "dev is validation, dev-clean is dev_clean" in said
    opened = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert {name: rows["split"][:] for name, rows in opened.items()} == {new: [old] for old, new in names.items()}


@pytest.mark.slow
def test_hugging_face_datasets_decodes_the_sources_files(built, tmp_path):
    datasets = pytest.importorskip("datasets")
    pytest.importorskip("torchcodec")
    run("export", built.uri, tmp_path, "--as", "parquet", "--partition", "plain")
    table = datasets.Dataset.from_parquet(str(tmp_path / "test.parquet"), cache_dir=str(tmp_path / "cache"))
    heard = {row["text"]: row["audio"]["array"].tolist() for row in table}
    assert heard == {text: built.samples[text].tolist() for text in ("ça va a", "ça va b")}


@pytest.mark.parametrize("layout", ["nemo", "lhotse"])
def test_an_export_builds_the_same_features_again(built, tmp_path, layout):
    run("export", built.uri, tmp_path / "out", "--as", layout, "--where", "id <> 'u003'")
    etl_lib.build(tmp_path / "out", tmp_path / "again")
    ours = rows(open_dataset(built.uri).batches("train", where="id <> 'u003'"))
    again = rows(open_dataset(tmp_path / "again").batches("train"))
    assert {name: feat.tobytes() for name, (feat, _) in again.items()} == {
        name: feat.tobytes() for name, (feat, _) in ours.items()
    }


def test_every_layout_takes_a_selection(built, tmp_path):
    choice = ["--split", "train", "--partition", "p*", "--partition", "calls", "--where", "speaker > 3 or channel = 1"]
    for layout in ("nemo", "lhotse", "parquet", "tfrecord", "csv-npy"):
        run("export", built.uri, tmp_path / layout, "--as", layout)
        assert "(train: 3 records)" in run("export", built.uri, tmp_path / layout, "--as", layout, *choice)
        assert not list((tmp_path / layout).rglob("*test*"))
    assert [json.loads(line)["id"] for line in (tmp_path / "nemo/train.jsonl").open()] == ["right", "u004", "u005"]
    assert sorted(rows(open_speech_records(f"{tmp_path}/tfrecord/train-*").batches())) == ["right", "u004", "u005"]
    assert len(list((tmp_path / "csv-npy/mfcc").iterdir())) == 3


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (("--split", "valid"), "no split 'valid'"),
        (("--partition", "x*"), r"no partition that matches 'x\*'. Its partitions are calls, plain"),
        (("--where", "secs > 1"), "no column 'secs'.*The columns are id, "),
        (("--split", "test", "--partition", "calls"), "No utterance fits"),
    ],
)
def test_a_wrong_selection_writes_nothing(built, tmp_path, choice, message):
    with pytest.raises(UsageError, match=message):
        run("export", built.uri, tmp_path, "--as", "nemo", *choice)
    assert not list(tmp_path.iterdir())


def test_only_lhotse_needs_the_source(place):
    corpus = Corpus(f"{place}/corpus", 3, split="train")
    corpus.build(f"{place}/dataset")
    run("export", f"{place}/dataset", f"{place}/lhotse", "--as", "lhotse")
    with gzip.open(io.BytesIO(open_store(f"{place}/lhotse").read("recordings_train.jsonl.gz"))) as file:
        (source,) = json.loads(next(file))["sources"]
    assert (source["type"], source["source"]) == ("url" if "://" in place else "file", f"{place}/corpus/u000.wav")

    corpus.store.delete("u001.wav")
    assert "3 records" in run("export", f"{place}/dataset", f"{place}/nemo", "--as", "nemo")
    with pytest.raises(DataError, match=r"u001\.wav: The file is gone"):
        run("export", f"{place}/dataset", f"{place}/lhotse", "--as", "lhotse")


@pytest.mark.parametrize("layout", ["nemo", "lhotse", "parquet"])
def test_an_export_gives_back_its_transcripts_as_typed(built, tmp_path, layout):
    run("export", built.uri, tmp_path / "out", "--as", layout, "--partition", "plain")
    etl_lib.build(tmp_path / "out", tmp_path / "again")
    typed = [f"Ça va, {letter}!" for letter in "abcdef"]
    assert sorted(open_dataset(tmp_path / "again").table()["raw_text"].to_pylist()) == typed
    etl_lib.build(tmp_path / "out", tmp_path / "normalised", settings={"source.text_column": "text"})
    assert min(open_dataset(tmp_path / "normalised").table()["raw_text"].to_pylist()) == "ça va a"


def test_no_export_holds_what_was_redacted_or_excluded(tmp_path):
    corpus = Corpus(
        tmp_path / "corpus",
        5,
        split="train",
        text=lambda n: f"Zebra {'abcde'[n]}",
        note="a zebra",
        speaker=["ann", "ann", "zelda", "ann", "yusuf"].__getitem__,
    )
    settings = {
        "text.redact": {"zebra|quagga": "horse"},
        "exclude.ids": ["u003"],
        "exclude.speakers": ["zelda"],
        "exclude.where": "speaker = 'yusuf'",
    }
    corpus.build(tmp_path / "dataset", settings)
    for layout in LAYOUTS:
        assert "2 records" in run("export", tmp_path / "dataset", tmp_path / layout, "--as", layout)
        content = b"".join(map(unpacked, filter(Path.is_file, (tmp_path / layout).rglob("*")))).lower()
        assert not re.findall(b"zebra|quagga|zelda|yusuf|u003", content), layout
        assert (b"horse a" in content) == (layout in ("nemo", "lhotse", "parquet"))


def unpacked(path):
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        return repr((table.to_pylist(), table.schema.metadata)).encode()
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
