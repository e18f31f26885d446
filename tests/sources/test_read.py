import encodings
import itertools
import json
import os
import pkgutil
import subprocess
import sys
import unicodedata
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

import etl_lib
from etl_lib.errors import DataError, UsageError
from etl_lib.settings import SourceSettings, read_overrides, resolve
from etl_lib.sources.read import read_corpus
from etl_lib.storage.gcs import GcsStore
from tests.corpus import Corpus


def table(*paths):
    return "path,text\n" + "".join(f"{path},x\n" for path in paths)


def test_a_source_with_nothing_in_it_is_none(source_at, place):
    ready = SourceSettings(ready="_SUCCESS")
    assert read_corpus(place, ready) is None
    source_at(place).write({"_SUCCESS": "", "out/versions/1.json": "{}"}, "._a.wav", ".DS_Store", "__MACOSX/a.wav")
    assert read_corpus(place, ready, ignore=f"{place}/out") is None


def test_junk_and_the_dataset_are_not_the_corpus(source):
    source.write({"a.txt": "x", "._a.txt": b"\xff", "out/m.csv": table("a.wav")}, "a.wav", "._a.wav", "__MACOSX/b.wav")
    assert source.cells("id", ignore=f"{source.root}/out") == ["a"]


@pytest.mark.parametrize("marker", ["_SUCCESS", "._SUCCESS.crc", "x/READY", "drop.done", "_committed_17", "done.txt"])
def test_a_marker_alone_is_no_data(source, marker):
    assert read_corpus(source.write({marker: ""}).root, SourceSettings()) is None
    assert source.write({"done.txt": "x"}, "done.wav").cells("id text") == [("done", "x")]


def test_another_dataset_is_no_part_of_a_corpus(source_at, tmp_path):
    corpus = Corpus(str(tmp_path / "raw"), clips=4, split="train")
    corpus.build(f"{corpus.uri}/published")
    with pytest.raises(DataError, match="too_long"):
        corpus.build(f"{corpus.uri}/old/stopped", {"checks.max_seconds": 0.1})
    (tmp_path / "raw/metadata.csv").rename(tmp_path / "raw/list.csv")
    assert source_at(corpus.uri).cells("id") == list(corpus.rows)
    for dataset in ("published", "old/stopped"):
        with pytest.raises(UsageError, match="is a speech-etl dataset, not a corpus"):
            etl_lib.build(f"{corpus.uri}/{dataset}", str(tmp_path / "out"))


def test_rows_carry_the_listings_size_and_stamp(source_at, place):
    source = source_at(place).write({"m.csv": table("a/x.wav", "b/x.wav", "a/x.wav", "gone.wav")}, "a/x.wav", "b/x.wav")
    stamps = {file["path"]: file["stamp"] for file in source.store.files().to_pylist()}
    for below in ("", "m.csv"):
        assert source.cells("id size stamp reason", below) == [
            ("a/x", 5, stamps["a/x.wav"], ""),
            ("b/x", 5, stamps["b/x.wav"], ""),
            ("a/x", 5, stamps["a/x.wav"], "duplicate_id"),
            ("gone", -1, 0, "missing_audio"),
        ]
    assert "first at m.csv line 2" in source.cells("detail")[2]


def test_one_base_serves_the_whole_manifest(source_at, place):
    source = source_at(place).write({"x/y/m.csv": table("w/a.wav", "w/b.wav", "w/c.wav", "w/d.wav")})
    source.write({}, "x/y/w/d.wav", "w/a.wav", "w/b.wav", "w/c.wav", "far/w/d.wav")
    for below in ("", "x/y", "x/y/m.csv"):
        assert source.cells("id audio size", below) == [(f"w/{n}", f"w/{n}.wav", -1 if n == "d" else 5) for n in "abcd"]
    for root in (f"{place}/far", "../../far", "far"):
        assert source.cells("audio size", "x/y", audio_root=root)[2:] == [("far/w/c.wav", -1), ("far/w/d.wav", 5)]


def test_paths_as_people_type_them(source):
    decomposed = unicodedata.normalize("NFD", "w/é한.wav")
    typed = ["./w/a.wav", "w\\b.wav", "w/../w//c.wav", f"file://{source.root}/w/d.wav", "w/e", "w/é한.wav"]
    files = [*(f"w/{name}.wav" for name in "abcde"), decomposed, "w/[a]* #?%20\\.x", ".cache/a.wav"]
    source.write({"m.csv": table(*typed, *files[6:])}, *files)
    assert source.cells("audio reason") == [(path, "") for path in files]


def test_a_manifest_leads_to_no_other_kind_of_server(source):
    source.write(
        {"m.csv": table("http://127.0.0.1:9/a.wav", "nonsense://a/b.wav", "/" + "x" * 300 + "/a.wav", "gs://")}
    )
    assert source.cells("reason") == ["missing_audio"] * 4


def test_the_channel_setting_yields_to_a_rows_own(source):
    source.write({"m.csv": "path,text,channel\na.wav,x,\na.wav,x,0\n"}, "a.wav")
    assert source.cells("id channel", channel=1) == [("a", 1), ("a#0", 0)]


@pytest.mark.parametrize("below", ["", "lists/m.csv"])
def test_gcs_gets_no_request_for_each_utterance(source_at, bucket, monkeypatch, below):
    monkeypatch.setattr("etl_lib.sources.locating.locate._MAX_REMOTE_FOLDERS", 20)
    paths = [f"audio/{number}/a.wav" for number in range(60)]
    source = source_at(bucket).write({"lists/m.csv": table(*(f"{bucket}/{path}" for path in paths))}, *paths)
    system, requests = GcsStore(bucket).fs, []
    request = system._request
    monkeypatch.setattr(system, "_request", lambda *call, **more: requests.append(call) or request(*call, **more))
    assert source.cells("size", below) == [5] * 60
    assert 0 < len(requests) < 10


def test_a_misspelt_layout_or_encoding_gets_a_hint():
    with pytest.raises(UsageError, match="did you mean kaldi"):
        resolve(read_overrides(assignments=["source.layout=kladi"]))
    for encoding in ("utf-9", "hex", "idna", "undefined", "punycode", "unicode_escape", "utf7"):
        with pytest.raises(UsageError, match=r"source.encoding.*cp1252"):
            resolve(read_overrides(assignments=[f"source.encoding={encoding}"]))


@pytest.mark.slow
def test_every_encoding_that_is_accepted_gives_rows_or_a_clear_error(source):
    source.write({"m.csv": b"path,text\na.wav,+2AA- \\ud800 xn--\n", "n.csv": b"path,text\na.wav,\xff\x1b\x8e"})
    outcomes = Counter()
    for codec, name in itertools.product(pkgutil.iter_modules(encodings.__path__), ("m.csv", "n.csv")):
        try:
            outcomes[len(source.corpus(name, encoding=codec.name).rows)] += 1
        except DataError:
            outcomes[DataError] += 1
        except ValidationError:
            outcomes[ValidationError] += 1
    assert min(outcomes[each] for each in (1, DataError, ValidationError)) > 20


def test_reading_and_tokenising_import_nothing_heavy(source):
    source.write({"m.csv": table("a.wav")})
    script = (
        "import sys, etl_lib.text.tokenizers, etl_lib.text.normalize, etl_lib.sources.read as r;"
        "r.read_corpus(sys.argv[1], r.SourceSettings()); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, source.root], text=True).split()
    assert "etl_lib.sources.layouts.table" in modules
    assert not {"numba", "sentencepiece", "soundfile", "tensorflow"} & set(modules)


RECORDING = {
    "id": "r",
    "sources": [{"type": "file", "channels": [0], "source": "a.wav"}],
    "sampling_rate": 1,
    "duration": 9,
}
SUPERVISION = {"id": "s", "recording_id": "r", "start": 1, "duration": 2, "channel": 0, "text": "x"}
SEEDS = [
    {"1-2.trans.txt": "a ONE\nb TWO\n"},
    {"train.tsv": "client_id\tpath\tsentence\nc\ta\tone\nc\tb.mp3\ttwo\n"},
    {"metadata.csv": "a|1|one\nb|two\n"},
    {"metadata.csv": 'id,path,text,start,end,channel,split\n1,a.wav,"x, y",0,1,0,dev\n2,../b.wav,z,,,,\n'},
    {"wav.scp": "r a.wav\n", "text": "u one\nv two\n", "segments": "u r 0 1\nv r 1 -1\n", "utt2spk": "u s\n"},
    {"m.json": '{"audio_filepath": "a.wav", "text": "x", "offset": 1, "duration": 2}\n' * 2},
    {"recordings.jsonl": json.dumps(RECORDING), "supervisions.jsonl": f"{json.dumps(SUPERVISION)}\n" * 2},
    {"cuts.jsonl": json.dumps({"id": "c", "start": 0, "supervisions": [SUPERVISION], "recording": RECORDING})},
    {"a.txt": "one"},
]
PIECES = [
    *"\"'\\,;|\t\n\r {}[]:/.-~\0é\ufeff\x85",
    "null",
    "1e400",
    "\\u0000",
    "\\ud800",
    "../",
    "x" * 1500,
    "9" * 400,
    "[]",
]


@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 200)))
@given(
    st.sampled_from(SEEDS),
    st.lists(
        st.tuples(
            st.integers(0, 3), st.integers(0, 300), st.integers(0, 9) | st.just(999), st.sampled_from(["", *PIECES])
        ),
        max_size=4,
    ),
)
@pytest.mark.slow
def test_any_damage_gives_rows_or_a_clear_error(source_at, tmp_path, seed, edits):
    files = dict(seed)
    for which, place, length, piece in edits:
        text = files[name := list(files)[which % len(files)]]
        place %= len(text) + 1
        files[name] = text[:place] + piece + text[place + length :]
    source = source_at(tmp_path / str(SEEDS.index(seed))).write(files, "a.wav")
    try:
        rows = source.cells("id size start end reason detail")
    except DataError:
        return
    usable = [row for row in rows if not row[4]]
    assert all(
        name and size >= 0 and start >= 0 and (end == -1 or start < end < 1e200)
        for name, size, start, end, *_ in usable
    )
    assert len({row[0] for row in usable}) == len(usable)
    assert all(bool(reason) == bool(detail) for *_, reason, detail in rows)
