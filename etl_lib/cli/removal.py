"""`exclude`, `forget` and `drop`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from etl_lib.cli.options import DatasetArgument, JsonOption
from etl_lib.cli.screen import printable, say, say_json
from etl_lib.errors import UsageError
from etl_lib.wording import duration, megabytes, plural, some

if TYPE_CHECKING:
    from etl_lib.upkeep.names import Name

Ids = Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="An utterance; may be repeated.")]
Speakers = Annotated[list[str] | None, typer.Option("--speaker", metavar="NAME", help="A speaker; may be repeated.")]
Table = Annotated[
    Path | None, typer.Option("--from", metavar="CSV", help="A table of ids, such as `show --findings` prints.")
]
Yes = Annotated[bool, typer.Option("--yes", help="Go on without asking.")]


def _names(ids: list[str] | None, speakers: list[str] | None, table: Path | None, check: str | None) -> list[Name]:
    from etl_lib.upkeep.names import Name, read_names

    names = [*(Name("ids", each) for each in ids or ()), *(Name("speakers", each) for each in speakers or ())]
    if bad := [name.value for name in names if not name.value or any("\ud800" <= c <= "\udfff" for c in name.value)]:
        raise UsageError(f"{bad[0]!r} cannot be an id or a speaker: it is empty, or is not UTF-8 text.")
    return names + (read_names(table, check) if table else [])


def _confirm(question: str) -> None:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline() if sys.stdin else ""):
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise UsageError("Nothing was changed. To go on without being asked, add --yes.")


def exclude(
    dataset: DatasetArgument,
    ids: Ids = None,
    speakers: Speakers = None,
    table: Table = None,
    check: Annotated[str | None, typer.Option(metavar="NAME", help="Take only this check's rows of the CSV.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take these names off the list instead.")] = False,
    print_list: Annotated[bool, typer.Option("--list", help="Print the list as CSV, and change nothing.")] = False,
) -> None:
    """Publish a version without some utterances or speakers, and keep them out. It needs no source."""
    given = bool(ids or speakers or table)
    if print_list == given or (print_list and undo):
        raise UsageError("Name what to exclude or to undo, with --id, --speaker or --from. Or give --list alone.")
    if check is not None and not table:
        raise UsageError("--check chooses among the rows of a CSV. Give one with --from.")
    from etl_lib.catalog import history
    from etl_lib.storage import open_store
    from etl_lib.text.cells import to_csv
    from etl_lib.upkeep import exclude as step

    store = open_store(dataset)
    if print_list:
        listed = step.listed_exclusions(store)
        sys.stdout.buffer.writelines(to_csv(listed.column_names, [listed]))
        return
    if not (names := _names(ids, speakers, table, check)):
        say(f"{table} names nothing. Nothing changed.")
        return
    outcome = step.exclude(store, names, undo)
    if not outcome.version:
        say("The dataset has no version yet. Its first build will follow this list.")
    elif not outcome.published:
        say(f"Nothing changed: these are on the list already, and version {outcome.version} is still current.")
    else:
        version = history.read_version(store, outcome.version)
        came, went = version.changes.added.utterances, version.changes.removed.utterances
        done = f"{plural(came, 'utterance')} brought back" if undo else f"{plural(went, 'utterance')} taken out"
        say(f"Published version {version.number}: {done}, {version.accepted:,} accepted.")
        if not undo:
            say("They stay out of every later version, until the same command is run with --undo.")


def forget(
    dataset: DatasetArgument,
    ids: Ids = None,
    speakers: Speakers = None,
    table: Table = None,
    anyway: Annotated[bool, typer.Option("--anyway", help="Also keep out names that the dataset never had.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be erased, and change nothing.")] = False,
    yes: Yes = False,
    as_json: JsonOption = False,
) -> None:
    """Erase utterances or speakers from every version, for good. With no names, finish a run that was cut short."""
    from etl_lib.catalog import history
    from etl_lib.storage import open_store
    from etl_lib.upkeep import forget as step

    def show(plan: step.Plan) -> None:
        if not names and plan.is_done:
            raise UsageError("Name what to forget, with --id, --speaker or --from. No earlier run is unfinished.")
        print(printable(_describe(plan.summary())), file=sys.stderr if as_json else sys.stdout, flush=True)

    store, names = open_store(dataset), _names(ids, speakers, table, None)
    if dry_run or not yes:
        show(plan := step.plan(store, names, anyway))
        if not (dry_run or plan.is_done):
            _confirm("This cannot be undone. Erase them?")
    if not dry_run:
        plan = step.forget(store, names, anyway, show if yes else lambda _: None)
    version = history.latest_number(store)
    if as_json:
        say_json(plan.summary() | {"dry_run": dry_run, "version": version or None})
        return
    if not (dry_run or plan.is_done):
        say(
            f"Erased.{f' Version {version} is current.' * bool(version)} No build, rollback or repair brings them back."
        )
    say("\n  - ".join(["These are out of its reach, and are for you to see to:", *step.OUT_OF_REACH]))


def _describe(plan: dict[str, Any]) -> str:
    if plan["already_done"]:
        return "These have been forgotten already. Nothing is left of them to erase."
    who = f"{plural(plan['utterances'], 'utterance')} ({duration(3600 * plan['hours'])})"
    lines = [
        f"To erase: {who}, of {plural(plan['speakers'], 'known speaker')}.",
        f"Versions to alter: {some(list(map(str, plan['versions'])), 20) if plan['versions'] else 'none'}.",
        f"To rewrite: {plural(plan['files'], 'data file')} ({megabytes(plan['bytes'])}), and what mentions them.",
        "To delete: the files of unfinished runs, and the reports of stopped runs and expired versions.",
    ]
    if plan["same_audio"]:
        lines.append(f"These have the same audio, and stay unless you name them too: {some(plan['same_audio'], 20)}.")
    return "\n".join(lines)


def drop(
    dataset: DatasetArgument,
    patterns: Annotated[
        list[str],
        typer.Option("--partition", metavar="PATTERN", help="A name, or one such as '2024-*'; may be repeated."),
    ],
    yes: Yes = False,
) -> None:
    """Publish a version without some partitions. It needs no source."""
    from etl_lib.catalog import history
    from etl_lib.loader.table import matching_partitions
    from etl_lib.storage import open_store
    from etl_lib.upkeep import drop as step

    current = history.read_version(store := open_store(dataset))
    names = matching_partitions(current, patterns)
    listed = sum(current.partitions[name].listed for name in names)
    say(f"To drop: {plural(len(names), 'partition')} of {len(current.partitions):,}: {some(names, 10)}.")
    if not yes:
        _confirm(f"Take {plural(listed, 'listed utterance')} out of the dataset?")
    version = history.read_version(store, step.drop(store, names).version)
    say(f"Version {version.number} is without them: {version.accepted:,} accepted.")
    say("Earlier versions hold them until they expire. Only a build that names one brings it back, or a rollback.")
