"""Helpers that work on whole columns of paths."""

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import Column
from etl_lib.unicode_forms import SHORT_TEXT, with_sorted_marks


def without_extension(paths: Column) -> Column:
    return pc.replace_substring_regex(paths, r"\.[A-Za-z][A-Za-z0-9]{1,4}$", "", max_replacements=1)


def folders_of(paths: Column) -> Column:
    """Return each path up to and including its last slash."""
    return pc.replace_substring_regex(paths, r"[^/]+$", "", max_replacements=1)


def decomposed(paths: Column) -> Column:
    if is_ascii(paths):
        return paths
    if pc.max(pc.utf8_length(paths)).as_py() > SHORT_TEXT:
        paths = pa.array((path and with_sorted_marks("NFD", path) for path in paths.to_pylist()), paths.type)
    return pc.utf8_normalize(paths, "NFD")


def is_ascii(paths: Column) -> bool:
    return pc.all(pc.string_is_ascii(paths)).as_py() is not False
