"""A source is read a piece at a time, and nothing that comes of it depends on where the pieces end."""

import gc
import io
import json
import weakref
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etl_lib.arrow import texts
from etl_lib.errors import DataError, StorageError
from etl_lib.settings import SourceSettings
from etl_lib.sources.locating import lookup
from etl_lib.sources.read import read_tree
from etl_lib.sources.tree import list_source
from etl_lib.storage.folder import FolderStore


@contextmanager
def tiny_pieces():
    sizes = {
        "spill.PIECE_ROWS": 2,
        "spill._SPOOL_MEMORY_BYTES": 1,
        "spill._RUN_BYTES": 1500,
        "spill._BLOCK_BYTES": 700,
        "spill._MERGE_BLOCKS": 1,
        "sources.tabular.lines._BLOCK": 90,
        "sources.listed._BATCH_ROWS": 3,
        "sources.tabular.parquet._BATCH_ROWS": 3,
        "sources.layouts.librispeech._BATCH_CHARACTERS": 1,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, size in sizes.items():
            patch.setattr(f"etl_lib.{name}", size)
        yield


def each(pattern, numbers=None):
    """A line for each number. By default they are out of order, some come thrice, and 18 and 19 have no audio."""
    return "".join(pattern.format(n=n) + "\n" for n in numbers or [n * 7 % 20 for n in range(45)])


def jsonl(**row):
    return each("{" + json.dumps(row) + "}")


def parquet(**columns):
    pq.write_table(pa.table(columns), content := io.BytesIO(), row_group_size=7)
    return content.getvalue()


AUDIO = [f"w/{n}.wav" for n in range(18)]
SOURCES = {
    "csv": {"m.csv": "path,text,language\n" + each("w/{n}.wav,x,de", [1, 2]) + each("w/{n},say {n},en") + '"a\nb",c'},
    "segments": {"m.csv": "path;text;start;end\n" + each("w/{n}.wav;x;0;400", [1, 2]) + each("w/1.wav;x;{n},5;9")},
    "far lists": {"a/train.csv": "path,text\n" + each("w/{n}.wav,x"), "b/c/dev.tsv": "path\ttext\n" + each("w/{n}\ty")},
    "parquet": {"m.parquet": parquet(path=AUDIO[::-1] * 2, text=["x", None] * 18)},
    "nemo": {"m.json": jsonl(audio_filepath="w/{n}.wav", text="x") + "{\n" + jsonl(audio_filepath="w/{n}", offset=1)},
    "commonvoice": {"train.tsv": "client_id\tpath\tsentence\n" + each("s\tw/{n}.wav\tx")},
    "own ids": {"train.tsv": "id\tclient_id\tpath\tsentence\n\n" + each("\ts\tw/{n}.wav\tx") + "a\ts\tw/1.wav\tx"},
    "ljspeech": {"metadata.csv": each("w/{n}|x")},
    "librispeech": {"w/1-1.trans.txt": each("{n} A", [9, 3, 19, 3]), "w/1-2.trans.txt": "3 B\n4 C", "w/4.flac": ""},
    "sidecar": {f"w/{n}{('.txt', '.lab', '.wav.txt')[n % 3]}": str(n) for n in range(5, 20)},
    "kaldi": {
        "wav.scp": each("r{n} w/{n}.wav", range(19)),
        "segments": each("u{n} r{n} 0 1", range(2, 30)),
        "text": each("u{n} x"),
        "utt2spk": each("u{n} u{n}", range(9)) + "u9 s\n",
    },
}


@pytest.mark.parametrize("kind", SOURCES)
def test_the_rows_do_not_depend_on_the_pieces(source, kind):
    whole = source.write(SOURCES[kind], *AUDIO).corpus()
    assert len(set(whole.rows["source_reason"].to_pylist())) > 1
    with tiny_pieces():
        assert source.corpus() == whole


@pytest.mark.parametrize("folder", ["LibriSpeech", "commonvoice", "ljspeech", "nemo", "nemo/tests/data/asr"])
def test_nor_do_those_of_real_corpora(data, source_at, folder):
    whole = source_at(data / folder).corpus()
    with tiny_pieces():
        assert source_at(data / folder).corpus() == whole


def test_a_duplicate_names_the_first_row_from_many_pieces_away(source):
    source.write({"m.csv": "id,path,text\n" + each("b,w/{n}.wav,x") + "a,w/1.wav,x"}, *AUDIO)
    with tiny_pieces():
        rows = source.corpus().rows.to_pylist()
    assert [row["origin"] for row in rows] == [f"m.csv line {line}" for line in (47, *range(2, 47))]
    assert [row["source_detail"][:36] for row in rows] == ["", "", *["The id stands first at m.csv line 2."] * 44]


def test_a_base_is_chosen_from_all_of_a_list(source):
    source.write(
        {"a/m.csv": "path,text\n" + each("w/{n}.wav,x", range(18))}, *AUDIO[5:], *(f"a/{p}" for p in AUDIO[:5])
    )
    with tiny_pieces():
        assert source.cells("audio") == AUDIO


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,text,start,end\n" + each("a.wav,x,{n},{n}000") + each("a.wav,x,0,1", range(20)), "line 19: .* 18981,"),
        ("path,text,split\n" + each("a.wav,x,s{n}", range(201)), "201 splits"),
    ],
)
def test_a_fault_of_a_whole_table_is_seen_across_pieces(source, content, message):
    tree = list_source(source.write({"m.csv": content}).root, SourceSettings(), None)
    with tiny_pieces(), pytest.raises(DataError, match=message):
        read_tree(tree)


def test_the_rows_need_neither_the_source_nor_its_tree(source):
    tree = list_source(source.write(SOURCES["ljspeech"], *AUDIO).root, SourceSettings(), None)
    with tiny_pieces():
        corpus, remaining = read_tree(tree), weakref.ref(tree)
        source.store.delete("metadata.csv")
        del tree
        gc.collect()
        assert remaining() is None
        sizes = [len(piece) for piece in corpus.rows]
    assert (sum(sizes), max(sizes)) == (45, 2)


def test_a_fault_of_storage_inside_a_parquet_file_is_not_blamed_on_the_file(source, monkeypatch):
    source.write(
        {"m.parquet": parquet(path=AUDIO, text=[np.random.default_rng(n).bytes(9000).hex() for n in range(18)])}
    )
    read = FolderStore._read

    def failing(store, path, start, end):
        if start == 4:  # the first page
            raise OSError("the disk is gone")
        return read(store, path, start, end)

    monkeypatch.setattr(FolderStore, "_read", failing)
    with pytest.raises(StorageError, match="the disk is gone"):
        source.corpus()


def test_a_lookup_tells_apart_keys_that_share_their_first_hash(monkeypatch):
    hashed = lookup._hashed
    monkeypatch.setattr(lookup, "_hashed", lambda keys: (hashed(keys)[0] % 2, hashed(keys)[1]))
    places = lookup.Lookup([texts("abca"), texts("dbe")]).places
    assert places(texts("edxcbay")).to_pylist() == [6, 4, None, 2, 1, 0, None]
    assert lookup.Lookup([]).places(texts("a")).to_pylist() == [None]
