"""The utterances and speakers that a command is given: typed, or in a CSV as a spreadsheet saves it."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple

from etl_lib.catalog import history
from etl_lib.catalog.forgotten import EVERYWHERE, canonical
from etl_lib.catalog.version import Version
from etl_lib.errors import UsageError
from etl_lib.report.page import last_stop
from etl_lib.sources.tabular.headers import plain
from etl_lib.sources.tabular.sheets import MAX_BYTES, read_sheet
from etl_lib.storage import Store
from etl_lib.wording import plural, shorten, some

_COLUMNS = ("id", "speaker", "partition", "check", "reason")


class Name(NamedTuple):
    kind: Literal["ids", "speakers"]
    value: str
    partition: str = EVERYWHERE
    line: int | None = None  # in the CSV, if it came from one
    speaker: str | None = None  # the CSV's cell beside an id


def read_names(path: Path, check: str | None = None) -> list[Name]:
    """Return each row's id or, if it has none, its speaker.

    With `check`, only of the rows with that check or reason.
    """
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    wanted = "column named id or speaker. Give it a first line such as: id,partition"
    lines, columns = read_sheet(str(path), content, _COLUMNS, lambda names: bool({"id", "speaker"} & names), wanted)
    checks = [plain(own or reason) for own, reason in zip(columns["check"], columns["reason"], strict=True)]
    if check is not None and lines and plain(check) not in checks:
        present = sorted(filter(None, {*columns["check"], *columns["reason"]}))
        has = f"Its checks are {some(present, 20)}." if present else "It has no column named check or reason."
        raise UsageError(f"No row of {path} is of the check {check!r}. {has}")
    return [
        Name("ids" if name else "speakers", name or speaker, partition, line, (name and speaker) or None)
        for line, name, speaker, partition, own in zip(
            lines, columns["id"], columns["speaker"], columns["partition"], checks, strict=True
        )
        if (name or speaker) and (check is None or own == plain(check))
    ]


def current_version(store: Store) -> Version:
    """Return the version that names are sought in. It is the empty one if the gate has stopped every run so far."""
    last = history.stored_numbers(store).last
    return history.read_base(store, 0) if not last and last_stop(store) else history.read_version(store, last or None)


def place(name: Name, holders: set[str], partitions: set[str]) -> Name | None:
    """Return the name with the partition that it means, or None if it matches nothing."""
    if holders and (not name.partition or name.partition in holders):
        return name
    if is_literal(name.partition, partitions):
        return name if EVERYWHERE in holders else None
    if len(named := holders - {EVERYWHERE}) > 1:
        raise UsageError(
            f"Line {name.line}: there is no partition {shorten(name.partition)!r}, and {shorten(name.value)} is in "
            f"{some(sorted(named))}. A spreadsheet may have rewritten that column: open it as text."
        )
    return name._replace(partition=min(named, default=EVERYWHERE)) if holders else None


def is_literal(partition: str, partitions: set[str]) -> bool:
    """Tell whether a CSV's partition means what it says. A date in our own form may be one that the dataset lacks."""
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", partition)
    return bool(is_date) or partition in partitions or not _may_be_rewritten(partition)


def is_recording(uri: str, pattern: str) -> bool:
    """Tell whether a glob or plain text matches the path. It may leave out the first folders and the extension."""
    uri, pattern = canonical(uri), canonical(pattern)
    folder, _, name = uri.rpartition("/")
    paths = uri, f"{folder}/{name.rsplit('.', 1)[0]}"
    return bool(uri) and any(
        fnmatchcase(path, pattern) or fnmatchcase(path, f"*/{pattern}") or f"/{path}".endswith(f"/{pattern}")
        for path in paths
    )


def spelled(names: Sequence[Name]) -> str:
    shown = [f"{name.value!r}" + (f" (line {name.line})" if name.line else "") for name in names]
    return f"{plural(len(names), 'name')}: {some(shown)}"


def unmatched(names: Sequence[Name]) -> str:
    hint = " Check the partition too; a spreadsheet drops an id's leading zeros unless it opens the column as text."
    message = f"No utterance matches {spelled(names)}. Spell each as `show --manifest` does.{extension_hint(names)}"
    return message + hint * any(name.line for name in names)


def extension_hint(names: Sequence[Name]) -> str:
    is_file = any(re.search(r"(?i)\.(wav|flac|mp3|ogg|opus|m4a)$", name.value) for name in names)
    return " An id that comes from a file's name is without its extension." * is_file


def _may_be_rewritten(partition: str) -> bool:
    """Tell whether a spreadsheet may have made this of another name: it saves 2026-03-01 as 3/1/2026 or 1-Mar-26."""
    return bool(re.fullmatch(r"[\d\W_]*(?:[^\W\d_]{1,9}[\d\W_]*)?", partition) and re.match(r"\d|\w+\.? \d", partition))
