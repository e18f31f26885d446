"""Small inputs that stand for huge ones. Each is refused by a process that is held to little memory and time."""

import gzip
import itertools
import json
import subprocess
import sys
from collections import deque

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl_lib
from etl_lib import DataError, UsageError
from etl_lib.settings import SourceSettings
from etl_lib.settings.layers import from_mapping, read_overrides, resolve
from etl_lib.sources.tabular.lines import lines
from etl_lib.sources.tree import list_source
from etl_lib.storage import open_store
from etl_lib.storage.folder import MAX_REPEATED_NAMES
from etl_lib.storage.packed import FREE_BYTES
from etl_lib.storage.parquet import TABLE_BYTES, read_tables
from tests.corpus import Corpus, wav
from tests.servers import upload_encoded

pytestmark = pytest.mark.slow

# The time is the processor's, which other work on the machine does not use up.
CAPPED = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
runpy.run_module("etl_lib", run_name="__main__")
"""


def refusal(source, tmp_path, *options):
    command = [sys.executable, "-c", CAPPED, "build", source, tmp_path / "dataset", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode in (1, 2), done.stderr
    assert "Traceback" not in done.stderr
    return " ".join(done.stderr.split())


def nested(template):
    return ["&a0 [x]", *(f"&a{level} {template.replace('@', f'*a{level - 1} ')}" for level in range(1, 40))]


@pytest.mark.parametrize("template", ["[@, @, @]", "{a: @, b: @, c: @}"])
def test_nested_aliases_in_a_file(tmp_path, template):
    (tmp_path / "corpus.yaml").write_text("\n- ".join(["exclude.ids:", *nested(template)]))
    assert "aliases may stand for at most 2,000,000" in refusal(
        tmp_path, tmp_path, "--config", tmp_path / "corpus.yaml"
    )


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (nested("[@, @]"), "aliases may stand for at most"),
        (["&a0 [x]", *(f"&a{n + 1} [*a{n}]" for n in range(1200))], "nested too deeply"),
        (["&a [*a]"], "*a is used inside itself"),
    ],
    ids=["wide", "deep", "endless"],
)
def test_aliases_in_an_assignment(tmp_path, items, message):
    assert message in refusal(tmp_path, tmp_path, "--set", f"exclude.ids=[{', '.join(items)}]")


def test_honest_aliases_work(tmp_path):
    names = [f"name-{number}" for number in range(3000)]
    (tmp_path / "corpus.yaml").write_text(f"exclude:\n  ids: &names [{', '.join(names)}]\n  speakers: *names\n")
    assert set(resolve(read_overrides(tmp_path / "corpus.yaml")).exclude.speakers) == set(names)


def bomb(line):
    """A manifest of 10 GB."""
    return gzip.compress(b"path,text\na.wav,one\n") + gzip.compress(line * (10**7 // len(line))) * 1000


@pytest.mark.parametrize("line", [b"\n", b"a.wav,one\n"], ids=["blank lines", "one row"])
def test_a_gz_manifest_that_expands_too_far(tmp_path, line):
    store = open_store(tmp_path / "corpus")
    store.write("a.wav", wav("a"))
    store.write("metadata.csv.gz", bomb(line))
    assert "metadata.csv.gz: it expands more than 200 times" in refusal(store.root, tmp_path)


def test_an_encoded_manifest_that_expands_too_far(tmp_path, bucket):
    upload_encoded(f"{bucket}/metadata.csv", bomb(b"\n"), pack=bytes)
    assert "metadata.csv: it expands more than 200 times" in refusal(bucket, tmp_path)


def test_two_layers_of_gzip_share_one_limit(tmp_path, bucket):
    rows = b"".join(b"%d.wav,%s\n" % (number, b"word " * 40) for number in range(2000))
    assert len(rows) < 200 * len(gzip.compress(rows))
    upload_encoded(f"{bucket}/metadata.csv.gz", gzip.compress(b"path,text\n") + gzip.compress(rows) * 1500)
    assert "metadata.csv.gz: it expands more than 200 times" in refusal(bucket, tmp_path)


def test_a_large_honest_gz_is_read(tmp_path):
    content = b"".join(b"clips/%09d.wav,%s\n" % (number, b"the same words " * 20) for number in range(150_000))
    assert len(content) > 2 * FREE_BYTES
    (tmp_path / "list.csv.gz").write_bytes(gzip.compress(content))
    assert sum(1 for _ in lines(list_source(str(tmp_path), SourceSettings(), None), "list.csv.gz")) == 150_000


@pytest.mark.parametrize(
    "links",
    [[(n, n + 1) for n in range(30) for _ in "ab"], list(itertools.permutations(range(15), 2))],
    ids=["two to the next", "each to all the others"],
)
def test_links_that_multiply(tmp_path, links):
    for number, (origin, target) in enumerate(links):
        for folder in (origin, target):
            (tmp_path / f"d{folder}").mkdir(exist_ok=True)
        (tmp_path / f"d{origin}/link{number}").symlink_to(tmp_path / f"d{target}")
    assert "symbolic links lead to the same folders again and again" in refusal(tmp_path / "d0", tmp_path)


def test_a_corpus_assembled_from_links_is_read(tmp_path):
    corpus, store = Corpus(tmp_path / "real", 4), open_store(tmp_path / "linked")
    corpus.store.delete("metadata.csv")
    store.write("metadata.csv", b"path,text\n" + b"".join(b"view%d/u00%d.wav,one\n" % (n, n) for n in range(4)))
    for number in range(1000):
        (tmp_path / f"linked/view{number}").symlink_to(corpus.uri)
    etl_lib.build(store.root, tmp_path / "dataset")
    dataset = etl_lib.open_dataset(tmp_path / "dataset")
    assert sum(len(dataset.batches(split, batch_sizes=1)) for split in dataset.splits) == 4


def test_the_limit_on_links_grows_with_the_corpus(tmp_path):
    (tmp_path / "real").mkdir()
    for number in range(files := MAX_REPEATED_NAMES // 10):
        (tmp_path / f"real/{number}").touch()
    for number in range(15):
        (tmp_path / f"view{number}").symlink_to(tmp_path / "real")
    assert len(open_store(tmp_path).files()) == 16 * files


def test_a_pattern_that_would_crash_its_compiler(tmp_path):
    assert "multiply" in refusal(tmp_path, tmp_path, "--set", "source.speaker_pattern=((a{1000}){1000}){1000}")


def with_pattern(key, pattern):
    return resolve(from_mapping({key: {pattern: ""} if key == "text.patterns" else pattern}, "settings"))


@pytest.mark.parametrize("key", ["source.speaker_pattern", "text.patterns"])
def test_repeats_count_as_the_compiler_counts_them(key):
    """Each is only just too large, so that a fault in the check does not take the test's process down."""
    spaced, folded = "(?x)(a{4 0 0}) # note\n{4 0 0}", r"(?fi)[\x00-\uffff]{2000}"
    for pattern in (
        "(" * 16 + "a" + ")+" * 16,
        "(?:" * 11 + "a" + "){2}" * 11,
        f"({'a?' * 400}){{200}}",
        spaced,
        folded,
    ):
        with pytest.raises(UsageError, match="multiply"):
            with_pattern(key, pattern)
    for pattern in (
        r"\d{10}-" * 9,
        r"(\w{1,900}){0,900}",
        r"[{9999}]\{9999}",
        r"(?V1)(?i)^(?P<speaker>\p{L}+)/",
        "(?R)",
    ):
        with_pattern(key, pattern)


def test_the_limit_on_repeats_is_for_all_rules_together():
    with pytest.raises(UsageError, match="multiply"):
        resolve(from_mapping({"text.patterns": {f"{letter}{{40000}}": "" for letter in "abc"}}, "settings"))


@pytest.mark.parametrize(("key", "rules"), [("patterns", {"(?=(.*))": r"\1" * 400}), ("replace", {"a": "b" * 100_000})])
def test_a_rule_that_multiplies_its_transcript(tmp_path, key, rules):
    Corpus(tmp_path / "corpus", 1, split="train", text="a" * 90_000)
    (config := tmp_path / "corpus.yaml").write_text(json.dumps({"text": {key: rules}}))
    assert "10 times as long" in refusal(tmp_path / "corpus", tmp_path, "--config", config)


def shared(cell, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.array([cell]))


def write_parquet(folder, rows, columns, store_schema=False, **options):
    open_store(folder).write("a.wav", wav("a"))
    table = pa.table({"audio": shared("a.wav", rows), "text": shared("one", rows)} | columns)
    pq.write_table(table, folder / "metadata.parquet", compression="zstd", store_schema=store_schema, **options)
    return folder / "metadata.parquet"


@pytest.mark.parametrize("column", ["text", "bytes"])
def test_a_parquet_file_whose_rows_share_a_long_cell(tmp_path, column):
    audio = pa.StructArray.from_arrays([shared(bytes(2**22), 10_000)], ["bytes"])
    columns = {"audio": audio} if column == "bytes" else {"text": shared("a" * 2**22, 10_000)}
    assert write_parquet(tmp_path / "corpus", 10_000, columns).stat().st_size < 2**16
    assert "expands more than 200 times" in refusal(tmp_path / "corpus", tmp_path)


def late(cell, rows):
    """The cell is in no row of the first page, and the first row is null."""
    places = (np.arange(rows) >= rows // 2).astype(np.int32)
    return pa.DictionaryArray.from_arrays(pa.array(places, mask=np.arange(rows) < rows // 4), pa.array(["a", cell]))


POOLS = []  # a pool must outlive all that was allocated from it
LONG = "a" * 2**20
DELTA = {"use_dictionary": False, "column_encoding": {"note": "DELTA_BYTE_ARRAY"}}
ONE_PAGE = {"data_page_size": 2**30}
EXPANDING = {
    "dictionary": lambda: (9000, shared(LONG, 9000), {}),
    "Arrow's dictionary type": lambda: (9000, shared(LONG, 9000), {"store_schema": True}),
    "small row groups": lambda: (9000, shared(LONG[: 2**16], 9000), {"row_group_size": 50}),
    "late": lambda: (9000, late(LONG, 9000), {"data_page_size": 1, "write_batch_size": 64}),
    "shared prefixes": lambda: (400, pa.chunked_array([pa.array([LONG])] * 400), DELTA),
    "long shared prefixes": lambda: (24, pa.chunked_array([pa.array([LONG * 16])] * 24), DELTA | ONE_PAGE),
    "compressed pages": lambda: (100, pa.chunked_array([pa.array([LONG])] * 100), {"use_dictionary": False}),
    "runs of rows": lambda: (4 * 10**6, pa.nulls(4 * 10**6), {}),
}


@pytest.mark.parametrize("kind", EXPANDING)
def test_no_encoding_of_parquet_is_decoded_past_the_limit(tmp_path, kind):
    rows, column, options = EXPANDING[kind]()
    path, usual = write_parquet(tmp_path, rows, {"note": column}, **options), pa.default_memory_pool()
    pa.set_memory_pool(counted := pa.proxy_memory_pool(usual))
    try:
        with pytest.raises(DataError, match="expands more than 200 times"):
            deque(read_tables(path, "metadata.parquet", ["audio", "text", "note"], 8192), 0)
    finally:
        pa.set_memory_pool(usual)
        POOLS.append(counted)
    assert counted.max_memory() < 5 * TABLE_BYTES


def test_a_parquet_column_of_lists_is_refused_unread(tmp_path):
    path = write_parquet(tmp_path, 2, {"text": pa.array([["a"], ["b"]])})
    with pytest.raises(DataError, match="the column text holds lists"):
        etl_lib.build(path, tmp_path / "dataset")


@pytest.mark.parametrize("options", [{}, DELTA, {"row_group_size": 700}], ids=["dictionary", "prefixes", "groups"])
def test_an_honest_parquet_file_with_one_long_cell_is_read_whole(tmp_path, options):
    notes = [f"note {number}" if number != 50 else LONG for number in range(20_000)]
    path = write_parquet(tmp_path, len(notes), {"note": notes}, **options)
    tables = list(read_tables(path, "metadata.parquet", ["text", "note"], 8192))
    assert (len(tables), pa.concat_tables(tables)["note"].to_pylist()) == (3, notes)


@pytest.mark.parametrize("layout", ["json", "kaldi"])
def test_a_long_name_that_a_recordings_segments_share(tmp_path, layout):
    numbers, store = range(20_000), open_store(tmp_path / "corpus")
    store.write("a.wav", wav("a"))
    if layout == "json":
        segments = [{"start": number, "end": number + 1, "text": "a"} for number in numbers]
        store.write("metadata.json", json.dumps([{"audio": "a.wav", "speaker": LONG, "segments": segments}]).encode())
    else:
        store.write("wav.scp", f"r {LONG}.wav".encode())
        store.write("segments", *(b"u%d r 0 1\n" % number for number in numbers))
        store.write("text", *(b"u%d a\n" % number for number in numbers))
    assert "malformed_row" in refusal(store.root, tmp_path)


def test_long_runs_of_marks_in_every_cell(tmp_path):
    """By swapping neighbours, each transcript would take longer than the process is given."""
    marks = "\u0301" * 49_000 + "\u0316" * 49_000
    corpus = Corpus(tmp_path / "corpus", 8, split="train", text=lambda n: f"{'abcdefgh'[n]}{marks}", note=marks)
    corpus.add(f"é{marks[48_600:49_400]}"[:50], speaker=marks[48_600:49_400], split="train")
    assert "rejected" in refusal(corpus.uri, tmp_path, "--set", "text.patterns={x: y}")
