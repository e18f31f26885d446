"""Recordings that may have no transcript yet: a folder of them, or a list. This layout is never guessed."""

from collections.abc import Iterator, Sequence

from etl_lib.sources.layouts import sidecar, table
from etl_lib.sources.listed import Listed
from etl_lib.sources.tabular.tables import LIST_NAME
from etl_lib.sources.tree import Tree
from etl_lib.wording import some

SIGN = "audio files, or a list of them as the source or in source.lists"
USUAL = sidecar.USUAL


def find(tree: Tree) -> list[str]:
    if tree.list_file:
        return table.find(tree)
    if tree.settings.lists:
        return tree.lists(LIST_NAME)
    return tree.files["path"].take(tree.places()[:1]).to_pylist()


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    if tree.list_file or tree.settings.lists:
        yield from table.read(tree, found)
        return
    if unread := tree.lists(table.METADATA):
        tree.account.pass_over(
            "lists", f"Not read: {some(unread)}. To read a list in place of the folder, name it in source.lists."
        )
    yield Listed(sidecar.pieces(tree))
