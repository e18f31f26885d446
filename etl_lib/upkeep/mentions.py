"""Taking forgotten names and words out of what only mentions them: notes, reports and models' hypotheses."""

import csv
import html
import io
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from etl_lib.catalog.forgotten import Forgotten, Kind
from etl_lib.catalog.version import Version
from etl_lib.checks.review import open_review
from etl_lib.checks.tally import tally
from etl_lib.checks.warnings import find_warnings
from etl_lib.corpora.sheets import find_header, sheet_text
from etl_lib.report.figures import gather
from etl_lib.report.page import write_report
from etl_lib.settings.dataset import Excluded
from etl_lib.storage import Store
from etl_lib.training.contract import ERROR

_KINDS: tuple[Kind, ...] = ("ids", "speakers")
_HYPOTHESES = re.compile(r"models/[^/]+/hypotheses/[^/]+\.csv")
_REMOVED = "Its details were removed by `speech-etl forget`."


def excluded_names(version: Version, listed: Forgotten) -> set[str]:
    """The forgotten names that stand in either of its lists of exclusions."""
    exclude = version.settings.exclude
    return {name for kind in _KINDS for _, name in exclude.entries(kind) if listed.has(kind, name)}


def without_names(version: Version, listed: Forgotten, surviving: Collection[str]) -> Version:
    """A name that is forgotten in one partition stays excluded if a `surviving` row of another has it."""
    gone, exclude = excluded_names(version, listed).difference(surviving), version.settings.exclude

    def less(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name not in gone)

    lists = {kind: {key: less(each) for key, each in own.items() if less(each)} for kind, own in exclude.by_command}
    exclude = exclude.model_copy(
        update={"ids": less(exclude.ids), "speakers": less(exclude.speakers), "by_command": Excluded(**lists)}
    )
    partitions = {
        name: each.model_copy(update={"notices": listed.redacted(each.notices)}) if each.notices else each
        for name, each in version.partitions.items()
    }
    return version.but(settings=version.settings.model_copy(update={"exclude": exclude}), partitions=partitions)


def without_details(version: Version) -> Version:
    """For a version whose rows are gone, so that nothing can tell whom its warnings and its report show."""
    findings = tuple(each.model_copy(update={"message": _REMOVED, "worst": ()}) for each in version.findings)
    partitions = {name: each.model_copy(update={"notices": ()}) for name, each in version.partitions.items()}
    return version.but(findings=findings, partitions=partitions, report=None)


def reviewed(store: Store, version: Version, base: Version, previous: Version) -> Version:
    """With the counts, warnings and report that its rows now give. `base` is the version itself if it is an old one.

    An old version keeps its record of changes, and gains no warning that it did not have.
    """
    with open_review(store, version, base) as review:
        tally(review)
        find_warnings(review)
        splits = {
            name: each.model_copy(update={"shards": version.splits[name].shards})
            for name, each in review.draft.splits.items()
        }
        review.draft = review.draft.but(splits=splits)
        if base is version:
            was_new = {each.check: each.new for each in version.findings}
            findings = (each for each in review.draft.findings if each.check in was_new)
            own = {name: getattr(version, name) for name in ("changes", "skipped", "memory")}
            review.draft = review.draft.but(
                findings=tuple(each.model_copy(update={"new": was_new[each.check]}) for each in findings), **own
            )
        return review.draft.but(report=write_report(store, review.draft, previous, gather(review)))


def hypotheses(store: Store) -> Iterator[tuple[str, list[list[str]], int]]:
    """Each file of them that has a column of ids: its path, its rows with the header first, and that column."""
    for path in filter(_HYPOTHESES.fullmatch, store.paths("models")):
        with suppress(csv.Error, UnicodeError):
            text = sheet_text(store.read(path), "surrogateescape")
            if found := find_header(text, {"id"}.issubset):
                line, delimiter, header = found
                rows = csv.reader(
                    islice(io.StringIO(text, ""), line - 1, None), delimiter=delimiter, skipinitialspace=True
                )
                yield path, [row for row in rows if row], header.index("id")


def ids_in(rows: list[list[str]], column: int) -> list[str]:
    """Without the apostrophe that keeps a spreadsheet from running a cell."""
    cells = ("".join(row[column : column + 1]).strip() for row in rows[1:])
    return [re.sub(r"^'(?='*[=+\-@\t\r])", "", cell).encode(errors="replace").decode() for cell in cells]


def model_files(store: Store, listed: Forgotten, surviving: Collection[str]) -> dict[str, bytes]:
    """The new content of each file of a model that needs one. An id that no version has now may have been anyone's."""
    files = {}
    for path, rows, column in hypotheses(store):
        stays = [name in surviving and not listed.has("ids", name) for name in ids_in(rows, column)]
        if not all(stays):
            kept = (row for row, keep in zip(rows, [True, *stays], strict=True) if keep)
            csv.writer(text := io.StringIO(), lineterminator="\n").writerows(kept)
            files[path] = text.getvalue().encode(errors="surrogateescape")
    for path in store.paths("models"):
        if path.endswith(f"/{ERROR}") and (old := store.read(path).decode(errors="replace")) != listed.redact(old):
            files[path] = listed.redact(old).encode()
    return files


def mentioned(store: Store, names: Collection[str]) -> set[str]:
    """Those of the names that some report, note or hypothesis has, though no row does."""
    found: set[str] = set()
    paths = [*store.paths("reports"), *store.paths("notes"), *filter(_HYPOTHESES.fullmatch, store.paths("models"))]
    for path in paths if names else ():
        text = html.unescape(re.sub(r"base64,[\w+/=]+", "", store.read(path).decode(errors="replace")))
        found.update(name for name in names if name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))
    return found
