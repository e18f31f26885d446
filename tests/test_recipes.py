"""The recipes of docs/architecture.md, followed in a copy of the library."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.corpus import Corpus, wav

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
COLUMN, CHECK, LAYOUT = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text())
LAYOUT_IMPORTS = """from collections.abc import Iterator, Sequence
from etl_lib.sources.listed import Entry, Listed, from_list
from etl_lib.sources.tabular.lines import small_text
from etl_lib.sources.tree import Tree
"""
TRY = """
import numpy as np, soundfile, etl_lib
from etl_lib import build
from etl_lib.cli import app

def loudness(**options):
    return etl_lib.open_dataset("dataset", **options).table()["loudness"].to_pylist()

assert loudness() == [None] * 4
app(["exclude", "dataset", "--id", "u003"], standalone_mode=False)
result = build("raw", "dataset")
assert (result["extracted"], result["shards_written"]) == (3, 0)
samples, rate = soundfile.read("raw/u000.wav")
assert abs(loudness()[0] - 10 * np.log10(np.mean(samples**2))) < 1e-3
assert not build("raw", "dataset")["published"]

soundfile.write("raw/u001.wav", samples / 300, rate)
result = build("raw", "dataset")
marked = {finding["check"]: finding["utterances"] for finding in result["findings"]}
assert (result["extracted"], marked["quiet"]) == (1, 1)
assert build("raw", "dataset", settings={"exclude.where": "loudness < -50"})["accepted"] == 2
assert build("voxforge", "other")["partitions"]["main"]["layout"] == "prompts"
assert etl_lib.open_dataset("other").table()["text"].to_pylist() == ["go on"]
"""


def test_a_column_a_check_and_a_layout(tmp_path):
    def insert(path, after, new):
        text = (library / path).read_text()
        assert after in text
        (library / path).write_text(text.replace(after, after + new, 1))

    Corpus(tmp_path / "raw", 4, split="train").build(tmp_path / "dataset")
    (tmp_path / "voxforge").mkdir()
    (tmp_path / "voxforge/a.wav").write_bytes(wav(1))
    (tmp_path / "voxforge/PROMPTS").write_text("a Go on\n")

    library = shutil.copytree(ROOT / "etl_lib", tmp_path / "etl_lib")
    (library / "columns/loudness.py").write_text(COLUMN.replace("    public =", "    keys = outputs\n    public ="))
    insert("columns/registry.py", "import FLAC\n", "from etl_lib.columns.loudness import LOUDNESS\n")
    insert("columns/registry.py", "    FLAC,\n", "    LOUDNESS,\n")
    with open(library / "checks/sound.py", "a") as file:
        file.write(CHECK)
    insert("checks/warnings.py", "    sound.clipping,\n", "    sound.quiet,\n")
    insert("schema/findings.py", 'in spite of these."""\n', "    QUIET = auto()\n")
    (library / "sources/layouts/prompts.py").write_text(LAYOUT_IMPORTS + LAYOUT)
    insert("settings/source.py", "LAYOUTS = (", '"prompts", ')

    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", TRY], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_few_modules_name_the_listener():
    files = (
        path for path in (ROOT / "etl_lib").rglob("*.py") if re.search(r"(?i)listener|listening", path.read_text())
    )
    own = "listener/", "columns/listening/", "columns/registry.py", "checks/mismatch.py", "catalog/migrate/"
    own += "building/cutting/", "building/steps/cut.py"  # it finds the words of a long recording
    own += "report/suspects.py", "report/reviewing.py"  # `review` lists what it could not judge
    own += "maintenance/forgetting/", "cli/removal.py"  # `forget` says which ones learnt from what it erases
    assert [name for path in files if not (name := path.relative_to(ROOT / "etl_lib").as_posix()).startswith(own)] == []
