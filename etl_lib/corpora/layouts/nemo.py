"""NeMo: JSON Lines with `audio_filepath` and `text`. A duration counts only beside an `offset`."""

from collections.abc import Iterator, Sequence

from etl_lib.corpora.json_lines import JSON_NAME, read_json_table
from etl_lib.corpora.lines import head, sniff
from etl_lib.corpora.listed import Listed, from_list
from etl_lib.corpora.tree import Tree

SIGN = ".json or .jsonl files whose lines have audio_filepath"


def find(tree: Tree) -> list[str]:
    return sniff(tree, tree.lists(JSON_NAME), lambda path: '"audio_filepath"' in "".join(head(tree, path)))


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    return (Listed(from_list(path, read_json_table(tree, path)), path) for path in found)
