"""The code in the manual runs as it is printed."""

import re
import shlex
from pathlib import Path

import pytest

from tests.corpus import Corpus
from tests.export.test_export import run

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("pages", "shown"),
    [
        (["guides/loading.md", "reference/loader.md"], "Shape(rows="),
        (["reference/exports.md", "reference/toolkit.md"], "['<mask>', 'cat', 'sat']"),
    ],
)
def test_a_pages_examples_run(pages, shown, tmp_path, monkeypatch, capsys):
    pytest.importorskip("tensorflow")
    monkeypatch.chdir(tmp_path)
    Corpus("corpus", 60, split="train").build("dataset")
    Path("corpus.txt").write_text("The cat sat\non the mat\n")
    text, names = "".join((DOCS / page).read_text() for page in pages), {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                run(*shlex.split(line.removeprefix("speech-etl ")))
    assert shown in capsys.readouterr().out
