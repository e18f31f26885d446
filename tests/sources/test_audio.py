"""Recordings with no transcripts."""

import io
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etl_lib.errors import DataError

FILES = ("test/a 1.wav", "test/b.flac")
BARE = [("test/a 1", "", "train", ""), ("test/b", "", "train", "")]
LABELLED = [BARE[0], ("test/b", "yes", "train", "")]


def rows(source, below="", **settings):
    return sorted(source.cells("id text split reason", below, layout="audio", **settings))


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def test_a_folder_is_never_guessed_and_takes_transcripts_later(source):
    with pytest.raises(DataError, match=r"fits no layout.*source\.layout=audio"):
        source.write({}, *FILES).corpus()
    assert (source.corpus(layout="audio").layout, rows(source)) == ("audio", BARE)
    assert rows(source, splits="ignore") == BARE
    assert source.cells("speaker", layout="audio", speaker_pattern="/(.)") == ["a", "b"]
    assert rows(source.write({"test/b.txt": "yes\n"})) == LABELLED
    assert source.passed_over(layout="audio") == ""
    assert "Not read: metadata.csv" in source.write({"metadata.csv": "path\ntest/b.flac"}).passed_over(layout="audio")
    assert rows(source, lists="metadata.csv") == BARE[1:]


def test_an_archive(source):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in FILES:
            archive.writestr(f"calls/{name}", b"audio")
    assert rows(source.write({"calls.zip": file.getvalue()}), "calls.zip") == BARE


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("dev.txt", "test/a 1.wav\ntest/b.flac\n", BARE),
        ("list.txt", '\ufeff# calls\r\n"test\\a 1.wav"\r\n\r\n./test/b.flac \r\n', BARE),
        ("list.txt", "test/a 1.wav\ntest/b.flac\tyes\n", LABELLED),
        ("list.csv", "path\ntest/a 1.wav\ntest/b.flac\n", BARE),
        ("list.csv", "recording,gain\ntest/a 1.wav,\ntest/b.flac,\n", BARE),
        ("list.csv", "path,text\ntest/a 1.wav,\ntest/b.flac,yes\n", LABELLED),
        ("list.csv", "path,text\ntest/a 1.wav\ntest/b.flac,yes\n", LABELLED),
        ("list.csv", "path,text\ntest/a 1.wav,\ntest/b.flac,said.txt\n", LABELLED),
        (
            "list.jsonl",
            '{"audio_filepath": "test/a 1.wav"}\n{"audio_filepath": "test/b.flac", "text": "yes"}',
            LABELLED,
        ),
        ("list.parquet", parquet(audio=FILES), BARE),
        ("list.parquet", parquet(audio=FILES, text=[None, "yes"]), LABELLED),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_form_of_list_gives_the_same_ids(source, name, content, expected):
    assert rows(source.write({name: content, "said.txt": "yes"}, *FILES), name) == expected


def test_a_lists_other_columns_work_as_usual(source):
    lines = ["path,speaker,start,end,channel,lang,split,site", "a.wav,ann,0,1.5,1,tr,,x", "a.wav,bo,2,3,0,en,dev,y"]
    source.write({"list.csv": "\n".join(lines), "bare.csv": "a.wav,ann\n"}, "a.wav")
    found = source.cells("speaker end channel language split reason", "list.csv", layout="audio")
    assert found == [("ann", 1.5, 1, "tr", "train", ""), ("bo", 3, 0, "en", "dev", "")]
    assert source.corpus("list.csv", layout="audio").columns == ("site",)
    assert source.cells("speaker text", "bare.csv", layout="audio", speaker_column="2") == [("ann", "")]
    with pytest.raises(DataError, match=r"source\.layout=audio"):
        source.corpus("list.csv")
