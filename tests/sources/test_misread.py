"""Sources that are easy to misread: each gives the right rows, a stop that names the way out, or a warning."""

import json
import re

import pytest

from etl_lib.errors import DataError, UsageError
from etl_lib.settings import read_overrides, resolve

AUDIO = [f"wavs/u{number}.wav" for number in range(4)]


def each(pattern, numbers=range(4)):
    return "".join(pattern.format(n=n) + "\n" for n in numbers)


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


TABLE = "file_name,text\n" + each("wavs/u{n}.wav,say {n}")
KALDI = {"wav.scp": each("u{n} wavs/u{n}.wav"), "text": each("u{n} say {n}")}
EVERYTHING = {
    "table": {"metadata.csv": TABLE},
    "any table": {"all.csv": TABLE},
    "ljspeech": {"metadata.csv": each("u{n}|say {n}")},
    "kaldi": KALDI,
    "nemo": {"manifest.json": each('{{"audio_filepath": "wavs/u{n}.wav", "text": "say {n}"}}')},
    "sidecar": {f"wavs/u{n}.txt": f"say {n}" for n in range(4)},
    "librispeech": {"wavs/1-2.trans.txt": each("u{n} SAY {n}")},
    "no header": {"transcripts.txt": each("u{n} say {n}")},
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", EVERYTHING)
@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("{}.txt", "", "u{n}"),
        ("splits/{}_list.txt", "", "./wavs/u{n}.wav"),
        ("x_{}.csv", "n,filename\n", "1,/old/wavs/u{n}.wav"),
        ("{}.scp", "", "u{n} /old/u{n}.wav"),
    ],
)
def test_lists_of_splits_give_the_splits_in_any_layout(source, layout, name, header, line):
    lists = {name.format("train"): header + each(line, (0, 1, 2)), name.format("test"): header + each(line, [3])}
    source.write(EVERYTHING[layout] | lists, *AUDIO)
    assert sorted(source.cells("audio split reason")) == [
        (path, "test" if "3" in path else "train", "") for path in AUDIO
    ]
    assert source.passed_over() == ""


@pytest.mark.parametrize(
    ("layout", "lists"),
    [
        (
            "table",
            {"train.csv": "file_name,text\n" + each("wavs/u{n}.wav,x", (0, 1, 2)), "val.tsv": "path\ttext\nwavs/u3\tx"},
        ),
        ("any table", {"train.csv": TABLE.rpartition("wavs")[0], "val.csv": "file_name,text\nwavs/u3.wav,say 3"}),
        ("ljspeech", {"metadata_train.csv": each("u{n}|x", (0, 1, 2)), "ljs_val_filelist.txt": "DUMMY1/u3.wav|x y"}),
        (
            "nemo",
            {
                "train.json": each('{{"audio_filepath": "wavs/u{n}.wav", "text": "x"}}', (0, 1, 2)),
                "dev.json": '{"audio_filepath": "wavs/u3.wav", "text": "x"}',
            },
        ),
        ("kaldi", {"validation_list.txt": "u3"}),
        ("no header", {"train.txt": each("u{n} say {n}", (0, 1, 2)), "dev.txt": "u3 say 3"}),
    ],
)
def test_so_do_lists_that_have_the_text_too(source, layout, lists):
    source.write(EVERYTHING[layout] | lists, *AUDIO)
    assert sorted(source.cells("audio split reason")) == [
        (path, "dev" if "3" in path else "train", "") for path in AUDIO
    ]


SPLITS = {"u0": "train", "u1": "train", "u2": "train", "u3": "test"}


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["table", "sidecar", "no header"])
@pytest.mark.parametrize(
    "lists",
    [
        {"splits.json": json.dumps({"train": ["u0", "u1", "u2"], "test": ["u3"]}, indent=1)},
        {"split.json": json.dumps(SPLITS)},
        {"train.json": '["u0", "u1", "u2"]', "test.json": '["wavs/u3.wav"]'},
        {"data_split.txt": "".join(f"{name}.wav {split}\n" for name, split in SPLITS.items())},
        {"train_test_split.csv": "usage,file\n" + "".join(f"{split},{name}\n" for name, split in SPLITS.items())},
        {"info.tsv": "file\tset\n" + "".join(f"{name}\t{split}\n" for name, split in SPLITS.items())},
    ],
)
def test_so_does_one_file_of_all_splits_and_so_does_json(source, layout, lists):
    source.write(EVERYTHING[layout] | lists, *AUDIO)
    assert sorted(source.cells("audio text split")) == [(AUDIO[n], f"say {n}", SPLITS[f"u{n}"]) for n in range(4)]
    assert source.passed_over() == ""


def test_a_file_of_splits_that_is_not_understood_is_named(source):
    source.write({"metadata.csv": TABLE, "folds.csv": "file,fold\n" + each("u{n},{n}")}, *AUDIO)
    assert source.passed_over().startswith("Not read: folds.csv.")


def test_a_list_of_a_split_may_name_speakers_or_segments(source):
    rows = "file_name,start,end,text,speaker\n" + each("wavs/u0.wav,{n},9.5,x,s{n}")
    source.write({"a/metadata.csv": rows, "a/test_speakers.txt": "s1\n"}, *AUDIO)
    source.write({"b/metadata.csv": rows, "b/test.csv": "file_name,start\nwavs/u0.wav,1\n"})
    assert source.cells("split", "a") == source.cells("split", "b") == ["train", "test", "train", "train"]


def test_a_list_that_only_has_such_a_word_or_an_unsure_name_gives_no_split(source):
    table = "file_name,text\nann/1.wav,x\nbob/1.wav,y\n"
    source.write({"metadata.csv": table, "test_predictions.csv": table, "dev.txt": "1.wav\n"}, "ann/1.wav", "bob/1.wav")
    assert source.cells("split") == ["", ""]
    assert (
        "Not read: dev.txt, test_predictions.csv. To choose the lists, name them all in source.lists"
        in source.passed_over()
    )


def test_a_row_in_two_lists_is_held_out_and_strays_are_counted(source):
    source.write({"metadata.csv": TABLE, "train.txt": each("u{n}", range(5)), "test.txt": "u3"}, *AUDIO)
    assert source.cells("split") == ["train", "train", "train", "test"]
    assert re.search(r"(?s)1 of its lines name no row.*both name 1 row, which went to test", source.passed_over())


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("tr05_real", "train"),
        ("dt05_simu", "dev05-simu"),
        ("et05", "eval05"),
        ("si_et_20", "eval-20"),
        ("tr", ""),
        ("tr01", ""),
    ],
)
def test_chimes_names(source, name, split):
    source.write(
        {f"k/{name}/{file}": text for file, text in KALDI.items()} | {f"s/{name}/a.txt": "x"}, f"s/{name}/a.wav"
    )
    source.write({f"t/{name}.csv": TABLE})
    assert {split} == {*source.cells("split", "k"), *source.cells("split", "s"), *source.cells("split", "t")}


def test_pooled_lists_and_folders_are_named(source):
    source.write({f"a/{name}.csv": f"path,text\n{name}.wav,x" for name in ("seen", "unseen")})
    source.write({f"b/part-0000{n}.csv": f"path,text\n{n}.wav,x" for n in (0, 1)})
    source.write({"c/cv/a.txt": "x", "c/tt/a.txt": "y"}, "c/cv/a.wav", "c/tt/a.wav")
    assert "seen.csv, unseen.csv were pooled" in source.passed_over("a")
    source.write({f"d/{name}.csv": f"path,text\n{name}.wav,x" for name in ("train", "blind")})
    assert "Rows of blind.csv were left to the split rule" in source.passed_over("d")
    assert "cv/, tt/ were pooled" in source.passed_over("c")
    assert source.passed_over("a", splits="ignore") == source.passed_over("b") == ""


def test_unread_lists_and_unused_audio_are_named_with_the_setting(source):
    source.write(
        {"metadata.csv": TABLE, "more/later.txt": "x1 open it\n", "README.txt": "Read me\nplease"},
        *AUDIO,
        "more/x1.wav",
    )
    assert re.fullmatch(
        r"No row uses 1 audio file: more/x1.wav\..*\nNot read: more/later.txt\. .*source.lists.*", source.passed_over()
    )
    assert len(source.cells("id", lists="metadata.csv,more")) == 5
    assert source.passed_over(lists="*.csv") == source.passed_over("metadata.csv") == ""
    with pytest.raises(DataError, match=r"no layout with source.lists=nothing"):
        source.corpus(lists="nothing")


def test_a_sidecar_with_no_audio_is_named(source):
    source.write(EVERYTHING["sidecar"] | {"wavs/u9.txt": "lost", "LICENSE.txt": "free", "wavs/u0.lab": "s ey"}, *AUDIO)
    assert source.passed_over().startswith("No audio was found for 1 text file, such as wavs/u9.txt.")


@pytest.mark.parametrize(
    ("names", "cells", "setting"),
    [
        ("t0,t1", "0.5,1.5", "start_column"),
        ("Debut,Fin", "0:01,0:02", "start_column"),
        ("span", "0.5-1.5", "start_column"),
        ("stamp", '"[0, 2]"', "start_column"),
        ("side", "B", "channel_column"),
        ("usage", "test", "split_column"),
        ("is_valid", "False", "split_column"),
        ("Reader ID", "7", "speaker_column"),
    ],
)
def test_a_column_that_looks_like_a_cell_is_named_with_the_setting(source, names, cells, setting):
    source.write({"m.csv": f"path,text,{names}\na.wav,x,{cells}\n"}, "a.wav")
    assert re.search(f"{names.partition(',')[0]} .*source.{setting}", source.passed_over())
    assert source.passed_over(**{setting: "none"}) == ""


@pytest.mark.parametrize(("cells", "are_times"), [("0.5,2", True), ("500,2000", True), ("95.5,210", False)])
def test_times_are_known_by_their_values_too(source, cells, are_times):
    source.write({"m.csv": "path,text,alku,loppu\n" + each("wavs/u{n}.wav,open the gate," + cells)}, *AUDIO)
    assert ("alku and loppu look like times" in source.passed_over()) == are_times


def test_ordinary_columns_are_not(source):
    header = "path,text,duration,snr,channels,start_date,speaker_age,from,num_speakers"
    assert source.write({"m.csv": f"{header}\na.wav,x,1.5,20.5,2,2026-01-02,30,web,2\n"}, "a.wav").passed_over() == ""


@pytest.mark.parametrize("ids", ["", "{n}", "same"])
def test_a_whole_file_with_several_transcripts_is_never_accepted(source, ids):
    source.write(
        {"m.csv": "id,path,text,alku,loppu\n" + each(ids + ",a.wav,say {n},{n}.5,9.5") + "b,b.wav,x,0,1"},
        "a.wav",
        "b.wav",
    )
    *rivals, last = source.cells("reason detail")
    assert all(reason for reason, _ in rivals)
    assert "perhaps alku, loppu" in rivals[0][1]
    assert last == ("", "")
    if ids != "same":
        assert set(source.cells("reason", start_column="alku", end_column="loppu")) == {""}


def test_the_same_words_or_another_channel_are_no_rival(source):
    source.write(
        {"m.csv": "id,path,text,channel\n1,a.wav,Yes!,\n2,a.wav,yes,\n3,a.wav,no,A\n4,a.wav,so,right\n"}, "a.wav"
    )
    assert source.cells("channel reason") == [(-1, ""), (-1, ""), (0, ""), (1, "")]
    assert resolve(read_overrides(assignments=["source.channel=Right"])).source.channel == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", "path,text,start,end\na.wav,x,01:01.5,0:01:03\n"),
        ("m.tsv", "path\ttext\tstart\tduration\na.wav\tx\t00:01:01,500\t00:00:01,500\n"),
        (
            "m.tsv",
            "File\ttext\tBegin Time - hh:mm:ss.ms\tEnd Time - hh:mm:ss.ms\na.wav\tx\t00:01:01.500\t00:01:03.000\n",
        ),
        ("m.jsonl", jsonl({"audio": {"path": "a.wav", "offset": 61.5, "duration": 1.5}, "text": "x"})),
        (
            "m.jsonl",
            jsonl({"id": 1, "audio": "a.wav", "segments": [{"id": 0, "start": 61.5, "end": 63, "text": " x"}]}),
        ),
        ("m.json", json.dumps({"file": "a.wav", "parts": [{"begin": 61.5, "stop": 63, "words": "x"}]}, indent=1)),
        ("list", "a 61.5 63.0 x\n"),
        ("a.txt", "61.500000\t63.000000\tx\n\\\t100.0\t200.0\n"),
        ("a.txt", "[01:01.500 --> 01:03.000]  x\n"),
        ("a.txt", "61.5|63.0|x\n"),
        ("a.txt", "61.50-63.00: x\n"),
        ("m.csv", "path,text,start,end\na.wav,x,0 days 00:01:01.500000,0 days 00:01:03\n"),
        ("a.lab", "0.0 61.5\n61.5 63.0 x\n"),
        ("a.srt", "1\n00:01:01,500 --> 00:01:03,000\n<i>x</i>\n\n"),
        ("a.vtt", "WEBVTT\n\nNOTE a b\n\ncue\n01:01.500 --> 01:03.000 align:start\n<v Ann>x\n"),
    ],
)
def test_times_in_any_notation(source, name, content):
    assert source.write({name: content}, "a.wav").cells("id start end text reason") == [
        ("a@61.5-63", 61.5, 63, "x", "")
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", "path,text,Begin Time - ss.msec,End Time - ss.msec\na.wav,x,0.5,2"),
        ("m.jsonl", jsonl({"path": "a.wav", "text": "x", "segment": {"start": 0.5, "end": 2}})),
        ("m.jsonl", jsonl({"audio": {"path": "a.wav", "id": 7}, "text": "x", "start": 0.5, "end": 2})),
    ],
)
def test_times_in_elans_columns_and_in_inner_fields(source, name, content):
    assert source.write({name: content}, "a.wav").cells("id") == ["a@0.5-2"]


def test_a_field_of_an_inner_object_can_be_named(source):
    source.write({"m.jsonl": jsonl({"path": "a.wav", "text": "x", "at": {"from": 1, "to": 2.5}})}, "a.wav")
    assert "at.from and at.to look like times" in source.passed_over()
    assert source.cells("start end", start_column="at.from", end_column="at.to") == [(1, 2.5)]
    assert source.corpus().columns == ()


@pytest.mark.parametrize(
    "text",
    [
        "0 5000000 sil\n5000000 9000000 yes\n",
        "start\tend\ttext\n0\t1500\tgo\n1500\t3000\ton\n",
        "[00:12] go on",
        '"0.5"\t"1.5"\t"go on"',
        "Ann (00:12): go on",
        "<|0.00|> go on<|1.50|>",
        "0.5\t1.5\tann\tgo on",
        "a 1 0.1 0.3 go\na 1 0.4 0.2 on",
    ],
)
def test_other_times_in_a_sidecar_are_a_reject(source, text):
    assert source.write({"a.txt": text}, "a.wav").cells("text reason") == [("", "bad_segment")]


@pytest.mark.parametrize("text", ["1.5 2.5 percent", "10:30 is fine", "1 2 3\n4 5 6", "In 1850 we left.\n12 000 came."])
def test_spoken_numbers_are_not_times(source, text):
    assert source.write({"a.txt": text}, "a.wav").cells("text end reason") == [(" ".join(text.split()), -1, "")]


def test_a_list_in_a_cell_is_no_transcript(source):
    source.write(
        {"m.csv": 'path,sentence\na.wav,"[""a"", ""b""]"\nb.wav,"[\'a\']"\nc.wav,[noise] so [laugh]\n'}, "c.wav"
    )
    assert source.cells("reason") == ["malformed_row", "malformed_row", ""]
    assert "Its sentence holds a list" in source.cells("detail")[0]
    source.write({"m.csv": 'path,text,marks\nc.wav,x,"[{""start"": 1, ""end"": 2, ""labels"": [""Speech""]}]"\n'})
    with pytest.raises(DataError, match="the column marks holds the times"):
        source.corpus()


def test_transcripts_that_are_paths_are_read_or_stop_the_build(source):
    texts = {"t/0.lab": "Go\non", "t/1.lab": b"\xff", "t/2.lab": "0.100\t1.500\tgo"}
    source.write(texts | {"lists/m.csv": "path,text\n" + each("wavs/u{n}.wav,t/{n}.lab")}, *AUDIO)
    expected = [("Go on", ""), ("", "malformed_row"), ("", "bad_segment"), ("", "missing_transcript")]
    assert source.cells("text reason") == source.cells("text reason", "lists/m.csv") == expected
    with pytest.raises(DataError, match=r"its text holds paths such as t/0.TextGrid.*source.text_column"):
        source.write({"lists/m.csv": "path,text\n" + each("wavs/u{n}.wav,t/{n}.TextGrid")}).corpus()


def test_sidecars_of_paths_stop_the_build_and_texts_that_repeat_names_are_named(source):
    with pytest.raises(DataError, match=r"transcripts are paths such as ../data/a.wav.trn"):
        source.write({"s/a.wav.trn": "../data/a.wav.trn"}, "s/a.wav").corpus("s")
    source.write({"m.csv": "path,text,said\n" + each("wavs/u{n}.wav,u{n},go on")}, *AUDIO)
    assert "only repeats the names of its audio, such as u0" in source.passed_over("m.csv")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("anything.weird", "u{n}\tWell, say {n}"),
        ("PROMPTS", "u{n}  Well, say {n}"),
        ("index.csv", "u{n}.wav,Well, say {n}"),
        ("index.csv", '"wavs/u{n}.wav","Well, say {n}",,'),
        ("metadata.csv", "u{n};Well, say {n}"),
        ("transcript_utf8.txt", "u{n}:Well, say {n}"),
        ("x.tsv", '"u{n}"\t"Well, say {n}"'),
        ("x.trn", "wavs/u{n}.wav :: Well, say {n}"),
        ("x.lst", "id{n} wavs/u{n}.wav 1234.5 Well, say {n}"),
        ("x.txt", "wavs/u{n}.wav 1.25 Well, say {n}"),
        ("x.transcription", "Well, say {n} (u{n})"),
        ("x.tsv", "Well, say {n}\twavs/u{n}.wav"),
        ("x.tsv", "u{n}\tWell; say {n}!\tWell, say {n}"),
        ("filelist.txt", "wavs/u{n}.wav|Well, say {n}|7"),
    ],
)
def test_a_list_with_no_header_needs_no_settings(source, name, line):
    source.write({name: "\ufeff" + each(line).replace("\n", "\r\n\r\n"), "genders.txt": each("u{n} f")}, *AUDIO)
    expected = [(f"wavs/u{n}.wav", f"Well, say {n}", "") for n in range(4)]
    assert source.cells("audio text reason") == source.cells("audio text reason", name) == expected


@pytest.mark.parametrize("delimiter", "\t,|")
def test_any_other_takes_its_columns_by_number(source, delimiter):
    source.write({"x.txt": each("ann,u{n},0.5,2,say it".replace(",", delimiter))}, *AUDIO)
    with pytest.raises(DataError, match=r"no header, and 5 columns \(1: ann, .*source.text_column=5"):
        source.corpus()
    numbers = {"speaker_column": "1", "start_column": "3", "end_column": "4", "text_column": "5"}
    assert source.cells("speaker start end text reason", **numbers) == [("ann", 0.5, 2, "say it", "")] * 4


def test_a_title_above_such_a_list_is_a_reject_and_a_comment_is_no_row(source):
    source.write({"x.csv": "Our clips,\n# by ann\nsep=,\n" + each("u{n}.wav,go on")}, *AUDIO)
    assert source.cells("reason") == ["missing_audio"] + [""] * 4


def test_a_stray_line_in_fleurs_is_a_reject(source):
    source.write({"dev.tsv": "```\n" + each("7\tu{n}.wav\tGo on.\tgo on\tg o |\t24000\tMALE")}, *AUDIO)
    assert source.cells("text reason") == [("", "malformed_row")] + [("go on", "")] * 4


def test_a_name_is_sought_nearest_first_and_never_guessed(source):
    lists = {"train.txt": "1 say a\n", "test.txt": "1 say b\n"}
    source.write({f"x/{name}": text for name, text in lists.items()}, "x/audio/train/1.wav", "x/audio/test/1.wav")
    assert source.cells("audio text", "x", id_column="none") == [
        ("x/audio/test/1.wav", "say b"),
        ("x/audio/train/1.wav", "say a"),
    ]
    source.write({"y/list.txt": "1 say a\n2 say b\n"}, "y/ann/1.wav", "y/bob/1.wav", "y/bob/2.wav")
    assert source.cells("reason", "y") == ["missing_audio", ""]


def test_a_lost_file_is_not_replaced_by_its_namesake(source):
    source.write({f"{part}/metadata.csv": "file_name,text\n0.wav,x\n" for part in ("a", "b")}, "b/0.wav")
    assert source.cells("audio reason") == [("a/0.wav", "missing_audio"), ("b/0.wav", "")]


@pytest.mark.parametrize(
    ("texts", "audio"),
    [
        ("txt/{}/1.txt", "wav/{}/1.wav"),
        ("{}/text/1.lab", "{}/audio/1.flac"),
        ("t/{}_transcript.txt", "w/{}.wav"),
        ("labels/{}.txt", "a/b/c/{}_ch1.wav"),
    ],
)
def test_sidecars_in_a_parallel_folder(source, texts, audio):
    source.write({texts.format(name): name for name in ("ann", "bob")}, *map(audio.format, ("ann", "bob", "cat")))
    assert sorted(source.cells("audio text")) == [
        (audio.format(name), name.replace("cat", "")) for name in ("ann", "bob", "cat")
    ]


ROWS = [{"wav": f"wavs/u{n}.wav", "words": f'say "{n}" ]}}', "n": 1.25} for n in range(4)]
BY_ID = {f"wavs/u{n}": row for n, row in enumerate(ROWS)}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("document", [ROWS, BY_ID, {"version": 1, "info": {"a": 1}, "data": ROWS}, {"utts": BY_ID}])
def test_one_json_document(source, document, indent, monkeypatch):
    monkeypatch.setattr("etl_lib.sources.tabular.lines._BLOCK", 7)
    source.write({"all.json": json.dumps(document, indent=indent)}, *AUDIO)
    assert source.cells("id text reason") == [(name, row["words"], "") for name, row in BY_ID.items()]


@pytest.mark.parametrize(("name", "indent"), [("u{}", None), ("wavs/u{}.wav", 1)])
def test_an_object_of_texts_by_name(source, name, indent):
    source.write({"all.json": json.dumps({name.format(n): f"say {n}" for n in range(4)}, indent=indent)}, *AUDIO)
    assert source.cells("audio text") == [(AUDIO[n], f"say {n}") for n in range(4)]


def test_a_document_may_hold_its_splits_and_names_its_faults(source):
    content = json.dumps({"train": ROWS[:3], "test": ROWS[3:]}, indent=1)
    assert source.write({"all.json": content}, *AUDIO).cells("split") == ["train"] * 3 + ["test"]
    with pytest.raises(DataError, match="line 22: not valid JSON"):
        source.write({"all.json": content[:-30]}).corpus("all.json")


@pytest.mark.parametrize("old", ["/content/drive/corpus/", "C:\\data\\corpus\\", "gs://", "DUMMY1/"])
def test_a_moved_root_needs_the_setting_that_the_reject_names(source, old):
    old = old.replace("gs://", "https://host/")
    source.write({"m.csv": "path,text\n" + each(old + "wavs/u{n}.wav,x", range(5))}, *AUDIO)
    assert source.cells("detail")[0].endswith(f"set source.audio_root={source.root}.")
    for root in (source.root, "wavs"):
        assert source.cells("id reason", audio_root=root)[:4] == [(path[:-4], "") for path in AUDIO]
        assert "audio_root" not in source.cells("detail", audio_root=root)[4]


def test_only_absent_paths_are_moved(source):
    paths = [f"{source.root}/a.wav", f"{source.root}/wavs/u0.wav", "/old/u1.wav", "/older/x/u2.wav", "${DATA}/u3.wav"]
    source.write({"m.csv": "path,text\n" + "".join(f"{path},x\n" for path in paths)}, "a.wav", "wavs/a.wav", *AUDIO)
    assert source.cells("audio", audio_root="wavs") == ["a.wav", *AUDIO]


def test_one_absent_file_is_not_offered_the_setting(source):
    assert source.write({"m.csv": TABLE}, *AUDIO[1:]).cells("detail")[0].endswith("Restore it, or correct its path.")


def test_ids_that_each_list_counts_anew_stop_with_the_way_out(source):
    source.write(
        {
            f"{part}/metadata.csv": "id,path,text\n" + each("{n},{n}.wav,x", range(size))
            for part, size in (("train", 40), ("test", 2))
        }
    )
    source.write({}, *(f"{part}/{n}.wav" for part in ("train", "test") for n in range(40)))
    with pytest.raises(DataError, match=r"give 2 of the same ids to different audio.*source.id_column=none"):
        source.corpus()
    assert source.cells("reason", id_column="none") == [""] * 42


def test_spontaneous_speech_leaves_out_what_is_not_validated(source):
    rows = "".join(f"c\t{n}\tu{n}.mp3\t4\tsay it\t{split}\n" for n, split in enumerate(("test", "unassigned", "")))
    header = "client_id\taudio_id\taudio_file\tprompt_id\ttranscription\tsplit\n"
    source.write({"ss-corpus-xx.tsv": header + rows}, *(f"audios/u{n}.mp3" for n in range(3)))
    assert source.cells("id split reason") == [("0", "test", ""), ("1", "train", "")]
    assert re.fullmatch(r".*no split to 1 row.*source.split_column=none\.", source.passed_over())
    assert source.cells("split", split_column="none") == [""] * 3


@pytest.mark.parametrize(
    ("command", "channel"),
    [
        ("/opt/tools/sph2pipe -f wav -p -c 2 'a b.wav'", 1),
        ('flac -cds "a b.wav"', -1),
        ("sox -t wav a\\ b.wav -r 16k -b16 -e signed-integer -t wav -", -1),
        ("sox 'a b.wav' -t wav - remix 2", 1),
        ("ffmpeg -threads 1 -i 'a b.wav' -ar 16000 -map_channel 0.0.1 -f wav -threads 1 pipe:1", 1),
        ("cat 'a b.wav'", -1),
    ],
)
def test_a_plain_command_is_a_file_and_a_channel(source, command, channel):
    source.write({"wav.scp": f"r {command} |\n", "segments": "u r 0 1\n", "text": "u x\n"}, "a b.wav")
    assert source.cells("audio channel reason") == [("a b.wav", channel, "")]


@pytest.mark.parametrize(
    "command",
    [
        "sox a.wav -t wav - speed 0.9",
        "sox a.wav -t wav - reverse",
        "sox -v 2 a.wav -t wav -",
        "sox -r 8000 a.wav -t wav -",
        "sox -m a.wav b.wav -t wav -",
        "sph2pipe -f wav -t 1:2 a.wav",
        "flac -cd --skip=100 a.wav",
        "flac -cd a.wav | sox - -t wav -",
        "ffmpeg -ss 3 -i a.wav -f wav -",
        "ffmpeg -i a.wav -af atempo=2 -f wav -",
        "cat $(ls)",
        "",
    ],
)
def test_any_other_command_is_an_error(source, command):
    with pytest.raises(DataError, match=r"line 1 \(u\).*never run"):
        source.write({"wav.scp": f"u {command} |\n", "text": "u x\n"}).corpus()


@pytest.mark.parametrize(
    ("files", "sides", "channels"),
    [
        ("call call", "A B", [0, 1]),
        ("call call", "2 1", [1, 0]),
        ("call-A call-B", "A B", [-1, -1]),
        ("call call", "A A", [-1, -1]),
    ],
)
def test_reco2file_and_channel_counts_where_the_file_holds_both_sides(source, files, sides, channels):
    lines = {"wav.scp": "a {}.wav\nb {}.wav".format(*files.split()), "text": "a x\nb x"}
    source.write(lines | {"reco2file_and_channel": "a call {}\nb call {}".format(*sides.split())})
    assert source.cells("channel") == channels


@pytest.mark.parametrize("path", ["{s}/{n}", "train/audio/{s}/book{s}{n}/{s}_{n}", "DR{r}/{s}/SA{n}"])
def test_the_suggested_speaker_pattern_finds_the_speakers(source, path):
    stems = {path.format(s=f"s{s}", r=s % 3, n=n): f"s{s}" for s in range(6) for n in range(2)}
    source.write({f"{stem}.txt": "x" for stem in stems}, *(f"{stem}.wav" for stem in stems))
    (pattern,) = re.fullmatch(r"No speakers .*source.speaker_pattern='(.*)' .*", source.passed_over()).groups()
    assert dict(source.cells("id speaker", speaker_pattern=pattern)) == stems
    assert source.passed_over(speaker_pattern=pattern) == source.passed_over(speaker_pattern="none") == ""


def test_a_speaker_pattern_is_tried_on_the_path_and_on_the_id(source):
    source.write({"m.csv": "id,path,text\nann-1,w/x-1.wav,x\nbob_2,w/y.wav,x\n"})
    assert source.cells("speaker", speaker_pattern="^([^-]+)-") == ["ann", ""]
    assert "no speaker in 1 row, such as w/y.wav" in source.passed_over(speaker_pattern="^([^-]+)-")
    assert source.cells("speaker", speaker_pattern=r"(w)/(?P<speaker>\w)") == ["x", "y"]
    with pytest.raises(UsageError, match=r"no speaker in any audio's path or id, such as w/x-1.wav"):
        source.corpus(speaker_pattern="spk(.)")
    with pytest.raises(UsageError, match="not a regular expression"):
        resolve(read_overrides(assignments=["source.speaker_pattern=*/(x"]))


def test_a_speaker_pattern_has_a_limit_on_its_time(source, monkeypatch):
    monkeypatch.setattr("etl_lib.sources.speakers._SECONDS", 0.02)
    with pytest.raises(UsageError, match="takes too long"):
        source.write({"m.csv": f"path,text\n{'a' * 200}!.wav,x\n"}).corpus(speaker_pattern=r"^((a|aa|\w)+)+$")
