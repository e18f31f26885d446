"""The manual's generated tables, and the paths by which other files point into it."""

import re
from enum import StrEnum, auto
from pathlib import Path

import pytest

from scripts.make_reference import REFERENCE, description, refreshed

ROOT = Path(__file__).parents[2]


class Example(StrEnum):
    DESCRIBED = auto()
    """It has a description."""

    BARE = auto()


@pytest.mark.parametrize("name", ["settings.md", "commands.md", "checks.md"])
def test_the_tables_are_as_the_code_defines_them(name):
    page = (REFERENCE / name).read_text("utf-8")
    assert "<!-- generated: " in page
    assert page == refreshed(page), "Run `make docs`."


def test_an_entry_with_no_description_is_refused():
    assert description(Example, "DESCRIBED") == "It has a description."
    with pytest.raises(ValueError, match="BARE has no description"):
        description(Example, "BARE")


def test_each_page_and_heading_that_is_named_outside_the_manual_exists():
    """MkDocs checks only the links within docs/."""
    folders = ("benchmarks", "dags", "docker", "etl_lib", "examples", "plugins", "scripts")
    code = (
        path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".yaml", ".txt")
    )
    text = "".join(path.read_text("utf-8") for path in (*ROOT.glob("*.md"), *code))
    for page, anchor in set(re.findall(r"(docs/[\w/-]+\.md)(?:#([\w-]+))?", text)):
        headings = re.findall(r"(?m)^#+ (.+)", (ROOT / page).read_text("utf-8"))
        assert anchor in {"", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)}, (
            page
        )
