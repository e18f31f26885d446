"""NeMo: JSON Lines with `audio_filepath` and `text`. A duration counts only beside an `offset`."""

from collections.abc import Iterator, Sequence

from etl_lib.sources.listed import Listed
from etl_lib.sources.tabular.json_lines import JSON_NAME
from etl_lib.sources.tabular.lines import files_that_fit, head
from etl_lib.sources.tabular.tables import read_table
from etl_lib.sources.tree import Tree

SIGN = ".json or .jsonl files whose lines have audio_filepath"
USUAL = "^$"


def find(tree: Tree) -> list[str]:
    return files_that_fit(tree, tree.lists(JSON_NAME), lambda path: '"audio_filepath"' in "".join(head(tree, path)))


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    return (Listed(read_table(tree, path), path, has_lengths=True) for path in found)
