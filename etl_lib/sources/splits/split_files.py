"""What a file says of the splits: one that is named for a split, or one that gives a split for each name."""

import json
import posixpath
import re
from collections import defaultdict
from dataclasses import replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import Column, texts
from etl_lib.sources.listed import completed
from etl_lib.sources.splits.split_names import OF_ALL_SPLITS, subset_of_plain_list, usual_subset
from etl_lib.sources.tabular import headers
from etl_lib.sources.tabular.json_documents import MAX_ROW
from etl_lib.sources.tabular.json_lines import is_json
from etl_lib.sources.tabular.lines import blocks, small_text
from etl_lib.sources.tabular.tables import head_of, read_cells
from etl_lib.sources.tree import Tree

_FIRST_CELL = r'^[\s"\[]*(?P<key>[^\t|,;"]*?\.[A-Za-z]\w{1,3}|[^\s|,;"]*)(?:[\s|,;"].*)?$'
_LAST_CELL = r'[\s|,;"](?P<key>[^\s|,;"]+)[\s|,;"]*$'
_KEYS = ("audio", "id", "speaker")
_MOST_SUBSETS = 30

Cells = dict[str, Column]  # what a file may name rows by


def is_named_for_splits(path: str) -> bool:
    return bool(_subset_of(path) or OF_ALL_SPLITS.search(path))


def stated_subsets(tree: Tree, path: str) -> dict[str, Cells]:
    """Return, for each subset that the file states, the names that it gives it. Most files state none."""
    if not is_named_for_splits(path) and (path.lower().endswith(".parquet") or is_json(tree, path)):
        return {}
    table = _table(tree, path)
    if table is None or not len(table):
        return {}
    subsets = pc.unique(table["split"]).to_pylist()
    # In a test.txt, the last word of a line is part of its transcript.
    are_stated = len(subsets) <= _MOST_SUBSETS and 2 * sum(bool(usual_subset(subset)) for subset in subsets) >= len(
        subsets
    )
    if not are_stated or (_subset_of(path) and not OF_ALL_SPLITS.search(path)):
        return {_subset_of(path): _cells(table)} if _subset_of(path) else {}
    return {subset: _cells(table.filter(pc.equal(table["split"], subset))) for subset in subsets if subset}


def _subset_of(path: str) -> str:
    """Return the subset that the file's name states or, as in test/ids.txt, its folder's."""
    folder, name = posixpath.split(path)
    is_bare = re.fullmatch(r"(?i)(ids?|list|files?|utts?|filelist|uttlist)(\.\w+)?", name)
    return subset_of_plain_list(posixpath.basename(folder) if is_bare else name)


def _table(tree: Tree, path: str) -> pa.Table | None:
    """Read the file as `split`, and either the cells that its header names or a `key` that may be any of them."""
    head = head_of(tree, path)
    for name, *cells in zip(head.names, *head.rows, strict=False) if OF_ALL_SPLITS.search(path) else ():
        if cells and all(map(usual_subset, cells)):  # the split's column, whatever it is called
            tree = replace(tree, settings=tree.settings.model_copy(update={"split_column": name}))
    places = {} if head.notation else headers.match(head.names, tree.settings)
    if not is_named_for_splits(path) and ("split" not in places or "text" in places):
        return None
    if is_json(tree, path) and (pairs := _json_pairs(tree, path)):
        return pa.table(list(map(texts, zip(*pairs, strict=True))), ["key", "split"])
    if places.keys() & set(_KEYS):
        names = [cell for cell in (*_KEYS, "start", "split") if cell in places]
        pieces = chain([pa.table({})], read_cells(tree, path, head, names))
        return pa.concat_tables(completed(piece, sorted({*names, "split"})) for piece in pieces)
    lines = [pc.split_pattern(texts([block]), "\n").flatten() for _, block in blocks(tree, path)]
    first, last = (
        pa.chunked_array([pc.struct_field(pc.extract_regex(piece, cell), "key") for piece in lines], texts([]).type)
        for cell in (_FIRST_CELL, _LAST_CELL)
    )
    table = pa.table({"key": first.fill_null(""), "split": last.fill_null("")})
    return table.filter(pc.not_equal(table["key"], ""))


def _json_pairs(tree: Tree, path: str) -> list[tuple[str, str]]:
    """Return each name and its split, from ["a"], {"test": ["a"]} or {"a": "test"}."""
    try:
        value = json.loads(small_text(tree, path, MAX_ROW) or "", parse_int=str)
    except (ValueError, RecursionError):
        return []
    by_subset: dict[str, list] = defaultdict(list)
    for key, stated in value.items() if isinstance(value, dict) else [("", value)]:
        if isinstance(stated, list):
            by_subset[key] += stated
        elif isinstance(stated, str) and usual_subset(stated):
            by_subset[stated].append(key)
    pairs = [(name, subset) for subset, names in by_subset.items() for name in names if isinstance(name, str)]
    return [pair for pair in pairs if "".join(pair).isprintable()]


def _cells(table: pa.Table) -> Cells:
    if "key" in table.column_names:
        return dict.fromkeys(_KEYS, table["key"])
    cells = {name: table[name] for name in table.column_names if name != "split"}
    if len(cells) > 1:
        cells.pop("speaker", None)
    return {"audio": cells["id"]} | cells if "id" in cells else cells
