"""Phonemes in a list, Kaldi's perturbed copies, names in a zip, M-AILABS and Tuda."""

import struct
import zipfile
import zlib
from collections import defaultdict

import pyarrow as pa
import pytest

from etl_lib.building.planning.splitting import assign_splits, first_rule, group
from etl_lib.errors import DataError
from etl_lib.schema.hashes import hash_names
from etl_lib.settings import SplitSettings


@pytest.mark.parametrize(
    "third", ["ˈoʊpən ðə ɡˈeɪt", "open the ɡate", "oUpn Da geIt", "OW1 P AH0 N DH AH0 G EY1 T", "o p e n t h e g a t e"]
)
def test_a_third_cell_of_phonemes_is_not_the_text(source, third):
    source.write({"metadata.csv": f"a|Open the gate.|{third}\n"}, "wavs/a.wav")
    assert source.cells("text") == ["Open the gate."]
    assert "source.text_column=3" in source.passed_over()


@pytest.mark.parametrize("line", ["a|你好世界|ni hao shi jie", "a|Open the gate.|Mach doch bitte auf!"])
def test_a_third_cell_of_other_words_stops_the_build(source, line):
    with pytest.raises(DataError, match=r"source.text_column"):
        source.write({"metadata.csv": line}, "wavs/a.wav").corpus()


@pytest.mark.parametrize("by", ["auto", "utterance", "recording"])
@pytest.mark.parametrize("extra", ["", "utt2spk", "segments"])
def test_perturbed_copies_share_a_split(source, extra, by):
    copies = [(prefix, number) for prefix in ("", "sp0.9-", "noisy-") for number in range(40)]
    lines = {"text": "{0}u{1} say {1}", "utt2uniq": "{0}u{1} u{1}", "wav.scp": "{0}u{1} {0}u{1}.wav"}
    lines |= {"utt2spk": {"utt2spk": "{0}u{1} {0}s{2}"}, "segments": {"segments": "{0}u{1} {0}u{2} {1} 99"}}.get(
        extra, {}
    )
    files = {name: "\n".join(line.format(*copy, copy[1] // 2) for copy in copies) for name, line in lines.items()}
    source.write(files, *(f"{prefix}u{number}.wav" for prefix, number in copies))
    rows = source.corpus(keep_columns="none").rows
    rows = rows.append_column("id_hash", pa.array(hash_names(rows["id"].to_pylist())))
    rule = first_rule([rows], SplitSettings(by=by, shares="2/1/1"))
    splits = defaultdict(set)
    for text, split in zip(rows["raw_text"], assign_splits(rows, rule, group([rows], rule, source.root)), strict=True):
        splits[text.as_py()].add(split.as_py())
    assert sorted({tuple(splits[f"say {number}"]) for number in range(40)}) == [("dev",), ("test",), ("train",)]


@pytest.mark.parametrize(("checked", "name"), [(b"__.wav", "今天"), (b"renamed since", "__")])
def test_a_zips_unicode_path_counts(source, checked, name):
    source.write({"README": ""})
    with zipfile.ZipFile(f"{source.root}/all.zip", "w") as archive:
        entry, field = zipfile.ZipInfo("__.wav"), struct.pack("<BI", 1, zlib.crc32(checked)) + "今天.wav".encode()
        entry.extra = struct.pack("<HH", 0x7075, len(field)) + field
        archive.writestr(entry, b"audio")
        archive.writestr("metadata.csv", f"file,text\n{name}.wav,yes\n")
    assert source.cells("id reason", "all.zip") == [(name, "")]


def test_m_ailabs_has_its_speakers_in_its_folders(source):
    books = ["de_DE/by_book/female/sara/abc", "de_DE/by_book/mix/abc", "en_US/by_book/male/fred/eyre"]
    for book in books:
        names = [f"{book.rpartition('/')[2]}_0{number}" for number in (1, 2)]
        lines = "".join(f"{name}|das 1.|das eins.\n" for name in names)
        source.write({f"{book}/metadata.csv": lines}, *(f"{book}/wavs/{name}.wav" for name in names))
    assert source.cells("id speaker language text reason")[::2] == [
        ("sara-abc_01", "sara", "de", "das eins.", ""),
        ("abc_01", "", "de", "das eins.", ""),
        ("eyre_01", "fred", "en", "das eins.", ""),
    ]
    assert source.passed_over() == ""


def test_tuda_has_an_utterance_for_each_microphone(source):
    fields = "<speaker_id>7d</speaker_id><gender>male</gender><cleaned_sentence>zwei Männer</cleaned_sentence>"
    files = {"dev/2015-01-27.xml": f"<recording>{fields}</recording>", "train/2015-01-28.xml": "<!DOCTYPE a><a/>"}
    source.write(files, "dev/2015-01-27_Kinect-Beam.wav", "dev/2015-01-27_Yamaha.wav", "train/2015-01-28_Yamaha.wav")
    assert source.cells("text speaker split kept:gender")[:2] == [("zwei Männer", "7d", "dev", "male")] * 2
    assert "XML entities" in source.cells("detail")[2]
