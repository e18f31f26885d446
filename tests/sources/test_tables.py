import csv
import gzip
import io
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from etl_lib.errors import DataError
from etl_lib.sources.listed import MAX_TRANSCRIPT
from etl_lib.sources.tabular.lines import MAX_LINE
from etl_lib.text.cells import to_csv

CLEAN = 'id,file_name,text,speaker\n007,a.wav,"null, né",01\n1e3,b.wav,None,nan\n'
EXPECTED = [("007", "a.wav", "null, né", "01", ""), ("1e3", "b.wav", "None", "nan", "")]
COLUMNS = "id audio text speaker reason"


@pytest.fixture
def source(source):
    return source.write({}, "a.wav", "b.wav", "c.wav")


def parquet(**columns):
    pq.write_table(pa.table(columns), sink := io.BytesIO())
    return sink.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("id,file_name,text", " ID , File Name ,TEXT "),
        CLEAN.replace(",", ";").replace("null;", "null,"),
        CLEAN.replace(",", "\t").replace("null\t", "null,"),
        CLEAN.replace(",", "|").replace("null|", "null,"),
        CLEAN.replace(",", ", ").replace(",  ", ", "),
        CLEAN.replace("\n", ",,\n"),
        "sep=,\nRecordings, May\n,,,\n" + CLEAN,
        CLEAN.replace("\n1e3", "\n\ufeffid,file_name,text,speaker\n1e3"),
        '{"id": "007", "audio": {"path": "a.wav"}, "text": "null, n\\u00e9", "speaker": "01"}\r\n\n'
        '{"Speaker": "nan", "ID": 1e3, "audio": "b.wav", "text": "None"}',
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(source, content):
    assert source.write({"metadata.csv": content}).cells(COLUMNS) == EXPECTED


def test_parquet_and_gzip_give_the_same(source):
    ids, paths, texts, speakers, _ = zip(*EXPECTED, strict=True)
    content = parquet(
        id=ids, audio=[{"path": path} for path in paths], text=texts, speaker=pa.array(speakers).dictionary_encode()
    )
    source.write({"metadata.parquet": content, "list.csv.gz": gzip.compress(CLEAN.encode())})
    assert source.cells(COLUMNS) == source.cells(COLUMNS, "list.csv.gz") == EXPECTED


def test_parquet_numbers_and_nulls(source):
    content = parquet(
        path=["a.wav", "b.wav"], text=["x", None], speaker=[7, None], start=[0.5, float("nan")], end=[2, None]
    )
    assert source.write({"m.parquet": content}).cells("text speaker start end") == [("x", "7", 0.5, 2), ("", "", 0, -1)]


def test_audio_inside_parquet_is_named_by_its_path_or_its_row(source):
    cells = [{"bytes": b"RIFF", "path": path} for path in ("/old/a.wav", "b/a.wav", None, "..")]
    source.write({"a/test.parquet": parquet(audio=[*cells, {"bytes": None, "path": "c.wav"}], text=[*"vwxyz"])})
    names = [f"a/test.parquet/audio/{name}" for name in ("a.wav", "2-a.wav", "3", "4", "c.wav")]
    assert source.cells("audio size split", "a") == [(name, -1 if "c." in name else 4, "test") for name in names]
    source.write({"b/m.parquet": parquet(wav=[b"RIFF"], text=["x"])})
    assert source.cells("id size", "b") == source.cells("id size", "b/m.parquet") == [("m.parquet/wav/1", 4)]


def test_parquet_with_no_bytes_leads_to_files_and_one_with_arrays_stops(source):
    source.write({"a/m.parquet": parquet(audio=[{"bytes": None, "path": f"{source.root}/a.wav"}], text=["x"])}, "a.wav")
    assert source.cells("audio reason", "a") == [("a.wav", "")]
    source.write({"b/m.parquet": parquet(audio=[{"array": [0.5], "path": "a.wav"}], text=["x"])})
    with pytest.raises(DataError, match=r"audio is inside the table.*Save its arrays"):
        source.corpus("b")


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1), ("utf-16-le", 1)])
def test_another_encoding_is_never_guessed(source, encoding, line):
    source.write({"train.csv": CLEAN.encode(encoding)})
    with pytest.raises(DataError, match=rf"train.csv line {line}: not UTF-8.*source.encoding"):
        source.corpus()
    assert source.cells(COLUMNS, encoding=encoding) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    ("name", "line"), [("m.json", '{"audio_filepath": "a.wav", "text": "é x"}'), ("list.txt", "a.wav|é x")]
)
def test_any_list_in_another_encoding_names_the_setting(source, name, line, encoding):
    source.write({name: f"{line}\r\n".encode(encoding)}, "a.wav")
    with pytest.raises(DataError, match=rf"{name}.* not .*text.*source.encoding"):
        source.corpus()
    assert source.cells("text", encoding=encoding) == ["é x"]


def test_a_bad_byte_far_into_a_file_is_given_its_line(source):
    with pytest.raises(DataError, match="line 20002: not UTF-8"):
        source.write({"m.csv": b"path,text\n" + (b"a.wav," + "é".encode() * 40 + b"\n") * 20000 + b"\xff"}).corpus()


def test_a_stray_quote_or_comma_costs_no_other_row(source):
    content = 'path,text\na.wav,"Open\nb.wav,He said "so"\nc.wav,shut"\nd.wav,one, two\ne.wav\nf.wav,"two\n\nlines"\n'
    assert source.write({"m.csv": content}, "f.wav").cells("text reason origin") == [
        ('"Open', "", "m.csv line 2"),
        ('He said "so"', "", "m.csv line 3"),
        ('shut"', "", "m.csv line 4"),
        ("", "malformed_row", "m.csv line 5"),
        ("", "malformed_row", "m.csv line 6"),
        ("two\n\nlines", "", "m.csv line 7"),
    ]


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("lines", [("path,text", 'a,"Open', 'b,shut"'), ("text,path", '"Open,a', 'shut",b')])
def test_stray_quotes_swallow_no_row_of_paths_without_an_extension(source, lines, delimiter):
    source.write({"m.tsv": "\n".join(lines).replace(",", delimiter)})
    assert source.cells("audio text") == [("a.wav", '"Open'), ("b.wav", 'shut"')]


def test_a_bad_json_line_is_one_reject(source):
    good = '{"path": "a.wav", "text": "x"}'
    bad = ['{"path": "b.wav", "te', "[1]", good + good, '{"path": "b.wav", "text": ["x"]}', '{"text": "\\ud800"}']
    source.write({"metadata.jsonl": "\n".join([good, *bad, '{"a":' * 9999])})
    assert source.cells("reason") == ["", *["malformed_row"] * 6]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("metadata.csv", "clip,said\na.wav,x\n", "line 1: .*columns are: clip, said.*source.text_column"),
        ("metadata.csv", "one,hello\n", "source.audio_column.*add a header"),
        ("metadata.csv", "path,text,Text\na.wav,x,y\n", "two columns are named text"),
        ("metadata.jsonl", '[\n{"path": "a.wav", "text": x}\n]', "line 2: not valid JSON"),
        ("metadata.parquet", "path,text\n", "not a whole Parquet file"),
        ("metadata.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "not a whole gzip file"),
        ("metadata.csv", "path,text,split\n" + "".join(f"a.wav,x,{n}\n" for n in range(300)), "300 splits"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_table_that_cannot_be_read_names_the_cause(source, name, content, message):
    with pytest.raises(DataError, match=message):
        source.write({name: content}).corpus()


def test_unusual_columns_are_named_in_the_settings(source):
    source.write({"t.csv": "Clip;Said;text;Von;Bis;channel\na.wav;ja;no;0,5;1,25;news\n"})
    named = {"audio_column": "clip", "text_column": "said", "start_column": "von", "end_column": "bis"}
    assert source.cells("text start end reason", **named, channel_column="none") == [("ja", 0.5, 1.25, "")]
    with pytest.raises(DataError, match=r"source.speaker_column is sayd.*Did you mean Said"):
        source.corpus(**named, speaker_column="sayd")


def test_times_that_make_no_segment_are_rejects(source):
    times = ["1,1", "-1,2", "x,2", "nan,", "0,inf", "0:61,0:62", "1e999,"]
    source.write(
        {"m.csv": "id,path,text,start,end\n" + "".join(f"{n},a.wav,x,{each}\n" for n, each in enumerate(times))}
    )
    assert source.cells("reason start end") == [("bad_segment", 0, 0)] * len(times)
    assert "'0:61'" in source.cells("detail")[5]


@pytest.mark.parametrize(
    ("header", "times", "settings"),
    [
        ("start,stop", "1,2.5", {}),
        ("start_sec,end_sec", "1,2.5", {}),
        ("Start (s),Duration (s)", "1,1.5", {}),
        ("duration,start,stop", "1.5,16000,40000", {"times_per_second": 16000}),
        ("t0,len", "1000,1500", {"start_column": "t0", "duration_column": "len", "times_per_second": 1000}),
    ],
)
def test_a_segment_under_any_name_and_in_any_unit(source, header, times, settings):
    source.write({"m.csv": f"path,text,{header}\na.wav,x,{times}\n"})
    assert source.cells("start end reason", **settings) == [(1, 2.5, "")]


@pytest.mark.parametrize(
    ("header", "times", "message"),
    [
        ("start,stop", "0,16000", "line 2: .*samples, milliseconds or seconds.*source.times_per_second"),
        ("start,end", "1200,2400", "line 2: .*source.times_per_second"),
        ("startMs,endMs", "1,2", "line 1: the column startMs .* its start"),
        ("start,end_sample", "1,2", "the column start .* its end"),
        ("start,length", "0,2", "the column start .* its end"),
        ("von,end", "1,2", "the column end .* its start"),
    ],
)
def test_times_are_never_passed_over_or_guessed(source, header, times, message):
    source.write({"m.csv": f"path,text,{header}\na.wav,x,{times}\n"})
    with pytest.raises(DataError, match=message):
        source.corpus()
    assert source.cells("start end", start_column="none", end_column="none") == [(0, -1)]


def test_reading_to_the_files_end_is_asked_for(source):
    source.write({"m.csv": "path,text,start,start_date\na.wav,x,2,May\n"})
    assert source.cells("start end", end_column="none") == [(2, -1)]


def test_splits_come_from_a_column_a_file_name_or_a_folder(source):
    names = ["Validation", " TRAIN ", "val", "train-clean-100", "Test Other", "../x", ""]
    source.write({"m.csv": "id,path,text,split\n" + "".join(f"{n},a.wav,x,{name}\n" for n, name in enumerate(names))})
    assert source.cells("split") == ["dev", "train", "dev", "train", "test-other", "x", ""]
    assert set(source.cells("split", splits="ignore")) == {""}
    deepspeech = "wav_filename,wav_filesize,transcript\na.wav,5,x\n"
    source.write(dict.fromkeys(("d/cv-valid-train.csv", "d/test_clean.csv", "d/valid/metadata.csv"), deepspeech))
    assert source.cells("split", "d") == ["train", "test-clean", "dev"]


def test_an_audiofolder_with_a_table_for_each_split(source):
    source.write({f"hub/{split}/metadata.csv": "file_name,text\n0.wav,x\n" for split in ("train", "test")})
    source.write({}, "hub/train/0.wav", "hub/test/0.wav")
    assert source.cells("id split reason", "hub") == [("test/0", "test", ""), ("train/0", "train", "")]


def test_the_products_own_manifest_reads_back(source):
    texts = ["=1+1", "'-x", '@a\n<b>"b"</b>']
    source.write(
        {
            "t.parquet": parquet(
                id=["-1", "+2", "3"], path=["a.wav"] * 3, text=texts, start=[None, 1.5, 9], end=[None, 2, 1]
            )
        }
    )
    rows = source.corpus("t.parquet", channel=1).rows
    renamed = rows.rename_columns({"raw_text": "text", "own_split": "split"})
    source.write({"out/m.csv": b"".join(to_csv(renamed.column_names, [renamed]))})
    columns = "id audio text start end channel reason"
    assert sorted(source.cells(columns, "out/m.csv")) == sorted(source.cells(columns, "t.parquet", channel=1))
    assert sorted(source.cells("text", "out/m.csv")) == sorted(texts)


def test_a_transcript_past_the_limit_is_a_reject(source):
    source.write(
        {"m.csv": f'path,text\na.wav,{"x" * MAX_TRANSCRIPT}\nb.wav,"{"x" * 2 * MAX_TRANSCRIPT}"\n{"c" * 2000},x'}
    )
    assert source.cells("reason") == ["", "text_too_long", "malformed_row"]


def test_a_line_past_the_limit_is_refused_in_bounded_memory(source):
    source.write({"metadata.csv.gz": gzip.compress(b"path,text\n") + gzip.compress(b"x" * 10**7) * 100})
    tracemalloc.start()
    with pytest.raises(DataError, match=f"line 2: a line may hold at most {MAX_LINE:,}"):
        source.corpus()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # the line takes 1 GB


@settings(max_examples=60)
@given(
    st.lists(st.text("ab,;\t\"' \n\u2028é", max_size=8), min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans()
)
def test_whatever_the_csv_module_writes_reads_back(source, transcripts, delimiter, quote_all):
    assume(delimiter != "\t" or not any({"\t", "\n"} <= set(text) for text in transcripts))  # taken for two rows
    writer = csv.writer(
        file := io.StringIO(), delimiter=delimiter, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    )
    writer.writerows([("text", "path"), *((text, "a.wav") for text in transcripts)])
    assert source.write({"metadata.csv": file.getvalue()}).cells("text") == [text.strip() for text in transcripts]


@settings(max_examples=60)
@given(st.lists(st.text('a",; \t\x1f\xa0\\', max_size=6), min_size=1, max_size=3), st.sampled_from(",\t"))
def test_column_work_gives_what_reading_row_by_row_gives(source, transcripts, delimiter):
    header, rows = f"path{delimiter}text\n", "".join(f"a.wav{delimiter}{text}\n" for text in transcripts)
    regular = source.write({"metadata.csv": header + rows}).cells("text reason origin")
    assert source.write({"metadata.csv": f"{header}{rows}\n{delimiter}\n"}).cells("text reason origin") == regular


def test_lines_keep_their_numbers_across_blocks(source, monkeypatch):
    monkeypatch.setattr("etl_lib.sources.tabular.lines._BLOCK", 31)
    source.write(
        {"m.csv": "\r\npath,text\r\n" + "a.wav,é\r\n" * 20 + 'a.wav,"x\r\n' + "y\r\n" * 20 + '"\r\n\r\na.wav,z'}
    )
    assert source.cells("origin") == [f"m.csv line {number}" for number in (*range(3, 24), 46)]
