"""Which rows `exclude.*` and the exclude command name, and the two ways in which an exclusion could lapse unseen."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from etl_lib.arrow import among
from etl_lib.catalog.version import Contents
from etl_lib.schema.findings import Finding
from etl_lib.schema.rejects import Reason
from etl_lib.settings import DatasetSettings
from etl_lib.settings.exclude import ExcludeSettings
from etl_lib.unicode_forms import all_forms
from etl_lib.wording import plural, shorten

_COLUMNS = {"ids": ("id", "cut_from"), "speakers": ("speaker",)}  # a recording's id names all of its pieces


def is_excluded(rows: pa.Table, settings: DatasetSettings) -> np.ndarray:
    return is_named(rows, settings) | is_taken_out(rows, settings)


def is_named(rows: pa.Table, settings: DatasetSettings) -> np.ndarray:
    """Tell whether `exclude.ids` or `exclude.speakers` names each row."""
    return is_among(rows, settings.exclude)


def is_among(rows: pa.Table, exclude: ExcludeSettings) -> np.ndarray:
    return _has_name(rows, "ids", exclude.ids) | _has_name(rows, "speakers", exclude.speakers)


def is_taken_out(rows: pa.Table, settings: DatasetSettings) -> np.ndarray:
    """Tell whether the exclude command has named each row of a part."""
    found, listed = np.zeros(len(rows), bool), settings.exclude.by_command
    for kind in _COLUMNS if len(rows) else ():
        if names := listed.names(kind, rows["partition"][0].as_py()):
            found |= _has_name(rows, kind, names)
    return found


def _has_name(rows: pa.Table, kind: str, names: Iterable[str]) -> np.ndarray:
    forms = all_forms(names)
    return np.logical_or.reduce([among(rows[column], forms) for column in _COLUMNS[kind]])


def failures(rejects: Mapping[str, int], version: Contents) -> Iterator[Finding]:
    settings, has_functions = version.settings, bool(version.functions)
    if count := rejects.get(Reason.UNANSWERED_RULE):
        rules = [f"exclude.where ({shorten(settings.exclude.where, 200)})"] if settings.exclude.where else []
        rules += ["A rule" if not rules else "another rule"] * bool(settings.rules)
        message = (
            f"{' or '.join(rules)} cannot be answered for "
            f"{plural(count, 'utterance')}: a column that it reads is missing or empty, or holds what cannot be read "
            "as a number, a date, or true or false. Correct the source, or say what such rows mean: "
            "`age is null or age < 18` excludes them, and `age is not null and age < 18` keeps the empty ones."
        ) + " If the column is a function's, give its settings with --config." * has_functions
        yield Finding(check=Reason.UNANSWERED_RULE, severity="failure", message=message)
    if count := rejects.get(Reason.READMITTED):
        message = (
            f"A new value of exclude.* replaces an earlier one, and so would let in {plural(count, 'utterance')} that "
            "it excludes. To keep them out, put the old value in the new one too. To let them in, build with "
            "--confirm-removal, or trigger the DAG with confirm_removal."
        )
        yield Finding(check=Reason.READMITTED, severity="failure", message=message)
