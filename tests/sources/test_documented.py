"""The examples of docs/reference/sources.md and text.md."""

import re
from pathlib import Path

import pytest
import yaml

from etl_lib.settings import TextSettings
from etl_lib.settings.source import LAYOUTS
from etl_lib.sources.tabular.headers import USUAL, plain
from etl_lib.text.normalize import normalizer

REFERENCE = Path(__file__).parents[2] / "docs" / "reference"
PAGE = "".join((REFERENCE / name).read_text(encoding="utf-8") for name in ("sources.md", "text.md"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_has_an_example_that_reads(source, layout):
    example = re.search(rf"### `{layout}`\n\n```text\n(.*?)```", PAGE, re.DOTALL)[1]
    _, *parts = re.split(r"==> (.+) <==\n", example)
    assert source.write(dict(zip(parts[::2], parts[1::2], strict=True))).corpus().layout == layout
    assert set(source.cells("reason")) == {""}
    assert all(source.cells("text"))


def test_the_usual_column_names_are_those_listed():
    listed = re.findall(r"`(\w+)`", PAGE.partition("| Cell |")[2].partition("\n\n")[0])
    assert set(map(plain, listed)) == {plain(name) for names in USUAL.values() for name in names.split()}


def test_the_example_of_patterns():
    rules = yaml.safe_load(re.search(r"### Notation.*?```yaml\n(.*?)```", PAGE, re.DOTALL)[1])["text"]
    normalize = normalizer(TextSettings(**rules), "en")
    assert normalize("it 's the(2) [laughter-boat] ignore_time_segment_in_scoring") == "it's the boat"


def test_the_normalised_examples():
    rows = re.findall(r"\| `(.+)` \| ?`?(\w*)`? \| `(.+)` \|", PAGE.partition("| As typed |")[2].partition("\n\n")[0])
    assert len(rows) == 6
    assert [normalizer(TextSettings(), language)(typed) for typed, language, _ in rows] == [row[2] for row in rows]
