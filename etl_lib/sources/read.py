"""Reading a source, whatever its layout."""

import importlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol, cast

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import counts
from etl_lib.errors import DataError
from etl_lib.settings.source import LAYOUTS, SourceSettings
from etl_lib.sources.corpus import Corpus
from etl_lib.sources.listed import Listed
from etl_lib.sources.rows import make_rows
from etl_lib.sources.tabular.lines import SAVE_AS_UTF8, head
from etl_lib.sources.tabular.spreadsheets import SPREADSHEET_NAME
from etl_lib.sources.tree import Tree, list_source

_TEXT_FILE = r"(?i)\.(csv|tsv|txt|jsonl?)$"


class Layout(Protocol):
    """Each module of `etl_lib.sources.layouts` follows this protocol."""

    SIGN: str  # what it looks for, for the error when that is not there
    USUAL: str  # matches the lists and the audio that it leaves out by design

    def find(self, tree: Tree) -> list[str]:
        """Return the files that show the source to have this layout, sorted."""

    def guess(self, tree: Tree) -> list[str]:
        """Do as `find` does, by signs that are less sure.

        It is optional, and is asked only if no layout finds anything.
        """

    def read(self, tree: Tree, found: Sequence[str]) -> Iterable[Listed]:
        """Return the utterances that those files list, one list after the other."""


def read_corpus(source: str, settings: SourceSettings, ignore: str | None = None) -> Corpus | None:
    """Return the utterances of a folder or a list, or None if nothing is there.

    The files below `ignore` are left out.
    """
    return read_tree(list_source(source, settings, ignore))


def read_tree(tree: Tree) -> Corpus | None:
    """Read a source that has been listed.

    All of the source is read before this returns. The rows do not need the tree.
    """
    if not tree.has_data():
        return None
    name, found = _choose_layout(tree)
    rows, language, columns = make_rows(tree, _layout(name).read(tree, found), _layout(name).USUAL)
    pa.default_memory_pool().release_unused()  # else the scratch columns stay with the process
    return Corpus(name, tree.store.root, language, rows, columns, tree.account)


def _layout(name: str) -> Layout:
    return cast(Layout, importlib.import_module(f"etl_lib.sources.layouts.{name}"))


def _choose_layout(tree: Tree) -> tuple[str, list[str]]:
    names = LAYOUTS if tree.settings.layout == "auto" else (tree.settings.layout,)
    fits: dict[str, list[str]] = {}
    for way in ("find", "guess"):
        for name in () if fits else (name for name in names if hasattr(_layout(name), way)):
            taken = set().union(*fits.values())
            if found := [path for path in getattr(_layout(name), way)(tree) if path not in taken]:
                fits[name] = found
    if len(fits) == 1:
        return fits.popitem()
    source = tree.store.uri(tree.list_file or "")
    if fits:
        seen = " and ".join(f"{name} ({found[0]})" for name, found in fits.items())
        raise DataError(
            f"{source} fits more than one layout: {seen}. Choose one with source.layout, "
            "or give one corpus's folder or manifest as the source.",
            summary=f"{source} fits more than one layout. Choose one with source.layout.",
        )
    for path in tree.lists(SPREADSHEET_NAME)[:1]:
        head(tree, path)  # if it cannot be read, that is the likelier cause
    signs = "".join(f"\n  {name}: {_layout(name).SIGN}" for name in names)
    chosen = f" with source.lists={','.join(tree.settings.lists)}" if tree.settings.lists else ""
    bare = " For recordings with no transcripts, set source.layout=audio." if _may_be_audio(tree) else ""
    raise DataError(
        f"{source} fits no layout{chosen}{_contents(tree)}. Give the corpus's own folder or manifest as the source, "
        f"or change source.layout.{bare}{_encoding_hint(tree)} Looked for:{signs}",
        summary=f"{source} fits no layout.",
    )


def _may_be_audio(tree: Tree) -> bool:
    return tree.settings.needs_text and tree.audio_count > 0


def _encoding_hint(tree: Tree) -> str:
    """Name a file that no layout could have recognised, since its first lines did not decode."""
    for path in tree.lists(_TEXT_FILE):
        if re.search("[\0\ufffd]", "".join(tree.heads.get(path, ()))):
            return f" {path} is not {tree.settings.encoding.upper()} text. {SAVE_AS_UTF8}"
    return ""


def _contents(tree: Tree) -> str:
    if tree.list_file:
        return ""
    endings = counts(pc.replace_substring_regex(tree.files["path"], r"(?s)^.*?(\.[^./]{1,8})?$", r"\1"))
    commonest = Counter(endings).most_common(6)
    kinds = ", ".join(f"{count:,} {ending or 'other'}" for ending, count in commonest)
    return f". Its files are {kinds}, such as {pc.min(tree.files['path'])}"
