"""Defines `show`, `report`, `verify` and `count`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from etl_lib.cli.options import KEEP, DatasetArgument, JsonOption, VersionOption
from etl_lib.cli.screen import say, say_json, say_summary
from etl_lib.errors import DataError, UsageError
from etl_lib.wording import megabytes, plural

_QUICK_TO_ADD_UP = 2000  # files and versions
_MANIFEST = [
    "id",
    "audio",
    "speaker",
    "split",
    "text",
    "raw_text",
    "partition",
    "subset",
    "start",
    "end",
    "channel",
    "seconds",
]


def show(
    dataset: DatasetArgument,
    version: VersionOption = None,
    as_json: JsonOption = False,
    manifest: Annotated[bool, typer.Option("--manifest", help="Print the accepted utterances as CSV.")] = False,
    rejects: Annotated[bool, typer.Option("--rejects", help="Print the rejects and their reasons as CSV.")] = False,
    findings: Annotated[
        bool, typer.Option("--findings", help="Print each utterance that a warning marks, as CSV.")
    ] = False,
    stopped: Annotated[
        bool, typer.Option("--stopped", help="The findings or rejects of the last run that a check stopped.")
    ] = False,
    storage: Annotated[
        bool, typer.Option("--storage", help="Add up the stored files, however many there are; also with --json.")
    ] = False,
) -> None:
    """Show what a version holds."""
    if (as_json or storage) + manifest + rejects + findings > 1:
        raise UsageError("Choose one of --json or --storage, --manifest, --rejects and --findings.")
    if stopped and (version or not (findings or rejects)):
        raise UsageError("--stopped goes with --findings or --rejects, and with no --version.")
    from etl_lib.catalog import history
    from etl_lib.catalog.forgotten import UNFINISHED, is_unfinished, warn_if_unfinished
    from etl_lib.columns import index
    from etl_lib.columns.table import PublicColumns
    from etl_lib.maintenance.expiry import stored_bytes
    from etl_lib.report import summary
    from etl_lib.storage import open_store
    from etl_lib.text.cells import to_csv

    store = open_store(dataset)
    if stopped:
        from etl_lib.checks.lists import read_list

        sys.stdout.buffer.writelines(read_list(store, "findings" if findings else "rejects"))
        return
    shown = history.open_version(store, version)
    if findings or manifest or rejects:
        warn_if_unfinished(store)
    if findings:
        from etl_lib.checks.findings import LISTED
        from etl_lib.checks.lists import list_findings

        with history.reading(store, shown):
            sys.stdout.buffer.writelines(to_csv(LISTED.names, list_findings(store, shown)))
    elif manifest or rejects:
        languages = ["language"] * any(partition.language for partition in shown.partitions.values())
        public = PublicColumns(shown)
        others = public.schema.names[public.schema.names.index("text_from") + 1 :]
        origins = ["text_from"] * any(part.texts for part in shown.parts)
        names = [*_MANIFEST, *languages, *origins, *others] if manifest else list(index.REJECTS)
        columns, keep = (list(map(public.stored, names)), index.accepted) if manifest else (names, index.rejected)
        parts = index.scan_index(store, shown, list(dict.fromkeys([*columns, "reason"])))
        sys.stdout.buffer.writelines(to_csv(names, (keep(rows).select(columns) for rows in parts)))
    elif as_json:
        result = summary.summarize(store, shown) | ({"storage": stored_bytes(store, shown, KEEP)} if storage else {})
        say_json(result | ({"forget_unfinished": True, "green": False} if is_unfinished(store) else {}))
    else:
        say_summary(summary.summarize(store, shown))
        if is_unfinished(store):
            say(f"Unfinished  {UNFINISHED}")
        stored = f"Stored      {megabytes(sum(file.size for file in shown.files))} for this version"
        if storage or history.latest_number(store) + len(shown.files) <= _QUICK_TO_ADD_UP:
            _, total, freed = map(megabytes, stored_bytes(store, shown, KEEP).values())
            say(f"{stored}, {total} in all; `expire` would free {freed}")
        else:
            say(f"{stored}; `show --storage` adds up the rest, and what `expire` would free")


def report(
    dataset: DatasetArgument,
    version: VersionOption = None,
    stopped: Annotated[
        bool, typer.Option("--stopped", help="The report of the last run that a check stopped.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the page here instead of opening it.")
    ] = None,
) -> None:
    """Open a version's report in the browser, and print its path."""
    import tempfile
    import webbrowser

    from etl_lib.report.page import find_report
    from etl_lib.storage import locate, open_store

    store = open_store(dataset)
    path = find_report(store, version, stopped)
    try:
        page = store.read(path)
    except FileNotFoundError:
        raise DataError(f"{store.uri(path)} is missing. `speech-etl show` gives the version's figures.") from None
    target = output or Path(store.uri(path))
    if not output and "://" in store.root:  # a browser cannot open a bucket
        target = Path(tempfile.mkdtemp(prefix="speech-etl-"), target.name)
    if output or "://" in store.root:
        folder, name = locate(target)
        folder.write(name, page)
    say(str(target))
    if not output and sys.stdout.isatty():
        webbrowser.open(target.as_uri())


def verify(dataset: DatasetArgument, version: VersionOption = None) -> None:
    """Read every file of a version back, and name each that is damaged or missing."""
    from etl_lib.catalog import history
    from etl_lib.catalog.forgotten import UNFINISHED, is_unfinished
    from etl_lib.catalog.verify import find_damage
    from etl_lib.storage import open_store

    store = open_store(dataset)
    checked = history.open_version(store, version)
    if version is None:  # a reader goes on from the version before a lost one, but that is damage too
        history.read_version(store, history.stored_numbers(store).last)
    damage = find_damage(store, checked)
    if store.size(own_file := history.version_path(checked.number)) is None:
        damage[own_file] = f"{store.uri(own_file)} is missing. Its copy is whole."
    if damage:
        count = (
            f"Version {checked.number} has {plural(len(damage), 'damaged or missing file')} of {len(checked.files):,}"
        )
        remedy = UNFINISHED if is_unfinished(store) else "Build with --repair to publish a sound version."
        with history.reading(store, checked):
            raise DataError("\n  ".join([f"{count}. {remedy}", *damage.values()]))
    if is_unfinished(store):
        raise DataError(f"Version {checked.number} has no damaged file. {UNFINISHED}")
    contents = f"{plural(checked.accepted, 'record')} in {plural(len(checked.shards), 'shard')}"
    say(f"Version {checked.number} is whole: {contents}, {plural(len(checked.files), 'file')} in all.")


def count(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="TFRecord files, patterns or datasets.")],
) -> None:
    """Count records, checking each one's checksums. A dataset is counted from its version file."""
    from etl_lib.catalog import history
    from etl_lib.records.framing import read_records
    from etl_lib.storage import open_store
    from etl_lib.storage.patterns import expand

    counts = []
    for name in files:
        if uris := expand(name):
            counts += [(uri, sum(1 for _ in read_records(uri))) for uri in uris]
        elif history.latest_number(store := open_store(name)):
            counts += [(split, stored.records) for split, stored in history.read_version(store).splits.items()]
        else:
            raise UsageError(f"{name} is not a file or a dataset, and no file matches it.")
    for name, records in counts:
        say(f"{name} {records}")
    say(f"total {sum(records for _, records in counts)}")
