"""Promise 10 for sources that the first release misread, and for those that it read correctly."""

import json
import subprocess
import sys

import pyarrow as pa
import pytest

from etl_lib.corpora.read import read_corpus
from etl_lib.settings import SourceSettings
from tests.corpus import Corpus, index_rows, wav
from tests.histories.commands import ask

pytestmark = pytest.mark.slow


def warnings(result):
    return {each["check"]: each for each in result["findings"]}


def splits(dataset):
    return {row["id"]: row["split"] for row in index_rows(dataset)}


def test_rows_stay_in_their_splits_until_they_are_told_to_move(first_release, tmp_path):
    corpus, dataset = Corpus(tmp_path / "raw", 12, seconds=0.3), tmp_path / "out"
    own = {name: "test" if name >= "u009" else "train" for name in corpus.rows}
    for split in ("train", "test"):
        corpus.store.write(f"{split}.txt", "\n".join(name for name in own if own[name] == split).encode())
    first_release.ask("build", corpus.uri, dataset)
    before = splits(dataset)
    misplaced = sum(before[name] != own[name] for name in own)

    result = ask("build", corpus.uri, dataset)
    assert (splits(dataset), result["extracted"], result["shards_written"]) == (before, 0, 0)
    assert warnings(result)["unmoved_splits"]["utterances"] == misplaced > 0
    assert "source.move_splits=true" in warnings(result)["unmoved_splits"]["message"]
    assert not ask("build", corpus.uri, dataset)["published"]

    corpus.add("new", seconds=0.3)
    corpus.store.write("dev.txt", b"new\nu000")
    assert "unmoved_splits" in warnings(ask("build", corpus.uri, dataset))
    assert splits(dataset) == before | {"new": "dev", "u000": "dev"}

    result = ask("build", corpus.uri, dataset, "--set", "source.move_splits=true")
    assert splits(dataset) == own | {"new": "dev", "u000": "dev"}
    assert (result["extracted"], "unmoved_splits" in warnings(result)) == (0, False)


def test_audio_that_was_misread_is_corrected_and_said_so(first_release, tmp_path):
    (source := tmp_path / "raw").mkdir()
    rows = [{"audio": {"path": f"{n}.wav", "start": 0.1, "end": 0.4}, "text": "a"} for n in range(3)]
    (source / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for number in range(3):
        (source / f"{number}.wav").write_bytes(wav(number))
    first_release.ask("build", source, tmp_path / "out")
    result = ask("build", source, tmp_path / "out")
    assert "misread this source's times inside audio" in warnings(result)["corrected"]["message"]
    assert [row["seconds"] for row in index_rows(tmp_path / "out")] == [0.3] * 3
    assert not ask("build", source, tmp_path / "out")["published"]


HEALTHY = [
    "LibriSpeech",
    "an4",
    "audiofolder",
    "commonvoice",
    "commonvoice/tw",
    "digits",
    "five-hours",
    "ljspeech",
    "nemo",
]
_LIST = """
import json, sys
from etl_lib.corpora.read import read_corpus
from etl_lib.settings import SourceSettings
print(json.dumps([read_corpus(each, SourceSettings()).rows.to_pylist() for each in sys.argv[1:]]))
"""


def test_healthy_corpora_are_listed_as_before_with_nothing_passed_over(first_release, data):
    folders = [str(data / name) for name in HEALTHY]
    command = [sys.executable, "-c", _LIST, *folders]
    listings = subprocess.check_output(command, cwd=first_release.folder, env={"PYTHONPATH": str(first_release.folder)})
    for folder, before in zip(folders, json.loads(listings), strict=True):
        corpus = read_corpus(folder, SourceSettings(keep_columns=()))
        assert pa.concat_tables(corpus.rows).to_pylist() == sorted(before, key=lambda row: row["id"])
        assert corpus.account.notices == ()
