import gzip
import json
from collections import Counter

import pytest

from etl_lib.errors import DataError, UsageError


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("folder", "layout", "language", "splits"),
    [
        ("LibriSpeech", "librispeech", None, {"train": 112}),
        ("digits", "table", None, {"train": 2520, "dev": 180, "test": 300}),
        ("commonvoice/en", "commonvoice", "en", {"": 30}),
        ("commonvoice/ru", "commonvoice", "ru", {"": 15}),
        ("commonvoice/tw", "commonvoice", "tw", {"train": 20, "test": 5}),
        ("commonvoice", "commonvoice", "en", {"": 45, "train": 20, "test": 5}),
        ("ljspeech", "ljspeech", None, {"": 8}),
        ("nemo", "nemo", None, {"train": 30, "dev": 10}),
        ("nemo/tests/data/asr/an4_train.json", "nemo", None, {"train": 30}),
        ("audiofolder", "table", None, {"": 3}),
    ],
)
def test_real_corpora_read_as_they_lie(data, source_at, folder, layout, language, splits):
    source = source_at(data / folder)
    assert (source.corpus().layout, source.corpus().language) == (layout, language)
    assert Counter(source.cells("split")) == splits
    assert set(source.cells("reason start end")) == {("", 0, -1)}
    assert all(source.cells("text"))


def test_real_kaldi_commands_get_their_error(data, source_at):
    with pytest.raises(DataError, match=r"wav.scp line 1 \(lbi-1272-135031-0000\).*commands are never run"):
        source_at(data / "kaldi-pipes").corpus()


@pytest.fixture
def librispeech(source):
    for speaker, subset in enumerate(("train-clean-100", "train-other-500", "dev-clean"), 1):
        chapter = f"LibriSpeech/{subset}/{speaker}/9/{speaker}-9"
        source.write({f"{chapter}.trans.txt": f"{speaker}-9-0000 IT'S  ME\r\n\n"}, f"{chapter}-0000.flac")
    return source


def test_librispeech_unites_its_training_subsets(librispeech):
    assert librispeech.cells("id speaker subset split text") == [
        ("3-9-0000", "3", "dev-clean", "dev-clean", "IT'S  ME"),
        ("1-9-0000", "1", "train-clean-100", "train", "IT'S  ME"),
        ("2-9-0000", "2", "train-other-500", "train", "IT'S  ME"),
    ]


@pytest.mark.parametrize("level", ["", "/3", "/3/9", "/3/9/3-9.trans.txt"])
def test_librispeech_is_read_from_any_level(librispeech, level):
    assert librispeech.cells("id split reason", f"LibriSpeech/dev-clean{level}") == [("3-9-0000", "dev-clean", "")]


def test_librispeech_accounts_for_lines_and_files_alike(source):
    source.write(
        {"drop/1/2/1-2.trans.txt": "1-2-0 A\n\n1-2-1 B\n1-2-0 C\n1-2-3"}, *(f"drop/1/2/1-2-{n}.wav" for n in (0, 2, 3))
    )
    assert source.cells("text split reason origin") == [
        ("", "", "missing_transcript", "drop/1/2/1-2-2.wav"),
        ("A", "", "", "drop/1/2/1-2.trans.txt line 1"),
        ("B", "", "missing_audio", "drop/1/2/1-2.trans.txt line 3"),
        ("C", "", "duplicate_id", "drop/1/2/1-2.trans.txt line 4"),
        ("", "", "", "drop/1/2/1-2.trans.txt line 5"),
    ]


def common_voice(*names):
    return "sentence\tlocale\tpath\tclient_id\n" + "".join(f'"Say {name}\ttr\t{name}\tsomeone\n' for name in names)


def test_common_voice_prefers_its_splits_and_keeps_quotes(source):
    tables = {"train": ("a.mp3", "b"), "dev": (), "test": ("c.mp3",), "validated": ("a.mp3", "d.mp3"), "other": ("e",)}
    source.write({f"tr/{name}.tsv": common_voice(*clips) for name, clips in tables.items()})
    source.write({}, *(f"tr/clips/{name}.mp3" for name in "abcde"))
    assert source.corpus().language == "tr"
    assert source.cells("id audio text split speaker") == [
        ("c", "tr/clips/c.mp3", '"Say c.mp3', "test", "someone"),
        ("a", "tr/clips/a.mp3", '"Say a.mp3', "train", "someone"),
        ("b", "tr/clips/b.mp3", '"Say b', "train", "someone"),
    ]


def test_each_row_keeps_its_own_locale(source):
    german = common_voice("c").replace("\ttr\t", "\tde\t")
    source.write({"tr/train.tsv": common_voice("a", "b"), "de/train.tsv": german})
    source.write({"old/train.tsv": "client_id\tpath\tsentence\nx\td\tSay\n"})
    assert source.cells("id language") == [("c", "de"), ("d", ""), ("a", "tr"), ("b", "tr")]
    assert source.corpus().language == "tr"


def test_common_voice_falls_back_on_validated_clips_only(source):
    source.write({"other.tsv": common_voice("b"), "invalidated.tsv": common_voice("c")}, "clips/a.mp3")
    with pytest.raises(DataError, match="not validated"):
        source.corpus()
    source.write({"validated.tsv": common_voice("a"), "train.tsv": common_voice()})
    assert source.cells("id split reason") == [("a", "", "")]


def test_ljspeech_takes_the_normalised_text_where_there_is_one(source):
    lines = 'a|"In 1850,|"In eighteen fifty,\nb|Two, "columns\nc|Raw|\nd.wav|Hello|12\nno bar\n'
    source.write({"metadata.csv": lines}, *(f"wavs/{name}.wav" for name in "abcd"))
    assert source.corpus().layout == "ljspeech"
    assert source.cells("id text speaker reason") == [
        ("a", '"In eighteen fifty,', "", ""),
        ("b", 'Two, "columns', "", ""),
        ("c", "Raw", "", ""),
        ("d", "Hello", "12", ""),
        ("metadata.csv line 5", "", "", "malformed_row"),
    ]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Hello there|alice", "Good day|bob."], [("Hello there", "alice"), ("Good day", "bob.")]),
        (["We met in 1850, I think|Val Smith"], [("We met in 1850, I think", "Val Smith")]),
        (["今天天气很好。|张三"], [("今天天气很好。", "张三")]),
        (["p2|Yes.", "p2|Not at all, sir"], [("Yes.", "p2"), ("Not at all, sir", "p2")]),
        (["1850|eighteen fifty", "2nd|second"], [("eighteen fifty", ""), ("second", "")]),
        (["Dr. Who|doctor who", "Yes|yes"], [("doctor who", ""), ("yes", "")]),
    ],
)
def test_ljspeech_tells_a_speaker_from_a_transcript(source, lines, expected):
    source.write({"metadata.csv": "".join(f"{number}|{line}\n" for number, line in enumerate(lines))})
    assert source.cells("text speaker") == expected


def test_ljspeech_asks_where_either_cell_may_be_the_transcript(source):
    with pytest.raises(DataError, match=r"yes\|ann.*source.text_column"):
        source.write({"metadata.csv": "a|yes|ann\nb|yes|bob\n"}).corpus()
    assert source.cells("text speaker", text_column="2", speaker_column="3") == [("yes", "ann"), ("yes", "bob")]
    source.write({"metadata.csv": "a|ann|EN|yes\n"})
    assert source.cells("text speaker", text_column="4", speaker_column="2") == [("yes", "ann")]
    with pytest.raises(UsageError, match="are numbers"):
        source.corpus(text_column="said")


def test_kaldi_joins_its_files_and_accounts_for_every_id(source):
    files = {
        "wav.scp": "r1 audio/long one.wav\nr2\taudio/gone.wav\n",
        "segments": "a r1 0 1.5\nb r1 1.5 -1 1\nc r2 0 1\nd r3 0 1\ne r1 2 1\nf r1 0\nspare r1 3 4\n",
        "text": "a 你好 世界\nb\nc x\nd x\ne x\nf x\ng x\na again\n",
        "utt2spk": "b s2\na s1\n",
    }
    source.write(
        {f"data/{part}/{name}": text for name, text in files.items() for part in ("train_sp", "train_sp/split2/1")}
    )
    spare, *rows = source.write({}, "audio/long one.wav").cells("id text speaker start end channel split reason")
    assert rows[:2] == [("a", "你好 世界", "s1", 0, 1.5, -1, "train", ""), ("b", "", "s2", 1.5, -1, 1, "train", "")]
    assert [(row[0], row[-1]) for row in rows[2:]] == [
        ("c", "missing_audio"),
        ("d", "missing_audio"),
        ("e", "bad_segment"),
        ("f", "bad_segment"),
        ("g", "missing_audio"),
        ("a", "duplicate_id"),
    ]
    assert (spare[0], spare[-1]) == ("spare", "missing_transcript")


@pytest.mark.parametrize("below", ["", "wav.scp"])
def test_kaldi_needs_no_segments_or_speakers(source, below):
    source.write({"wav.scp": f"007 {source.root}/a.wav\n", "text": "007 null\n", "utt2spk": "007 007\n"}, "a.wav")
    assert source.cells("id audio text speaker end reason", below) == [("007", "a.wav", "null", "", -1, "")]


def test_a_kaldi_command_is_never_run(source, tmp_path):
    source.write({"wav.scp": f"a a.wav\nb touch {tmp_path}/ran | \n", "text": "a x\nb y\n"})
    with pytest.raises(DataError, match=r"line 2 .* never run"):
        source.corpus()
    assert not (tmp_path / "ran").exists()


def test_nemo_trusts_a_duration_only_beside_an_offset(source):
    row = {"audio_filepath": "a.wav", "duration": 2.2, "text": "x", "lang": "zh"}
    source.write({"manifest.json": jsonl(row, row | {"offset": 0.1}, row | {"offset": 5}, {"audio_filepath": "b.wav"})})
    assert source.write({}, "a.wav", "b.wav").corpus().language == "zh"
    assert source.cells("id start end reason") == [
        ("a", 0, -1, ""),
        ("a@0.1-2.3", 0.1, 2.3, ""),
        ("a@5-7.2", 5, 7.2, ""),
        ("b", 0, -1, "missing_transcript"),
    ]


def recording(name, *sources, **more):
    sources = [{"type": "file", "channels": channels, "source": path} for path, channels in sources]
    return {"id": name, "sources": sources, "sampling_rate": 16000, "num_samples": 160000, "duration": 10.0, **more}


def supervision(name, of, start=0.0, duration=10.0, **more):
    return {"id": name, "recording_id": of, "start": start, "duration": duration, "channel": 0, "text": name, **more}


@pytest.mark.parametrize("below", ["", "m/x_supervisions_dev.jsonl.gz", "m/x_recordings_dev.jsonl.gz"])
def test_lhotse_pairs_supervisions_with_recordings(source, below):
    recordings = jsonl(
        recording("mono", ("a.wav", [0])),
        recording("stereo", ("b.wav", [0, 1])),
        recording("two files", ("a.wav", [0]), ("c.wav", [1])),
        recording("faster", ("a.wav", [0]), transforms=[{"name": "Speed"}]),
        recording("piped") | {"sources": [{"type": "command", "channels": [0], "source": "cat a.wav"}]},
    )
    supervisions = jsonl(
        supervision("whole", "mono", speaker="s"),
        supervision("right", "stereo", 1.0, 2.0, channel=1),
        supervision("both", "stereo", channel=[0, 1]),
        supervision("second", "two files", channel=1),
        *(supervision(name, name) for name in ("faster", "piped", "absent")),
        {"id": "x"},
    )
    files = {"m/x_recordings_dev.jsonl.gz": recordings, "m/x_supervisions_dev.jsonl.gz": supervisions}
    source.write({path: gzip.compress(text.encode()) for path, text in files.items()}, "a.wav", "b.wav", "c.wav")
    assert source.cells("id audio start end channel speaker split", below)[:4] == [
        ("whole", "a.wav", 0, -1, -1, "s", "dev"),
        ("right", "b.wav", 1, 3, 1, "", "dev"),
        ("both", "b.wav", 0, -1, -1, "", "dev"),
        ("second", "c.wav", 0, -1, -1, "", "dev"),
    ]
    assert source.cells("reason", below) == [""] * 4 + ["unreadable", "unreadable", "missing_audio", "malformed_row"]


def test_a_lhotse_cut_gives_its_supervisions_from_its_own_start(source):
    cut = {"id": "cut", "start": 2.0, "duration": 5.0, "channel": 0, "recording": recording("r", ("a.wav", [0]))}
    spoken = [supervision("one", "r", 0.0, 1.0), supervision("two", "r", 1.5, 2.0)]
    overlapping = cut | {"start": 4.0, "supervisions": [supervision("two", "r", -0.5, 2.0)]}
    cuts = jsonl(cut | {"supervisions": spoken}, overlapping, cut | {"supervisions": []}, {"id": "mix", "tracks": []})
    assert source.write({"cuts_train.jsonl": cuts}, "a.wav").cells("id start end split reason") == [
        ("one", 2, 3, "train", ""),
        ("two", 3.5, 5.5, "train", ""),
        ("cut", 0, -1, "train", "missing_transcript"),
        ("mix", 0, -1, "train", "malformed_row"),
    ]


def test_sidecars_pair_by_name(source):
    texts = {"a/x.txt": "\ufeffOne\r\nline", "b/x.lab": "0 1 2", "test/SA1.TXT": "0 46797 She had", "README.txt": "no"}
    source.write(texts | {"c.1.normalized.txt": "tts"}, "a/x.wav", "b/x.wav", "test/SA1.WAV", "c.1.flac", "lone.wav")
    assert source.cells("id text split reason") == [
        ("a/x", "One line", "", ""),
        ("b/x", "0 1 2", "", ""),
        ("c.1", "tts", "", ""),
        ("lone", "", "", "missing_transcript"),
        ("test/SA1", "She had", "test", ""),
    ]


def test_two_layouts_or_none_is_an_error_that_says_how_to_choose(source):
    with pytest.raises(DataError, match=r"(?s)no layout.*1 \.wav.*source.layout.*wav.scp"):
        source.write({}, "a.wav").corpus()
    source.write({"a.txt": "beside", "metadata.csv": "file_name,text\na.wav,listed\n"})
    with pytest.raises(DataError, match=r"sidecar \(a.txt\) and table \(metadata.csv\).*source.layout"):
        source.corpus()
    assert [source.cells("text", layout=layout) for layout in ("sidecar", "Table")] == [["beside"], ["listed"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("validated.tsv", 'client_id,path,sentence\nx,a.wav,"Say ""so"", then"\n'),
        ("validated.tsv", '"client_id"\t"path"\t"sentence"\n"x"\t"a.wav"\t"Say ""so"", then"\n'),
        ("metadata.csv", 'sep=|\n"a"|"Say ""so"", then"\n'),
        ("m.json", '{"audio_filepath": "a.wav", "text": "Say \\"so\\", then", "offset": NaN},\n'),
    ],
)
def test_a_layout_survives_a_spreadsheet_or_an_editor(source, name, content):
    assert source.write({name: content}, "a.wav").cells("id text reason") == [("a", 'Say "so", then', "")]


def test_bad_segments_of_one_file_are_not_duplicates(source):
    row = {"audio_filepath": "a.wav", "text": "x", "offset": 1}
    source.write({"m.json": jsonl(row | {"duration": float("inf")}, row | {"duration": -2}, row)}, "a.wav")
    assert source.cells("id reason") == [
        ("m.json line 1", "bad_segment"),
        ("m.json line 2", "bad_segment"),
        ("a@1-", ""),
    ]
