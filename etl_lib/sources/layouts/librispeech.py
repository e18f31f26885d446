"""LibriSpeech: `<subset>/<speaker>/<chapter>/`, with one transcript file a chapter."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import join, texts, with_columns
from etl_lib.errors import DataError
from etl_lib.schema.rejects import Reason
from etl_lib.sources.cells import first_word
from etl_lib.sources.listed import Listed
from etl_lib.sources.locating.lookup import Lookup
from etl_lib.sources.paths import folders_of, without_extension
from etl_lib.sources.splits.split_names import plain_subset
from etl_lib.sources.tabular.lines import small_text
from etl_lib.sources.tree import Tree

SIGN = "*.trans.txt files, each beside its chapter's audio"
USUAL = r"\.(trans|alignment)\.txt$|(^|/)[A-Z]+\.TXT$"
MAX_CHAPTER_BYTES = 16 * 2**20
_BATCH_CHARACTERS = 2**22
_USUAL_SUBSET = re.compile(r"(train|dev|test)(-.+)?")


def find(tree: Tree) -> list[str]:
    return tree.lists(r"\.trans\.txt$")


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    tree.account.lists["*.trans.txt"] = {"line": "name text"}
    yield Listed(_pieces(tree, found))


def _pieces(tree: Tree, found: Sequence[str]) -> Iterator[pa.Table]:
    """Yield the lines of every chapter, and then the audio that no line took."""
    audio = tree.places()  # sorted, so that FLAC is taken where a WAV copy lies beside it
    by_stem, is_taken = Lookup(map(without_extension, tree.paths(audio))), np.zeros(len(audio), bool)
    files, subsets = texts(found), texts(_subset(tree, path) for path in found)
    folders, speakers = folders_of(files), texts([path.rpartition("/")[2].partition("-")[0] for path in found])
    for lines in _lines(tree, found):
        chapter = lines["chapter"]
        stems = join(folders.take(chapter), lines["id"])
        places = by_stem.places(stems)
        is_taken[np.array(places.drop_null())] = True
        yield with_columns(
            lines.select(["id", "text"]),
            audio=pc.coalesce(tree.files["path"].take(pa.array(audio).take(places)), join(stems, ".flac")),
            speaker=speakers.take(chapter),
            split=subsets.take(chapter),
            origin=join(files.take(chapter), " line ", lines["line"]),
        )
    for paths in () if tree.list_file else tree.paths(audio[~is_taken]):
        spare = paths.filter(~is_taken[np.array(by_stem.places(without_extension(paths)))])  # a copy is not spare
        yield with_columns(
            pa.table({"audio": spare, "origin": spare}),
            reason=Reason.MISSING_TRANSCRIPT,
            detail="No .trans.txt file beside it has a line for it. Add the line, or remove the file.",
        )


def _lines(tree: Tree, found: Sequence[str]) -> Iterator[pa.Table]:
    """Yield the chapter number, line number, id and text of every line that is not blank."""
    batch, characters = [], 0
    for number, text in enumerate(tree.map(lambda path: small_text(tree, path, MAX_CHAPTER_BYTES), found), 1):
        if text is None:
            raise DataError(
                f"{tree.store.uri(found[number - 1])}: a chapter's transcripts may take at most "
                f"{MAX_CHAPTER_BYTES // 2**20} MB. Split the chapter."
            )
        batch.append(text)
        characters += len(text)
        if characters > _BATCH_CHARACTERS or number == len(found):
            yield _split(batch, number - len(batch))
            batch, characters = [], 0


def _split(chapters: Sequence[str], first: int) -> pa.Table:
    lists = pc.split_pattern(texts(chapters), "\n")
    lines, chapter = pc.utf8_trim_whitespace(lists.flatten()), np.array(pc.list_parent_indices(lists))
    ids, transcripts = first_word(lines)
    table = pa.table(
        {
            "chapter": chapter + first,
            "line": np.arange(len(lines)) - np.array(lists.offsets)[chapter] + 1,
            "id": ids,
            "text": transcripts,
        }
    )
    return table.filter(pc.not_equal(lines, ""))


def _subset(tree: Tree, path: str) -> str:
    """Return a chapter's subset, from its path alone. The source may be any level, so that folder may lie above it."""
    folders = ["", "", "", *tree.store.uri(path).split("/")[:-1]][-3:]
    if _USUAL_SUBSET.fullmatch(folders[0]):
        return folders[0]
    return next((name for name in folders if plain_subset(name)), "")
