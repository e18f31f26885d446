"""Tables in .xlsx and .ods."""

import datetime
import io
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etl_lib.errors import DataError
from etl_lib.sources.tabular.shown import shown_cell
from etl_lib.sources.tabular.spreadsheets import as_text
from tests.corpus import Corpus, index_rows
from tests.histories.commands import succeed

SPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("table", "office", "text")
)


def xlsx(**sheets):
    """A cell is a value, or a value and its format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for line, row in enumerate(rows, 1):
            for place, cell in enumerate(row, 1):
                value, code = cell if isinstance(cell, tuple) else (cell, None)
                written = sheet.cell(line, place, value)
                written.number_format = code or written.number_format
    book.save(file := io.BytesIO())
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def with_member(content, name, change):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    return zipped(members | {name: change(members[name])})


def ods(rows, last='<table:table-row table:number-rows-repeated="1048000"><table:table-cell/></table:table-row>'):
    """A cell is a text, or a text and the attributes of its value."""

    def cell(text, attributes=""):
        return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"

    rest = '<table:table-cell table:number-columns-repeated="16000"/>'
    lines = ("".join(cell(*typed) if isinstance(typed, tuple) else cell(typed) for typed in row) for row in rows)
    body = "".join(f"<table:table-row>{line}{rest}</table:table-row>" for line in lines)
    table = f'<table:table table:name="one">{body}{last}</table:table>'
    return zipped({"content.xml": f"<office:document-content {SPACES}>{table}</office:document-content>"})


HEADER = ["ID", "File Name", "Start", "End", "Text"]
TABLES = {
    "xlsx": xlsx(
        about=[["Recorded in May"]],
        clips=[
            ["My corpus"],
            [],
            HEADER,
            [(7, "000"), "a.wav", (datetime.time(0, 0, 2, 500_000), "mm:ss"), 4.6, 'Say "yes",\nplease'],
            [8.0, "a.wav", (datetime.time(1, 30), "h:mm"), (datetime.timedelta(seconds=95), "[h]:mm:ss"), (0.5, "0%")],
        ],
    ),
    "ods": ods(
        [
            ["My corpus"],
            [],
            HEADER,
            [
                ("007", 'office:value-type="float" office:value="7"'),
                "a.wav",
                ("00:03", 'office:value-type="time" office:time-value="PT00H00M02.5S"'),
                ("4,6", 'office:value-type="float" office:value="4.6"'),
                'Say<text:s/><text:span>"yes"</text:span>,</text:p><text:p>please',
            ],
            [
                "8",
                "a.wav",
                ("1:30", 'office:value-type="time" office:time-value="PT01H30M00S"'),
                ("", 'office:value-type="float" office:value="95"'),
                ("50%", 'office:value-type="percentage" office:value="0.5"'),
            ],
        ]
    ),
}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("name", ["metadata", "clips"])
def test_a_cell_means_what_it_shows(source, kind, name):
    source.write({f"{name}.{kind}": TABLES[kind], f"~${name}.{kind}": "lock"}, "a.wav")
    expected = [("007", 2.5, 4.6, 'Say "yes", please'), ("8", 90, 95, "50%")]
    assert source.cells("id start end text") == source.cells("id start end text", f"{name}.{kind}") == expected
    assert source.cells("origin")[0] == f"{name}.{kind} line 4"


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (1234567890123456789, "General", "1234567890123456789"),
        (1200.5, "#,##0.00", "1200.50"),
        (-2.45, "0.0;[Red]-0.0", "-2.5"),
        (3, '"spk0"00', "spk003"),
        (5, "#,##0\\ [$€-407]", "5 €"),
        (1200000, "0.0,,", "1200000"),
        (7, "@", "7"),
        (datetime.datetime(2026, 3, 1), "d-mmm-yy", "2026-03-01"),
        (datetime.time(22, 30), "h:mm AM/PM", "10:30 PM"),
    ],
)
def test_formats(value, code, text):
    assert shown_cell(value, code) == text


def test_a_csv_goes_before_the_spreadsheet_that_it_was_saved_from(source):
    source.write({"metadata.xlsx": xlsx(a=[["file", "text"], ["a.wav", "old one"]]), "b.xlsx": "broken"}, "a.wav")
    assert source.write({"metadata.csv": "file,text\na.wav,new"}).cells("text") == ["new"]
    assert "Not read: metadata.xlsx" in source.passed_over()


def test_a_spreadsheet_without_a_header_and_one_of_a_split(source):
    source.write({"all.xlsx": xlsx(a=[["a.wav", 'say "a"'], ["b.wav", "say b"]]), "test.ods": ods([["b.wav"]])})
    assert source.write({}, "a.wav", "b.wav").cells("text split") == [('say "a"', "train"), ("say b", "test")]


SHEET = "xl/worksheets/sheet2.xml"
ROW = '<table:table-row table:number-rows-repeated="{}"><table:table-cell table:number-columns-repeated="{}">'
ROW += "<text:p>a</text:p></table:table-cell></table:table-row>"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: xlsx(train=[HEADER], test=[HEADER]), "each of its sheets train, test"),
        (lambda: TABLES["xlsx"][:-100], "not a whole spreadsheet"),
        (lambda: b"\xd0\xcf\x11\xe0" + bytes(99), "old format, or has a password"),
        (lambda: with_member(TABLES["xlsx"], SHEET, lambda xml: xml + b" " * 2**24), "expands more than 200 times"),
        (lambda: with_member(TABLES["xlsx"], SHEET, lambda xml: b'<!DOCTYPE a [<!ENTITY b "c">]>' + xml), "entities"),
        (lambda: with_member(TABLES["ods"], "content.xml", lambda xml: b"<!DOCTYPE a>" + xml), "entities"),
        (lambda: with_member(TABLES["xlsx"], SHEET, lambda xml: xml.replace(b'r="5"', b'r="9999999999"')), "rows"),
        (
            lambda: with_member(
                TABLES["xlsx"], SHEET, lambda xml: xml.replace(b'r="5"', b'r="9999"').replace(b"E5", b"XFD5")
            ),
            "cells",
        ),
        (lambda: ods([], ROW.format(10**9, 1)), "rows"),
        (lambda: ods([], ROW.format(1, 10**9)), "columns"),
    ],
)
def test_a_spreadsheet_that_cannot_be_read_is_named(source, make, message):
    with pytest.raises(DataError, match=f"clips.xlsx.*{message}"):
        source.write({"clips.xlsx": make()}, "a.wav").corpus()


@settings(max_examples=100)
@given(
    st.sampled_from([("ods", "content.xml"), ("xlsx", "xl/styles.xml"), ("xlsx", SHEET)]),
    st.randoms(use_true_random=True),
)
def test_any_damage_gives_a_table_or_a_message(member, random):
    def damaged(xml):
        pieces = xml.split(b'"')
        pieces[random.randrange(1, len(pieces), 2)] = random.choice([b"", b"-1", b"nan", b"1e999", b"x", b"9" * 20])
        return b'"'.join(pieces)

    try:
        text = as_text("a", with_member(TABLES[member[0]], member[1], damaged), lambda cells: "Text" in cells)
    except DataError as error:
        text = f"{error}\n"
    assert text.endswith("\n") or not text


@pytest.mark.slow
def test_annotate_and_exclude_take_spreadsheets(tmp_path):
    corpus, dataset = Corpus(tmp_path / "raw"), tmp_path / "data"
    corpus.add("007", "8", "9", split="train")
    corpus.build(dataset)
    (tmp_path / "fixes.xlsx").write_bytes(xlsx(notes=[["Hello"]], fixes=[["id", "text"], [(7, "000"), "yes, so"]]))
    (tmp_path / "out.ods").write_bytes(ods([["id"], [("8", 'office:value-type="float" office:value="8"')]]))
    succeed("annotate", dataset, tmp_path / "fixes.xlsx")
    succeed("exclude", dataset, "--from", tmp_path / "out.ods")
    rows = index_rows(dataset)
    assert (rows[0]["text"], [row["reason"] for row in rows]) == ("yes so", ["", "excluded", ""])
