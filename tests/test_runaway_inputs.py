"""Small inputs that stand for huge ones. Each is refused by a process that is held to little memory and time."""

import gzip
import itertools
import subprocess
import sys

import pytest

import etl_lib
from etl_lib.corpora.lines import lines
from etl_lib.corpora.tree import list_source
from etl_lib.settings import SourceSettings
from etl_lib.settings.layers import read_overrides, resolve
from etl_lib.storage import open_store
from etl_lib.storage.folder import MAX_REPEATED_NAMES
from etl_lib.storage.packed import FREE_BYTES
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
