"""A source's other columns, in every layout that has any."""

import json
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etl_lib.errors import DataError, UsageError
from etl_lib.schema.kept import stored_name
from etl_lib.settings import read_overrides, resolve
from etl_lib.sources import kept


def columns(source, below="", **settings):
    corpus = source.corpus(below, **settings)
    return {name: corpus.rows[stored_name(name)].to_pylist() for name in corpus.columns}


def jsonl(*rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", "path,text,Device ID,score\na.wav,x,007,0.50\nb.wav,y,null,\n"),
        ("m.csv", ',path,text,Device ID,score,,\n0,a.wav,x," 007",0.50,,\n\n1,b.wav,y,null\n'),
        ("m.tsv", "score\tpath\ttext\tDevice  ID\n0.50\ta.wav\tx\t007\n\tb.wav\ty\tnull\n"),
        (
            "m.json",
            '{"audio_filepath": "a.wav", "text": "x", "duration": 1, "Device ID": "007", "score": 0.50, "tags": [1]}\n'
            '{"audio_filepath": "b.wav", "text": "y", "Device ID": "null", "more": {"path": "c"}}\n',
        ),
    ],
)
def test_a_tables_other_columns_are_kept_as_typed(source, name, content):
    assert columns(source.write({name: content})) == {"Device ID": ["007", "null"], "score": ["0.50", ""]}


def test_parquets_scalars_are_kept(source):
    cells = [
        ["a.wav"],
        ["x"],
        [7],
        [8],
        pa.array([0.1], pa.float32()),
        [True],
        [date(2026, 1, 2)],
        [None],
        [[1]],
        [b"x"],
    ]
    names = ["path", "text", "n", "n", "a.b", "ok", "day", "none", "list", "bytes", "kind"]
    pq.write_table(pa.table([*cells, pa.array(["u"]).dictionary_encode()], names), sink := pa.BufferOutputStream())
    found = columns(source.write({"m.parquet": sink.getvalue().to_pybytes()}))
    expected = {"n": "7", "source_n": "8", "a.b": "0.1", "ok": "true", "day": "2026-01-02", "none": "", "kind": "u"}
    assert found == {name: [value] for name, value in expected.items()}


def test_common_voice(source):
    header = "client_id\tpath\tsentence\tage\tlocale"
    source.write({"train.tsv": f'{header}\taccent\nc\ta\tx\tteens\ten\t"us\n', "dev.tsv": f"{header}\nc\tb\tx\t\ten\n"})
    assert columns(source) == {"accent": ['"us', ""], "age": ["teens", ""]}


def test_kaldi(source):
    files = {"wav.scp": "a a.wav\nb b.wav", "text": "a x\nb y", "utt2spk": "a s\nb t", "spk2utt": "s a\nt b"}
    source.write(
        files | {"spk2gender": "t f\ns m", "utt2room": "b big hall", "utt2room.bak": "b old", "spk2room": "s 1"}
    )
    assert columns(source) == {"gender": ["m", "f"], "room": ["", "big hall"], "source_room": ["1", ""]}


def test_a_speakers_long_value_is_refused_in_its_own_file(source):
    files = {"wav.scp": "a a.wav", "text": "a x", "utt2spk": "a s", "spk2note": f"t short\ns {'x' * 100_001}"}
    with pytest.raises(DataError, match="spk2note line 2: its note is over 100,000 characters"):
        source.write(files).corpus()
    assert source.cells("id", keep_columns=()) == ["a"]


def test_lhotse(source):
    recording = {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}], "duration": 9}
    said = {"id": "u", "start": 0, "duration": 1, "text": "x", "gender": "F", "custom": {"snr": 3, "ctm": [1]}}
    cuts = [
        {"id": name, "start": 0, "recording": recording, "supervisions": [said], "custom": {"snr": 9, "batch": name}}
        for name in "12"
    ]
    assert columns(source.write({"cuts.jsonl": jsonl(*cuts)})) == {"batch": ["1"], "gender": ["F"], "snr": ["3"]}


def test_only_a_public_name_is_taken(source):
    header = "path,text,Seconds,partition,source_partition,Mic,mic,mic,size,reason,line,typed"
    found = columns(source.write({"m.csv": f"{header}\na.wav,x,0,1,2,3,4,5,6,7,8,9\n"}, "a.wav"))
    names = "source_Seconds source_partition_2 source_partition source_Mic_2 mic source_mic size reason line typed"
    assert found == {name: [str(number)] for number, name in enumerate(names.split())}
    assert source.cells("size reason") == [(5, "")]


def test_odd_json_costs_no_utterance(source):
    source.write(
        {"m.jsonl": jsonl({"path": "a.wav", "text": "x", "a\n\0\ud800": "\udc00", "": "1", "ok": False})}, "a.wav"
    )
    assert columns(source) == {"a \\ud800": ["\\udc00"], "ok": ["false"]}
    assert source.cells("reason") == [""]


def test_the_setting_chooses(source):
    source.write({"m.csv": "path,text,duration,Accent,age,frames\na.wav,x,2,us,30,9\n"})
    assert columns(source, keep_columns="none") == {}
    chosen = columns(source, keep_columns="accent, duration, source_frames")
    assert chosen == {"Accent": ["us"], "duration": ["2"], "source_frames": ["9"]}
    with pytest.raises(DataError, match=r"keep_columns names acent, but .* are: Accent, age, frames\."):
        source.corpus(keep_columns=["age", "acent"])


def test_the_settings_spellings():
    def read(text):
        return resolve(read_overrides(assignments=[f"source.keep_columns={text}"])).source.keep_columns

    assert list(map(read, ["All", "null", "none", "", "[]", "[all]", "a,b"])) == [
        "all",
        "all",
        (),
        (),
        (),
        ("all",),
        ("a", "b"),
    ]
    with pytest.raises(UsageError, match="give all, none, or a list"):
        read("{a: b}")


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ([{f"c{number}": 1} for number in range(kept.MAX_COLUMNS + 1)], "at most 200 columns"),
        ([{"n" * (kept.MAX_COLUMN_NAME + 1): 1}], "over 200 characters"),
        ([{}, {"note": "x" * (kept.MAX_VALUE + 1)}], "line 2: its note is over 100,000 characters"),
    ],
)
def test_past_a_limit_the_setting_is_the_remedy(source, extras, message):
    source.write({"m.jsonl": jsonl(*({"path": "a.wav", "text": "x", "age": 3} | each for each in extras))})
    with pytest.raises(DataError, match=f"{message}.*source.keep_columns"):
        source.corpus()
    assert columns(source, keep_columns="age") == {"age": ["3"] * len(extras)}
