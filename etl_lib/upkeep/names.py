"""The utterances and speakers that a command is given: typed, or in a CSV as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

import pyarrow as pa

from etl_lib.catalog import history
from etl_lib.catalog.version import Version
from etl_lib.corpora.headers import plain
from etl_lib.errors import UsageError
from etl_lib.report.page import last_stop
from etl_lib.storage import Store
from etl_lib.text.cells import restore
from etl_lib.wording import plural, shorten, some

MAX_BYTES = 256 * 2**20
_HEAD_ROWS = 20  # a title may stand above the header
_COLUMNS = ("id", "speaker", "partition", "check", "reason")


class Name(NamedTuple):
    kind: Literal["ids", "speakers"]
    value: str
    partition: str = ""  # empty for all
    line: int = 0  # in the CSV, if it came from one


def read_names(path: Path, check: str | None = None) -> list[Name]:
    """Each row's id or, if it has none, its speaker. With `check`, only of the rows with that check or reason."""
    rows = list(_rows(path, _text(path)))
    lines, cells = [line for line, _ in rows], [row for _, row in rows]
    columns = {
        name: restore(pa.chunked_array([[row.get(name, "") for row in cells]], pa.string())).to_pylist()
        for name in _COLUMNS
    }
    checks = [plain(own or reason) for own, reason in zip(columns["check"], columns["reason"], strict=True)]
    if check is not None and rows and plain(check) not in checks:
        present = sorted(filter(None, {*columns["check"], *columns["reason"]}))
        has = f"Its checks are {some(present, 20)}." if present else "It has no column named check or reason."
        raise UsageError(f"No row of {path} is of the check {check!r}. {has}")
    return [
        Name("ids" if name else "speakers", name or speaker, partition, line)
        for line, name, speaker, partition, own in zip(
            lines, columns["id"], columns["speaker"], columns["partition"], checks, strict=True
        )
        if (name or speaker) and (check is None or own == plain(check))
    ]


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UsageError(f"{path} holds more than {MAX_BYTES // 2**20} MB. Give it in several parts.")
        # PowerShell's > writes UTF-16, and so does Excel's "Unicode Text".
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8").replace("\ufeff", "")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def _rows(path: Path, text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells by the plain names of their columns."""
    skipped, delimiter, header = _find_header(path, text)
    reader = csv.reader(
        islice(io.StringIO(text, ""), skipped, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if list(map(plain, cells)) != header:  # which stands again in joined files
                yield skipped + reader.line_num, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise UsageError(f"{path} line {skipped + reader.line_num}: {error}. Check the quotes up to there.") from None


def _find_header(path: Path, text: str) -> tuple[int, str, list[str]]:
    for number, line in enumerate(islice(io.StringIO(text, ""), _HEAD_ROWS), 1):
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            header = list(map(plain, line.split(delimiter)))
            if {"id", "speaker"} & set(header):
                if twice := [name for name in _COLUMNS if header.count(name) > 1]:
                    raise UsageError(f"{path} line {number}: two columns are named {twice[0]}. Remove one.")
                return number, delimiter, header
    raise UsageError(f"{path} has no column named id or speaker. Give it a first line such as: id,partition")


def current_version(store: Store) -> Version:
    """The one that names are sought in. It is the empty one if the gate has stopped every run so far."""
    last = history.find_traces(store).last
    return history.read_base(store, 0) if not last and last_stop(store) else history.read_version(store, last or None)


def place(name: Name, holders: set[str], partitions: set[str]) -> Name | None:
    """The name with the partition that it means, or None if it matches nothing."""
    if holders and (not name.partition or name.partition in holders):
        return name
    if name.partition in partitions or not _may_be_rewritten(name.partition):
        return name if "" in holders else None
    if len(holders) > 1:
        raise UsageError(
            f"Line {name.line}: there is no partition {shorten(name.partition)!r}, and {shorten(name.value)} is in "
            f"{some(sorted(filter(None, holders)))}. A spreadsheet may have rewritten that column: open it as text."
        )
    return name._replace(partition=min(holders)) if holders else None


def spelled(names: Sequence[Name]) -> str:
    each = [f"{name.value!r}" + (f" (line {name.line})" if name.line else "") for name in names]
    return f"{plural(len(names), 'name')}: {some(each)}"


def unmatched(names: Sequence[Name]) -> str:
    hint = " Check the partition too; a spreadsheet drops an id's leading zeros unless it opens the column as text."
    message = f"No utterance matches {spelled(names)}. Spell each as `show --manifest` does."
    return message + hint * any(name.line for name in names)


def _may_be_rewritten(partition: str) -> bool:
    """Whether a spreadsheet may have made this of another name: it saves 2026-03-01 as 3/1/2026 or 1-Mar-26."""
    return bool(re.fullmatch(r"[\d\W_]*(?:[^\W\d_]{1,9}[\d\W_]*)?", partition) and re.match(r"\d|\w+\.? \d", partition))
