"""Reporting what a source's reading left out: unread lists, audio that no row uses, and lists that were pooled."""

import posixpath
import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow.compute as pc

from etl_lib.arrow import texts
from etl_lib.sources.located import LocatedLists
from etl_lib.sources.splits.split_files import is_named_for_splits
from etl_lib.sources.splits.split_names import MAY_NAME_A_SUBSET
from etl_lib.sources.tabular.lines import SURE_CANDIDATES
from etl_lib.sources.tabular.tables import LIST_NAME, prose_share
from etl_lib.sources.tree import Tree, names_list
from etl_lib.storage.archives import ARCHIVE_EXTENSION
from etl_lib.wording import plural, some

_NOT_READ = r"(?i)\.(xlsx?|ods|textgrid|eaf|cha|trs|srt|vtt|ass|ssa|ctm|arrow)$"  # formats that often hold transcripts
_FEW = 30  # more lists than this are not splits, but one for each recording, speaker or day
_SHARD = re.compile(r"\d{3,}(-of-\d+)?|(part|shard|chunk|batch|manifest)[-_.]?\d+")


def unread_files(tree: Tree, usual: str) -> list[str]:
    """Return some files that may be lists, less those that are `usual` for the layout: the nearest, and any named for a
    split.
    """
    if tree.list_file:
        return []
    if tree.account.transcript_files is None:
        paths = tree.matching(LIST_NAME)
    else:
        paths = tree.files["path"].take(np.setdiff1d(tree.places(LIST_NAME), tree.account.transcript_files))
    paths = paths.filter(pc.invert(pc.match_substring_regex(paths, usual)))
    paths = paths.filter(pc.invert(pc.is_in(paths, texts(list(tree.account.lists)))))
    nearest = paths.take(pc.sort_indices(paths))
    nearest = nearest.take(pc.sort_indices(pc.count_substring(nearest, "/")))
    named = nearest.filter(pc.match_substring_regex(nearest, MAY_NAME_A_SUBSET))
    return sorted({*nearest[:SURE_CANDIDATES].to_pylist(), *named[:SURE_CANDIDATES].to_pylist()})


def account_for_lists(tree: Tree, unread: Sequence[str]) -> None:
    def is_a_list(path: str) -> bool:
        return is_named_for_splits(path) or prose_share(tree, path) is not None

    unread = [path for path in unread if path not in tree.account.lists]
    if lists := [path for path, fits in zip(unread, tree.map(is_a_list, unread), strict=True) if fits]:
        tree.account.pass_over(
            "lists",
            f"Not read: {some(lists)}. To choose the lists, name them all in source.lists. To add one of another "
            "layout, give it as the source of a partition of its own.",
            usual=bool(tree.settings.lists),
        )


def account_for_named_lists(tree: Tree, read: Collection[str]) -> None:
    """Report each name in `source.lists` that was not used. `read` are the lists that gave rows."""
    used = {*read, *tree.account.lists}
    if tree.settings.lists and tree.account.transcript_files is not None:
        used.update(tree.files["path"].take(tree.account.transcript_files).to_pylist())
    for pattern in tree.settings.lists:
        named = [path for path in tree.lists("") if names_list(pattern, path)]
        if not named:
            cause = "the source is one list" if tree.list_file else "the source has no such file"
            message = f"source.lists names {pattern}, but {cause}. Correct the name, or take it out."
            tree.account.pass_over(f"named {pattern}", message)
        elif used and used.isdisjoint(named):
            tree.account.pass_over(
                f"named {pattern}",
                f"source.lists names {some(named)}, which gave no row and no split. Correct it or take it out. To add "
                "a list of another layout, give it as the source of a partition of its own.",
            )


def account_for_audio(rows: LocatedLists, uses: np.ndarray, usual: str) -> None:
    """Report audio that no row uses. `usual` matches the files that the layout leaves out by design."""
    tree = rows.tree
    if tree.list_file or not any(spooled.path for spooled in rows.lists):
        return  # one list is what was asked for, and a layout that goes by the files makes each a row
    spare = tree.files["path"].filter(np.array(tree.is_audio, bool) & (uses[: len(tree.files)] == 0))
    by_design = pc.match_substring_regex(spare, usual)
    for paths, is_usual in ((spare.filter(pc.invert(by_design)), False), (spare.filter(by_design), True)):
        if len(paths):
            first = sorted(paths.take(pc.bottom_k_unstable(paths, 3)).to_pylist())
            others = tree.matching(_NOT_READ)
            hint = f" Files such as {pc.min(others)} are not read." if len(others) else ""
            advice = " Add rows for them, name their list in source.lists, or move them out of the source."
            tree.account.pass_over(
                f"audio {is_usual}",
                f"No row uses {plural(len(paths), 'audio file')}: {', '.join(first)}{', …' * (len(paths) > 3)}."
                + ("" if is_usual else hint + advice),
                usual=is_usual or bool(tree.settings.lists),
            )


def account_for_archives(tree: Tree) -> None:
    """Report archives that were not opened.

    One that is named like a folder of the source is what that was unpacked from.
    """
    if tree.list_file or tree.settings.archives == "ignore" or not tree.audio_count:
        return
    closed = sorted(tree.matching(f"{ARCHIVE_EXTENSION}$").to_pylist())[:_FEW]
    for path in closed:
        name = re.sub(f"{ARCHIVE_EXTENSION}$", "", posixpath.basename(path))
        is_unpacked = f"/{name}/" in tree.prefix or pc.any(pc.match_substring(tree.files["path"], f"{name}/")).as_py()
        message = (
            f"The archive {path} was not opened, since audio lies beside it. Set source.archives to read or ignore."
        )
        tree.account.pass_over(f"archives {is_unpacked}", message, usual=is_unpacked)


def account_for_pooling(tree: Tree, unsplit: set[str], has_splits: bool) -> None:
    """Report lists that were left to the split rule.

    `unsplit` has the lists or top folders that were left to the split rule. With `has_splits`, some were not.
    """
    if tree.account.has_passed_over("speaker folders"):
        unsplit = {name for name in unsplit if not name.endswith("/")}
    count = len({_SHARD.sub("", name) for name in unsplit})
    if tree.settings.splits == "ignore" or count > _FEW:
        return
    if count == 1 and has_splits:
        tree.account.pass_over(
            "pooled",
            f"Rows of {min(unsplit)} were left to the split rule, since its name gives no split, though others do. "
            "Put train, dev or test in its name, or leave it out with source.lists.",
        )
    elif count > 1:
        tree.account.pass_over(
            "pooled",
            f"{some(sorted(unsplit))} were pooled and left to the split rule, since their names give no split. If one "
            "is held out, put train, dev or test in the names. If not, set source.splits=ignore.",
        )
